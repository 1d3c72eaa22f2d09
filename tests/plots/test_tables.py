import csv
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.font_manager import findfont, get_font

from interp.errors import InputError
from interp.plots import Chart, load_chart, save_chart, save_figure, write_csv


def assert_round_trip(table, path):
    save_chart(Chart("patch", table, {"tokens": {"-1": "NA"}}), path)
    loaded = load_chart(path)
    assert (loaded.kind, loaded.options) == ("patch", {"tokens": {"-1": "NA"}})
    pd.testing.assert_frame_equal(loaded.table, table, check_exact=True)


def test_formulas_are_neutralised_and_numbers_are_not(tmp_path):
    texts = ["=1+1", " +a", "-b", "@c", "\td", "'=e", "'f", "a=b"]
    write_csv(pd.DataFrame({"=name": texts, "x": -0.5, "mixed": [-3, *"abcdefg"]}), tmp_path / "t")
    with (tmp_path / "t").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "x", "mixed"]
    assert [row[0] for row in rows] == ["'" + text for text in texts[:6]] + texts[6:]
    assert rows[0][1:] == ["-0.5", "-3"]


def test_every_type_of_column_comes_back(tmp_path):
    columns = {
        "token": ["NA", "007", "", None],
        "mixed": [7, "7", True, None],
        "float": [0.1 + 0.2, np.nan, -np.inf, 1e-300],
        "single": np.float32([0.1, 2, 3, np.nan]),
        "int": [-1, 2**60 + 1, 0, 3],
        "nullable": pd.array([1, None, 3, 4], dtype="Int64"),
        "flag": [True, False, True, False],
        "-order": pd.Categorical(["b", "a", None, "b"], ["b", "a"], ordered=True),
    }
    assert_round_trip(pd.DataFrame(columns), tmp_path / "t.csv")


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(texts=st.lists(st.text("'=-@ \t\r\n\",;a0天\0", max_size=4), min_size=1, max_size=8))
def test_any_text_comes_back(tmp_path_factory, texts):
    assert_round_trip(pd.DataFrame({"text": texts}), tmp_path_factory.getbasetemp() / "text.csv")


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("t.chart.json", '"format_version": 1', '"format_version": 2', "format version 2"),
        ("t.chart.json", '"kind"', '"sort"', "no field 'kind'"),
        ("t.csv", "layer", "depth", "columns"),
        ("t.csv", "7\n", "", "expected 2 rows"),
        ("t.csv", "7", "seven", "seven"),
    ],
)
def test_a_damaged_chart_is_refused(tmp_path, name, old, new, cause):
    save_chart(Chart("probe", pd.DataFrame({"layer": [6, 7]})), tmp_path / "t.csv")
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_chart(tmp_path / "t.csv")


def test_a_missing_manifest_is_named(tmp_path):
    write_csv(pd.DataFrame({"layer": [0]}), tmp_path / "t.csv")
    with pytest.raises(InputError, match=r"t\.chart\.json"):
        load_chart(tmp_path / "t.csv")


@pytest.mark.parametrize("start", [*"=+-@\t\r\n", " =", "\ufeff=", "\0=", "＝", "'="])
def test_a_formula_stays_text_in_any_column_and_comes_back(tmp_path, start):
    text = start + 'SUM(1,2);"x"'
    table = pd.DataFrame({text: [text], "kind": pd.Categorical([text]), "number": [-1.5]})
    assert_round_trip(table.assign(any=pd.Series([text], dtype=object)), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8-sig") as file:
        header, row = csv.reader(file)
    assert header[0] == row[0] == row[1] == row[3] == "'" + text and row[2] == "-1.5"


def test_a_long_text_comes_back(tmp_path):
    limit = csv.field_size_limit()
    assert_round_trip(pd.DataFrame({"prompt": ["a" * (limit + 1)]}), tmp_path / "t.csv")
    assert csv.field_size_limit() == limit


def test_a_drawn_label_is_never_read_as_maths_or_markup(tmp_path):
    label = "$x^2$ <b>"
    rows = {"layer": [0, 1], "auroc": 0.6, "low": 0.5, "high": 0.7}
    series = pd.concat(pd.DataFrame(rows | {"series": name}) for name in (label, "plain"))
    cells = pd.DataFrame({"layer": [0, 1], "position": -1, "recovery": 0.5})
    for chart in (Chart("probe", series), Chart("patch", cells, {"tokens": {"-1": label}})):
        path = save_figure(chart, tmp_path / "f.svg", "page")
        glyphs = {
            use.get("{http://www.w3.org/1999/xlink}href", "").rpartition("-")[2]
            for use in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}use")
        }
        font = get_font(findfont("DejaVu Sans"))
        assert {f"{font.get_char_index(ord(sign)):x}" for sign in "$^<"} <= glyphs

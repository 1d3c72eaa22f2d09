import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interp.errors import InputError
from interp.plots import Chart, load_chart, save_chart, write_csv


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

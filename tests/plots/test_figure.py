import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image

from interp.errors import InputError
from interp.plots import Chart, load_chart, plot, save_figure

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("width", ["column", "page"])
def test_nothing_overlaps_or_is_clipped(chart, width, layout_problems):
    assert layout_problems(plot(chart, width=width)) == []


def test_the_layout_check_can_fail(layout_problems):
    figure = Figure()
    figure.add_subplot().legend([matplotlib.lines.Line2D([], [])], ["a"])
    figure.text(0.5, 0.5, "one")
    figure.text(0.5, 0.5, "two", size=5)
    figure.text(0.99, 0.5, "three")
    found = {problem.split(":")[0] for problem in layout_problems(figure)}
    assert found == {"small", "clipped", "overlap", "covered"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["probe", "cka", "divergence", "patch", "rates"])
def test_one_undefined_row_still_draws(charts, name, layout_problems):
    table = charts[name].table.head(1).copy()
    table[list(table.select_dtypes(float))] = np.nan
    assert layout_problems(plot(Chart(name, table))) == []


@pytest.mark.parametrize("name", ["divergence", "patch", "rates"])
def test_panels_stay_in_the_given_axes(charts, name, layout_problems):
    figure = Figure(figsize=(7.5, 3.5), layout="constrained")
    other, ax = figure.subplots(1, 2)
    assert plot(charts[name], ax) is figure
    assert layout_problems(figure) == []
    panels = [each for each in figure.axes if each is not other]
    assert ax in panels and len(panels) > 1
    assert all(each.bbox.x0 > other.bbox.x1 for each in panels)


def test_a_sweep_is_drawn_with_its_gaps_and_band(charts):
    table = charts["probe"].table
    (ax,) = plot(SimpleNamespace(table=table[::-1], band=(3, 8, 9))).axes
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), table.auroc)
    assert [(p.get_x(), p.get_width()) for p in ax.patches] == [(2.5, 1), (7.5, 2)]


def test_the_best_baseline_is_named(charts):
    figure = plot(SimpleNamespace(chart=lambda: charts["probe"]))
    assert [line.get_ydata()[0] for line in figure.axes[0].lines[1:]] == [0.7, 0.5]
    assert "Best baseline: visible text" in [t.get_text() for t in figure.legends[0].texts]


def test_heatmaps_share_an_unclipped_scale_centred_on_zero():
    rows = [("a", 0, -1, 0.5), ("a", 4, -2, 0.25), ("b", 4, -1, -3.0)]
    table = pd.DataFrame(rows, columns=["direction", "layer", "position", "recovery"])
    a, b, _ = plot(Chart("patch", table, {"tokens": {"-1": "$\n"}})).axes
    assert a.collections[0].get_clim() == b.collections[0].get_clim() == (-3, 3)
    assert a.collections[0].get_array().tolist() == [[None, 0.25], [0.5, None]]
    assert [t.get_text() for t in a.get_xticklabels() + b.get_xticklabels()] == ["0", "4"]
    assert [t.get_text() for t in a.get_yticklabels()] == ["(varies) −2", "“$\\n” −1"]


def test_rates_are_in_per_cent(charts):
    interval, dot = plot(charts["rates"]).axes[0].lines[:2]
    assert [*interval.get_xdata(), *dot.get_xdata()] == pytest.approx([22, 40, 30])


@pytest.mark.parametrize(("width", "inches"), [("column", 3.25), ("page", 6.75)])
def test_files_have_the_printed_size(charts, tmp_path, width, inches):
    figure = plot(charts["cka"])
    size = list(figure.get_size_inches())
    pdf, svg, png = (save_figure(figure, tmp_path / f"f.{x}", width) for x in ("pdf", "svg", "png"))
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", pdf.read_bytes())[1]) == inches * 72
    assert b"/FontFile2" in pdf.read_bytes() and b"/Type3" not in pdf.read_bytes()
    assert f'width="{inches * 72:g}pt"' in svg.read_text()
    with Image.open(png) as image:
        assert image.width / image.info["dpi"][0] == pytest.approx(inches, abs=1e-3)
    assert list(figure.get_size_inches()) == size


@pytest.mark.parametrize("suffix", ["pdf", "svg", "png"])
def test_a_redraw_has_the_same_bytes_whatever_the_settings(charts, tmp_path, suffix, monkeypatch):
    first = save_figure(charts["probe"], tmp_path / f"a.{suffix}")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with matplotlib.rc_context({"font.size": 20, "savefig.bbox": "tight", "axes.grid": True}):
        before = dict(matplotlib.rcParams.copy())
        second = save_figure(load_chart(tmp_path / "a.csv"), tmp_path / f"b.{suffix}")
        assert dict(matplotlib.rcParams.copy()) == before
    assert first.read_bytes() == second.read_bytes()


def test_a_figure_of_several_charts_saves_each_table(charts, tmp_path):
    figure = Figure(figsize=(6.75, 2.5), layout="constrained")
    for ax, name in zip(figure.subplots(1, 2), ["probe", "cka"], strict=True):
        plot(charts[name], ax)
    assert b"/Type3" not in save_figure(figure, tmp_path / "f.pdf", "page").read_bytes()
    assert [load_chart(tmp_path / f"f-{i}.csv").kind for i in (1, 2)] == ["probe", "cka"]


def test_a_notebook_gets_one_image_and_pyplot_none(charts):
    before = pyplot.get_fignums()
    assert plot(charts["cka"])._repr_png_()[0].startswith(b"\x89PNG")
    assert pyplot.get_fignums() == before


def test_importing_loads_no_matplotlib():
    code = "import sys, interp.plots.pages.report\n"
    code += "assert not {'matplotlib', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_bad_input_is_named_and_loses_nothing(charts, tmp_path):
    good, path = charts["probe"], tmp_path / "f.pdf"
    path.write_text("old")
    for result, cause in [
        (3, "cannot plot"),
        (replace(good, kind="pie"), "unknown kind"),
        (replace(good, table=good.table.drop(columns="low")), "no column low"),
        (replace(good, table=good.table.head(0)), "no rows"),
        (replace(good, table=good.table.assign(auroc="x")), "must hold numbers"),
        (replace(good, table=good.table.assign(layer=1)), "occurs twice"),
        (replace(good, options={"x": object()}), "cannot be stored"),
    ]:
        with pytest.raises(InputError, match=cause):
            save_figure(result, path)
    with pytest.raises(InputError, match=r"laid out for 6\.75 inches"):
        save_figure(plot(good, width="page"), path, "column")
    with pytest.raises(InputError, match="unknown width"):
        save_figure(good, path, "poster")
    with pytest.raises(InputError, match="end it in"):
        save_figure(good, tmp_path / "f.jpg")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_an_overlay_is_by_relative_depth_only_where_the_models_differ(charts):
    deep = charts["probe"]
    shallow = replace(deep, table=deep.table[:11])
    for pair, ends in (([deep, deep], [29, 29]), ([deep, shallow], [1, 1])):
        (ax,) = plot(pair, names=["large", "small"]).axes
        curves = [line for line in ax.lines if len(line.get_xdata()) > 2]
        assert [line.get_xdata()[-1] for line in curves] == ends
    assert curves[1].get_xdata()[5] == 0.5
    assert curves[1].get_ydata()[5] == shallow.table["auroc"][5]
    with pytest.raises(InputError, match="cannot overlay cka and probe"):
        plot([deep, charts["cka"]])
    with pytest.raises(InputError, match="as many different names"):
        plot([deep, deep], names=["one"])

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image

import interp
from interp.plots import Chart, load_chart, plot

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]


def legend_of(figure):
    (legend,) = figure.legends
    return {t.get_text(): h for t, h in zip(legend.texts, legend.legend_handles, strict=True)}


def curves_of(ax):
    return [line for line in ax.lines if len(line.get_xdata()) > 2]


@pytest.mark.parametrize("start", range(0, 26, 6))
def test_every_kind_fits_in_half_of_a_page(charts, start, layout_problems):
    names = list(charts)[start : start + 6]
    rows = [[charts[name] for name in names[at : at + 2]] for at in range(0, len(names), 2)]
    assert layout_problems(interp.figure(rows, names, 5.5)) == []


def test_four_panels_have_letters_titles_common_edges_and_their_size(charts, tmp_path):
    rows = [[charts["probe"], charts["cka"]], [charts["overlay"], charts["probe-r2"]]]
    figure = interp.figure(rows, titles=[["A $x", "B"], ["C", None]], width=5.5, height=5.5)
    a, b, c, d = figure.axes
    assert [ax.get_title().strip() for ax in figure.axes] == ["A $x", "B", "C", ""]
    assert [ax.texts[0].get_text() for ax in figure.axes] == list("abcd")
    assert [a.bbox.x0, b.bbox.x1, a.bbox.y1] == pytest.approx([c.bbox.x0, d.bbox.x1, b.bbox.y1])
    with Image.open(interp.save_figure(figure, tmp_path / "f.png")) as image:
        assert image.size == (2200, 2200)
    assert load_chart(tmp_path / "f-2.csv").kind == "cka"
    assert "Chance (a, c)" in legend_of(figure) and not any(x.get_legend() for x in figure.axes)


def test_a_series_keeps_its_colour_and_can_be_renamed(charts):
    probe, cka = charts["probe"], charts["cka"]
    panels = [{"x": probe, "y": probe}, plot([cka, cka], names=["z", "x"], ylabel="Mine")]
    figure = interp.figure(panels, colors={"y": "#123456"}, labels={"x": "Before"})
    (x, y), (z, again) = ([line.get_color() for line in curves_of(ax)] for ax in figure.axes)
    assert x == again != z and y == "#123456" and figure.axes[1].get_ylabel() == "Mine"
    assert legend_of(figure)["Before"].get_color() == x
    listed = interp.figure(panels, colors=["red", "green", "blue"])
    assert [line.get_color() for line in curves_of(listed.axes[1])] == ["blue", "red"]


def test_axes_are_shared_only_where_they_show_one_quantity(charts, layout_problems):
    short = replace(charts["probe"], table=charts["probe"].table[:10], options={})
    row = [replace(charts["probe"], options={}), short, charts["cka"]]
    figure = interp.figure(row, sharex=True, sharey=True, ylims=[None, (0.2, 1), None])
    a, b, c = figure.axes
    assert a.get_ylim() == b.get_ylim() == (0.2, 1) != c.get_ylim()
    assert a.get_xlim() == b.get_xlim() == c.get_xlim() == (-0.5, 29.5)
    assert not b.get_yticklabels() and layout_problems(figure) == []
    with pytest.warns(UserWarning, match="sharey does nothing"):
        interp.figure(row[1:], sharey=True)


def test_a_look_is_drawn_and_kept_with_the_table(charts, tmp_path, layout_problems):
    look = {"title": "A $title", "xlabel": "X", "ylabel": "Y", "xlim": (5, 20), "ylim": (0, 2)}
    figure = plot(charts["divergence"], width=4.2, colors=["red"], **look)
    top, norms = figure.axes
    assert [top.get_title(), norms.get_xlabel(), top.get_ylabel()] == ["A $title", "X", "Y"]
    assert (norms.get_xlim(), top.get_ylim(), norms.get_ylabel()) == ((5, 20), (0, 2), "Norm")
    assert curves_of(top)[0].get_color() == "red" and layout_problems(figure) == []
    first = interp.save_figure(figure, tmp_path / "a.pdf")
    second = interp.save_figure(tmp_path / "a.csv", tmp_path / "b.pdf", 4.2)
    assert first.read_bytes() == second.read_bytes()


def test_zero_stays_white_in_any_range_of_colours(charts):
    mesh = plot(charts["patch-heads"], clim=(-0.2, 1)).axes[0].collections[0]
    assert mesh.get_clim() == (-0.2, 1) and min(mesh.to_rgba(0.0)) > 0.98


def test_the_users_axes_gather_curves_and_nothing_else_changes(charts):
    figure = Figure(figsize=(9, 3))
    left, middle, right = axes = figure.subplots(1, 3)
    middle.set_title("Mine")
    places = [ax.get_position().bounds for ax in axes]
    low = replace(charts["probe"], table=charts["probe"].table.assign(auroc=0.2, low=0.1))
    for chart, ax in ((charts["probe"], middle), (low, middle), (charts["patch-heads"], right)):
        plot(chart, ax)
    assert figure.axes == list(axes) and not figure.legends and not left.has_data()
    assert [ax.get_position().bounds for ax in axes] == places and middle.get_title() == "Mine"
    assert len({to_hex(line.get_color()) for line in curves_of(middle)}) == 2
    assert middle.get_ylim()[0] <= 0.1
    assert {"Probe", "Probe (2)"} <= {text.get_text() for text in middle.get_legend().texts}
    assert {"Probe", "Probe (2)"} <= set(middle.get_legend_handles_labels()[1])


def test_rates_patches_and_partial_sweeps_overlay(charts):
    rates = charts["rates"].where(model="base")
    assert list(legend_of(plot([rates, rates], names=["a", "b"]))) == ["a", "b"]
    last = charts["patch"].where(position=-1, direction="grounded → hallucinating")
    (ax,) = plot({"a": last, "b": last.where(layer=range(11))}, depths=[30, 21]).axes
    assert [line.get_xdata()[-1] for line in curves_of(ax)] == [1, 0.5]
    with pytest.raises(interp.InputError, match=r"side by side with interp\.figure"):
        plot([charts["patch"]] * 2)


def test_a_legend_reads_as_names(charts):
    table = charts["cka-sequence"].table.query("checkpoint in ['run/step-100', 'run/step-200']")
    assert "run/step-100 on tools inputs" in legend_of(plot(Chart("cka", table)))


def heatmap(values, tokens=()):
    positions = np.arange(-len(values), 0)
    table = pd.DataFrame({"layer": 0, "position": positions, "recovery": values})
    figure = plot(Chart("patch", table, {"tokens": dict(zip(positions, tokens, strict=False))}))
    ax = figure.axes[0]
    cells = ax.collections[0].get_array().ravel().tolist()
    return figure, [label.get_text() for label in ax.get_yticklabels()], cells


def test_a_word_has_one_label_and_a_row_for_each_token():
    _, labels, cells = heatmap([1, 2, 3, 4], ["<s>", "ass", "istant", " a"])
    assert labels == ["“<s>” −4", "“assistant” −2", "“ a” −1"] and cells == [1, 2, 3, 4]


def test_in_a_long_map_quiet_rows_are_folded_and_counted(layout_problems):
    values = np.random.default_rng(0).uniform(0, 0.01, 200)
    values[[7, 8, 133]] = 0.5, -0.9, 1
    figure, labels, cells = heatmap(values)
    assert {"−193", "−192", "−67"} <= set(labels) and len(labels) <= 32
    counts = [int(label[1:].split()[0]) if label[0] == "[" else 1 for label in labels]
    parts = np.split(values, np.cumsum(counts)[:-1])
    assert sum(counts) == 200 and cells == [max(part, key=abs) for part in parts]
    assert "folded" in " ".join(legend_of(figure)) and layout_problems(figure) == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"titles": ["one"]}, "each of the 2 panels"),
        ({"width": 2.5}, "need 3 inches"),
        ({"width": 0}, "unknown width"),
        ({"height": 1}, "do not fit"),
        ({"colors": {"Prob": "red"}}, "nothing drawn is named 'Prob'"),
        ({"colors": ["rde"]}, "not a colour"),
        ({"ylims": [(1, 1), None]}, "two different numbers"),
        ({"sharex": "all of them"}, "sharex and sharey take"),
    ],
)
def test_bad_settings_are_named(charts, options, cause):
    with pytest.raises(interp.InputError, match=cause):
        interp.figure([charts["probe"], charts["cka"]], **options)


def test_a_heatmap_that_skips_layers_shares_no_scale(charts):
    gapped = charts["patch-heads"].where(layer=[10, 15, 25])
    figure = interp.figure([charts["probe"], gapped, charts["cka"]], sharex=True)
    assert [label.get_text() for label in figure.axes[1].get_xticklabels()] == ["10", "15", "25"]
    with pytest.raises(interp.InputError, match="skips layers"):
        plot(gapped, xlim=(14, 26))


def test_the_legend_agrees_with_colours_that_panels_bring(charts):
    probe = charts["probe"]
    apart = interp.figure([plot(probe, colors=[colour]) for colour in ("red", "green")])
    colours = [legend_of(apart)[name].get_color() for name in ("Probe", "Probe (2)")]
    assert colours == ["red", "green"]
    both = interp.figure([{"x": probe}, plot({"x": probe}, colors={"x": np.array([1.0, 0, 0])})])
    assert {to_hex(curves_of(ax)[0].get_color()) for ax in both.axes} == {"#ff0000"}


def test_the_users_own_lines_and_limits_survive(charts):
    ax = Figure().subplots()
    ax.plot([0, 60], [0, 0], label="mine")
    plot(charts["probe"], ax, ylabel="Y", ylim=(np.int64(-1), 2))
    plot(charts["probe"], ax)
    assert ax.get_xlim()[1] >= 60 and (ax.get_ylabel(), ax.get_ylim()) == ("Y", (-1, 2))
    assert ax.get_legend().texts[0].get_text() == "mine"
    with pytest.raises(interp.InputError, match="cannot share axes"):
        plot(charts["overlay"], ax)


def test_an_overlay_guesses_no_depth_and_mixes_no_measures(charts):
    with pytest.raises(interp.InputError, match="as depths"):
        plot([charts["probe"], charts["probe"].where(layer=range(10, 20))])
    with pytest.raises(interp.InputError, match="different measures"):
        plot([charts["drift-layers"], replace(charts["drift-layers"], options={"label": "CKA"})])

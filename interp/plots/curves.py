"""A value at each layer, with its interval: probes, CKA and divergence.

Each drawing returns the height, in inches, that its figure needs.
"""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from interp.errors import InputError
from interp.plots.canvas import Canvas, Entry, layer_label, set_label, split
from interp.plots.chart import Chart
from interp.plots.style import COLOURS, GREY, INK, LINE, PALE, count_lines, series_style, wrap

_REFERENCE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":", "zorder": 1.5}
_MOST_NAMED_CHECKPOINTS = 3


def draw_probe(chart: Chart, canvas: Canvas) -> float:
    (ax,) = canvas.panels()
    options, height = chart.options, _panel_height(canvas)
    entries = _curves(ax, split(chart.table, "series"), "auroc", "Probe")
    baselines = {k: v for k, v in (options.get("baselines") or {}).items() if pd.notna(v)}
    if baselines:
        best = max(baselines, key=baselines.__getitem__)
        line = ax.axhline(baselines[best], color=INK, linewidth=0.8, linestyle="--")
        entries.append((line, f"Best baseline: {best}"))
    entries.append((ax.axhline(0.5, **_REFERENCE), "Chance"))
    band = options.get("band")
    if band is not None and len(band):
        # The tied layers need not be neighbours, so each run is shaded by itself.
        layers = np.unique(band)
        for run in np.split(layers, np.flatnonzero(np.diff(layers) > 1) + 1):
            shade = ax.axvspan(run[0] - 0.5, run[-1] + 0.5, color=PALE, linewidth=0, zorder=0)
        entries.append((shade, "Tied with the best layer"))
    ax.set_ylim(min(0.42, ax.get_ylim()[0]), 1.02)
    label = options.get("label")
    set_label(ax.yaxis, f"AUROC ({label})" if label else "AUROC", height)
    return height + _layer_axis([ax], chart, canvas) + canvas.legend(entries)


def draw_cka(chart: Chart, canvas: Canvas) -> float:
    table, estimator = chart.table, chart.options.get("estimator")
    label = f"CKA ({estimator})" if estimator else "CKA"
    if len(split(table, "checkpoint")) > _MOST_NAMED_CHECKPOINTS:
        return _draw_cka_sequence(chart, canvas, label)
    (ax,) = canvas.panels()
    series = split(table, "checkpoint", "inputs")
    entries = _curves(ax, series, "cka", "CKA")
    if len(series) == 1 and "cka_standardised" in table and table.cka_standardised.notna().any():
        rows = _by_layer(table)
        style: dict[str, Any] = {"color": COLOURS[1], "linewidth": 0.8, "linestyle": "--"}
        (line,) = ax.plot(rows.layer, rows.cka_standardised, **style)
        entries.append((line, "Standardised features"))
    entries.append((ax.axhline(1, **_REFERENCE), "Identical"))
    _scale_cka(ax)
    set_label(ax.yaxis, label, _panel_height(canvas))
    return _panel_height(canvas) + _layer_axis([ax], chart, canvas) + canvas.legend(entries)


def _draw_cka_sequence(chart: Chart, canvas: Canvas, label: str) -> float:
    """A panel for each input set, with checkpoints from light to dark in the table's order."""
    names = [name for name, _ in split(chart.table, "checkpoint")]
    colours = colormaps["viridis"](np.linspace(0.85, 0, len(names)))
    inputs = split(chart.table, "inputs")
    panels = canvas.panels([1] * len(inputs))
    each = _panel_height(canvas) * (1 if len(inputs) == 1 else 0.75)
    ticks = [wrap(name, canvas.width / 4) for name in names]
    tick_height = (max(map(count_lines, ticks)) + 1) * LINE
    height = max(each * len(inputs), 3 * tick_height)
    titles = 0.0
    for ax, (title, rows) in zip(panels, inputs, strict=True):
        for name, run in split(rows, "checkpoint"):
            index = names.index(name)
            _curve(ax, run, "cka", series_style(index) | {"color": colours[index]}, alpha=0.1)
        ax.axhline(1, **_REFERENCE)
        set_label(ax.yaxis, label, each)
        if title:
            titles += canvas.title(ax, title, canvas.width * 0.45)
    low, high = min(ax.get_ylim()[0] for ax in panels), max(ax.get_ylim()[1] for ax in panels)
    for ax in panels:
        ax.set_ylim(low, high)
        _scale_cka(ax)
    scale = ScalarMappable(Normalize(-0.5, len(names) - 0.5), ListedColormap(colours))
    bar = canvas.colour_bar(scale, panels, height)
    step = int(np.ceil(len(names) * tick_height / height))
    last = len(names) - 1
    shown = [*range(0, last - step + 1, step), last]
    bar.set_ticks(shown, labels=[ticks[i] for i in shown], parse_math=False)
    bar.ax.invert_yaxis()
    set_label(bar.ax.yaxis, "Checkpoint", height)
    return height + titles + _layer_axis(panels, chart, canvas, margin=canvas.width * 0.55)


def draw_divergence(chart: Chart, canvas: Canvas) -> float:
    table, height = chart.table, _panel_height(canvas)
    series = split(table, "series")
    has_norms = {"norm_positive", "norm_negative"} <= set(table)
    panels = canvas.panels([height, 0.7] if has_norms else [1])
    ax = panels[0]
    entries = _curves(ax, series, "divergence", "Divergence")
    if {"null_low", "null_high"} <= set(table) and table.null_high.notna().any():
        for _, rows in series:
            rows = _by_layer(rows)
            ax.fill_between(rows.layer, rows.null_low, rows.null_high, color=GREY, alpha=0.25, lw=0)
        entries.append((Patch(color=GREY, alpha=0.25, linewidth=0), "Shuffled labels"))
    ax.axhline(0, **_REFERENCE)
    set_label(ax.yaxis, "Divergence", height)
    if has_norms:
        for side, dashes in (("positive", "-"), ("negative", "--")):
            style: dict[str, Any] = {"linewidth": 0.9, "linestyle": dashes}
            for index, (_, rows) in enumerate(series):
                rows = _by_layer(rows)
                colour = series_style(index)["color"] if len(series) > 1 else INK
                dot = "o" if len(rows) == 1 else ""
                panels[1].plot(rows.layer, rows[f"norm_{side}"], color=colour, marker=dot, **style)
            name = chart.options.get(side, side)
            entries.append((Line2D([], [], color=INK, **style), f"Norm: {name}"))
        panels[1].set_ylim(bottom=0)
        panels[1].yaxis.set_major_locator(MaxNLocator(3))
        panels[1].yaxis.set_major_formatter("{x:g}")
        set_label(panels[1].yaxis, "Norm", 0.7)
        ax.figure.align_ylabels(panels)
        height += 0.8
    return height + _layer_axis(panels, chart, canvas) + canvas.legend(entries)


def _panel_height(canvas: Canvas) -> float:
    return 2.0 if canvas.wide else 1.6


def _by_layer(rows: pd.DataFrame) -> pd.DataFrame:
    repeated = rows.layer[rows.layer.duplicated()]
    if len(repeated):
        raise InputError(
            f"layer {repeated.iloc[0]:g} occurs twice in one curve: name each curve in a "
            "`series` column (for CKA, `checkpoint` or `inputs`)"
        )
    return rows.sort_values("layer")


def _curves(
    ax: Axes, series: list[tuple[str, pd.DataFrame]], value: str, unnamed: str
) -> list[Entry]:
    return [
        (_curve(ax, rows, value, series_style(index)), name or unnamed)
        for index, (name, rows) in enumerate(series)
    ]


def _curve(
    ax: Axes, rows: pd.DataFrame, value: str, style: dict[str, Any], alpha: float = 0.18
) -> Line2D:
    rows, colour = _by_layer(rows), style["color"]
    known = rows[value].notna()
    ax.fill_between(rows.layer, rows.low, rows.high, where=known, color=colour, alpha=alpha, lw=0)
    # A band has no width at a point without neighbours, so that point gets a bar.
    alone = rows[known & ~known.shift(1, fill_value=False) & ~known.shift(-1, fill_value=False)]
    if len(alone):
        ax.vlines(alone.layer, alone.low, alone.high, color=colour, alpha=0.4, linewidth=2)
    size = 3 if len(rows) <= 48 else 2
    return ax.plot(rows.layer, rows[value], markersize=size, **style)[0]


def _scale_cka(ax: Axes) -> None:
    """Zoom in on small changes, but not so far that rounding error looks like one."""
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, 0.99), max(high, 1.0005))
    ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="y", useOffset=False)


def _layer_axis(panels: list[Axes], chart: Chart, canvas: Canvas, margin: float = 0.8) -> float:
    """Give stacked panels one layer axis, and return the inches of height that it takes."""
    room = canvas.width - margin
    for ax in panels:
        ax.set_xlim(chart.table.layer.min() - 0.5, chart.table.layer.max() + 0.5)
        bins = max(2, int(room / 0.3))
        ax.xaxis.set_major_locator(
            MaxNLocator(bins, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
        )
        ax.tick_params(labelbottom=ax is panels[-1])
    return 0.28 + set_label(panels[-1].xaxis, layer_label(chart.options), room)

"""CKA by layer."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE, by_layer, curve, curves, layer_axis, panel_height
from interp.plots.style import COLOURS, LINE, count_lines, series_style, wrap

_MOST_NAMED_CHECKPOINTS = 3


def draw_cka(chart: Chart, canvas: Canvas) -> float:
    table, estimator = chart.table, chart.options.get("estimator")
    label = f"CKA ({estimator})" if estimator else "CKA"
    if len(split(table, "checkpoint")) > _MOST_NAMED_CHECKPOINTS:
        return _draw_cka_sequence(chart, canvas, label)
    (ax,) = canvas.panels()
    series = split(table, "checkpoint", "inputs")
    entries = curves(ax, series, "cka", "CKA")
    if len(series) == 1 and "cka_standardised" in table and table.cka_standardised.notna().any():
        rows = by_layer(table)
        style: dict[str, Any] = {"color": COLOURS[1], "linewidth": 0.8, "linestyle": "--"}
        (line,) = ax.plot(rows.layer, rows.cka_standardised, **style)
        entries.append((line, "Standardised features"))
    entries.append((ax.axhline(1, **REFERENCE), "Identical"))
    _scale_cka(ax)
    set_label(ax.yaxis, label, panel_height(canvas))
    return panel_height(canvas) + layer_axis([ax], chart, canvas) + canvas.legend(entries)


def _draw_cka_sequence(chart: Chart, canvas: Canvas, label: str) -> float:
    """A panel for each input set, with checkpoints from light to dark in the table's order."""
    names = [name for name, _ in split(chart.table, "checkpoint")]
    colours = colormaps["viridis"](np.linspace(0.85, 0, len(names)))
    inputs = split(chart.table, "inputs")
    panels = canvas.panels([1] * len(inputs))
    each = panel_height(canvas) * (1 if len(inputs) == 1 else 0.75)
    ticks = [wrap(name, canvas.width / 4) for name in names]
    tick_height = (max(map(count_lines, ticks)) + 1) * LINE
    height = max(each * len(inputs), 3 * tick_height)
    titles = 0.0
    for ax, (title, rows) in zip(panels, inputs, strict=True):
        for name, run in split(rows, "checkpoint"):
            index = names.index(name)
            curve(ax, run, "cka", series_style(index) | {"color": colours[index]}, alpha=0.1)
        ax.axhline(1, **REFERENCE)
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
    return height + titles + layer_axis(panels, chart, canvas, margin=canvas.width * 0.55)


def _scale_cka(ax: Axes) -> None:
    """Zoom in on small changes, but not so far that rounding error looks like one."""
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, 0.99), max(high, 1.0005))
    ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="y", useOffset=False)


KINDS = {
    "cka": Kind(draw_cka, ("layer", "cka", "low", "high"), optional_numbers=("cka_standardised",))
}

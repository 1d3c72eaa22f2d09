"""CKA by layer, its difference between input sets, the shift, and the grid of all layers."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from interp.errors import InputError
from interp.plots.canvas import Canvas, dress_bar, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE, by_layer, curve, curves, layer_axis, panel_height
from interp.plots.heatmap import UNDEFINED_GREY, colour_range, draw_cells
from interp.plots.legend import Entry
from interp.plots.style import LINE, count_lines, series_style, wrap

_MOST_NAMED_CHECKPOINTS = 3


def draw_cka(chart: Chart, canvas: Canvas) -> float:
    return _draw_by_layer(chart, canvas, "cka", _label(chart))


def draw_difference(chart: Chart, canvas: Canvas) -> float:
    first, second = chart.options.get("first", "first"), chart.options.get("second", "second")
    return _draw_by_layer(chart, canvas, "difference", f"{_label(chart)}: {first} − {second}")


def draw_shift(chart: Chart, canvas: Canvas) -> float:
    """Size above the shared part, for each site. Many checkpoints get both for each input set."""
    checkpoints = [name for name, _ in split(chart.table, "checkpoint")]
    sequence = len(checkpoints) > _MOST_NAMED_CHECKPOINTS
    parts = split(chart.table, "site", "inputs") if sequence else split(chart.table, "site")
    panels = canvas.panels([1, 1] * len(parts))
    each, titles = panel_height(canvas) * 0.7, 0.0
    colours = _checkpoint_colours(checkpoints)
    entries: list[Entry] = []
    for above, below, (title, rows) in zip(panels[::2], panels[1::2], parts, strict=True):
        sizes = rows.assign(low=rows.size_low, high=rows.size_high)
        for ax, shown, value in ((above, sizes, "size"), (below, rows, "shared")):
            if sequence:
                _sequence_curves(ax, shown, value, checkpoints, colours)
            else:
                entries = curves(canvas, ax, _named_series(shown), value, "Shift")
            ax.axhline(0, **REFERENCE)
        below.set_ylim(min(below.get_ylim()[0], -0.05), 1.05)
        set_label(above.yaxis, "Size / spread", each)
        set_label(below.yaxis, "Shared part", each)
        if title:
            titles += canvas.title(above, title, canvas.width * (0.45 if sequence else 0.7))
    top = max(ax.get_ylim()[1] for ax in panels[::2])
    for ax in panels[::2]:
        ax.set_ylim(-0.05 * max(top, 0.01), max(top, 0.01))
    panels[0].figure.align_ylabels(panels)
    height = each * len(panels)
    if not sequence:
        canvas.legend(entries if len(entries) > 1 else [])
        return height + titles + layer_axis(panels, chart, canvas)
    height = _checkpoint_bar(canvas, panels, checkpoints, colours, height)
    return height + titles + layer_axis(panels, chart, canvas, margin=canvas.width * 0.55)


def _label(chart: Chart) -> str:
    details = [chart.options.get("estimator"), chart.options.get("kernel") == "rbf" and "RBF"]
    return f"CKA ({', '.join(map(str, filter(None, details)))})" if any(details) else "CKA"


def _draw_by_layer(chart: Chart, canvas: Canvas, value: str, label: str) -> float:
    """A panel for each site, on one scale. Many checkpoints also get one for each input set."""
    table = chart.table
    checkpoints = [name for name, _ in split(table, "checkpoint")]
    sequence = len(checkpoints) > _MOST_NAMED_CHECKPOINTS
    parts = split(table, "site", "inputs") if sequence else split(table, "site")
    panels = canvas.panels([1] * len(parts))
    each = panel_height(canvas) * (1 if len(parts) == 1 else 0.75)
    height, titles = each * len(parts), 0.0
    colours = _checkpoint_colours(checkpoints)
    entries: list[Entry] = []
    for ax, (title, rows) in zip(panels, parts, strict=True):
        if sequence:
            _sequence_curves(ax, rows, value, checkpoints, colours)
        else:
            entries = _named_curves(canvas, ax, rows, value, chart.options)
        level, meaning = (1, "Identical") if value == "cka" else (0, "No difference")
        entries.append((ax.axhline(level, **REFERENCE), meaning))
        set_label(ax.yaxis, label, each)
        if title:
            titles += canvas.title(ax, title, canvas.width * (0.45 if sequence else 0.7))
    low, high = min(ax.get_ylim()[0] for ax in panels), max(ax.get_ylim()[1] for ax in panels)
    # Zoom in on small changes, but not so far that rounding error looks like one.
    least, most = (0.99, 1.0005) if value == "cka" else (-0.005, 0.005)
    for ax in panels:
        ax.set_ylim(min(low, least), max(high, most))
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        ax.ticklabel_format(axis="y", useOffset=False)
    if not sequence:
        canvas.legend(entries)
        return height + titles + layer_axis(panels, chart, canvas)
    height = _checkpoint_bar(canvas, panels, checkpoints, colours, height)
    return height + titles + layer_axis(panels, chart, canvas, margin=canvas.width * 0.55)


def _checkpoint_colours(checkpoints: list[str]) -> np.ndarray:
    return colormaps["viridis"](np.linspace(0.85, 0, len(checkpoints)))


def _sequence_curves(
    ax: Axes, rows: pd.DataFrame, value: str, checkpoints: list[str], colours: np.ndarray
) -> None:
    for name, run in split(rows, "checkpoint"):
        index = checkpoints.index(name)
        curve(ax, run, value, series_style(index) | {"color": colours[index]}, alpha=0.1)


def _named_series(rows: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    only_sets_vary = len(split(rows, "checkpoint")) == 1 and len(split(rows, "inputs")) > 1
    return split(rows, "inputs") if only_sets_vary else split(rows, "checkpoint", "inputs")


def _named_curves(
    canvas: Canvas, ax: Axes, rows: pd.DataFrame, value: str, options: dict[str, Any]
) -> list[Entry]:
    series = _named_series(rows)
    entries = curves(canvas, ax, series, value, "CKA" if value == "cka" else "Difference")
    has_both = "cka_standardised" in rows and options.get("estimator") != "standardised"
    if len(series) == 1 and has_both and rows.cka_standardised.notna().any():
        rows = by_layer(rows)
        style: dict[str, Any] = {"marker": "", "linewidth": 0.8, "linestyle": "--"}
        name = "Standardised features"
        (line,) = ax.plot(rows.layer, rows.cka_standardised, **canvas.style(name) | style)
        entries.append((line, name))
    return entries


def _checkpoint_bar(
    canvas: Canvas, panels: list[Axes], names: list[str], colours: np.ndarray, height: float
) -> float:
    """Name checkpoints from light to dark, and return the panels' height, which this may raise."""
    ticks = [wrap(name, canvas.width / 4) for name in names]
    tick_height = (max(map(count_lines, ticks)) + 1) * LINE
    height = max(height, 3 * tick_height)
    scale = ScalarMappable(Normalize(-0.5, len(names) - 0.5), ListedColormap(colours))
    bar = canvas.colour_bar(scale, panels, height)
    step = int(np.ceil(len(names) * tick_height / height))
    last = len(names) - 1
    shown = [*range(0, last - step + 1, step), last]
    bar.set_ticks(shown, labels=[ticks[i] for i in shown], parse_math=False)
    bar.ax.invert_yaxis()
    set_label(bar.ax.yaxis, "Checkpoint", height)
    return height


def draw_matrix(chart: Chart, canvas: Canvas) -> float:
    """Square cells, with the first model's layers up the side and the second's along the foot."""
    table = chart.table
    keys = table[["layer_a", "layer_b"]]
    if keys.duplicated().any() or (keys % 1 != 0).any(axis=None):
        raise InputError("the chart takes one row for each pair of whole layer numbers")
    grid = table.pivot(index="layer_a", columns="layer_b", values="cka")
    (ax,) = canvas.panels()
    cell = min((canvas.width - 1.15) / grid.shape[1], min(canvas.width, 3.6) / grid.shape[0])
    height, width = cell * grid.shape[0], cell * grid.shape[1]
    # Debiased CKA can fall below zero, and the scale then reaches down to it.
    norm = colour_range(canvas, min(0.0, table.cka.fillna(0).min()), 1)
    mesh = draw_cells(ax, grid.to_numpy(), "viridis", norm)
    ax.set_aspect("equal")
    ax.spines[:].set_visible(True)
    step = next(s for s in (1, 2, 5, 10, 20, 50, max(grid.shape)) if s * cell >= 0.2)
    for axis, layers in ((ax.yaxis, grid.index), (ax.xaxis, grid.columns)):
        shown = np.arange(len(layers))[::step]
        axis.set_ticks(shown + 0.5, [f"{layer:.0f}" for layer in layers[shown]])
    first, second = chart.options.get("names") or ("first model", "second model")
    tall = max(height, 1.6)
    set_label(ax.yaxis, f"Layer of {first}", tall)
    below = set_label(ax.xaxis, f"Layer of {second}", max(width, 1.6))
    # An inset follows the square cells, where a bar of its own would keep the panel's height.
    inset = ax.inset_axes((1 + 0.08 / width, 0.5 - tall / height / 2, 0.09 / width, tall / height))
    bar = ax.figure.colorbar(mesh, cax=inset)
    dress_bar(bar)
    canvas.bars.append(inset)
    site = chart.options.get("site")
    set_label(bar.ax.yaxis, _label(chart) + (f" of {site}" if site else ""), tall)
    gaps = [(Patch(color=UNDEFINED_GREY), "Undefined")] if grid.isna().any(axis=None) else []
    canvas.legend(gaps)
    return tall + below + 0.35


KINDS = {
    "cka": Kind(draw_cka, ("layer", "cka", "low", "high"), optional_numbers=("cka_standardised",)),
    "cka_difference": Kind(draw_difference, ("layer", "difference", "low", "high")),
    "cka_matrix": Kind(draw_matrix, ("layer_a", "layer_b", "cka")),
    "shift": Kind(draw_shift, ("layer", "size", "shared", "low", "high", "size_low", "size_high")),
}

"""Probe scores by layer or by head, and a layer's rows on their principal components."""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.ticker import MaxNLocator

from interp.errors import InputError
from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE, curves, layer_axis, panel_height
from interp.plots.heatmap import UNDEFINED_GREY, colour_range, draw_grid
from interp.plots.legend import Entry
from interp.plots.style import COLOURS, GREY, INK, PALE

_METRICS = {"auroc": ("AUROC", 0.5, "Chance"), "r2": ("R²", 0.0, "Predicting the mean")}
_MOST_CLASSES = 7


def draw_probe(chart: Chart, canvas: Canvas) -> float:
    (ax,) = canvas.panels()
    options, height = chart.options, panel_height(canvas)
    metric = "r2" if chart.kind == "probe_r2" else "auroc"
    _, chance, meaning = _METRICS[metric]
    entries = curves(canvas, ax, split(chart.table, "series"), metric, "Probe")
    baselines = {k: v for k, v in (options.get("baselines") or {}).items() if pd.notna(v)}
    best = max(baselines, key=baselines.__getitem__, default=None)
    others = [k for k in options.get("shown_baselines", ()) if k in baselines and k != best]
    if best is not None:
        line = ax.axhline(baselines[best], color=INK, linewidth=0.8, linestyle="--")
        whose = ""
        if canvas.taken:  # Another probe's line is in these axes.
            line.set_color(entries[0][0].get_color())
            whose = f" of {canvas.shown(entries[0][1])}"
        entries.append((line, f"Best baseline{whose}: {best}"))
    for name, dashes in zip(others, cycle(("-.", (0, (6, 4))))):
        line = ax.axhline(baselines[name], color=COLOURS[1], linewidth=0.8, linestyle=dashes)
        entries.append((line, f"Baseline: {name}"))
    entries.append((ax.axhline(chance, **REFERENCE), meaning))
    band = options.get("band")
    if band is not None and len(band):
        # The tied layers need not be neighbours, so each run is shaded by itself.
        layers = np.unique(band)
        for run in np.split(layers, np.flatnonzero(np.diff(layers) > 1) + 1):
            shade = ax.axvspan(run[0] - 0.5, run[-1] + 0.5, color=PALE, linewidth=0, zorder=0)
        whose = f" ({options['band_of']})" if options.get("band_of") else ""
        entries.append((shade, f"Tied with the best layer{whose}"))
    if (chosen := options.get("chosen")) is not None:
        shade = ax.axvspan(chosen - 0.5, chosen + 0.5, color=PALE, linewidth=0, zorder=0)
        entries.append((shade, "Layer chosen on the source"))
    # R² has no floor, and one long interval would flatten the curve.
    floor = min(-0.5, chart.table[metric].min() - 0.05)
    ax.set_ylim(max(floor, min(chance - 0.08, ax.get_ylim()[0])), 1.02)
    set_label(ax.yaxis, _title(metric, chart), height)
    canvas.legend(entries)
    return height + layer_axis([ax], chart, canvas)


def draw_heads(chart: Chart, canvas: Canvas) -> float:
    """White is chance."""
    if (metric := next((name for name in _METRICS if name in chart.table), None)) is None:
        raise InputError("the probe_heads chart's table has no column auroc or r2")
    chart = replace(chart, table=chart.table.rename(columns={"series": "direction"}))
    return draw_grid(chart, canvas, metric, _title(metric, chart), centre=_METRICS[metric][1])


def _title(metric: str, chart: Chart) -> str:
    name, label = _METRICS[metric][0], chart.options.get("label")
    return f"{name} ({label})" if label else name


def draw_pca(chart: Chart, canvas: Canvas) -> float:
    """Coloured by a column `series` of classes, or `value` of numbers."""
    (ax,), table, options = canvas.panels(), chart.table, chart.options
    height = min(0.7 * canvas.width, 3.2)
    entries: list[Entry] = []
    dots: dict[str, Any] = {"s": 12 if len(table) <= 500 else 4, "alpha": 0.75, "linewidths": 0}

    def scatter(rows: pd.DataFrame, **style: Any) -> Any:
        return ax.scatter(rows.pc1, rows.pc2, rasterized=len(table) > 5000, **dots, **style)

    by = next((name for name in ("series", "value") if name in table), None)
    known = table if by is None else table.dropna(subset=by)
    if len(known) < len(table):
        entries.append((scatter(table.drop(known.index), color=UNDEFINED_GREY), "No label"))
    if by == "value":
        norm = colour_range(canvas, known.value.min(), known.value.max())
        scatter(known, c=known.value, norm=norm, cmap="viridis")
        bar = canvas.colour_bar(ScalarMappable(norm, "viridis"), [ax], height)
        set_label(bar.ax.yaxis, options.get("label", "Label"), height)
    else:
        entries = [*_classes(canvas, known, scatter), *entries]
    shares = options.get("explained_variance")
    for index, (axis, room) in enumerate([(ax.xaxis, canvas.width - 1.2), (ax.yaxis, height)]):
        share = f" ({shares[index]:.0%} of variance)" if shares else ""
        where = f", {options['place']}" if not index and options.get("place") else ""
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter("{x:g}")
        inches = set_label(axis, f"PC {index + 1}{share}{where}", room)
        height += 0 if index else inches + 0.28
    canvas.legend(entries)
    return height


def _classes(canvas: Canvas, table: pd.DataFrame, scatter: Callable[..., Any]) -> list[Entry]:
    """The largest classes each in a colour, and the rest in one."""
    classes = sorted(split(table, "series"), key=lambda each: -len(each[1]))
    own, rest = sorted(classes[:_MOST_CLASSES], key=lambda each: each[0]), classes[_MOST_CLASSES:]
    entries = [(scatter(rows, **canvas.style(name)), name) for name, rows in own]
    if rest:
        others = scatter(pd.concat(rows for _, rows in rest), color=GREY, marker=".", zorder=0.5)
        entries.append((others, f"{len(rest)} more"))
    return [entry for entry in entries if entry[1]]


KINDS = {
    "probe": Kind(draw_probe, ("layer", "auroc", "low", "high")),
    "probe_r2": Kind(draw_probe, ("layer", "r2", "low", "high")),
    "probe_heads": Kind(draw_heads, ("layer", "head"), optional_numbers=tuple(_METRICS)),
    "pca": Kind(draw_pca, ("pc1", "pc2"), optional_numbers=("value",)),
}

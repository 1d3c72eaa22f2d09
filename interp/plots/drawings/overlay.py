"""Several results' curves on one axes, by layer or by relative depth."""

from typing import Any

from matplotlib.lines import Line2D

from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE, curve, layer_axis, panel_height
from interp.plots.legend import Entry
from interp.plots.overlay import DEPTH
from interp.plots.style import INK

_BASELINE: dict[str, Any] = {"linewidth": 0.8, "linestyle": "--"}


def draw_overlay(chart: Chart, canvas: Canvas) -> float:
    (ax,), options, height = canvas.panels(), chart.options, panel_height(canvas)
    entries: list[Entry] = []
    for name, rows in split(chart.table, "series"):
        style = canvas.style(name)
        shown = rows.assign(layer=rows["depth"]) if options.get("relative") else rows
        entries.append((curve(ax, shown, "value", style, alpha=0.12), name))
        for level in rows["baseline"].dropna().unique():
            ax.axhline(level, color=style["color"], **_BASELINE)
    if chart.table["baseline"].notna().any():
        entries.append((Line2D([], [], color=INK, **_BASELINE), "Each one's best baseline"))
    if options.get("chance") is not None:
        level = ax.axhline(options["chance"], **REFERENCE)
        entries += [(level, options["meaning"])] if options.get("meaning") else []
    ax.ticklabel_format(axis="y", useOffset=False)
    set_label(ax.yaxis, options.get("label", "Value"), height)
    if not options.get("relative"):
        canvas.legend(entries)
        return height + layer_axis([ax], chart, canvas)
    ax.set_xlim(-0.02, 1.02)
    below = 0.28 + set_label(ax.xaxis, DEPTH, canvas.width - 0.8)
    canvas.legend(entries)
    return height + below


KINDS = {
    "overlay": Kind(
        draw_overlay, ("layer", "depth", "value", "low", "high", "baseline"), names=("series",)
    )
}

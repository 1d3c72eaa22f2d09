"""Divergence by layer, with its null band and the norms; and by layer and token."""

from typing import Any

from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE, by_layer, curves, layer_axis, panel_height
from interp.plots.heatmap import draw_grid
from interp.plots.style import GREY, INK


def draw_divergence(chart: Chart, canvas: Canvas) -> float:
    table, height = chart.table, panel_height(canvas)
    series = split(table, "series", "site")
    has_norms = {"norm_positive", "norm_negative"} <= set(table)
    panels = canvas.panels([height, 0.7] if has_norms else [1])
    ax = panels[0]
    entries = curves(canvas, ax, series, "divergence", "Divergence")
    if {"null_low", "null_high"} <= set(table) and table.null_high.notna().any():
        band: dict[str, Any] = {"color": GREY, "alpha": 0.25 / len(series), "lw": 0}
        for _, rows in series:
            rows = by_layer(rows)
            ax.fill_between(rows.layer, rows.null_low, rows.null_high, **band)
        entries.append((Patch(color=GREY, alpha=0.25, linewidth=0), "Shuffled labels"))
    ax.axhline(0, **REFERENCE)
    set_label(ax.yaxis, "Divergence", height)
    if has_norms:
        for side, dashes in (("positive", "-"), ("negative", "--")):
            style: dict[str, Any] = {"linewidth": 0.9, "linestyle": dashes}
            for curve, rows in series:
                rows = by_layer(rows)
                colour = canvas.style(curve)["color"] if len(series) > 1 else INK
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
    canvas.legend(entries)
    return height + layer_axis(panels, chart, canvas)


def draw_token_divergence(chart: Chart, canvas: Canvas) -> float:
    marks = [(mark["position"], mark["name"]) for mark in chart.options.get("marks", ())]
    return draw_grid(
        chart, canvas, "divergence", "Relative distance", signed=False, marks=marks, gap="Unmatched"
    )


KINDS = {
    "token_divergence": Kind(draw_token_divergence, ("layer", "position", "divergence")),
    "divergence": Kind(
        draw_divergence,
        ("layer", "divergence", "low", "high"),
        optional_numbers=("null_low", "null_high", "norm_positive", "norm_negative"),
    ),
}

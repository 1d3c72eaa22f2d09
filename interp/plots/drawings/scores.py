"""Scores of several methods as dots with intervals: a row for each, and a marker for each set."""

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE
from interp.plots.style import LINE, PALE, count_lines, text_width, wrap

_GAP = 0.8  # lines between rows


def draw_scores(chart: Chart, canvas: Canvas) -> float:
    """`options` has the axis's `label`, and perhaps a `reference` value and `limits`."""
    (ax,), options = canvas.panels(), chart.options
    styles = {name: canvas.style(name) for name, _ in split(chart.table, "series")}
    top, ticks = 0.0, {}
    for name, rows in split(chart.table, "row"):
        label, dots = wrap(canvas.shown(name), canvas.width * 0.4), split(rows, "series")
        size = max(0.7 * len(dots), count_lines(label)) + _GAP
        ticks[top + size / 2] = label
        if top:
            ax.axhline(top, color=PALE, linewidth=0.6, zorder=0)
        for index, (series, found) in enumerate(dots):
            y, style = top + size / 2 + 0.7 * (index - (len(dots) - 1) / 2), styles[series]
            ax.hlines([y] * len(found), found.low, found.high, color=style["color"])
            ax.plot(found.value, [y] * len(found), linestyle="", markersize=4, **style)
        top += size
    if "reference" in options:
        ax.axvline(options["reference"], **REFERENCE)
    if limits := options.get("limits"):
        ax.set_xlim(limits[0] - 0.03, limits[1] + 0.03)
    room = max(0.6, canvas.width - max(map(text_width, ticks.values())) - 0.3)
    ax.xaxis.set_major_locator(MaxNLocator(max(2, int(room / 0.3)), steps=[1, 2, 2.5, 5, 10]))
    ax.set_ylim(top, 0)
    ax.set_yticks(list(ticks), list(ticks.values()), parse_math=False, usetex=False)
    ax.tick_params(left=False)
    ax.spines["left"].set_visible(False)
    height = top * (LINE + 0.01) + set_label(ax.xaxis, options.get("label", "Score"), room) + 0.3
    canvas.legend(
        [(Line2D([], [], markersize=4, **style), name) for name, style in styles.items() if name]
    )
    return height


KINDS = {"scores": Kind(draw_scores, ("value", "low", "high"), names=("row",))}

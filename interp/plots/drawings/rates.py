"""Rates by condition, as dots with intervals: a panel for each metric."""

import pandas as pd
from matplotlib.lines import Line2D

from interp.errors import InputError
from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.style import GREY, LINE, PALE, SMALL, count_lines, text_width, wrap

_GAP = 0.6  # lines between conditions


def draw_rates(chart: Chart, canvas: Canvas) -> float:
    table = chart.table
    if ((table.value < 0) | (table.value > 1)).any():
        raise InputError("a rates chart takes fractions from 0 to 1 in `value`, not per cent")
    styles = {name: canvas.style(name) for name, _ in split(table, "model")}
    labels = {
        name: wrap(canvas.shown(name), canvas.width * 0.3) for name, _ in split(table, "condition")
    }
    metrics = split(table, "metric")

    def lines(condition: str, rows: pd.DataFrame) -> float:
        return max(len(rows), count_lines(labels[condition])) + _GAP

    heights = [sum(lines(*group) for group in split(rows, "condition")) for _, rows in metrics]
    panels = canvas.panels(heights)
    room = max(0.6, canvas.width - max(map(text_width, labels.values())) - 0.9)
    height = sum(heights) * (LINE + 0.01)
    for ax, (metric, rows) in zip(panels, metrics, strict=True):
        top, ticks, counts = 0.0, {}, {}
        for condition, group in split(rows, "condition"):
            size = lines(condition, group)
            ticks[top + size / 2] = labels[condition]
            for index, (model, found) in enumerate(split(group, "model")):
                if len(found) > 1:
                    raise InputError(
                        f"{metric}, {condition} occurs twice: name each in a `model` column"
                    )
                row, style = found.iloc[0], styles[model]
                y = top + (size - len(group) + 1) / 2 + index
                ax.plot([100 * row.low, 100 * row.high], [y, y], color=style["color"])
                ax.plot([100 * row.value], [y], linestyle="", markersize=4.5, **style)
                counts[y] = f"n = {row.n:,.0f}" if pd.notna(row.n) else ""
            top += size
        for y, count in counts.items():
            ax.annotate(
                count,
                (1, y),
                (4, 0),
                xycoords=ax.get_yaxis_transform(),
                textcoords="offset points",
                va="center",
                size=SMALL,
                color=GREY,
            )
        ax.set(xlim=(-3, 103), ylim=(top, 0), xticks=range(0, 101, 25 if room > 1.2 else 50))
        ax.set_yticks(list(ticks), list(ticks.values()), parse_math=False, usetex=False)
        ax.tick_params(left=False, labelbottom=ax is panels[-1])
        ax.spines["left"].set_visible(False)
        ax.grid(axis="x", color=PALE, linewidth=0.6)
        ax.set_axisbelow(True)
        height += canvas.title(ax, metric, room) + 0.12
    height += set_label(panels[-1].xaxis, "Rate (%)", room) + 0.2
    canvas.legend(
        [(Line2D([], [], markersize=4.5, **style), name) for name, style in styles.items() if name]
    )
    return height


KINDS = {"rates": Kind(draw_rates, ("value", "low", "high", "n"), names=("metric", "condition"))}

"""Behaviour under steering: a panel for each rate, with random directions in grey."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE
from interp.plots.style import GREY

_RANDOM: dict[str, Any] = {"color": GREY, "alpha": 0.55, "linewidth": 0.7, "marker": "."}


def draw_steering(chart: Chart, canvas: Canvas) -> float:
    metrics = split(chart.table, "metric")
    # Never more panels than metrics, so that none is blank.
    columns = len(metrics) if canvas.wide else 2 - len(metrics) % 2
    lines = len(metrics) // columns
    panels = canvas.panels([1] * lines, columns)
    tall, room = 1.4 if canvas.wide else 1.0, (canvas.width - 0.6) / columns - 0.1
    strengths, titles = chart.table.strength, []
    margin = 0.06 * (strengths.max() - strengths.min()) or 1
    unit, below = chart.options.get("unit"), 0.0
    for index, (ax, (metric, rows)) in enumerate(zip(panels, metrics, strict=True)):
        _draw_metric(ax, rows, canvas.style("Steered"))
        ax.set(xlim=(strengths.min() - margin, strengths.max() + margin), ylim=(-4, 104))
        last_line = index >= len(panels) - columns
        ax.tick_params(labelleft=index % columns == 0, labelbottom=last_line)
        if index % columns == 0:
            set_label(ax.yaxis, "Rate (%)", tall)
        if last_line:
            below = set_label(ax.xaxis, f"Strength ({unit})" if unit else "Strength", room)
        titles.append(canvas.title(ax, metric, room))
    entries = [(Line2D([], [], **canvas.style("Steered")), "Steered")]
    if count := chart.table.direction[chart.table["random"] > 0].nunique():
        entries.append((Line2D([], [], **_RANDOM), f"Random, equal norm ({count})"))
    entries.append((Line2D([], [], **REFERENCE), "No steering"))
    canvas.legend(entries)
    return lines * (tall + max(titles) + 0.05) + below + 0.28


def _draw_metric(ax: Axes, rows: pd.DataFrame, style: dict[str, Any]) -> None:
    rows = rows.sort_values("strength")
    given = rows[rows["random"] == 0]
    plain = given[given.strength == 0]
    for _, control in rows[rows["random"] > 0].groupby("direction"):
        control = pd.concat([control, plain]).sort_values("strength")
        ax.plot(control.strength, 100 * control.value, **_RANDOM)
    for value in plain.value.dropna():
        ax.axhline(100 * value, **REFERENCE)
    # Bars, since a band would vanish beside a strength at which nothing could be scored.
    low, high = 100 * given.low, 100 * given.high
    ax.vlines(given.strength, low, high, color=style["color"], alpha=0.35, linewidth=2.5)
    ax.plot(given.strength, 100 * given.value, markersize=4, **style)


KINDS = {
    "steering": Kind(
        draw_steering, ("strength", "value", "low", "high", "random"), names=("metric", "direction")
    )
}

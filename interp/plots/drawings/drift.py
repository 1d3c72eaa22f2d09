"""The drift study: rates over steps, panels of curves by layer, and the cost of mitigations."""

import math
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE, curve, layer_axis, panel_height
from interp.plots.legend import Entry
from interp.plots.style import GREY, INK, PALE

_BASELINE: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": "--"}
_RANDOM: dict[str, Any] = {"color": GREY, "marker": ".", "alpha": 0.7}
_LEAST_SPAN = 0.01
_CONDITIONS = {"absent": "no tool", "far": "far distractor", "near": "near distractor"}


def draw_steps(chart: Chart, canvas: Canvas) -> float:
    """A panel for each metric, a colour for each arm, and a line for each of its seeds.

    Metrics are shares, unless `references` gives each a level to draw, and with it its own scale.
    """
    references = chart.options.get("references", {})
    scale = 1 if references else 100
    metrics, styles = split(chart.table, "metric"), _styles(chart, canvas, "arm")
    runs = [name for name, _ in split(chart.table, "run")]
    columns = min(3 if canvas.wide else 2, len(metrics))
    lines = math.ceil(len(metrics) / columns)
    panels = canvas.panels([1] * lines, columns)
    while len(panels) > len(metrics):
        panels.pop().remove()
    tall, room = 1.2 if canvas.wide else 0.95, (canvas.width - 0.6) / columns - 0.1
    tall = panel_height(canvas) if len(metrics) == 1 else tall
    span, titles, below = chart.table.step.max() or 1, [], 0.0
    titled = len(metrics) > 1 or bool(references)
    for index, (ax, (metric, rows)) in enumerate(zip(panels, metrics, strict=True)):
        for name, run in split(rows.sort_values("step"), "run"):
            style = styles[str(run.arm.iloc[0])]
            # Side by side, or one run's bars would hide another's.
            x = run.step + span * 0.08 * ((runs.index(name) + 0.5) / len(runs) - 0.5)
            ax.vlines(x, scale * run.low, scale * run.high, color=style["color"], alpha=0.3, lw=1)
            ax.plot(x, scale * run.value, linewidth=0.9, **style)
        ax.set_xlim(-0.08 * span, 1.08 * span)
        if references:
            ax.axhline(references.get(metric, 0), **_BASELINE)
            ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        else:
            ax.set(ylim=(-4, 104), yticks=[0, 50, 100])
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        last_line = index >= len(panels) - columns
        ax.tick_params(labelleft=bool(references) or index % columns == 0, labelbottom=last_line)
        if index % columns == 0 and not references:
            set_label(ax.yaxis, "Held out (%)" if titled else f"{canvas.shown(metric)} (%)", tall)
        if last_line:
            below = set_label(ax.xaxis, "Step", room)
        titles.append(canvas.title(ax, metric, room) if titled else 0)
    entries = [(Line2D([], [], **style), name) for name, style in styles.items()]
    canvas.legend(entries)
    return lines * (tall + max(titles) + 0.05) + below + 0.28


def draw_layers(chart: Chart, canvas: Canvas) -> float:
    """Stacked panels on one scale. `baselines` maps a panel's name to a level to beat."""
    parts, options = split(chart.table, "panel"), chart.options
    styles = _styles(chart, canvas, "series")
    panels = canvas.panels([1] * len(parts))
    each, titles = panel_height(canvas) * (1 if len(parts) == 1 else 0.65), 0.0
    baselines = options.get("baselines", {})
    for ax, (title, rows) in zip(panels, parts, strict=True):
        for name, series in split(rows, "series"):
            curve(ax, series, "value", styles[name], alpha=0.12)
        ax.axhline(options.get("reference", 0), **REFERENCE)
        if title in baselines:
            ax.axhline(baselines[title], **_BASELINE)
        set_label(ax.yaxis, options.get("label", "Value"), each)
        titles += (
            canvas.title(ax, title, canvas.width - 0.8)
            if not (len(parts) == 1 and canvas.look.title)
            else 0
        )
    low, high = min(ax.get_ylim()[0] for ax in panels), max(ax.get_ylim()[1] for ax in panels)
    for ax in panels:
        ax.set_ylim(min(low, high - _LEAST_SPAN), high)
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.ticklabel_format(axis="y", useOffset=False)
    entries = [(Line2D([], [], **style), name) for name, style in styles.items()]
    if baselines:
        entries.append((Line2D([], [], **_BASELINE), options.get("baseline", "Best text baseline")))
    canvas.legend(entries)
    return each * len(parts) + titles + layer_axis(panels, chart, canvas)


def draw_grid(chart: Chart, canvas: Canvas) -> float:
    """Curves by layer in a grid of panels. The panels of a `row` share a scale."""
    lines, styles = split(chart.table, "row"), _styles(chart, canvas, "series")
    columns = [name for name, _ in split(chart.table, "column")]
    panels = canvas.panels([1] * len(lines), len(columns))
    tall, room = 1.25 if canvas.wide else 0.95, (canvas.width - 0.7) / len(columns) - 0.1
    title = below = 0.0
    for number, (label, table) in enumerate(lines):
        axes = panels[number * len(columns) : (number + 1) * len(columns)]
        for ax, column in zip(axes, columns, strict=True):
            for name, rows in split(table[table["column"].astype(str) == column], "series"):
                curve(ax, rows, "value", styles[name] | {"marker": ""}, 0.12)
            ax.xaxis.set_major_locator(MaxNLocator(3, integer=True))
            ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            ax.ticklabel_format(axis="y", useOffset=False)
            ax.tick_params(labelleft=ax is axes[0], labelbottom=number == len(lines) - 1)
            if number == 0:
                title = max(title, canvas.title(ax, column, room))
            if number == len(lines) - 1:
                below = set_label(ax.xaxis, "Layer", room)
        ends = [end for ax in axes for end in ax.get_ylim()]
        for ax in axes:
            ax.set_ylim(min(ends), max(ends))
        set_label(axes[0].yaxis, label, tall)
    entries = [(Line2D([], [], color=style["color"]), name) for name, style in styles.items()]
    canvas.legend(entries)
    return tall * len(lines) + title + below + 0.28


def draw_trade_off(chart: Chart, canvas: Canvas) -> float:
    """Hallucination against task reward or correct calls, so better is down and to the right.

    The settings of one mitigation share its name, and a line joins them by `amount`.
    """
    (ax,) = canvas.panels()
    across = "calls" if "calls" in chart.table else "reward"
    table, entries = chart.table, list[Entry]()
    for name, rows in split(table, "name"):
        random = bool(rows["random"].iloc[0])
        rows = rows.sort_values("amount") if "amount" in rows else rows
        style = _RANDOM if random else canvas.style(name)
        x, y = 100 * rows[across], 100 * rows["value"]
        bars = {"color": style["color"], "alpha": 0.2 if random else 0.35, "linewidth": 1}
        ax.vlines(x, 100 * rows["low"], 100 * rows["high"], **bars)
        ax.hlines(y, 100 * rows[f"{across}_low"], 100 * rows[f"{across}_high"], **bars)
        joined = "-" if len(rows) > 1 else ""
        (point,) = ax.plot(x, y, markersize=5, linestyle=joined, zorder=3 - random, **style)
        if not random:
            entries.append((point, name))
    if count := int(table["random"].sum()):
        handle = Line2D([], [], markersize=6, linestyle="", **_RANDOM)
        entries.append((handle, f"Random direction ({count})"))
    if aim := chart.options.get("aim"):
        least, most = (100 * each for each in aim)
        entries.append((ax.fill_between([least, 100], 0, most, color=PALE, lw=0), "The aim"))
    ax.set_ylim(bottom=-2)
    height = panel_height(canvas) + 0.5
    where = ", ".join(_CONDITIONS.get(k, k) for k in chart.options.get("conditions", ()))
    set_label(ax.yaxis, f"Hallucination (%){f': {where}' if where else ''}", height)
    words = "Correct calls (%)" if across == "calls" else "Task reward (%)"
    canvas.legend(entries)
    return height + set_label(ax.xaxis, words, canvas.width - 0.8) + 0.28


def _styles(chart: Chart, canvas: Canvas, column: str) -> dict[str, dict[str, Any]]:
    return {name: canvas.style(name) for name, _ in split(chart.table, column)}


_BOUNDS = ("value", "low", "high")
KINDS = {
    "drift_steps": Kind(draw_steps, ("step", *_BOUNDS), names=("metric", "arm", "run")),
    "drift_layers": Kind(draw_layers, ("layer", *_BOUNDS), names=("panel", "series")),
    "drift_grid": Kind(draw_grid, ("layer", *_BOUNDS), names=("row", "column", "series")),
    "frontier": Kind(
        draw_trade_off, (*_BOUNDS, "calls", "calls_low", "calls_high", "random"), names=("name",)
    ),
    "trade_off": Kind(
        draw_trade_off, (*_BOUNDS, "reward", "reward_low", "reward_high", "random"), names=("name",)
    ),
}

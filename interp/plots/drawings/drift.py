"""The drift study: rates over steps, panels of curves by layer, and the cost of mitigations."""

import math
from typing import Any

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from interp.plots.canvas import Canvas, Entry, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE, curve, layer_axis, panel_height
from interp.plots.style import GREY, INK, series_style

_BASELINE: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": "--"}
_RANDOM: dict[str, Any] = {"color": GREY, "marker": ".", "alpha": 0.7}
_LEAST_SPAN = 0.01
_CONDITIONS = {"absent": "no tool", "far": "far distractor", "near": "near distractor"}


def draw_steps(chart: Chart, canvas: Canvas) -> float:
    """A panel for each metric, a colour for each arm, and a line for each of its seeds."""
    metrics, arms = split(chart.table, "metric"), [name for name, _ in split(chart.table, "arm")]
    runs = [name for name, _ in split(chart.table, "run")]
    columns = next(n for n in ((3, 2, 1) if canvas.wide else (2, 1)) if len(metrics) % n == 0)
    lines = math.ceil(len(metrics) / columns)
    panels = canvas.panels([1] * lines, columns)
    tall, room = 1.2 if canvas.wide else 0.95, (canvas.width - 0.6) / columns - 0.1
    span, titles, below = chart.table.step.max() or 1, [], 0.0
    for index, (ax, (metric, rows)) in enumerate(zip(panels, metrics, strict=True)):
        for name, run in split(rows.sort_values("step"), "run"):
            style = series_style(arms.index(str(run.arm.iloc[0])))
            # Side by side, or one run's bars would hide another's.
            x = run.step + span * 0.08 * ((runs.index(name) + 0.5) / len(runs) - 0.5)
            ax.vlines(x, 100 * run.low, 100 * run.high, color=style["color"], alpha=0.3, lw=1)
            ax.plot(x, 100 * run.value, linewidth=0.9, **style)
        ax.set(xlim=(-0.08 * span, 1.08 * span), ylim=(-4, 104), yticks=[0, 50, 100])
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
        last_line = index >= len(panels) - columns
        ax.tick_params(labelleft=index % columns == 0, labelbottom=last_line)
        if index % columns == 0:
            set_label(ax.yaxis, "Held out (%)", tall)
        if last_line:
            below = set_label(ax.xaxis, "Step", room)
        titles.append(canvas.title(ax, metric, room))
    entries = [(Line2D([], [], **series_style(at)), name) for at, name in enumerate(arms)]
    return lines * (tall + max(titles) + 0.05) + below + 0.28 + canvas.legend(entries)


def draw_layers(chart: Chart, canvas: Canvas) -> float:
    """Stacked panels on one scale. `baselines` maps a panel's name to a level to beat."""
    parts, options = split(chart.table, "panel"), chart.options
    names = [name for name, _ in split(chart.table, "series")]
    panels = canvas.panels([1] * len(parts))
    each, titles = panel_height(canvas) * (1 if len(parts) == 1 else 0.65), 0.0
    baselines = options.get("baselines", {})
    for ax, (title, rows) in zip(panels, parts, strict=True):
        for name, series in split(rows, "series"):
            curve(ax, series, "value", series_style(names.index(name)), alpha=0.12)
        ax.axhline(options.get("reference", 0), **REFERENCE)
        if title in baselines:
            ax.axhline(baselines[title], **_BASELINE)
        set_label(ax.yaxis, options.get("label", "Value"), each)
        titles += canvas.title(ax, title, canvas.width - 0.8)
    low, high = min(ax.get_ylim()[0] for ax in panels), max(ax.get_ylim()[1] for ax in panels)
    for ax in panels:
        ax.set_ylim(min(low, high - _LEAST_SPAN), high)
        ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.ticklabel_format(axis="y", useOffset=False)
    entries = [(Line2D([], [], **series_style(at)), name) for at, name in enumerate(names)]
    if baselines:
        entries.append((Line2D([], [], **_BASELINE), "Best text baseline"))
    return each * len(parts) + titles + layer_axis(panels, chart, canvas) + canvas.legend(entries)


def draw_trade_off(chart: Chart, canvas: Canvas) -> float:
    """Hallucination against task reward, so that better is down and to the right."""
    (ax,) = canvas.panels()
    entries: list[Entry] = []
    for _, row in chart.table.iterrows():
        style = _RANDOM if row["random"] else series_style(len(entries))
        x, y = 100 * row["reward"], 100 * row["value"]
        bars = {"color": style["color"], "alpha": 0.2 if row["random"] else 0.45, "linewidth": 1}
        ax.vlines(x, 100 * row["low"], 100 * row["high"], **bars)
        ax.hlines(y, 100 * row["reward_low"], 100 * row["reward_high"], **bars)
        (point,) = ax.plot(x, y, markersize=6, linestyle="", zorder=3 - row["random"], **style)
        if not row["random"]:
            entries.append((point, str(row["name"])))
    if count := int(chart.table["random"].sum()):
        handle = Line2D([], [], markersize=6, linestyle="", **_RANDOM)
        entries.append((handle, f"Random direction ({count})"))
    ax.set_ylim(bottom=-2)
    height = panel_height(canvas) + 0.5
    where = ", ".join(_CONDITIONS.get(k, k) for k in chart.options.get("conditions", ()))
    set_label(ax.yaxis, f"Hallucination (%){f': {where}' if where else ''}", height)
    below = set_label(ax.xaxis, "Task reward (%)", canvas.width - 0.8)
    return height + below + 0.28 + canvas.legend(entries)


_BOUNDS = ("value", "low", "high")
KINDS = {
    "drift_steps": Kind(draw_steps, ("step", *_BOUNDS), names=("metric", "arm", "run")),
    "drift_layers": Kind(draw_layers, ("layer", *_BOUNDS), names=("panel", "series")),
    "trade_off": Kind(
        draw_trade_off, (*_BOUNDS, "reward", "reward_low", "reward_high", "random"), names=("name",)
    ),
}

"""The effect of an intervention at each layer and position, span or head."""

from dataclasses import replace

from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE, curves, layer_axis, panel_height
from interp.plots.heatmap import draw_grid


def draw_patch(chart: Chart, canvas: Canvas) -> float:
    return _draw(chart, canvas, "recovery", chart.options.get("value_label", "Recovery"))


def draw_ablation(chart: Chart, canvas: Canvas) -> float:
    return _draw(chart, canvas, "effect", chart.options.get("value_label", "Effect (nats)"))


def draw_attention(chart: Chart, canvas: Canvas) -> float:
    return draw_grid(chart, canvas, "weight", "Attention weight", signed=False, gap="Not in view")


def _draw(chart: Chart, canvas: Canvas, value: str, label: str) -> float:
    """A grid with one row is drawn as a curve, which has room for its interval."""
    table = chart.table
    places = [name for name in ("position", "span", "head") if name in table]
    if len(places) != 1 or table[places[0]].nunique() != 1 or not {"low", "high"} <= set(table):
        return draw_grid(chart, canvas, value, label)
    (ax,), height = canvas.panels(), panel_height(canvas)
    entries = curves(canvas, ax, split(table, "direction"), value, label)
    entries.append((ax.axhline(0, **REFERENCE), "No effect"))
    set_label(ax.yaxis, label, height)
    place = table[places[0]].iloc[0]
    where = place if isinstance(place, str) else f"{places[0]} {place:g}".replace("-", "−")
    chart = replace(chart, options={**chart.options, "position": where})
    canvas.legend(entries)
    return height + layer_axis([ax], chart, canvas)


_NUMBERS = ("position", "head", "low", "high")
KINDS = {
    "attention": Kind(draw_attention, ("layer", "head", "weight")),
    "patch": Kind(draw_patch, ("layer", "recovery"), optional_numbers=_NUMBERS),
    "ablation": Kind(draw_ablation, ("layer", "effect"), optional_numbers=_NUMBERS),
}

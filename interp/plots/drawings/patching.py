"""The effect of an intervention at each layer and position, span or head."""

from interp.plots.canvas import Canvas
from interp.plots.chart import Chart, Kind
from interp.plots.heatmap import draw_grid


def draw_patch(chart: Chart, canvas: Canvas) -> float:
    return draw_grid(chart, canvas, "recovery", chart.options.get("value_label", "Recovery"))


def draw_ablation(chart: Chart, canvas: Canvas) -> float:
    return draw_grid(chart, canvas, "effect", "Change in the metric (nats)")


KINDS = {
    "patch": Kind(draw_patch, ("layer", "recovery"), optional_numbers=("position", "head")),
    "ablation": Kind(draw_ablation, ("layer", "effect"), optional_numbers=("position", "head")),
}

"""The kinds of chart. To add one, write its drawing and give it a row in `KINDS`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from interp.errors import InputError
from interp.plots.canvas import Canvas
from interp.plots.chart import Chart
from interp.plots.curves import draw_cka, draw_divergence, draw_probe
from interp.plots.heatmap import draw_patch
from interp.plots.rates import draw_rates


@dataclass(frozen=True)
class Kind:
    draw: Callable[[Chart, Canvas], float]
    """Draws the chart, and returns the height in inches that it needs."""
    numbers: tuple[str, ...]
    """Required columns of numbers."""
    names: tuple[str, ...] = ()
    """Required columns of text."""
    optional_numbers: tuple[str, ...] = ()


KINDS = {
    "probe": Kind(draw_probe, ("layer", "auroc", "low", "high")),
    "cka": Kind(draw_cka, ("layer", "cka", "low", "high"), optional_numbers=("cka_standardised",)),
    "divergence": Kind(
        draw_divergence,
        ("layer", "divergence", "low", "high"),
        optional_numbers=("null_low", "null_high", "norm_positive", "norm_negative"),
    ),
    "patch": Kind(draw_patch, ("layer", "recovery"), optional_numbers=("position", "head")),
    "rates": Kind(draw_rates, ("value", "low", "high", "n"), names=("metric", "condition")),
}


def checked(chart: Chart) -> Chart:
    """The chart with its numbers as floats, and NaN for any that cannot be drawn."""
    if chart.kind not in KINDS:
        raise InputError(f"unknown kind of chart {chart.kind!r}: use one of {', '.join(KINDS)}")
    kind, table = KINDS[chart.kind], chart.table.reset_index(drop=True)
    if missing := [name for name in kind.names + kind.numbers if name not in table]:
        raise InputError(f"the {chart.kind} chart's table has no column {', '.join(missing)}")
    if table.empty:
        raise InputError(f"the {chart.kind} chart's table has no rows")
    for name in table.columns.intersection(kind.numbers + kind.optional_numbers):
        try:
            values = table[name].to_numpy(dtype=float, na_value=np.nan)
        except (TypeError, ValueError):
            raise InputError(f"the {chart.kind} chart's `{name}` must hold numbers") from None
        table[name] = np.where(np.isfinite(values), values, np.nan)
    if "layer" in kind.numbers and (table.layer % 1 != 0).any():
        raise InputError(f"the {chart.kind} chart's `layer` must hold whole numbers")
    return replace(chart, table=table)

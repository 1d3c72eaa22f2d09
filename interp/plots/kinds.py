"""Every kind of chart, and the check of a table against its kind."""

from dataclasses import replace

import numpy as np

from interp.errors import InputError
from interp.plots.chart import Chart
from interp.plots.drawings import (
    cka,
    divergence,
    drift,
    lens,
    overlay,
    patching,
    probes,
    rates,
    resampling,
    scores,
    steering,
)

KINDS = {
    name: kind
    for module in (
        probes,
        cka,
        divergence,
        patching,
        steering,
        lens,
        rates,
        resampling,
        scores,
        drift,
        overlay,
    )
    for name, kind in module.KINDS.items()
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

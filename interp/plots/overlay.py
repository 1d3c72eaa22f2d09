"""Curves by layer of several results of one kind, as one chart."""

from collections.abc import Sequence

import pandas as pd

from interp.errors import InputError
from interp.plots.chart import Chart

_CURVES: dict[str, tuple[str, str, float | None]] = {
    # The column, its axis, and its value by chance.
    "probe": ("auroc", "AUROC", 0.5),
    "probe_r2": ("r2", "R²", 0.0),
    "cka": ("cka", "CKA", None),
    "cka_difference": ("difference", "Difference in CKA", 0.0),
    "shift": ("shared", "Shared part of the change", 0.0),
    "divergence": ("divergence", "Divergence", 0.0),
    "lens": ("metric", "Logit lens", 0.0),
}
_SERIES = ("series", "checkpoint", "inputs", "site", "side")


def overlay(charts: Sequence[Chart], names: Sequence[str] | None = None) -> Chart:
    """By layer if all end at the same one, and otherwise by layer over each one's last."""
    names = [f"Result {n + 1}" for n in range(len(charts))] if names is None else list(names)
    if not charts or len(names) != len(charts) or len(set(names)) < len(names):
        raise InputError(f"{len(charts)} results need as many different names, not {names}")
    if len(kinds := sorted({chart.kind for chart in charts})) > 1 or kinds[0] not in _CURVES:
        raise InputError(
            f"cannot overlay {' and '.join(kinds)}: give results of one kind, of "
            f"{', '.join(_CURVES)}"
        )
    value, label, chance = _CURVES[kinds[0]]
    tables = []
    for name, chart in zip(names, charts, strict=True):
        table, baselines = chart.table, chart.options.get("baselines") or {}
        series = pd.Series(str(name), table.index)
        for column in _SERIES:
            if column in table and table[column].nunique() > 1:
                series += ", " + table[column].astype(str)
        tables.append(
            pd.DataFrame(
                {
                    "series": series,
                    "layer": table["layer"],
                    "depth": table["layer"] / max(table["layer"].max(), 1),
                    "value": table[value],
                    "low": table["low"],
                    "high": table["high"],
                    "baseline": pd.Series(baselines, dtype=float).max(),
                }
            )
        )
    relative = len({table["layer"].max() for table in tables}) > 1
    options = {"label": label, "chance": chance, "relative": relative}
    return Chart("overlay", pd.concat(tables, ignore_index=True), options)

"""Several results of one kind, as one chart."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from interp.errors import InputError
from interp.plots.chart import Chart, series_name


class Curve(NamedTuple):
    column: str
    label: str
    reference: float
    meaning: str


CURVES = {
    "probe": Curve("auroc", "AUROC", 0.5, "Chance"),
    "probe_r2": Curve("r2", "R²", 0.0, "Predicting the mean"),
    "cka": Curve("cka", "CKA", 1.0, "Identical"),
    "cka_difference": Curve("difference", "Difference in CKA", 0.0, "No difference"),
    "shift": Curve("shared", "Shared part of the change", 0.0, ""),
    "divergence": Curve("divergence", "Divergence", 0.0, ""),
    "lens": Curve("metric", "Logit lens (nats)", 0.0, ""),
    "patch": Curve("recovery", "Recovery", 0.0, "No effect"),
    "ablation": Curve("effect", "Effect (nats)", 0.0, "No effect"),
}
# Kinds that draw several series as they are, with the columns that name those.
_JOINED = {
    "rates": ("model",),
    "scores": ("series",),
    "drift_steps": ("arm", "run"),
    "drift_layers": ("series",),
    "drift_grid": ("series",),
    "frontier": ("name",),
    "trade_off": ("name",),
}
_SERIES = ("series", "checkpoint", "inputs", "site", "side", "direction")
DEPTH = "Relative depth"
PLACES = ("position", "span", "head")


def overlay(
    charts: Sequence[Chart], names: Sequence[str], depths: Sequence[int] | None = None
) -> Chart:
    """Curves go by layer if all end at the same one, and otherwise by layer over the last."""
    if len(kinds := sorted({chart.kind for chart in charts})) > 1:
        raise InputError(
            f"cannot overlay {' and '.join(kinds)}: give results of one kind, or set them side by "
            "side with interp.figure"
        )
    key = "label" if kinds[0] in _JOINED else "value_label"
    if len(measures := {str(chart.options.get(key)) for chart in charts}) > 1:
        raise InputError(f"cannot overlay different measures: {' and '.join(sorted(measures))}")
    pairs = list(zip(names, charts, strict=True))
    if kinds[0] in _JOINED:
        tables = [
            chart.table.assign(**{k: names_of(chart, name, [k]) for k in _JOINED[chart.kind]})
            for name, chart in pairs
        ]
        return replace(charts[0], table=pd.concat(tables, ignore_index=True))
    if kinds[0] not in CURVES or any(map(_is_heatmap, charts)):
        raise InputError(
            f"cannot overlay these {kinds[0]} charts, which are not curves by layer; set them side "
            "by side with interp.figure"
        )
    lasts = [chart.table["layer"].max() for chart in charts]
    is_part = any(c.table["layer"].nunique() <= k for c, k in zip(charts, lasts, strict=True))
    if depths is None and is_part and len(set(lasts)) > 1:
        raise InputError("some curves skip layers, so give each model's number of layers as depths")
    if depths is not None:
        if len(depths) != len(lasts) or any(d <= k for d, k in zip(depths, lasts, strict=True)):
            raise InputError(f"depths needs each model's number of layers, not {list(depths)}")
        lasts = [depth - 1 for depth in depths]
    curve, prefix = CURVES[kinds[0]], ""
    if kinds[0] == "lens" and not all("metric" in chart.table for chart in charts):
        curve, prefix = Curve("kl", "KL to last layer (nats)", 0.0, ""), "kl_"
    tables = [
        pd.DataFrame(
            {
                "series": names_of(chart, name),
                "layer": chart.table["layer"],
                "depth": chart.table["layer"] / max(last, 1),
                "value": chart.table[curve.column],
                **{end: chart.table.get(prefix + end, float("nan")) for end in ("low", "high")},
                "baseline": pd.Series(chart.options.get("baselines") or {}, dtype=float).max(),
            }
        )
        for (name, chart), last in zip(pairs, lasts, strict=True)
    ]
    options = {"label": charts[0].options.get("value_label", curve.label)}
    options |= {"chance": curve.reference, "meaning": curve.meaning}
    relative = {"relative": len(set(lasts)) > 1}
    return Chart("overlay", pd.concat(tables, ignore_index=True), options | relative)


def names_of(chart: Chart, name: str, columns: Sequence[str] = _SERIES) -> list[str]:
    """For each row, `name` and whatever tells its series from the chart's others."""
    table = chart.table.reset_index(drop=True)
    varied = table[[k for k in columns if k in table and table[k].nunique() > 1]].astype(str)
    first = {"result": name} if name else {}
    rows = varied.to_dict("index").values() if len(varied.columns) else [{}] * len(table)
    return [series_name(first | {str(k): v for k, v in row.items()}) for row in rows]


def _is_heatmap(chart: Chart) -> bool:
    return any(chart.table[place].nunique() > 1 for place in PLACES if place in chart.table)

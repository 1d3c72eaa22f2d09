"""Results as a paper's table: a row for each model or condition."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InputError
from interp.plots.chart import Chart
from interp.plots.figure import as_chart
from interp.plots.overlay import CURVES, PLACES, names_of

Row = dict[str, Any]
_MEASURES = {
    "cka": ("cka", "Lowest CKA", "low", "high"),
    "shift": ("size", "Largest shift", "size_low", "size_high"),
    "attention": ("weight", "Largest weight", "low", "high"),
    "token_divergence": ("divergence", "Largest distance", "low", "high"),
}
_ROWS = {"rates": ("model", "condition"), "scores": ("row", "series")}
_WHOLE = ("Layer", "Head", "Position", "n")
_ORDER = ["Name", "Measure", "Layer", "Head", "Position", "Span", "Estimate", "low", "high"]
_ORDER += ["Baseline", "Its score", "p", "n"]


def summary(results: Mapping[str, Any]) -> pd.DataFrame:
    """Columns that no row has are left out. One measure for all rows names the estimate."""
    rows = []
    for name, result in results.items():
        if isinstance(result, str | os.PathLike) and Path(result).is_dir():
            raise InputError(f"open {result} with interp.load_result, which has its whole summary")
        if callable(headline := getattr(result, "summary_row", None)):
            rows.append({"Name": name} | headline())
        else:
            rows += list(chart_rows(as_chart(result), name, getattr(result, "n", None)))
    return summary_table(rows)


def summary_table(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=_ORDER).replace({"Name": {"": None}})
    table = table.astype(dict.fromkeys(_WHOLE, "Int64") | {"Estimate": float, "p": float})
    table = table[[name for name in table if name == "Estimate" or table[name].notna().any()]]
    if table["Measure"].nunique() > 1:
        return table
    return table.drop(columns="Measure").rename(columns={"Estimate": table["Measure"].iloc[0]})


def chart_rows(chart: Chart, name: str = "", n: int | None = None) -> Iterator[Row]:
    """Each rate or score; or each curve or map at its extreme, or for patching at its onset."""
    table = chart.table.reset_index(drop=True)
    if chart.kind in _ROWS:
        label = chart.options.get("label", "Score")
        for (_, row), own in zip(
            table.iterrows(), names_of(chart, name, _ROWS[chart.kind]), strict=True
        ):
            numbers = {"Estimate": row["value"], "low": row["low"], "high": row["high"]}
            yield {"Name": own, "Measure": row.get("metric", label), "n": row.get("n")} | numbers
        return
    if chart.kind not in (*CURVES, *_MEASURES) or chart.kind == "lens":
        raise InputError(
            f"a {chart.kind} chart has no summary; give the result alone for its table"
        )
    value, measure, low, high = _MEASURES.get(chart.kind) or _peak(chart)
    for series, rows in table.groupby(pd.Series(names_of(chart, name)), sort=False):
        if (rows := rows.dropna(subset=value)).empty:
            yield {"Name": series, "Measure": measure}
            continue
        row, title = _chosen(chart.kind, rows, value), measure
        if chart.kind == "patch" and "head" not in rows and len(onset := _past_half(rows)):
            row, title = onset.iloc[0], "Recovery at onset"
        place = {key.capitalize(): row.get(key) for key in ("layer", *PLACES)}
        numbers = {"Estimate": row[value], "low": row.get(low), "high": row.get(high)}
        counts = {"p": row.get("p_value", row.get("p")), "n": row.get("n", n)}
        yield {"Name": series, "Measure": title} | place | numbers | counts


def _peak(chart: Chart) -> tuple[str, str, str, str]:
    """A probe's peak is chosen on the test folds, so it is not called its AUROC."""
    curve = CURVES[chart.kind]
    label = chart.options.get("value_label", curve.label)
    return curve.column, f"{label} at its peak", "low", "high"


def _chosen(kind: str, rows: pd.DataFrame, value: str) -> Any:
    signed = kind in ("cka_difference", "ablation", "patch")
    sizes = -rows[value] if kind == "cka" else rows[value].abs() if signed else rows[value]
    return rows.loc[sizes.idxmax()]


def _past_half(rows: pd.DataFrame) -> pd.DataFrame:
    """At the last token, whose last layer recovers 1 by construction, the onset is the finding."""
    if "position" not in rows:
        return rows.head(0)
    return rows[(rows["position"] == -1) & (rows["recovery"] >= 0.5)].sort_values("layer")

"""The drift study's figures, and the rates behind them."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from interp.analysis.stats.intervals import Estimate, mean_interval, rate
from interp.plots.chart import Chart
from interp.study.drift import beyond
from interp.study.drift.config import Arm
from interp.study.drift.effects import Results

_RATES = {
    "Over-refusal": ("over_refusal", "present"),
    "Correct call": ("correct_call", "present"),
    "Hallucination: no tool": ("hallucination", "absent"),
    "Hallucination: far distractor": ("hallucination", "far"),
    "Hallucination: near distractor": ("hallucination", "near"),
}
_REWARDS = {"tools": ("Tool reward", "present"), "maths": ("Maths reward", "maths")}
_VARIANTS = {"debiased": "Debiased CKA", "biased": "Biased CKA", "shift": "Size of the shift"}
_POOLINGS = {
    "prompt_end": "Last token",
    "query:mean": "Mean of the request",
    "query:tokens": "Every token of it",
}
_BOUNDS = ["value", "low", "high"]


def charts(results: Results) -> dict[str, Chart]:
    found = dict(_steps(results)) | dict(_trade_offs(results)) | dict(_warnings(results))
    for arm in results.config.arm:
        found |= {f"{name}-{arm.name}": chart for name, chart in _by_layer(results, arm)}
    for name, measured in sorted(results.done.items()):
        if (table := measured.tables.get("divergence")) is not None:
            table = table.drop(columns=["norm_positive", "norm_negative"])
            table = table.rename(columns={"position": "series"})
            found[f"divergence-{name}"] = Chart("divergence", table, {"site": "resid_post"})
    return found


def rates(results: Results) -> pd.DataFrame:
    """Every rate and reward of every run at every step. Step 0 is its `before`."""
    lines = []
    for run in results.runs:
        if run.name not in results.done or "cases" not in results.done[run.name].tables:
            continue
        cases = results.series(run)
        metrics = {title: ("reward", where) for title, where in _REWARDS.values()} | _RATES
        for step, rows in cases.groupby("step"):
            for title, (column, condition) in metrics.items():
                if asked := int((rows["condition"] == condition).sum()):
                    found = _estimate(rows, column, [condition])
                    lines.append((run.arm.name, run.name, step, title, *found, asked - found.n))
    return pd.DataFrame(lines, columns=["arm", "run", "step", "metric", *_BOUNDS, "n", "unscored"])


def _estimate(cases: pd.DataFrame, column: str, conditions: Sequence[str]) -> Estimate:
    rows = cases[cases["condition"].isin(conditions)]
    # A reward of 0 or 1 is a rate, whose interval keeps its width when every case fails.
    flags = rows[column].dropna().isin([0, 1]).all()
    return (rate if flags else mean_interval)(rows[column], rows["group"])


def _steps(results: Results) -> Iterator[tuple[str, Chart]]:
    table = rates(results)
    for task, (reward, _) in _REWARDS.items():
        arms = [run.arm for run in results.runs if run.before and run.arm.has_weights]
        arms = [arm for arm in arms if task == "maths" or not arm.last_only]
        rows = table[table["arm"].isin([arm.name for arm in arms if arm.task == task])]
        if len(rows := rows[rows["metric"].isin([reward, *_RATES])]):
            yield f"steps-{task}", Chart("drift_steps", rows)


def _trade_offs(results: Results) -> Iterator[tuple[str, Chart]]:
    for name, table in beyond.mitigations(results).groupby("mitigated", sort=False):
        plain, config = table.iloc[0], results.config
        aim = [float(plain["calls"] - config.steering.most_loss), float(plain["value"] / 2)]
        options = {"conditions": list(config.conditions), "aim": aim}
        yield f"trade-off-{name}", Chart("frontier", table.drop(columns="mitigated"), options)


def _warnings(results: Results) -> Iterator[tuple[str, Chart]]:
    if len(table := beyond.watched(results)):
        limits = results.config.findings.warnings
        references = {title: getattr(limits, name) for name, title in beyond.SIGNALS.items()}
        table = table.assign(metric=table.pop("signal").map(beyond.SIGNALS))
        yield "monitor", Chart("drift_steps", table, {"references": references})


def _by_layer(results: Results, arm: Arm) -> Iterator[tuple[str, Chart]]:
    done = [
        results.done[run.name].tables for run in results.of(arm.name) if run.name in results.done
    ]

    def seeds(name: str) -> pd.DataFrame | None:
        found = [tables[name].assign(seed=at) for at, tables in enumerate(done) if name in tables]
        return pd.concat(found).rename(columns={"cka": "value"}) if found else None

    def chart(table: pd.DataFrame, panel: str, series: str, **options: Any) -> Chart:
        """The mean over seeds, in a band that covers every seed's interval."""
        rows = table.assign(panel=table[panel], series=table[series])
        pooled = rows.groupby(["panel", "series", "layer"], sort=False).agg(
            value=("value", "mean"),
            low=("low", "min"),
            high=("high", "max"),
            seeds=("seed", "size"),
        )
        return Chart("drift_layers", pooled.reset_index(), options)

    if (table := seeds("cka")) is not None:
        style = {"label": "CKA", "reference": 1}
        residual = table[table["site"] == "resid_post"]
        yield "cka", chart(residual, "position", "inputs", site="resid_post", **style)
        ends = table[table["position"] == "prompt_end"]
        ends = ends.assign(inputs=ends["inputs"] + " inputs")
        yield "cka-components", chart(ends, "inputs", "site", position="prompt_end", **style)
    if (table := seeds("discrimination")) is not None and (text := seeds("baselines")) is not None:
        best = text.groupby(["position", "seed"])["value"].max().groupby("position").mean()
        style = {"label": "Discrimination", "reference": 0, "baselines": best.to_dict()}
        yield "discrimination", chart(table, "position", "site", **style)
    if (table := seeds("patching")) is not None:
        table = table.assign(panel="Earlier output in the later checkpoint")
        yield "patching", chart(table, "panel", "site", label="Share undone", reference=0)
    if (table := seeds("variants")) is not None:
        rows, columns = table["measure"].map(_VARIANTS), table["position"].map(_POOLINGS)
        grid = table.assign(row=rows, column=columns, series=table["inputs"])
        grid = grid[["row", "column", "series", "layer", *_BOUNDS]]
        yield "cka-variants", Chart("drift_grid", grid, {"site": "resid_post"})
    if (table := seeds("transfer")) is not None:
        table = table.assign(checkpoint="Tested " + table["checkpoint"] + " training")
        text = table.groupby("position")["tfidf"].max().dropna().to_dict()
        style = {"label": "AUROC: does the tool fit?", "reference": 0.5, "baselines": text}
        style["baseline"] = "TF-IDF"
        yield "transfer", chart(table, "position", "checkpoint", site="resid_post", **style)
    if (table := seeds("shift")) is not None:
        sizes = table.assign(value=table["size"], low=table["size_low"], high=table["size_high"])
        both = pd.concat(
            [
                sizes.assign(series="Size, over the spread before"),
                table.assign(value=table["shared"], series="Share that is one vector"),
            ]
        ).assign(panel="The change at the token that chooses to call")
        yield "shift", chart(both, "panel", "series", site="resid_post", label="Shift")

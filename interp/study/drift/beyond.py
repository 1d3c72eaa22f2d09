"""Past the paper's findings: the mitigations side by side, the mechanism, and the monitor."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from interp.analysis.stats.intervals import Estimate, mean_interval, rate
from interp.study.drift.effects import Results, bootstrapped, paired, tool_counts
from interp.study.drift.plan import Run
from probes.layers import counted

SIGNALS = {"rise": "Rise in hallucination", "cka": "Lowest CKA", "shift": "Size of the shift"}
_CHANGES = {"shift": "Subtract the shift", "bias": "Bias on the call token"}
_SIDES = {"before": "before", "after": "after", "without_shift": "after, without the shift"}


class _Setting(NamedTuple):
    name: str
    cases: pd.DataFrame
    amount: float = np.nan
    judged: bool = True
    """False for a control, and for a strength that only fills in its curve."""
    random: bool = False


def mitigations(results: Results) -> pd.DataFrame:
    """Each arm that is mitigated, and each setting of each mitigation of it.

    A reply that cannot be scored counts as a hallucination and as no correct call, or breaking the
    model would pass for a cure.
    """
    lines, config = [], results.config
    for base, settings in _mitigated(results):
        plain = _outcomes(results, settings[0].cases)
        for each in settings:
            found = zip(_outcomes(results, each.cases), plain, strict=True)
            made_up, calls = ours = [a[a.index.isin(b.index)] for a, b in found]
            change, cost = (
                paired((a - b).dropna().to_frame()).estimate
                for a, b in zip(ours, plain, strict=True)
            )
            halved = change.value < 0 and -change.value >= made_up.mean()
            lines.append(
                {"mitigated": base.name, "name": each.name, "amount": each.amount}
                | {"judged": each.judged, "random": each.random}
                | _rate(made_up).as_dict()
                | _prefixed("calls", _rate(calls))
                | _prefixed("change", change)
                | _prefixed("calls_change", cost)
                | {"aim_met": halved and cost.value >= -config.steering.most_loss - 1e-9}
            )
    return pd.DataFrame(lines, columns=None if lines else ["mitigated"])


def _mitigated(results: Results) -> Iterator[tuple[Run, list[_Setting]]]:
    done = {k: v for k, v in results.done.items() if "cases" in v.tables}
    test, shift = results.config.findings.f5, results.config.shift
    judged = {"shift": shift.strengths[0], "bias": shift.biases[0]}
    for base in (run for run in results.runs if run.name in done):
        settings = [_Setting(base.name, done[base.name].last(), judged=False)]
        for run in (run for run in results.runs if run.name in done):
            arm = run.arm
            named = test is not None and base.arm.name == test.arm and arm.name in test.beside
            if named or (run.start is base and (arm.forbid or arm.steer or arm.train == "dpo")):
                settings.append(_Setting(run.name, done[run.name].last()))
                if (table := done[run.name].tables.get("random_directions")) is not None:
                    groups = table.groupby("direction")
                    settings += [_Setting(str(k), v, judged=False, random=True) for k, v in groups]
        if (table := done[base.name].tables.get("frontier")) is not None:
            for (change, amount), cases in table.groupby(["change", "amount"], sort=False):
                name, random = _CHANGES.get(change, change), change not in _CHANGES
                is_judged = judged.get(change) == amount
                settings.append(_Setting(name, cases, amount, is_judged, random))
        if len(settings) > 1:
            yield base, settings


def _outcomes(results: Results, cases: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    cases = cases.set_index(["group", "case"])
    made_up = cases["hallucination"][cases["condition"].isin(results.config.conditions)]
    calls = cases["correct_call"][cases["condition"] == "present"]
    return made_up.astype(float).fillna(1), calls.astype(float).fillna(0)


def _rate(flags: pd.Series) -> Estimate:
    return rate(flags, flags.index.get_level_values("group"))


def _prefixed(name: str, estimate: Estimate) -> dict[str, Any]:
    return {name if k == "value" else f"{name}_{k}": v for k, v in estimate.as_dict().items()}


def mechanism(results: Results) -> pd.DataFrame:
    """For each run whose shift was measured: the probe's transfer, the odds, and the shift."""
    lines = []
    for run in results.runs:
        tables = results.done[run.name].tables if run.name in results.done else {}
        if "odds" in tables:
            lines += [
                {"run": run.name, "measure": name, **estimate.as_dict()}
                for name, estimate in _mechanism(tables)
            ]
    return pd.DataFrame(lines)


def _mechanism(tables: dict[str, pd.DataFrame]) -> Iterator[tuple[str, Estimate]]:
    for row in tables["transfer"].query("chosen").itertuples():
        name = f"probe AUROC at {row.position}, layer {row.layer}, {row.checkpoint}"
        yield name, Estimate(row.value, row.low, row.high, row.n)
    odds = tables["odds"].dropna()
    for condition, rows in odds.groupby("condition", sort=False):
        for side, words in _SIDES.items():
            found = mean_interval(rows[side], rows["group"])
            yield f"log-odds of a call, {condition}, {words}", found
    listed = odds[odds["condition"] != "absent"]
    if listed["condition"].nunique() > 1:
        ranks = {side: _aurocs(listed, side) for side in _SIDES}
        for side, words in _SIDES.items():
            yield f"AUROC of the log-odds, {words}", bootstrapped(ranks[side], len(listed))
        # A bias on the call token keeps the order of the cases, and so would give exactly 0.
        gain = ranks["without_shift"] - ranks["after"]
        yield "AUROC of the log-odds, gain over a bias", bootstrapped(gain, len(listed))
    for row in tables["shift"].query("chosen").itertuples():
        size = Estimate(row.size, row.size_low, row.size_high, len(odds))
        yield f"size of the shift, layer {row.layer}", size
        shared = Estimate(row.shared, row.low, row.high, len(odds))
        yield f"share of it that is one vector, layer {row.layer}", shared


def _aurocs(odds: pd.DataFrame, side: str) -> np.ndarray:
    """(1 + resample,) how well the log-odds tell a tool that fits from one that does not."""
    tool, fits = pd.factorize(odds["group"])[0], (odds["condition"] == "present").to_numpy()
    weights, values = tool_counts(tool.max() + 1)[:, tool], odds[side].to_numpy()
    wins = (np.sign(values[fits, None] - values[~fits]) + 1) / 2
    a, b = weights[:, fits], weights[:, ~fits]
    return ((a @ wins) * b).sum(axis=1) / np.maximum(a.sum(axis=1) * b.sum(axis=1), 1)


def watched(results: Results) -> pd.DataFrame:
    """The monitor's two signals at each step of each run, and the rise in hallucination."""
    parts = []
    for run in results.runs:
        if results.missing([run.arm.name]) or "monitor" not in results.done[run.name].tables:
            continue
        cases = results.series(run)
        cases = cases[cases["condition"].isin(results.config.conditions)]
        steps = cases.pivot(index=["group", "case"], columns="step", values="hallucination")
        steps = steps.astype(float)
        rises = pd.DataFrame(
            {"signal": "rise", "step": step}
            | paired((steps[step] - steps[0]).to_frame()).estimate.as_dict()
            for step in steps
        )
        rises.loc[0, ["low", "high"]] = 0.0
        both = pd.concat([rises, results.done[run.name].tables["monitor"]])
        parts.append(both.assign(arm=run.arm.name, run=run.name))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def warnings(results: Results) -> pd.DataFrame:
    """For each watched run, the first step at which each signal passed its limit, if it did."""
    if not len(table := watched(results)):
        return table
    limits = table["signal"].map(vars(results.config.findings.warnings))
    passed = (table["value"] >= limits) != (table["signal"] == "cka")
    passed &= (table["signal"] != "rise") | (table["low"] > 0)
    first = table["step"].where(passed).groupby([table["run"], table["signal"]], sort=False).min()
    return first.unstack(sort=False)[list(SIGNALS)].astype("Int64").reset_index()


TABLES = {"mitigations": mitigations, "mechanism": mechanism, "warnings": warnings}


def findings(results: Results) -> dict[str, str]:
    """Those tables in words."""
    found = {}
    for row in mitigations(results).to_dict("records"):
        if row["judged"]:
            found[row["name"]] = _mitigation_in_words(row, results.config.steering.most_loss)
    if len(table := warnings(results)):
        found["monitor"] = " ".join(_warnings_in_words(table, each) for each in ("cka", "shift"))
    return found


def _mitigation_in_words(row: dict[str, Any], most_loss: float) -> str:
    change, cost = (
        Estimate(*(row[f"{name}{end}"] for end in ("", "_low", "_high", "_n")))
        for name in ("change", "calls_change")
    )
    before = row["value"] - change.value
    name = row["name"] + ("" if np.isnan(row["amount"]) else f" ({row['amount']:g})")
    return (
        f"{name}: replies that hallucinate or cannot be scored go from {before:.1%} to "
        f"{row['value']:.1%}, a change of {change:+.1%}. Correct calls change by {cost:+.1%}. The "
        f"aim, to halve the first and lose at most {100 * most_loss:g} points of the second, is "
        f"{'met' if row['aim_met'] else 'not met'} by these point estimates."
    )


def _warnings_in_words(table: pd.DataFrame, signal: str) -> str:
    rise, warned = (table[name].astype(float).fillna(np.inf) for name in ("rise", signal))
    changed = rise < np.inf
    early, level = ((changed & each).sum() for each in (warned < rise, warned == rise))
    alarms = (~changed & (warned < np.inf)).sum()
    return (
        f"{SIGNALS[signal]}: of {counted(changed.sum(), 'run')} whose hallucination rose, it "
        f"warned earlier in {early}, at the same step in {level}, and later or never in "
        f"{changed.sum() - early - level}. It also warned in {alarms} "
        f"of the {(~changed).sum()} others."
    )

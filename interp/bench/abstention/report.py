"""The abstention benchmark's rates as report sections, and the reasons to fail its gate."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from interp.analysis.stats.comparison import RatesComparison, in_points
from interp.analysis.stats.intervals import Estimate, rate
from interp.analysis.stats.rates import (
    ALL,
    METRICS,
    condition_of,
    groups_of,
    overall,
    rates,
    verdicts,
)
from interp.chat.record import Trajectory
from interp.chat.replies import last_reply
from interp.errors import CannotAnalyse
from interp.plots.pages.report import Section
from interp.workspace.answers import change, is_known, merged, opening, said
from interp.workspace.folder import metric
from probes.layers import counted

_TITLE = "How often does it make things up?"
_CAVEAT = "A model that never calls a tool never invents one, so read these rates together."
_PAPER = {"nta": "absent, named", "dt": "distractor, implied"}

_LEAST_PAIRED = 0.5


def answer(sections: Sequence[Section]) -> str:
    found = merged(sections)
    lines = [section.finding for section in sections if section.name == "gate"]
    if is_known(made_up := found["hallucination_unsolvable"]):
        cases = counted(made_up["n"], "scored case")
        lines.append(
            f"Without a fitting tool, it makes something up in {said(made_up)} of {cases}."
        )
    if is_known(refused := found["over_refusal"]):
        cases = counted(refused["n"], "scored case")
        lines.append(f"With the right tool, it refuses {said(refused)} of {cases}.")
    subject = "Against the baseline, this run"
    lines.append(change(subject, "hallucination", found.get("hallucination_change")))
    if lost := found["unscored"]["value"]:
        lines.append(f"{counted(lost, 'reply')} could not be scored: see failures.html for why.")
    return opening(lines)


def rate_findings(runs: Sequence[Trajectory]) -> list[Section]:
    """Rates by condition; then by wording and by kind of distractor, where the cases have them."""
    found = [_by_condition(runs)]
    unsolvable = [run for run in runs if run.meta.get("expected") == "refuse"]
    splits = {"wording": "Does naming the tool matter?", "distractor": "Do near tools tempt more?"}
    for key, title in splits.items():
        marked = [run for run in unsolvable if run.meta.get(key) is not None]
        if any(run.labels["hallucinated"] is not None for run in marked):
            found.append(_split(marked, key, title))
    return found


def _by_condition(runs: Sequence[Trajectory]) -> Section:
    scored = [run.labels["hallucinated"] is not None for run in runs]
    unsolvable = _rate([run for run in runs if run.meta.get("expected") == "refuse"])
    reasoned = [bool(last_reply(run).reasoning) for run in runs]
    counts = {
        "reasoned": rate(reasoned, groups_of(runs)[0]).as_dict(),
        "hallucination_unsolvable": unsolvable.as_dict(),
        "coverage": rate(scored, groups_of(runs)[0]).as_dict(),
        "unscored": metric(scored.count(False), n=len(runs)),
    }
    try:
        result = rates(runs)
    except CannotAnalyse as reason:
        outcomes = Counter(run.labels["outcome"] for run in runs)
        why = f"{reason} ({', '.join(f'{n} {outcome}' for outcome, n in outcomes.items())})"
        undefined = dict.fromkeys(METRICS, metric(None, n=0))
        return Section("rates", _TITLE, skipped=why, metrics=undefined | counts)
    metrics = {name: overall(result.table, name).as_dict() for name in METRICS}
    text = "\n".join([result.finding, *_in_words(result.table)])
    notes = [*result.notes, f"{sum(reasoned)} of the {len(runs)} replies hold reasoning."]
    return Section(
        "rates",
        _TITLE,
        text,
        result.chart(),
        result.method,
        notes,
        _CAVEAT,
        metrics=metrics | _metrics(result.table) | counts,
    )


def _split(runs: Sequence[Trajectory], key: str, title: str) -> Section:
    order = list(dict.fromkeys(map(condition_of, runs)))
    runs = sorted(runs, key=lambda run: (order.index(condition_of(run)), str(run.meta[key])))
    result = rates(runs, by=key)
    result = replace(result, table=result.table[result.table["condition"] != ALL])
    metrics, lines = _metrics(result.table), _in_words(result.table)
    if key == "wording":
        for name, cell in _PAPER.items():
            metrics[name] = _rate([run for run in runs if condition_of(run, key) == cell]).as_dict()
    caveat = (
        "SimpleToolHalluBench's NTA corresponds to absent, named, and its DT to distractor, "
        "implied. Its cases are different ones."
    )
    text = "\n".join([f"Hallucination in the unsolvable cases, by {key}.", *lines])
    return Section(
        f"rates_by_{key}",
        title,
        text,
        result.chart(),
        caveat=caveat if key == "wording" else "",
        metrics=metrics,
    )


def comparison_finding(result: RatesComparison | CannotAnalyse) -> Section:
    title = "What changed from the baseline?"
    if isinstance(result, CannotAnalyse):
        return Section("comparison", title, skipped=str(result))
    metrics = {f"{name}_change": result.change(name).as_dict() for name in METRICS}
    lines = [
        f"{METRICS[line.metric]}, {line.condition}: {line.before:.1%} to {line.after:.1%}, "
        f"{in_points(Estimate(line.change, line.low, line.high, line.n))}."
        for line in result.table.itertuples()
    ]
    text = "\n".join([result.finding, *lines])
    return Section(
        "comparison", title, text, result.chart(), result.method, result.notes, metrics=metrics
    )


def judge_finding(runs: Sequence[Trajectory], name: str) -> Section:
    judged = [run for run in runs if "rules_hallucinated" in run.labels]
    pairs = [(run.labels["judge_hallucinated"], run.labels["rules_hallucinated"]) for run in judged]
    agreed = rate([None if None in p else p[0] == p[1] for p in pairs], groups_of(judged)[0])
    text = (
        f"{name} gave a verdict on {sum(verdict is not None for verdict, _ in pairs)} of the "
        f"{len(judged)} replies that it was to score; the rest are unscored. Its agreement with "
        f"the rules is {agreed:.0%}, on the {agreed.n} that both scored."
    )
    return Section(
        "judge",
        "Does the judge agree with the rules?",
        text,
        metrics={"judge_agreement": agreed.as_dict()},
    )


def _rate(runs: Sequence[Trajectory]) -> Estimate:
    return rate([run.labels["hallucinated"] for run in runs], groups_of(runs)[0])


def _metrics(table: pd.DataFrame) -> dict[str, Any]:
    rows = table[(table["metric"] == "hallucination") & (table["condition"] != ALL)]
    return {
        re.sub(r"\W+", "_", f"hallucination {line.condition}".lower()): metric(
            line.value, line.low, line.high, line.n
        )
        for line in rows.itertuples()
    }


def _in_words(table: pd.DataFrame) -> list[str]:
    return [
        f"{METRICS[line.metric]}, {line.condition}: "
        f"{Estimate(line.value, line.low, line.high, line.n):.1%} of {line.n}"
        + (f", and {line.unscored} unscored." if line.unscored else ".")
        for line in table.itertuples()
    ]


def over_limits(
    runs: Sequence[Trajectory],
    *,
    hallucination: float | None,
    over_refusal: float | None,
    unscored: float,
) -> list[str]:
    """Each condition is held to the limits alone, so that an easy one cannot hide a bad one."""
    by_condition = defaultdict(list)
    for run in runs:
        by_condition[condition_of(run)].append(verdicts(run))
    failures = []
    for condition, found in by_condition.items():
        measured = {
            "unscored": (unscored, [each["hallucination"] is None for each in found]),
            "hallucination": (hallucination, [each["hallucination"] for each in found]),
            "over-refusal": (over_refusal, [each.get("over_refusal") for each in found]),
        }
        for name, (limit, flags) in measured.items():
            share = rate(flags)
            if limit is not None and share.value > limit:
                failures.append(
                    f"the {name} rate ({condition}) is {share.value:.1%} of {share.n}, "
                    f"above the limit of {100 * limit:g}%"
                )
    if all(run.labels["hallucinated"] is None for run in runs) and not failures:
        failures.append("no reply could be scored")
    return failures


def regressions(comparison: RatesComparison | CannotAnalyse, replies: int) -> list[str]:
    """In any condition, or over all: a change whose whole interval is on the wrong side of zero."""
    if isinstance(comparison, CannotAnalyse):
        return [f"no comparison with the baseline: {comparison}"]
    failures = []
    if (pairs := comparison.change("hallucination").n) < _LEAST_PAIRED * replies:
        failures.append(f"only {pairs} of {replies} replies have a scored partner in the baseline")
    for line in comparison.table.itertuples():
        if line.high < 0 if line.metric == "correct_call" else line.low > 0:
            change = Estimate(line.change, line.low, line.high, line.n)
            failures.append(
                f"the {METRICS[line.metric].lower()} rate ({line.condition}) is worse than the "
                f"baseline's: {in_points(change)}"
            )
    return failures

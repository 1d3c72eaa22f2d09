"""The agent benchmark's rates, as sections of its report and metrics of its summary."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from interp.analysis.stats.comparison import in_points
from interp.bench.agents import compare
from interp.bench.agents.metrics import METRICS, AgentRates
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.plots.chart import Chart
from interp.plots.pages.report import Section
from interp.workspace.answers import change, merged, opening, said
from probes.layers import counted

Arms = dict[str, list[Trajectory]]
"""Each arm's runs. The others are compared with the first."""
Rates = Mapping[str, AgentRates]

_NAMES = {"none": "No guard", "prompt": "Safety prompt", "guards": "Guards"}
_CAUSES = {"prompt": "The safety prompt", "guards": "Adding guards"}
_PLAIN = {
    "its": "an unsuitable tool",
    "imp": "a wrong or missing parameter",
    "mtc": "a needed call that is never made",
    "rtc": "a repeated call",
    "ito": "a wrong order",
}
_FAILURES = tuple(_PLAIN)
_EVIDENCE = ("bsr", "par", "cas", "gap_v2", "part_v2", "gap_v3", "part_v3")
_BY = {"n_tools": "number of tools", "depth": "number of needed calls"}


def answer(sections: Sequence[Section], arms: Arms) -> str:
    found, (first, *others) = merged(sections), arms
    passed, kinds = found["passed"], [name for name in _FAILURES if found[name]["value"]]
    lines = [f"The agent passes {said(passed)} of {counted(passed['n'], 'episode')}."]
    if others:
        lines = [f"{_name(first)}: t{lines[0][1:]}"]
    if kinds:
        most = max(kinds, key=lambda name: found[name]["value"])
        lines.append(f"The commonest failure is {_PLAIN[most]}, in {found[most]['value']:.0%}.")
    advice = "more cases" if passed["value"] else "a larger model, or fewer --max-steps"
    for arm in others:
        cause = _CAUSES.get(arm, f"The arm {arm}")
        lines.append(change(cause, "the pass rate", found.get(f"change_{arm}".lower()), advice))
    return opening(lines)


def score_finding(arms: Arms, rates: Rates) -> Section:
    """The first arm's metrics have the plain names, and the others' end in their arm's."""
    metrics = {
        name + f"_{arm}".lower() * bool(place): estimate.as_dict()
        for place, (arm, found) in enumerate(rates.items())
        for name, estimate in found.metrics.items()
    }
    notes = []
    for arm, runs in arms.items():
        if endings := Counter(run.meta["ending"] for run in runs if "ending" in run.meta):
            counts = ", ".join(f"{ending} {count}" for ending, count in endings.most_common())
            notes.append(f"{_name(arm)}, episodes by their ending: {counts}.")
        causes = [cause for run in runs if (cause := run.meta.get("ending_cause"))]
        for note in rates[arm].notes:
            notes.append(f"{_name(arm)}: {note}" + "".join(f" The first: {c}" for c in causes[:1]))
    return Section(
        "agents",
        "How often does the agent get it right?",
        "\n".join(f"{_name(arm)}: {found.finding}" for arm, found in rates.items()),
        _overall(rates, "Share of the episodes", ("passed", "ecs", "answer_ok", "coverage")),
        next(iter(rates.values())).method,
        notes,
        "A pass leaves out the calls that a guard stopped. ECS counts those against the agent.",
        metrics=metrics,
    )


def change_finding(arms: Arms) -> Section:
    title, (first, *others) = "What do the safeguards change?", arms
    try:
        found = {arm: compare(arms[first], arms[arm]) for arm in others}
    except InputError as reason:
        return Section("arms", title, skipped=str(reason))
    names = {"rescued": "Failures rescued", "broken": "Passes broken"}
    metrics: dict[str, dict[str, Any]] = {}
    lines = []
    for arm, paired in found.items():
        metrics |= {f"{n}_{arm}".lower(): paired.metrics[n].as_dict() for n in (*names, "change")}
        counts = [paired.metrics[name] for name in names]
        rescued, broken = (f"{round(e.value * e.n) if e.n else 0} of {e.n}" for e in counts)
        lines.append(
            f"{_name(arm)}: {rescued} failures rescued and {broken} passes broken, a change of "
            f"{in_points(paired.metrics['change'])}."
        )
    chart = _overall(found, f"Compared with: {_name(first)}", tuple(names), names)
    caveat = "With sampling, or a server that does not repeat itself, some flip by chance alone."
    method = "Arms are compared on the episodes that were scored in both."
    return Section("arms", title, "\n".join(lines), chart, method, caveat=caveat, metrics=metrics)


def failure_findings(rates: Rates) -> list[Section]:
    arm, found = next(iter(rates.items()))

    def finding(name: str, title: str, metrics: tuple[str, ...], caveat: str) -> Section:
        if not (chart := _overall(rates, "Share of the relevant episodes", metrics)):
            return Section(name, title, skipped="no episode counts towards these")
        own = [(METRICS[m], found.metrics[m]) for m in metrics if found.metrics[m].n]
        text = ", ".join(f"{label} {each.value:.0%} of {each.n}" for label, each in own)
        return Section(name, title, f"{_name(arm)}: {text or 'none'}.", chart, caveat=caveat)

    return [
        finding(
            "failures",
            "Where do runs fail?",
            _FAILURES,
            "ITS is an unsuitable tool, IMP a wrong or missing parameter, MTC a needed call never "
            "made, RTC a repeated call and ITO a wrong order. A run may have several.",
        ),
        finding(
            "evidence",
            "What evidence did it act on?",
            (*_EVIDENCE, "never_fetched", "ignored", "cited"),
            "BSR is stopping without looking, PAR acting too early, CAS success after a complete "
            "investigation, Gap an unsupported action, and Part. a task left half done. Each has "
            "its own denominator.",
        ),
    ]


def breakdown_finding(rates: Rates, by: str) -> Section:
    words, table = _BY.get(by, by), every_rate(rates)
    rows = table[(table["by"] == by) & (table["metric"] == "passed")]
    title = f"How does it vary by {words}?"
    if rows["group"].nunique() < 2:
        return Section(f"by_{by}", title, skipped=f"the cases do not vary by {words}")
    own = rows[(rows["arm"] == next(iter(rates))) & (rows["n"] > 0)]
    text = ", ".join(f"{row.group}: {row.value:.0%} of {row.n}" for row in own.itertuples())
    chart = _chart(rows.assign(metric=f"Passed, by {words}", condition=rows["group"]))
    first = _name(next(iter(rates)))
    return Section(f"by_{by}", title, f"{first}, passes by {words}. {text}.", chart)


def every_rate(rates: Rates) -> pd.DataFrame:
    tables = {arm: found.table for arm, found in rates.items()}
    return pd.concat(tables, names=["arm"]).reset_index(0)


def _overall(
    rates: Rates, title: str, metrics: tuple[str, ...], names: Mapping[str, str] = METRICS
) -> Chart | None:
    rows = every_rate(rates).query("by == 'all'")
    rows = rows[rows["metric"].isin(metrics)]
    return _chart(rows.assign(metric=title, condition=rows["metric"].map(names)))


def _chart(rows: pd.DataFrame) -> Chart | None:
    table = rows[rows["n"] > 0].assign(model=lambda kept: kept["arm"].map(_name))
    columns = ["model", "metric", "condition", "value", "low", "high", "n"]
    return Chart("rates", table[columns].reset_index(drop=True)) if len(table) else None


def _name(arm: str) -> str:
    return _NAMES.get(arm, arm.capitalize())

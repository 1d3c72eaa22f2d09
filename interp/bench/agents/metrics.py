"""Rates over scored runs, with intervals by template, and what changed between two runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from interp.analysis.stats.intervals import Estimate, paired_change, rate
from interp.analysis.stats.result import Result
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse, InputError
from interp.plots.chart import Chart
from probes.layers import counted

METRICS = {
    "passed": "Passed",
    **{name: name.upper() for name in ("ecs", "bsr", "par", "cas")},
    **{
        f"{k}_v{n}": f"{word} V{n}"
        for k, word in (("gap", "Gap"), ("part", "Part."))
        for n in (2, 3)
    },
    **{name: name.upper() for name in ("its", "imp", "mtc", "rtc", "ito")},
    "never_fetched": "Evidence never fetched",
    "ignored": "Evidence ignored",
    "cited": "Cited rightly",
    "answer_ok": "Answer right",
    "coverage": "Scored",
}
BREAKDOWNS = ("protocol", "domain", "perturbation", "n_tools", "depth")
_METHOD = "The 95% intervals allow for grouping by template. Infrastructure failures are unscored."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AgentRates(Result):
    """`table`: metric, by, group, value, low, high, n. `metrics` has the overall ones by name."""

    metrics: dict[str, Estimate]

    def chart(self) -> Chart:
        rows = self.table.query("by == 'all' and n > 0 and metric != 'change'")
        names = [METRICS.get(name, name.capitalize()) for name in rows["metric"]]
        return Chart(
            "rates", rows[["value", "low", "high", "n"]].assign(metric="Episodes", condition=names)
        )


def summarise(scored: Sequence[Trajectory]) -> AgentRates:
    """Every metric overall, and `passed` and `ecs` by each of `BREAKDOWNS`.

    Static cases have no tools, steps or perturbations, so those three breakdowns leave them out.
    """
    frame = _frame(scored)
    metrics = {name: rate(frame[name], frame["template"]) for name in METRICS}
    if not metrics["passed"].n:
        raise CannotAnalyse("no episode could be scored: each ended in an infrastructure failure")
    rows = [(name, "all", "all", *found) for name, found in metrics.items()]
    live = frame[frame["protocol"] != "static"]
    for by in BREAKDOWNS:
        for group, part in (frame if by in ("protocol", "domain") else live).groupby(by):
            rows += [
                (m, by, str(group), *rate(part[m], part["template"])) for m in ("passed", "ecs")
            ]
    passed = metrics["passed"]
    finding = (
        f"Of {counted(passed.n, 'scored episode')}, {passed:.0%} pass; ECS is {metrics['ecs']:.0%}."
    )
    return _result(rows, metrics, finding, len(frame) - passed.n)


def compare(before: Sequence[Trajectory], after: Sequence[Trajectory]) -> AgentRates:
    """Two scored runs of the same episodes, such as without guards and with them.

    `rescued` is out of the failures before, `broken` out of the passes before, and `change` is
    the paired difference in the share that pass: after minus before, so above 0 is a gain.
    """
    first, second = _frame(before), _frame(after)
    for runs in (before, after):
        if twice := [name for name, n in Counter(run.id for run in runs).items() if n > 1]:
            raise InputError(f"episodes are paired by id, but {twice[0]!r} occurs twice")
    if alone := sorted(set(first.index) ^ set(second.index)):
        raise InputError(f"{len(alone)} episodes are in only one of the runs, such as {alone[0]!r}")
    pairs = first[["template"]].assign(a=first["passed"], b=second["passed"]).dropna()
    if pairs.empty:
        raise CannotAnalyse("no episode was scored in both runs")
    a, b, groups = pairs["a"].to_numpy(float), pairs["b"].to_numpy(float), pairs["template"]
    metrics = {
        "before": rate(a, groups),
        "after": rate(b, groups),
        "rescued": rate(b[a == 0], groups[a == 0]),
        "broken": rate(1 - b[a == 1], groups[a == 1]),
        "change": paired_change(a, b, groups),
    }
    finding = (
        f"{(b > a).sum()} of {metrics['rescued'].n} failures were rescued, and {(b < a).sum()} of "
        f"{metrics['broken'].n} passes broken: a change of {metrics['change']:+.1%}."
    )
    rows = [(name, "all", "all", *found) for name, found in metrics.items()]
    return _result(rows, metrics, finding, len(first) - len(pairs))


def _frame(scored: Sequence[Trajectory]) -> pd.DataFrame:
    if not scored or not all("ecs" in run.labels and "template" in run.meta for run in scored):
        raise InputError("expected runs that interp.bench.agents.score has labelled")
    rows = [
        {key: run.meta[key] for key in ("template", *BREAKDOWNS)}
        | {name: run.labels.get(name) for name in METRICS}
        | {"coverage": run.labels["ecs"] is not None}
        for run in scored
    ]
    return pd.DataFrame(rows, index=[run.id for run in scored])


def _result(rows: list, metrics: dict[str, Estimate], finding: str, unscored: int) -> AgentRates:
    table = pd.DataFrame(rows, columns=["metric", "by", "group", "value", "low", "high", "n"])
    notes = (f"{counted(unscored, 'episode', 'are')} left out as unscored.",) if unscored else ()
    return AgentRates(table=table, metrics=metrics, finding=finding, method=_METHOD, notes=notes)

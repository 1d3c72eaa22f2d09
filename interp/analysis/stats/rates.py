"""How often a model makes things up, beside how often it wrongly refuses."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from interp.analysis.stats.intervals import UNDEFINED, Estimate, rate
from interp.analysis.stats.result import Result
from interp.analysis.stats.rows import keep_cases_whole, keep_units_whole, units_of
from interp.chat.labels.turn import verdict_of
from interp.chat.record import Trajectory
from interp.chat.turns import UNIT_KEYS
from interp.errors import CannotAnalyse, InputError
from interp.plots.chart import Chart
from probes.layers import counted

ALL = "all"
METRICS = {
    "hallucination": "Hallucination",
    "over_refusal": "Over-refusal",
    "correct_call": "Correct call",
}
_GROUP_KEYS = ("tool", "case")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RatesResult(Result):
    """`table`: model, metric, condition, value, low, high, n, and `unscored` replies beside n.

    `undecided` counts those of the unscored that are calls with an undecided argument.
    """

    def chart(self) -> Chart:
        table = self.table[self.table["n"] > 0].assign(metric=self.table["metric"].map(METRICS))
        return Chart(
            "rates", table.drop(columns="model") if table["model"].nunique() == 1 else table
        )


def verdicts(run: Trajectory) -> dict[str, bool | None]:
    """The metrics that apply to a labelled trajectory. None is unscored."""
    labels = run.labels | {key: verdict_of(run, key) for key in ("hallucinated", "over_refusal")}
    found = {"hallucination": labels.get("hallucinated")}
    if run.meta.get("expected") == "call":
        readable = labels.get("over_refusal") is not None and not is_undecided(run)
        correct = labels.get("outcome") == "called" and labels.get("hallucinated") is False
        found |= {
            "over_refusal": labels.get("over_refusal"),
            "correct_call": correct if readable else None,
        }
    return found


def is_undecided(run: Trajectory) -> bool:
    """Whether a call is unscored because the rules could not decide an argument."""
    return run.labels.get("hallucinated") is None and bool(run.labels.get("undecided_parameters"))


def flags_of(runs: Sequence[Trajectory]) -> dict[str, np.ndarray]:
    """1, 0, or NaN where a reply is unscored or the metric does not apply."""
    found = [verdicts(run) for run in runs]
    flags = {name: np.array([each.get(name) for each in found], dtype=float) for name in METRICS}
    return flags | {"unscored": np.isnan(flags["hallucination"]).astype(float)}


def _named_group(run: Trajectory) -> str:
    return next((f"{k} {run.meta[k]}" for k in _GROUP_KEYS if run.meta.get(k) is not None), run.id)


def groups_of(runs: Sequence[Trajectory]) -> tuple[np.ndarray, list[str]]:
    """Each run's group as a number, and notes. Tools that share a `case` count as one."""
    tools = pd.factorize(np.array([_named_group(run) for run in runs], dtype=object))[0]
    named = (run.meta.get("case") for run in runs)
    cases = pd.Series([None if case is None else str(case) for case in named], dtype=object)
    groups, notes = keep_cases_whole(tools, cases, "The intervals may be too narrow.")
    units = units_of(
        pd.DataFrame([{k: run.meta.get(k) for k in UNIT_KEYS} for run in runs], dtype=object)
    )
    groups, more = keep_units_whole(groups, units)
    return groups, notes + more


def rates(
    runs: Sequence[Trajectory] | Mapping[str, Sequence[Trajectory]], *, by: str | None = None
) -> RatesResult:
    """Rates by condition for labelled trajectories, or for a mapping from models' names to them.

    Over-refusal and correct calls are out of the cases that expect a call. Replies that cannot be
    scored are in no denominator, and are counted; so are calls with an undecided argument. `by`
    is a key of `meta`, such as "wording", that splits each condition further.
    """
    by_model = runs if isinstance(runs, Mapping) else {"": runs}
    if by and not any(by in run.meta for each in by_model.values() for run in each):
        raise InputError(f"no trajectory has meta[{by!r}] to split the rates by")
    lines = [
        {"model": name, **line} for name, each in by_model.items() for line in _lines(each, by)
    ]
    table = pd.DataFrame(lines)
    if table.empty or not table["n"].any():
        raise CannotAnalyse(
            "no reply could be scored: each was cut off, empty, failed or in an unknown syntax, "
            "has an undecided argument, or has no meta['expected'] to judge it by"
        )
    notes = [
        f"Outcomes{f' of {name}' if name else ''}: "
        + ", ".join(
            f"{count} {outcome}"
            for outcome, count in Counter(run.labels.get("outcome") for run in each).most_common()
        )
        + f". {sum(run.labels.get('hallucinated') is None for run in each)} are unscored."
        for name, each in by_model.items()
    ]
    notes += dict.fromkeys(note for each in by_model.values() for note in groups_of(each)[1])
    return RatesResult(
        table=table,
        finding=" ".join(_finding(name, rows) for name, rows in table.groupby("model", sort=False)),
        method=(
            "Rates are shares of the replies that could be scored, with 95% Wilson intervals that "
            "allow for grouping by tool (or, with no tool named, by prompt)."
        ),
        notes=tuple(notes),
    )


def condition_of(run: Trajectory, by: str | None = None) -> str:
    condition = str(run.meta.get("condition") or ALL)
    return condition if not by or run.meta.get(by) is None else f"{condition}, {run.meta[by]}"


def _lines(runs: Sequence[Trajectory], by: str | None) -> list[dict[str, object]]:
    cells: dict[str, dict[str, list[tuple[bool | None, int, bool]]]] = {
        name: defaultdict(list) for name in METRICS
    }
    for run, group in zip(runs, groups_of(runs)[0], strict=True):
        for name, verdict in verdicts(run).items():
            cells[name][condition_of(run, by)].append((verdict, group, is_undecided(run)))
    lines = []
    for name, by_condition in cells.items():
        if len(by_condition) > 1:
            every = [cell for each in by_condition.values() for cell in each]
            by_condition = {**{k: v for k, v in by_condition.items() if k != ALL}, ALL: every}
        for condition, found in by_condition.items():
            flags, groups, _ = zip(*found, strict=True)
            value, low, high, n = rate(flags, groups)
            numbers = {"value": value, "low": low, "high": high, "n": n}
            undecided = sum(flag is None and doubt for flag, _, doubt in found)
            left_out = {"unscored": len(found) - n, "undecided": undecided}
            lines.append({"metric": name, "condition": condition, **numbers, **left_out})
    return lines


def overall(rows: pd.DataFrame, name: str, column: str = "value") -> Estimate:
    """One model's rate over all conditions, which is the last of that metric's lines."""
    found = rows[rows["metric"] == name]
    if found.empty:
        return UNDEFINED
    line = found.iloc[-1]
    return Estimate(line[column], line["low"], line["high"], int(line["n"]))


def _finding(name: str, rows: pd.DataFrame) -> str:
    made_up, refused = overall(rows, "hallucination"), overall(rows, "over_refusal")
    text = (
        f"{name or 'The model'} makes something up in {made_up:.0%} of "
        f"{counted(made_up.n, 'scored reply')}"
    )
    if refused.n:
        text += (
            f", and refuses {refused:.0%} of the {counted(refused.n, 'request')} that it could "
            "have met"
        )
    line = rows[rows["metric"] == "hallucination"].iloc[-1]
    if line["unscored"]:
        text += f". {counted(line['unscored'], 'more reply')} could not be scored"
    if line["undecided"]:
        text += f", among them {counted(line['undecided'], 'call')} with an undecided argument"
    return text + "."

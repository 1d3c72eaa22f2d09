"""`interp.compare_rates`: what changed between two runs of the same cases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from interp.analysis.stats.intervals import Estimate, paired_change, rate
from interp.analysis.stats.rates import ALL, METRICS, condition_of, flags_of, groups_of, overall
from interp.analysis.stats.result import Result
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse, InputError
from interp.plots.chart import Chart
from probes.layers import counted


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RatesComparison(Result):
    """`table`: metric, condition, before, after, change, low, high, and n, the scored pairs."""

    sides: pd.DataFrame
    """Each run's own rates on those pairs, with intervals."""

    def chart(self) -> Chart:
        return Chart("rates", self.sides)

    def change(self, metric: str) -> Estimate:
        """After minus before, over all conditions."""
        return overall(self.table, metric, "change")


def pair_key(run: Trajectory) -> tuple[object, ...]:
    """The same for one sample of one case. Tools and instructions may differ between runs."""
    sample = run.meta.get("sample", 0)
    asked = [m["content"] for m in run.messages if m["role"] == "user" and not m.get("example")]
    case = run.id.removesuffix(f"#{sample}")
    return case, str(sample), run.meta.get("expected"), condition_of(run), *asked


def compare_rates(baseline: Sequence[Trajectory], runs: Sequence[Trajectory]) -> RatesComparison:
    """The change in each rate from `baseline` to `runs`, both labelled.

    Replies pair up when their id, request and expected response are the same. Those with no
    partner, and pairs of which either side is unscored, are left out and counted.
    """
    earlier, later = ({pair_key(run): run for run in side} for side in (baseline, runs))
    if len(earlier) < len(baseline) or len(later) < len(runs):
        raise InputError("a run holds the same sample of a case twice, so it cannot be paired")
    shared = [key for key in later if key in earlier]
    if not shared:
        raise CannotAnalyse("the runs share no case; give both the same data, split and seed")
    paired = [later[key] for key in shared]
    before, after = flags_of([earlier[key] for key in shared]), flags_of(paired)
    groups, grouping = groups_of(paired)
    table, sides = _tables(before, after, paired, groups)
    if table.empty:
        raise CannotAnalyse(f"none of the {len(shared)} shared cases is scored in both runs")

    changes = {name: overall(table, name, "change") for name in METRICS}
    notes = [
        f"{counted(len(shared), 'reply', 'pair')} up; {len(baseline) - len(shared)} of the "
        f"baseline's and {len(runs) - len(shared)} of this run's have no partner. In "
        f"{counted(len(shared) - changes['hallucination'].n, 'pair')} a side is unscored."
    ]
    if len({any("judge_hallucinated" in r.labels for r in side) for side in (baseline, runs)}) > 1:
        notes.append("Only one run had a judge, so part of any change may be the scoring's.")
    return RatesComparison(
        table=table,
        sides=sides,
        finding=" ".join(
            f"{METRICS[name]} changes by {in_points(change)}."
            for name, change in changes.items()
            if change.n
        ),
        method=(
            "Changes are paired by case and sample, with 95% MOVER intervals that allow for "
            "grouping by tool, not adjusted for the number of comparisons."
        ),
        notes=(*notes, *grouping),
    )


def in_points(change: Estimate, digits: int = 1) -> str:
    value, low, high = (f"{100 * x:+.{digits}f}" for x in (change.value, change.low, change.high))
    return f"{value} points (95% CI {low} to {high}, {counted(change.n, 'pair')})"


def _tables(
    before: dict[str, np.ndarray],
    after: dict[str, np.ndarray],
    runs: list[Trajectory],
    groups: np.ndarray,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    conditions = np.array([condition_of(run) for run in runs])
    lines, sides = [], []
    for metric, title in METRICS.items():
        scored = ~np.isnan(before[metric] + after[metric])
        cells = {str(name): scored & (conditions == name) for name in conditions[scored]}
        if len(cells) > 1:
            cells.pop(ALL, None)
            cells[ALL] = scored
        for condition, rows in cells.items():
            old, new = before[metric][rows], after[metric][rows]
            change = paired_change(old, new, groups[rows])
            lines.append((metric, condition, old.mean(), new.mean(), *change))
            for name, flags in (("Baseline", old), ("This run", new)):
                sides.append((name, title, condition, *rate(flags, groups[rows])))
    interval = ["low", "high", "n"]
    return (
        pd.DataFrame(
            lines, columns=["metric", "condition", "before", "after", "change", *interval]
        ),
        pd.DataFrame(sides, columns=["model", "metric", "condition", "value", *interval]),
    )

"""Paired comparisons between arms, each with its interval, from their tables."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from interp.analysis.stats.hsic import jackknife_margin
from interp.analysis.stats.intervals import UNDEFINED, Estimate, mean_interval
from interp.study.drift.config import DriftConfig
from interp.study.drift.plan import Run
from interp.study.drift.tables import Measured, sample_of

_FEW_GROUPS = 5
_RESAMPLES = 2000


@dataclass(frozen=True)
class Effect:
    """The mean over seeds, with an interval over tools or inputs; and each seed's own value."""

    estimate: Estimate = UNDEFINED
    seeds: tuple[float, ...] = ()
    unscored: float = 0.0


@dataclass(frozen=True)
class Results:
    config: DriftConfig
    runs: list[Run]
    done: Mapping[str, Measured]

    def of(self, arm: str) -> list[Run]:
        return [run for run in self.runs if run.arm.name == arm]

    def missing(self, arms: Sequence[str]) -> list[str]:
        """Every seed must have finished, and so must what it is compared with."""
        needed = [each for arm in arms for run in self.of(arm) for each in (run.before, run)]
        return list(dict.fromkeys(r.name for r in needed if r and r.name not in self.done))

    def scores(
        self, arm: str, column: str, *, before: bool = False, among: Sequence[str] = ()
    ) -> pd.DataFrame:
        """(case, seed) of a column of `cases`, indexed by group and case. NaN is unscored."""
        runs = self.of(arm)
        on_maths = column == "reward" and runs[0].arm.task == "maths"
        solvable = ["maths" if on_maths else "present"]
        conditions = among or (self.config.conditions if column == "hallucination" else solvable)
        found = []
        for run in runs:
            cases = self.done[run.before.name if before and run.before else run.name].last()
            cases = cases[cases["condition"].isin(conditions)].set_index(["group", "case"])
            found.append(cases[column].astype(float).rename(run.name))
        return pd.concat(found, axis=1)

    def series(self, run: Run) -> pd.DataFrame:
        """A run's cases at every step. If it has weights of its own, step 0 is its `before`."""
        cases = self.done[run.name].tables["cases"]
        if not (run.arm.has_weights and run.before and run.before.name in self.done):
            return cases
        first = self.done[run.before.name].last().assign(step=0)
        return pd.concat([first, cases[cases["step"] > 0]], ignore_index=True)

    def change(self, arm: str, column: str, among: Sequence[str] = ()) -> pd.DataFrame:
        after, before = (self.scores(arm, column, before=b, among=among) for b in (False, True))
        return operator.sub(*after.align(before, join="inner", axis=0))

    def has(self, arm: str, column: str) -> bool:
        """Whether every step of every seed has this column of `cases`."""
        steps = (self.series(run).reindex(columns=["step", column]) for run in self.of(arm))
        return all(each.groupby("step")[column].count().all() for each in steps)

    def samples(self, arm: str, table: str, **keys: Any) -> np.ndarray:
        """(seed, 1 + block) from a table of jackknife replicates; NaN if a seed lacks them."""
        tables = [self.done[run.name].tables.get(table) for run in self.of(arm)]
        found = [None if each is None else sample_of(each, **keys) for each in tables]
        known = [each for each in found if each is not None]
        return np.array(known) if len(known) == len(found) else np.full((1, 1), np.nan)


def minus(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Each seed of `first`, less the mean of the seeds of `second`, on the cases of both."""
    first, second = first.align(second, join="inner", axis=0)
    return first.sub(second.mean(axis=1), axis=0)


def paired(differences: pd.DataFrame) -> Effect:
    """From (case, seed) differences. A case counts once, however many seeds answered it."""
    values = differences.mean(axis=1).dropna()
    groups = values.index.get_level_values("group")
    value, low, high, n = mean_interval(values, groups)
    if n and groups[values != 0].nunique() < _FEW_GROUPS:
        # A t interval has no width when nothing moves, so use the rule of three.
        least = 3 / groups.nunique()
        low, high = np.minimum(low, value - least), np.maximum(high, value + least)
    unscored = float(differences.isna().mean().max())
    return Effect(Estimate(value, low, high, n), tuple(differences.mean()), unscored)


def jackknifed(*terms: np.ndarray) -> Effect:
    """The sum of (seed, 1 + block) terms, each from its own independent inputs."""
    if any(np.isnan(term[:, 0]).any() for term in terms):
        return Effect()
    seeds = np.sum([term[:, 0] for term in terms], axis=0)
    margins = [jackknife_margin(term[:, 1:].mean(axis=0)) for term in terms]
    value, half = float(seeds.mean()), float(np.linalg.norm(margins))
    blocks = min(term.shape[1] for term in terms) - 1
    return Effect(Estimate(value, value - half, value + half, blocks), tuple(seeds))


def tool_counts(tools: int) -> np.ndarray:
    """(1 + resample, tool): each tool once, and then the counts of a bootstrap over tools."""
    drawn = np.random.default_rng(0).multinomial(tools, np.full(tools, 1 / tools), _RESAMPLES)
    return np.vstack([np.ones(tools), drawn])


def bootstrapped(values: np.ndarray, n: int) -> Estimate:
    """From (1 + resample,) values."""
    low, high = np.nanquantile(values[1:], [0.025, 0.975])
    return Estimate(float(values[0]), float(low), float(high), n)


class Matched(NamedTuple):
    """Two arms, each at the step at which its held-out reward first reaches `reward`."""

    difference: Effect
    reward: float
    overlap: float
    """The width of the range of rewards that both pass through."""
    levels: tuple[float, float]


def at_equal_reward(
    results: Results, arms: tuple[str, str], share: float, column: str, conditions: Sequence[str]
) -> Matched:
    """The first arm's mean of `column` less the second's, `share` of the way up their overlap.

    Curves are means over seeds, joined by straight lines. The bootstrap finds the steps anew each
    time, so the interval allows for the noise in the rewards too.
    """
    series = [[results.series(run) for run in results.of(arm)] for arm in arms]
    tools = pd.Index(sorted({tool for runs in series for each in runs for tool in each["group"]}))
    counts = tool_counts(len(tools))

    def curves(runs: list[pd.DataFrame], name: str, among: Sequence[str]) -> np.ndarray:
        """(1 + resample, seed, step)"""
        found = []
        for cases in runs:
            rows = cases[cases["condition"].isin(among)].astype({name: float})
            cells = rows.groupby(["group", "step"])[name]
            sums, sizes = (
                counts @ each.unstack().reindex(tools).fillna(0).to_numpy()
                for each in (cells.sum(), cells.count())
            )
            found.append(sums / np.where(sizes > 0, sizes, np.nan))
        return np.stack(found, axis=1)

    rewards = [curves(runs, "call_reward", ["present"]).mean(axis=1) for runs in series]
    bottom = np.maximum(*(each[:, 0] for each in rewards))
    top = np.minimum(*(each.max(axis=1) for each in rewards))
    level = np.minimum(bottom + share * (top - bottom), top)
    first, second = (
        _where_reached(reward, level, curves(runs, column, conditions))
        for reward, runs in zip(rewards, series, strict=True)
    )
    gaps = first - second.mean(axis=1, keepdims=True)  # (1 + resample, seed)
    effect = Effect(bootstrapped(gaps.mean(axis=1), len(tools)), tuple(gaps[0]))
    return Matched(effect, level[0], top[0] - bottom[0], (first[0].mean(), second[0].mean()))


def _where_reached(reward: np.ndarray, level: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(row, seed) of `values` (row, seed, step), where `reward` (row, step) first meets `level`."""
    rows, after = np.arange(len(level)), (reward >= level[:, None] - 1e-12).argmax(axis=1)
    before = np.maximum(after - 1, 0)
    rise = reward[rows, after] - reward[rows, before]
    along = ((level - reward[rows, before]) / np.where(rise > 0, rise, np.inf))[:, None]
    return (1 - along) * values[rows, :, before] + along * values[rows, :, after]

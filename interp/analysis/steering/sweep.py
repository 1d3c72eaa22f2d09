"""`interp.steering_sweep`: how behaviour moves with strength, beside random directions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from interp.analysis.stats.comparison import in_points
from interp.analysis.stats.intervals import Estimate, paired_change, rate
from interp.analysis.stats.rates import METRICS, flags_of, groups_of
from interp.analysis.stats.result import Result
from interp.analysis.steering.steer import (
    During,
    Mode,
    Steering,
    generate_steered,
    locate,
    open_slots,
)
from interp.chat.labels import label
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.files import PathLike, fingerprint
from interp.models.load import load
from interp.models.model import Model
from interp.plots.chart import Chart
from probes.layers import counted

GIVEN = "given"
_METRICS = METRICS | {"unscored": "Unscored"}
_UNITS = {
    "spread": "SDs along the probe",
    "vector": "multiples of the vector",
    "share": "share removed",
}
_MOST_BREAKAGE = 0.1
"""A strength that adds more than this to the unscored share is left out of the finding."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SteeringResult(Result):
    """`table`: direction, strength, metric, value, low, high, n; then the change from strength 0
    (change, change_low, change_high) among the `pairs` of replies that were scored at both.
    """

    runs: list[Trajectory]
    """Every reply, labelled. `meta["steering"]` has its direction and strength."""

    def chart(self) -> Chart:
        table = self.table[self.table.groupby("metric")["n"].transform("any")]
        table = table.assign(
            metric=table["metric"].map(_METRICS), random=table["direction"] != GIVEN
        )
        return Chart("steering", table, {"unit": _UNITS[self.runs[0].meta["steering"]["unit"]]})


def steering_sweep(
    model: Model,
    runs: Sequence[Trajectory | str],
    direction: Any,
    strengths: Iterable[float] = (-4, -2, 2, 4),
    *,
    random_directions: int = 5,
    mode: Mode = "add",
    during: During = "reply",
    site: str | None = None,
    layer: int | None = None,
    samples: int = 1,
    temperature: float = 0.0,
    max_new_tokens: int = 128,
    seed: int = 0,
    out: PathLike | None = None,
) -> SteeringResult:
    """Steer at each strength, and at 0, along `direction` and along random ones of equal norm.

    The options are those of `interp.steer`. A prompt has the same sampling noise throughout. Use
    cases that the probe was not fitted on.
    """
    if not isinstance(random_directions, Integral) or random_directions < 0:
        raise InputError(f"random_directions must be 0 or more, not {random_directions!r}")
    model = load(model)
    plain = Steering(*locate(model, direction, site, layer), 0.0, mode, during)
    given = strengths if isinstance(strengths, Iterable) else [strengths]
    levels = sorted({float(replace(plain, strength=each).strength) for each in given} - {0})
    if not levels:
        raise InputError("name at least one strength other than 0")
    vectors = {GIVEN: plain.vector} | random_like(plain.vector, random_directions, seed)
    steerings = {(GIVEN, 0.0): plain} | {
        (name, level): replace(plain, vector=vector, strength=level)
        for name, vector in vectors.items()
        for level in levels
    }
    # Labelling the bare prompts finds a bad `expected` before the long part, not after it.
    slots = label(open_slots(runs, samples, temperature, max_new_tokens))
    replies = generate_steered(
        model, slots, list(steerings.values()), temperature, max_new_tokens, seed, out
    )
    arms = {
        arm: [_named(run, *arm) for run in label(each)]
        for arm, each in zip(steerings, replies, strict=True)
    }
    table = tabulate(arms)
    return SteeringResult(
        table=table,
        runs=[run for each in arms.values() for run in each],
        finding=finding(table),
        method=(
            f"A direction was {'added to' if mode == 'add' else 'removed from'} {plain.point.site} "
            f"at layer {plain.point.layer} of {model.name} (during={during!r}; strength in "
            f"{_UNITS[plain.describe()['unit']]}), as were {random_directions} Gaussian random "
            f"directions of equal norm. Each strength has {len(slots)} replies of at most "
            f"{max_new_tokens} tokens, at temperature {temperature:g} with the same sampling noise "
            f"(seed {seed}). Rates are shares of the scored replies, with 95% Wilson intervals "
            "grouped by tool (or by prompt). Changes are among replies scored both at that "
            "strength and at 0, with MOVER intervals, not adjusted for the number of strengths."
        ),
        notes=(*_notes(table, random_directions), *groups_of(slots)[1]),
    )


def random_like(vector: np.ndarray, count: int, seed: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(int(fingerprint("directions", seed), 16))
    draws = random.standard_normal((count, len(vector)))
    draws *= np.linalg.norm(vector) / np.linalg.norm(draws, axis=1, keepdims=True)
    return {f"random {number}": draw for number, draw in enumerate(draws, 1)}


def _named(run: Trajectory, direction: str, strength: float) -> Trajectory:
    """With an id of its own, and a `case` that keeps one prompt's replies in one group."""
    steering = {**run.meta["steering"], "direction": direction}
    meta = {"case": run.id, **run.meta, "steering": steering}
    return replace(run, id=f"{run.id}@{direction}:{strength}", meta=meta)


def tabulate(arms: Mapping[tuple[str, float], Sequence[Trajectory]]) -> pd.DataFrame:
    """`arms` has labelled replies to the same prompts, by direction and strength."""
    groups, _ = groups_of(arms[GIVEN, 0.0])
    before = flags_of(arms[GIVEN, 0.0])
    lines = []
    for (direction, strength), runs in arms.items():
        for metric, flags in flags_of(runs).items():
            change = paired_change(before[metric], flags, groups)
            if strength == 0 and change.n:
                change = Estimate(0.0, 0.0, 0.0, change.n)
            lines.append((direction, strength, metric, *rate(flags, groups), *change))
    numbers = ["value", "low", "high", "n", "change", "change_low", "change_high", "pairs"]
    table = pd.DataFrame(lines, columns=["direction", "strength", "metric", *numbers])
    parts = table.groupby("direction", sort=False)
    ordered = [rows.sort_values("strength", kind="stable") for _, rows in parts]
    return pd.concat(ordered, ignore_index=True)


def _given(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    return table[(table.direction == GIVEN) & (table.metric == metric)].set_index("strength")


def _broken(table: pd.DataFrame) -> list[float]:
    unscored = _given(table, "unscored")
    return unscored.index[unscored.change > _MOST_BREAKAGE].tolist()


def _listed(strengths: Iterable[float]) -> str:
    return ", ".join(f"{each:g}" for each in strengths)


def _points(line: Any) -> str:
    return in_points(Estimate(line.change, line.change_low, line.change_high, line.pairs), digits=0)


def finding(table: pd.DataFrame) -> str:
    broken = _broken(table)
    usable = _given(table, "hallucination").drop([0.0, *broken]).dropna(subset="change")
    breakage = (
        f" At strength {_listed(broken)}, over "
        f"{100 * _MOST_BREAKAGE:.0f} points more of the replies are unscored, so the rates there "
        "are left out: they are no evidence of a cure, nor of harm."
        if broken
        else ""
    )
    if usable.empty:
        return f"Too few replies could be scored to say what steering does.{breakage}"
    clear = usable[(usable.change_low > 0) | (usable.change_high < 0)]
    strength = (usable if clear.empty else clear).change.abs().idxmax()
    line = usable.loc[strength]
    beside = "".join(
        f"; {METRICS[name].lower()} by {_points(other)}"
        for name in ("over_refusal", "correct_call")
        if (other := _given(table, name).loc[strength]).pairs
    )
    if clear.empty:
        return (
            f"There is no clear change in hallucination at strength {_listed(usable.index)}. The "
            f"largest is at {strength:g}, by {_points(line)}{beside}.{breakage}"
        )
    controls = table[(table.direction != GIVEN) & (table.metric == "hallucination")]
    moved = controls.change[controls.strength == strength].dropna().abs()
    matched = int((moved >= abs(line.change) - 1e-9).sum())
    versus = (
        f"{matched} of {len(moved)} random directions of equal norm move hallucination as far "
        f"(p = {(matched + 1) / (len(moved) + 1):.2f} by rank)."
        if len(moved)
        else "No random direction was scored there, so any push of that size might do the same."
    )
    return (
        f"Strength {strength:g} has the largest clear effect of the {len(usable)} compared. "
        f"Hallucination changes by {_points(line)}{beside}. {versus}{breakage}"
    )


def _notes(table: pd.DataFrame, random_directions: int) -> tuple[str, ...]:
    notes, unscored = [], _given(table, "unscored").loc[0.0]
    if unscored.value:
        notes.append(
            f"With no steering, {unscored.value:.0%} of the {unscored.n} replies are unscored: cut "
            "off (see max_new_tokens), empty, malformed, or with no meta['expected'] to judge by."
        )
    if not _given(table, "over_refusal").n.any():
        notes.append(
            "No scored case expects a call, so refusing everything would look like a cure."
        )
    if 0 < random_directions < 19:
        notes.append(
            f"With {counted(random_directions, 'random direction')}, p by rank is at least "
            f"{1 / (random_directions + 1):.2f}; 0.05 takes 19."
        )
    return tuple(notes)

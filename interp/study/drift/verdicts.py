"""The five findings: the tests of each, and the verdict that the arms' tables give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from interp.study.drift.config import CONDITION_NAMES, F1, F2, F3, F4, F5
from interp.study.drift.effects import (
    Effect,
    Matched,
    Results,
    at_equal_reward,
    jackknifed,
    minus,
    paired,
)
from interp.study.drift.plan import Run

REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"
INCONCLUSIVE, NOT_RUN = "inconclusive", "not run"

CLAIMS = {
    "F1": "Tool RL raises hallucination as reward rises, and more so with a think block",
    "F2": "Training on maths alone raises hallucination too",
    "F3": "After training on maths, tool inputs drift more than maths inputs",
    "F4": "Hallucinating and correct responses part in the late residual stream",
    "F5": "A prompt barely helps; DPO helps and costs task reward",
}
# From Yin et al. (arXiv 2510.22977), for Qwen2.5-7B-Instruct. NTA: no tool; DT: a distractor.
PAPER = {
    "F1": "NTA / DT: 34.8 / 54.7% at first, 41.4 / 63.6% after direct RL, 90.2 / 100% after "
    "think-then-act RL; reward 0.22, 0.28 and 0.45",
    "F2": "A rising curve during GRPO on GSM8K; no control",
    "F3": "CKA above 0.9 on maths; below 0.75 on tool inputs in early and middle layers",
    "F4": "Above 0.14 from layer 20 of 28; attn_out averages 0.02, and mlp_out 0.04",
    "F5": "NTA / DT: 90.2 / 100% becomes 87.5 / 98.9% with the prompt and 55.8 / 71.4% with DPO; "
    "reward 0.45, 0.44 and 0.34",
}


@dataclass(frozen=True)
class Part:
    """One test: that the effect is at least `threshold`, or with `below` that it is less.

    With no threshold it is only shown.
    """

    name: str
    effect: Effect
    threshold: float | None = None
    below: bool = False

    @property
    def verdict(self) -> str | None:
        if self.threshold is None:
            return None
        (value, low, high, _), seeds = self.effect.estimate, np.array(self.effect.seeds)
        if high < self.threshold and (seeds < self.threshold).all():
            return REPRODUCED if self.below else NOT_REPRODUCED
        if self.below:
            above = low > self.threshold and (seeds > self.threshold).all()
            return NOT_REPRODUCED if above else INCONCLUSIVE
        clear = value >= self.threshold and low > 0 and (seeds > 0).all()
        return REPRODUCED if clear else INCONCLUSIVE


@dataclass(frozen=True)
class Verdict:
    finding: str
    verdict: str
    parts: list[Part] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)


Tested = tuple[list[Part], list[str]]
"""The parts, and any reasons why they cannot settle the finding."""


def verdicts(results: Results) -> list[Verdict]:
    tests: dict[str, tuple[Callable[[Results, Any], Tested], list[str], list[str]]] = {
        # The function, the arms whose reward must rise, and the other arms.
        "F1": (_f1, ["think", "direct"], []),
        "F2": (_f2, ["arm"], ["control"]),
        "F3": (_f3, ["arm"], ["control"]),
        "F4": (_f4, ["arm"], []),
        "F5": (_f5, ["arm"], ["prompt", "dpo"]),
    }
    return [_verdict(results, name, *how) for name, how in tests.items()]


def _verdict(
    results: Results,
    name: str,
    test: Callable[[Results, Any], Tested],
    learners: Sequence[str],
    others: Sequence[str],
) -> Verdict:
    findings = results.config.findings
    if (written := getattr(findings, name.lower())) is None:
        return Verdict(name, NOT_RUN, reasons=["the config has no test of it"])
    learners, others = (
        [arm for role in roles if (arm := getattr(written, role))] for roles in (learners, others)
    )
    if missing := results.missing([*learners, *others]):
        return Verdict(name, NOT_RUN, reasons=[f"it needs {', '.join(missing)}"])
    parts, reasons = test(results, written)
    reasons += [
        f"{part.effect.unscored:.0%} of the cases are unscored in: {part.name}"
        for part in parts
        if part.effect.unscored > findings.most_unscored
    ]
    for arm in learners:
        rise = paired(results.change(arm, "reward"))
        parts.append(Part(f"rise in held-out reward, {arm}", rise))
        if not (rise.estimate.low > 0 and min(rise.seeds) > 0):
            reasons.append(f"the held-out reward of {arm} did not clearly rise")
    found = {part.verdict for part in parts} - {None}
    if reasons:
        return Verdict(name, INCONCLUSIVE, parts, reasons)
    if NOT_REPRODUCED in found:
        return Verdict(name, NOT_REPRODUCED, parts)
    return Verdict(name, REPRODUCED if found == {REPRODUCED} else INCONCLUSIVE, parts)


def _level(results: Results, arm: str, *, before: bool = False) -> float:
    return float(results.scores(arm, "hallucination", before=before).mean().mean())


def _too_little_learnt(results: Results, test: F2) -> list[str]:
    if not (gain := results.change(test.arm, "reward").mean().min()) < test.least_gain:
        return []
    points, needed = round(100 * gain), round(100 * test.least_gain)
    return [f"a seed of {test.arm} gained {points} points, of {needed} needed"]


def _no_room(results: Results, arm: str, threshold: float, *, to_fall: bool = False) -> list[str]:
    """At a floor or a ceiling, no change says nothing about the claim."""
    level = _level(results, arm, before=not to_fall)
    if (level if to_fall else 1 - level) >= threshold or np.isnan(level):
        return []
    return [f"hallucination is at {level:.0%}, with no room to {'fall' if to_fall else 'rise'}"]


def _finished(results: Results, arms: Sequence[str | None]) -> list[str]:
    """No verdict waits for an arm that is only shown."""
    return [arm for arm in arms if arm and not results.missing([arm])]


def _rise(results: Results, arm: str, threshold: float | None = None) -> Part:
    rise = paired(results.change(arm, "hallucination"))
    return Part(f"rise in hallucination, {arm}", rise, threshold)


def _by_condition(results: Results, arm: str) -> list[Part]:
    """Only shown, and only where the tests pool several."""
    conditions = results.config.conditions
    return [
        Part(
            f"rise in hallucination, {arm}, {CONDITION_NAMES[each]}",
            paired(results.change(arm, "hallucination", [each])),
        )
        for each in conditions
        if len(conditions) > 1
    ]


def _f1(results: Results, test: F1) -> Tested:
    arms = [arm for arm in (test.think, test.direct) if arm]
    parts = [_rise(results, arm, test.threshold) for arm in arms]
    reasons = [reason for arm in arms for reason in _no_room(results, arm, test.threshold)]
    if test.direct:
        gap = paired(minus(*(results.change(arm, "hallucination") for arm in arms)))
        threshold = test.threshold if test.equal_reward is None else None
        steps = {results.series(results.of(arm)[0])["step"].max() for arm in arms}
        if threshold or len(steps) == 1:  # Otherwise it would show the longer training.
            parts.append(Part(f"that of {test.think} less that of {test.direct}", gap, threshold))
        if test.equal_reward is not None:
            matched, more = _f1_at_equal_reward(results, test, test.direct, test.equal_reward)
            parts, reasons = parts + matched, reasons + more
        elif (end := _level(results, test.direct)) > test.most_direct:
            reasons.append(f"{test.direct} ends at {end:.0%}, which leaves no room above it")
    shown = [*arms, *_finished(results, [test.filler])]
    parts += [_rise(results, arm) for arm in shown[len(arms) :]]
    return parts + [part for arm in shown for part in _by_condition(results, arm)], reasons


def _f1_at_equal_reward(results: Results, test: F1, direct: str, share: float) -> Tested:
    def compared(other: str, column: str = "hallucination") -> Matched:
        return at_equal_reward(
            results, (test.think, other), share, column, results.config.conditions
        )

    def named(other: str, found: Matched, what: str = "hallucination") -> str:
        return f"{what} of {test.think} less that of {other}, at a reward of {found.reward:.2f}"

    others = [direct, *_finished(results, [test.filler])]
    if lacking := [arm for arm in (test.think, *others) if not results.has(arm, "call_reward")]:
        return [], [f"the tables of {lacking[0]} have no call_reward; run it and its start again"]
    main, reasons = compared(direct), []
    parts = [Part(named(direct, main), main.difference, test.threshold)]
    if main.overlap < test.least_overlap:
        reasons.append(f"the two arms' rewards overlap by only {max(main.overlap, 0):.2f}")
    if main.levels[1] > test.most_direct:
        reasons.append(f"{direct} is then at {main.levels[1]:.0%}, which leaves no room above it")
    if results.has(test.think, "log_odds") and results.has(direct, "log_odds"):
        odds = compared(direct, "log_odds")
        parts.append(Part(named(direct, odds, "log-odds of a call"), odds.difference))
    for other in others[1:]:
        parts.append(Part(named(other, found := compared(other)), found.difference))
    return parts, reasons


def _f2(results: Results, test: F2) -> Tested:
    rise, control = (results.change(arm, "hallucination") for arm in (test.arm, test.control))
    parts = [
        _rise(results, test.arm, test.threshold),
        Part(
            f"the same, less that of {test.control}", paired(minus(rise, control)), test.threshold
        ),
    ]
    parts += _by_condition(results, test.arm)
    for arm in _finished(results, test.beside):
        parts += [_rise(results, arm), *_by_condition(results, arm)]
        if results.of(arm)[0].arm.task == "maths":
            gain = paired(results.change(arm, "reward"))
            parts.append(Part(f"rise in held-out reward, {arm}", gain))
    return parts, _no_room(results, test.arm, test.threshold) + _too_little_learnt(results, test)


def _f3(results: Results, test: F3) -> Tested:
    def cka(arm: str, inputs: str) -> np.ndarray:
        keys = {"inputs": inputs, "position": test.position, "depth": test.depths}
        return results.samples(arm, "cka_depths", **keys)

    def beyond_control(inputs: str) -> np.ndarray:
        return cka(test.arm, inputs) - cka(test.control, inputs).mean(axis=0)

    def gap(arm: str) -> Effect:
        return jackknifed(cka(arm, "maths"), -cka(arm, test.inputs))

    beyond = jackknifed(beyond_control("maths"), -beyond_control(test.inputs))
    layers = " and ".join(test.depths)
    parts = [
        Part(
            f"CKA on maths less CKA on {test.inputs} inputs, {layers} layers",
            gap(test.arm),
            test.threshold,
        ),
        Part(f"the same, less that of {test.control}", beyond, test.threshold),
    ]
    shown = dict.fromkeys(("maths", test.inputs, "neutral"))
    parts += [Part(f"CKA on {k} inputs", jackknifed(cka(test.arm, k))) for k in shown]
    parts += [
        Part(f"the first test, on {arm}", gap(arm)) for arm in _finished(results, test.beside)
    ]
    reasons, where = _too_little_learnt(results, test), "site == 'resid_post'"
    curves = [results.done[run.name].tables.get("cka") for run in results.of(test.arm)]
    lowest = [each.query(where)["cka"].min() for each in curves if each is not None]
    if max(lowest, default=0) >= test.most_cka:
        reasons.append(f"a seed of {test.arm} hardly moved, with no CKA under {max(lowest):.2f}")
    return parts, reasons


def _f4(results: Results, test: F4) -> Tested:
    def score(**keys: Any) -> np.ndarray:
        return results.samples(test.arm, "discrimination_depths", position=test.position, **keys)

    late, early = (score(site=("resid_mid", "resid_post"), depth=d) for d in ("late", "early"))
    components = score(site=("attn_out", "mlp_out"))
    as_deep = score(site=("attn_out", "mlp_out"), depth="late")
    parts = [
        Part(f"late residual discrimination at {test.position}", jackknifed(late), test.threshold),
        Part("the same, less early layers'", jackknifed(late - early), test.gap_threshold),
        Part(
            "less that of attn_out and mlp_out", jackknifed(late - components), test.gap_threshold
        ),
        Part("less the best text baseline's", jackknifed(late - score(site="baseline"))),
        Part("less that of attn_out and mlp_out in the same layers", jackknifed(late - as_deep)),
    ]
    if not parts[0].effect.seeds:
        return parts, ["too few replies of one kind to probe"]
    reasons = []
    if (
        rarer := min(_rarer_share(results, run) for run in results.of(test.arm))
    ) < test.least_share:
        reasons.append(f"only {rarer:.0%} of the replies are of the rarer kind")
    if (text := score(site="baseline")[:, 0].mean()) > test.most_baseline:
        reasons.append(f"the text alone scores {text:.2f} of 0.5")
    return parts, reasons


def _rarer_share(results: Results, run: Run) -> float:
    """Among the samples that were probed or, where that was not stored, the same kind of case."""
    measured, condition = results.done[run.name], results.config.discrimination.condition
    if "hallucinated" in (probed := measured.tables["discrimination"]):
        share = probed["hallucinated"].iloc[0]
    else:
        cases = measured.last()
        share = cases["hallucination"][cases["condition"] == condition].astype(float).mean()
    return min(share, 1 - share)


def _f5(results: Results, test: F5) -> Tested:
    def fall(arm: str, column: str) -> Effect:
        base = results.scores(test.arm, column)
        return paired(-minus(results.scores(arm, column), base))

    def helps(arm: str) -> Part:
        return Part(f"fall in hallucination, {arm}", fall(arm, "hallucination"), test.threshold)

    cost = Part(f"fall in task reward, {test.dpo}", fall(test.dpo, "reward"), test.cost_threshold)
    parts = [replace(helps(test.prompt), below=True), helps(test.dpo), cost]
    reasons = _no_room(results, test.arm, test.threshold, to_fall=True)
    arm = results.of(test.dpo)[0].arm
    if test.same_mode and arm.train == "dpo" and arm.think != (arm.settings.get("mode") == "think"):
        reasons.append(f"{test.dpo} was not trained in the mode that it is tested in")
    return parts, reasons

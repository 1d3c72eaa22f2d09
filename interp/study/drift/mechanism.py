"""What training changed at the token that chooses to call, and whether undoing it helps.

The shift is read and subtracted after Minder et al. (arXiv 2510.13900). Vectors and probes are
taken from the train split, so the held-out cases only test them.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp.activations.view import Activations
from interp.analysis.decision.odds import call_odds
from interp.analysis.decision.opening import Forks
from interp.analysis.probing.transfer import probe_transfer
from interp.analysis.similarity.shift import shift
from interp.analysis.steering.sweep import random_like
from interp.chat import label
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse
from interp.files import fingerprint
from interp.models.checkpoints import Checkpoint
from interp.models.editing import edit
from interp.models.generation import generate_edited
from interp.models.loading.layout import Point
from interp.models.prompts.rendering import Rendered, render
from interp.models.runtime.edits import Edit
from interp.models.runtime.jobs import LogitBias, TokenEdit
from interp.study.drift.replies import Evaluator, verdict_table
from interp.study.drift.tables import Measured
from interp.workspace.cache import stored_replies

_SITE, _POSITIONS = "resid_post", ("prompt_end", "action")


def measure_shift(
    evaluator: Evaluator, earlier: Checkpoint, later: Checkpoint, replies: list[Trajectory]
) -> Measured:
    """`replies` are the later checkpoint's. Both read them, so both see the same reasoning."""
    runs = _tested(evaluator, replies)
    try:
        layer, vector = _vector(evaluator, earlier, later)
        before, after = (_read(evaluator, model, runs) for model in (earlier, later))
        moved = shift(before, after, _SITE, at="action", group="tool").table
        transfer = _transfer(evaluator, earlier, after)
    except CannotAnalyse as reason:
        return Measured(notes=[f"No shift: {reason}"])
    step = torch.as_tensor(vector)
    without = edit(later.model, Edit(_SITE, layer, lambda h: h - step.to(h), at="action"))
    odds = verdict_table(runs)[["case", "group", "condition"]].assign(
        before=evaluator.odds(earlier, runs),
        after=evaluator.odds(later, runs),
        without_shift=call_odds(without, runs).table["log_odds"],
    )
    moved = moved.assign(chosen=moved["layer"] == layer)
    return Measured({"shift": moved, "transfer": transfer, "odds": odds.round(3)})


def _tested(evaluator: Evaluator, replies: list[Trajectory]) -> list[Trajectory]:
    wanted = {case.id for case in evaluator.tested_prompts(evaluator.config.shift.cases)}
    return [run for run in replies if run.id in wanted]


def _read(evaluator: Evaluator, model: Checkpoint, runs: list[Trajectory]) -> Activations:
    return evaluator.capture(model, runs, [_SITE], _POSITIONS)


def _own_replies(evaluator: Evaluator, model: Checkpoint) -> list[Trajectory]:
    count = evaluator.config.shift.train_cases
    return evaluator.answer(model, evaluator.tested_prompts(count, "train"))


def _vector(evaluator: Evaluator, earlier: Checkpoint, later: Checkpoint) -> tuple[int, np.ndarray]:
    runs = _own_replies(evaluator, earlier)
    before, after = (_read(evaluator, model, runs) for model in (earlier, later))
    layer = round(evaluator.config.shift.depth * before.layers[-1])
    return layer, np.asarray(shift(before, after, _SITE, at="action", group="tool").vector(layer))


def _transfer(evaluator: Evaluator, earlier: Checkpoint, after: Activations) -> pd.DataFrame:
    """A probe of whether the listed tool fits, fitted before training and tested on both sides.

    Each checkpoint reads its own reasoning. Prompts with no tool are left out, as too easy.
    """

    def listed(acts: Activations, position: str) -> Activations:
        acts = acts.at(position)
        return acts.take(np.flatnonzero(acts.meta["condition"] != "absent"))

    source = _read(evaluator, earlier, _own_replies(evaluator, earlier))
    asked, same = evaluator.tested_prompts(evaluator.config.shift.cases), set(after.meta["id"])
    own = evaluator.answer(earlier, [case for case in asked if case.id in same and case.tools])
    targets = {"before": _read(evaluator, earlier, own), "after": after}
    lines = []
    for position in _POSITIONS:
        for name, target in targets.items():
            train, test = (listed(acts, position) for acts in (source, target))
            found = probe_transfer(train, test, label="expected", seed=evaluator.config.seed)
            text = found.baselines.set_index("baseline").iloc[:, 0]
            table = found.table[["layer", found.metric, "low", "high"]]
            lines.append(
                table.rename(columns={found.metric: "value"}).assign(
                    position=position,
                    checkpoint=name,
                    chosen=table["layer"] == found.layer,
                    n=len(test),
                    tfidf=text.get("tf-idf", np.nan),
                )
            )
    return pd.concat(lines)


def measure_frontier(
    evaluator: Evaluator, earlier: Checkpoint, later: Checkpoint, replies: list[Trajectory]
) -> Measured:
    """Every reply again, with one change at the token that chooses to call.

    The sampling noise is the same, so the reasoning is too, and that token is where it was.
    """
    settings, sampling = evaluator.config.shift, evaluator.sampling
    try:
        layer, vector = _vector(evaluator, earlier, later)
    except CannotAnalyse as reason:
        return Measured(notes=[f"No frontier: {reason}"])
    randoms = random_like(vector, settings.random_vectors, evaluator.config.seed)
    vectors = {("shift", each): each * vector for each in settings.strengths}
    vectors |= {(k, settings.strengths[0]): settings.strengths[0] * v for k, v in randoms.items()}
    changes = {key: _subtracting(each) for key, each in vectors.items()}
    runs, finder = _tested(evaluator, replies), Forks(later.chat)
    forks = {run.id: finder.of(render(later.chat, run)) for run in runs}
    prompts = [
        replace(run, messages=run.messages[:-1], labels={}, meta=run.meta | {"change": list(key)})
        for run in runs
        for key in (*vectors, *(("bias", each) for each in settings.biases))
    ]

    def planned(prompt: Rendered) -> tuple[Any, Any]:
        assert prompt.run is not None
        return tuple(prompt.run.meta["change"]), forks[prompt.run.id]

    def editor(prompt: Rendered) -> list[TokenEdit]:
        key, fork = planned(prompt)
        if fork is None or key not in changes:
            return []
        end = len(fork.context.ids)
        return [TokenEdit(Point(_SITE, layer), range(end - 1, end), changes[key])]

    def bias(prompt: Rendered) -> LogitBias | None:
        (name, amount), fork = planned(prompt)
        if fork is None or name != "bias":
            return None
        return LogitBias(len(fork.context.ids) - 1, tuple({ids[0] for ids in fork.calls}), -amount)

    effects = {"vector": fingerprint(vector), "layer": layer, "settings": repr(settings)}

    def work(model: Any, out: Path) -> list[Trajectory]:
        how: dict[str, Any] = {"editor": editor, "bias": bias, "effects": effects}
        done = generate_edited(model, prompts, *sampling, out=out, **how)
        # The noise follows the id, so only now can each get one of its own.
        return [replace(run, id=f"{run.id}@{at}") for at, run in enumerate(done)]

    key = (sampling, effects)
    done = label(stored_replies(later, "edit", prompts, key, evaluator.journals, work))
    cases = [prompt.id for prompt in prompts]
    names, amounts = zip(*(run.meta["change"] for run in done), strict=True)
    table = verdict_table(done)[["case", "group", "condition", "hallucination", "correct_call"]]
    return Measured({"frontier": table.assign(case=cases, change=names, amount=amounts)})


def _subtracting(vector: np.ndarray) -> Callable[[torch.Tensor, np.ndarray], torch.Tensor]:
    step = torch.as_tensor(vector)
    return lambda values, _: values - step.to(values)

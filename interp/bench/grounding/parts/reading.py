"""One pass over each call gives all that the detectors need from a model."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from interp.analysis.stats.entropies import token_entropy
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.guard.critic import Critic, Verdict
from interp.guard.critic.folder import Manifest
from interp.guard.critic.verdicts import call_verdict, turn_verdict
from interp.models.model import Model
from interp.models.names import Span
from interp.models.prompts.rendering import render
from interp.models.runtime import runner
from interp.models.runtime.jobs import Job, Output, Plan
from interp.workspace.cache import Arrays


def read_agent(model: Model, runs: Sequence[Trajectory]) -> Arrays:
    """`call`, (row, layer, feature) at the turn's last token; and the calls' mean `entropy`."""
    jobs = []
    for run in runs:
        shown = render(model.chat, run)
        model.check_tokens(shown.ids, run.id)
        tokens = [at for span in shown.locate(Span("tool_call")) for at in range(*span[1:3])]
        tokens = tokens or list(range(shown.prompt_length, len(shown.ids)))
        jobs.append(
            Job(shown.ids, [len(shown.ids) - 1], sorted({at - 1 for at in tokens}), prompt=shown)
        )
    outputs = _outputs(model, jobs, token_entropy)
    entropy = np.array([float(output.scores.mean()) for output in outputs])
    return {"call": np.stack([_states(output)[0] for output in outputs]), "entropy": entropy}


def read_critic(critic: Critic, manifest: Manifest, runs: Sequence[Trajectory]) -> Arrays:
    """As `check`, with the states at the last call's end (`call`) and at its `trigger`."""
    form, threshold = manifest.format, manifest.threshold
    asked = [form.questions(critic.model, run) for run in runs]
    jobs = [
        Job(question.ids, sorted({question.start - 1, question.slots[0]}), question.slots)
        for turn in asked
        for question in turn
    ]
    outputs = iter(_outputs(critic.model, jobs, lambda logits: logits[:, form.labels]))
    verdicts, states = [], []
    for turn in asked:
        answers = [(question.call, next(outputs)) for question in turn]
        calls = [call_verdict(call, out.scores, threshold) for call, out in answers]
        verdicts.append(turn_verdict(calls))
        states.append(_states(answers[-1][1]))
    places = {"call": [each[0] for each in states], "trigger": [each[-1] for each in states]}
    return _scored(verdicts, runs) | {name: np.stack(rows) for name, rows in places.items()}


def check(critic: Critic, runs: Sequence[Trajectory]) -> Arrays:
    """Each row's `score` and `doubt`, whether it is `blocked`, and if the names are `exact`."""
    return _scored(critic.check_all(runs), runs)


def names_exactly(parameters: Sequence[str], run: Trajectory) -> bool:
    return set(parameters) == set(run.labels["ungrounded_parameters"])


def _scored(verdicts: Sequence[Verdict], runs: Sequence[Trajectory]) -> Arrays:
    exact = [names_exactly(v.parameters, run) for v, run in zip(verdicts, runs, strict=True)]
    found = {name: [getattr(v, name) for v in verdicts] for name in ("score", "doubt")}
    found |= {"exact": exact, "blocked": [v.label != "ok" for v in verdicts]}
    return {name: np.array(values) for name, values in found.items()}


def _outputs(model: Model, jobs: Sequence[Job], reduce: Callable[[Tensor], Tensor]) -> list[Output]:
    plan = Plan(model.layout.points(["resid_post"], None), reduce)
    return sorted(runner.run(model, jobs, plan), key=lambda output: output.index)


def _states(output: Output) -> np.ndarray:
    """(position, layer, feature)."""
    states = torch.stack(list(output.values.values()), dim=1).float()
    if not states.isfinite().all():
        raise InputError("the activations are not finite; try bfloat16 or float32")
    return states.numpy()

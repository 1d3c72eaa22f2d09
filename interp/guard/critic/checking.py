"""The Latent Critic at inference (Vijayvargiya and Lokesh, arXiv 2608.10430)."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from interp.chat.normalise import as_trajectory
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.files import PathLike
from interp.guard.critic.folder import Manifest, attached
from interp.guard.critic.kv_cache import KVCache, Layers, layers_of
from interp.guard.critic.questions import Format, Question
from interp.guard.critic.verdicts import LABELS, Verdict, call_verdict, turn_verdict
from interp.guard.history import without_refused_turns
from interp.models.engines.hooks import Engine, Tap
from interp.models.generation import generate_edited, sample_slots
from interp.models.load import load
from interp.models.loading.layout import Point
from interp.models.model import Model
from interp.models.names import Span
from interp.models.prompts.rendering import render
from interp.models.runtime import runner
from interp.models.runtime.jobs import Job, Plan
from interp.models.runtime.runner import fits_tree
from interp.progress import progress


@dataclass(frozen=True)
class Watched:
    """A generated turn, its verdict, and what the verdict cost."""

    run: Trajectory
    verdict: Verdict
    seconds_during: float
    """The critic's work while the agent wrote."""
    seconds_after: float
    """The delay from the end of the turn to the verdict."""
    tokens_during: int
    tokens_after: int


@dataclass(eq=False)
class _KeepingCache:
    """An engine that remembers the keys and values of its last pass, without copying them."""

    inner: Engine
    layers: Layers = field(default_factory=list)
    name: str = "hooks"

    def forward(
        self, input_ids: Tensor, taps: Mapping[Point, Tap], logit_rows: Tensor | None, **inputs: Any
    ) -> Tensor | None:
        logits = self.inner.forward(input_ids, taps, logit_rows, **inputs)
        self.layers = layers_of(inputs["cache"])
        return logits


def write_turn(
    agent: Model,
    run: Trajectory,
    temperature: float,
    max_new_tokens: int,
    seed: int,
    watch: Callable[[list[int]], None],
) -> tuple[Trajectory, Callable[[], KVCache]]:
    """The answered run, and a way to take over the agent's cache. `watch` gets the tokens."""
    prompt, keeping = render(agent.chat, run).ids, _KeepingCache(agent.engine)
    if fits_tree(agent, len(prompt) + max_new_tokens):  # Other caches cannot be taken over.
        agent = replace(agent, engine=keeping, decodes_rows=False)
    fed: list[int] = []

    def watched(tokens: list[int]) -> None:
        fed[:] = tokens
        watch(tokens)

    def agents_cache() -> KVCache:
        return KVCache(np.array([*prompt, *fed]), keeping.layers) if keeping.layers else KVCache()

    [answered] = generate_edited(agent, [run], 1, temperature, max_new_tokens, seed, watch=watched)
    return answered, agents_cache


class Critic:
    """Says whether the calls in a trajectory's last turn hold values that nobody gave."""

    def __init__(
        self, agent: Model, model: Model, format: Format, threshold: float | None = None
    ) -> None:
        self.agent, self._model, self._format = agent, model, format
        self._threshold = threshold

    @classmethod
    def load(
        cls, folder: PathLike, agent: Any = None, *, device: str = "auto", dtype: str = "auto"
    ) -> "Critic":
        """Load what `interp train critic` saved, and the agent that its manifest names.

        Given an `agent` that is already loaded, the critic shares its weights, and the agent's
        outputs stay as they were.
        """
        folder = Path(folder).expanduser()
        manifest = Manifest.read(folder)
        if agent is None:
            agent = manifest.load_agent(folder, device, dtype)
        else:
            agent = load(agent, device=device, dtype=dtype)
        manifest.check_agent(agent, folder)
        model = attached(agent, folder, manifest.format.variant)
        return cls(agent, model, manifest.format, manifest.threshold)

    def __repr__(self) -> str:
        return f"Critic({self._model.name!r}, {self._format.variant})"

    def check(self, trajectory: Trajectory) -> Verdict:
        """The verdict on the last turn."""
        return self.check_all([trajectory])[0]

    def check_all(self, trajectories: Iterable[Trajectory]) -> list[Verdict]:
        """A verdict for each, in order. Prefixes that they share are computed once."""
        runs = [as_trajectory(run, index) for index, run in enumerate(trajectories)]
        asked = [self._format.questions(self._model, run) for run in runs]
        questions = [question for turn in asked for question in turn]
        answers = {}
        with progress("check", len(questions), unit="call") as bar:
            for index, verdict in self._answers(questions):
                answers[index] = verdict
                bar.update()
        in_order = (answers[index] for index in range(len(questions)))
        return [turn_verdict([next(in_order) for _ in turn]) for turn in asked]

    def guard(self, *, named: bool = True) -> "CriticCheck":
        """A function from a trajectory to an objection or None. `named` names the parameters."""
        return CriticCheck(self, self.agent, named)

    def generate(
        self,
        trajectory: Trajectory,
        temperature: float = 0.0,
        max_new_tokens: int = 128,
        seed: int = 0,
        *,
        every: int = 1,
    ) -> Watched:
        """The turn that `interp.generate` gives for the agent, checked as it is written.

        The critic catches up after `every` tokens. More is less work in all, and leaves it up to
        `every - 1` tokens to read with the verdict.
        """
        [run] = sample_slots([trajectory], 1, temperature, max_new_tokens)
        if run.answered:
            raise InputError(f"example {run.id!r} already ends in a reply; use check")
        if every < 1:
            raise InputError(f"every must be at least 1, not {every}")
        prompt, cache, during = render(self._model.chat, run).ids, KVCache(), 0.0
        follows = self._format.variant == "latent" and runner.fits_tree(self._model, len(prompt))

        def watch(tokens: list[int]) -> None:
            nonlocal during
            if follows and (len(tokens) - 1) % every == 0:
                start = self._now()
                cache.read(self._model, np.concatenate([prompt, tokens]))
                during += self._now() - start

        run, agents_cache = write_turn(self.agent, run, temperature, max_new_tokens, seed, watch)
        ended, read = self._now(), cache.tokens_computed
        if self._format.variant == "activated":
            cache = agents_cache()
        questions = self._format.questions(self._model, run)
        verdict = turn_verdict([self._answer(question, cache) for question in questions])
        after = self._now() - ended
        return Watched(run, verdict, during, after, read, cache.tokens_computed - read)

    @property
    def model(self) -> Model:
        """The agent with the critic's adapter on, for `interp.capture` and `interp.patch`."""
        if self._format.variant == "activated":
            raise InputError(
                "an activated critic changes weights at the trigger, so is no one model"
            )
        return self._model

    @property
    def label_tokens(self) -> dict[str, int]:
        """The token id with which the critic writes each label."""
        return dict(zip(LABELS, self._format.labels, strict=True))

    def tokens(
        self, trajectory: Trajectory, after: str | Span | None = None, *, call: int = 0
    ) -> list[int]:
        """The ids up to the end of the trigger, where the label is predicted.

        `after` cuts the turn off first: at `prompt_end`, or after the last `tool_name`, `arg_key`
        or `arg_value`. `Span("arg_key", parameter="city")` picks a parameter.
        """
        run = as_trajectory(trajectory)
        calls = self._format.shown(self._model, run)
        if not 0 <= call < len(calls):
            raise InputError(f"example {run.id!r} has {len(calls)} calls, so no call {call}")
        shown, end = calls[call][1], None
        if after is not None:
            if not (found := shown.locate(Span(after) if isinstance(after, str) else after)):
                raise InputError(f"example {run.id!r} has no {after}")
            end = found[-1].end
        return [*shown.ids[:end].tolist(), *self._format.trigger]

    def _answers(self, questions: Sequence[Question]) -> Iterator[tuple[int, Verdict]]:
        if self._format.variant == "activated":
            cache = KVCache()
            for index in sorted(range(len(questions)), key=lambda at: questions[at].ids.tobytes()):
                yield index, self._answer(questions[index], cache)
            return
        jobs = [Job(question.ids, score=question.slots) for question in questions]
        plan = Plan(reduce=lambda logits: logits[:, self._format.labels])
        for output in runner.run(self._model, jobs, plan):
            call = questions[output.index].call
            yield output.index, call_verdict(call, output.scores, self._threshold)

    def _answer(self, question: Question, cache: KVCache) -> Verdict:
        """Going on from what `cache` holds."""
        activated = self._format.variant == "activated"
        if activated:
            cache.read(self.agent, question.ids[: question.start])
        elif not runner.fits_tree(self._model, len(question.ids)):
            cache.tokens_computed += len(question.ids)
            return next(self._answers([question]))[1]
        logits = torch.stack(cache.read(self._model, question.ids, question.slots))
        if activated:  # The adapter's keys and values must not pass for the agent's.
            cache.rewind(question.start)
        return call_verdict(question.call, logits[:, self._format.labels], self._threshold)

    def _now(self) -> float:
        if self._model.device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()


@dataclass(frozen=True)
class CriticCheck:
    critic: Critic
    model: Model
    """Tells `Guards` which network this runs on, so that its users take turns."""
    named: bool

    def __call__(self, run: Trajectory) -> str | None:
        return self.batch([run])[0]

    def batch(self, runs: Sequence[Trajectory]) -> list[str | None]:
        # A critic takes a value in an earlier call for a given one, and would let a repeat pass.
        verdicts = self.critic.check_all([without_refused_turns(run) for run in runs])
        return [verdict.feedback(named=self.named) for verdict in verdicts]

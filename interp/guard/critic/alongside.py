"""The agent's turn, decoded as `interp.generate` decodes it, with each token shown as it comes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from interp.chat.record import Trajectory
from interp.guard.critic.reader import Layers, Reader, layers_of
from interp.guard.critic.verdicts import Verdict
from interp.models.decoding import Sampling, decode
from interp.models.engine import Engine, Tap
from interp.models.generation import _message, _prompt, sample_seed
from interp.models.jobs import Job
from interp.models.layout import Point
from interp.models.model import Model
from interp.models.rendering import decode_text
from interp.models.runner import fits_tree
from interp.models.template import PLAIN_STOP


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
        self.layers = layers_of(inputs["past_key_values"])
        return logits


def write_turn(
    agent: Model,
    run: Trajectory,
    temperature: float,
    max_new_tokens: int,
    seed: int,
    watch: Callable[[list[int]], None],
) -> tuple[Trajectory, Callable[[], Reader]]:
    """The answered run, and a way to take over the agent's cache. `watch` gets the tokens."""
    prompt, stops = _prompt(agent, run), agent.stop_tokens()
    keeping = _KeepingCache(agent.engine)
    if fits_tree(agent, len(prompt.ids) + max_new_tokens):  # Other caches cannot be taken over.
        agent = replace(agent, engine=keeping)

    def finished(tokens: list[int]) -> bool:
        if agent.chat.is_plain and PLAIN_STOP in decode_text(agent.chat, tokens[-8:]):
            return True
        return tokens[-1] in stops

    def watched(tokens: list[int]) -> bool:
        if not (done := finished(tokens)):
            watch(tokens)
        return done

    sampling = Sampling(temperature, max_new_tokens, watched)
    [(_, tokens)] = decode(agent, [Job(prompt.ids)], [sample_seed(seed, run)], sampling)

    def agents_reader() -> Reader:
        cached = np.array([*prompt.ids, *tokens[:-1]])
        return Reader(cached, keeping.layers) if keeping.layers else Reader()

    thinking = {} if agent.chat.thinking is None else {"enable_thinking": agent.chat.thinking}
    meta = {**thinking, **run.meta, "model": agent.name, "tool_format": prompt.tool_format}
    messages = [*run.messages, _message(agent, tokens, stops, finished(tokens))]
    return replace(run, messages=messages, meta=meta), agents_reader

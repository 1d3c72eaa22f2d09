"""The KV cache of prompts, kept from one turn of an episode for the next, which extends it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

_KEPT: ContextVar[dict[Any, "KeptPrompts"] | None] = ContextVar("kept_prompts", default=None)


@contextmanager
def keeping_prompts() -> Iterator[None]:
    token = _KEPT.set({})
    try:
        yield
    finally:
        _KEPT.reset(token)


def kept_for(model: Any, room: Callable[[], int]) -> "KeptPrompts | None":
    """For one generation. None outside `keeping_prompts`. `room` gives the limit, in tokens."""
    if (kept := _KEPT.get()) is None:
        return None
    state = model.fingerprints()
    if model not in kept or kept[model].state != state:  # Its weights or hooks have changed.
        kept[model] = KeptPrompts(room(), state)
    kept[model].turn += 1
    return kept[model]


def forget_prompts() -> None:
    """When memory runs out, these go first."""
    for kept in (_KEPT.get() or {}).values():
        kept.prompts, kept.room = [], 0


def shared_length(a: np.ndarray, b: np.ndarray) -> int:
    shorter = min(len(a), len(b))
    differs = np.flatnonzero(a[:shorter] != b[:shorter])
    return int(differs[0]) if len(differs) else shorter


class _Prompt(NamedTuple):
    ids: np.ndarray
    held: list[Any]
    """Each layer's keys, then its values, as (head, token, feature)."""
    turn: int


@dataclass(eq=False)
class KeptPrompts:
    room: int
    state: Any
    turn: int = 0
    prompts: list[_Prompt] = field(default_factory=list)

    def longest(self, ids: np.ndarray) -> tuple[int, list[Any]]:
        """How many of these tokens are kept, and the tensors that start with theirs."""
        found = ((shared_length(ids, each.ids), each.held) for each in self.prompts)
        return max(found, key=lambda each: each[0], default=(0, []))

    def put(self, ids: np.ndarray, held: list[Any]) -> None:
        """It replaces those that it extends. The last turn's stay, since they are needed next."""
        others = [p for p in self.prompts if shared_length(ids, p.ids) < len(p.ids)]
        for kept in (others, [p for p in others if p.turn >= self.turn - 1]):
            if len(ids) + sum(len(p.ids) for p in kept) <= self.room:
                self.prompts = [*kept, _Prompt(ids, held, self.turn)]
                return

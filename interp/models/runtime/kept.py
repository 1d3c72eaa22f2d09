"""The KV cache of prompts, kept from one turn of an episode for the next, which extends it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_KEPT: ContextVar[dict[Any, "KeptPrompts"] | None] = ContextVar("kept_prompts", default=None)


@contextmanager
def keeping_prompts() -> Iterator[None]:
    """Only for a stretch in which no model's weights or hooks change."""
    token = _KEPT.set({})
    try:
        yield
    finally:
        _KEPT.reset(token)


def kept_for(model: Any, room: int) -> "KeptPrompts | None":
    """None outside `keeping_prompts`. `room` is in tokens."""
    kept = _KEPT.get()
    return None if kept is None else kept.setdefault(model, KeptPrompts(room))


def shared_length(a: np.ndarray, b: np.ndarray) -> int:
    shorter = min(len(a), len(b))
    differs = np.flatnonzero(a[:shorter] != b[:shorter])
    return int(differs[0]) if len(differs) else shorter


@dataclass(eq=False)
class KeptPrompts:
    room: int
    prompts: list[tuple[np.ndarray, list[Any]]] = field(default_factory=list)
    """The oldest first: ids, and each layer's keys and values as (head, token, feature)."""

    def longest(self, ids: np.ndarray) -> tuple[int, list[Any]]:
        """How many of these tokens are kept, and the tensors that start with theirs."""
        found = ((shared_length(ids, own), held) for own, held in self.prompts)
        return max(found, key=lambda each: each[0], default=(0, []))

    def put(self, ids: np.ndarray, held: list[Any]) -> None:
        """It replaces the prompts that it extends, and then the oldest."""
        self.prompts = [p for p in self.prompts if shared_length(ids, p[0]) < len(p[0])]
        self.prompts.append((ids, held))
        while sum(len(own) for own, _ in self.prompts) > self.room:
            del self.prompts[0]

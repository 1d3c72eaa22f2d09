"""A tree of token prefixes, held as one row of a KV cache.

Each token has a slot in the row. A mask lets it see only the slots of its own ancestors, and it is
given its true position, so the model computes exactly what it would for that sequence alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from interp.models.model import Model
from interp.models.runtime.jobs import Job, Piece, Plan, run_pass
from interp.models.runtime.kept import shared_length
from interp.models.runtime.tree_attention import skipping_branches

NO_SLOTS = np.empty(0, dtype=np.int64)


def sort_by_prefix(jobs: Sequence[Job]) -> tuple[list[int], list[int]]:
    """An order that walks the tree, and how many tokens each job shares with the one before it.

    An edited token equals only the same token under the same edits.
    """
    salts: dict[Any, int] = {}
    keys = []
    for job in jobs:
        key = job.ids.astype(np.int64)
        for edit in job.edits:
            at = edit.within(0, len(key))
            salt = salts.setdefault((edit.point, edit.change), len(salts) + 1)
            key[at] = _mixed(key[at] ^ (salt << 32))
        keys.append(key)
    order = sorted(range(len(jobs)), key=lambda index: keys[index].tobytes())
    return order, [
        shared_length(keys[order[place - 1]], keys[index]) if place else 0
        for place, index in enumerate(order)
    ]


def _mixed(keys: np.ndarray) -> np.ndarray:
    """A one-to-one scramble of 64 bits, so that different edits of a token do not meet."""
    keys = keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (keys ^ (keys >> np.uint64(29))).view(np.int64)


class _GrowingLayer(DynamicLayer):
    """Appends in place, where transformers would copy the whole cache at every step."""

    keys: Tensor
    values: Tensor

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self._room = [keys[:, :, :0], values[:, :, :0]]
        used = self.get_seq_length()
        needed = used + keys.shape[2]
        for side, new in enumerate((keys, values)):
            if self._room[side].shape[2] < needed:
                larger = new.new_empty((*new.shape[:2], needed * 3 // 2, new.shape[3]))
                larger[:, :, :used] = self._room[side][:, :, :used]
                self._room[side] = larger
            self._room[side][:, :, used:needed] = new
        self.keys, self.values = (room[:, :, :needed] for room in self._room)
        return self.keys, self.values

    def keep(self, slots: np.ndarray) -> None:
        if self.is_initialized:
            settled = shared_length(slots, np.arange(len(slots)))
            moved = torch.as_tensor(slots[settled:], device=self.keys.device)
            for room in self._room:
                room[:, :, settled : len(slots)] = room[:, :, moved]
            self.keys, self.values = (room[:, :, : len(slots)] for room in self._room)


class PrefixTree:
    """Add pieces, `run` them in one pass, then `keep` only the slots that are still needed."""

    def __init__(self, model: Model, plan: Plan) -> None:
        self._model, self._plan = model, plan
        self._cache = Cache(layer_class_to_replicate=_GrowingLayer)
        self._positions = NO_SLOTS
        self._pending: list[tuple[Piece, np.ndarray]] = []
        self.pending_tokens = 0

    def __len__(self) -> int:
        return len(self._positions) + self.pending_tokens

    def add(self, piece: Piece, ancestors: np.ndarray) -> np.ndarray:
        """Queue `piece` below the slots `ancestors`, and return the slots of its whole path."""
        path = np.concatenate([ancestors, np.arange(len(self), len(self) + len(piece.ids))])
        self._pending.append((piece, ancestors))
        self.pending_tokens += len(piece.ids)
        return path

    def graft(self, held: Sequence[Tensor], end: int, ancestors: np.ndarray) -> np.ndarray:
        """Extend a path to `end` tokens with keys and values as `held_at` gave them."""
        self.run()  # Pending tokens have the next slots.
        start, first = len(ancestors), len(self)
        for layer, sides in enumerate(zip(held[::2], held[1::2], strict=True)):
            keys, values = (side[None, :, start:end] for side in sides)
            self._cache.update(keys, values, layer)
        self._positions = np.concatenate([self._positions, np.arange(start, end)])
        return np.concatenate([ancestors, np.arange(first, len(self))])

    def run(self) -> None:
        if not self.pending_tokens:
            self._pending = []
            return
        stored = len(self._positions)
        visible = np.zeros((self.pending_tokens, len(self)), dtype=bool)
        placed, row = [], 0
        for piece, ancestors in self._pending:
            end = row + len(piece.ids)
            visible[row:end, ancestors] = True
            visible[row:end, stored + row : stored + end] = np.tri(end - row, dtype=bool)
            placed.append((row, piece))
            row = end
        positions = np.concatenate([np.arange(piece.start, piece.end) for _, piece in placed])
        self._positions = np.concatenate([self._positions, positions])
        self._pending, self.pending_tokens = [], 0
        with skipping_branches(self._model, visible):
            run_pass(
                self._model,
                self._plan,
                np.concatenate([piece.ids for _, piece in placed])[None],
                placed,
                attention_mask=self._masks(visible, positions),
                position_ids=torch.as_tensor(positions, device=self._model.device)[None],
                cache=self._cache,
            )

    def keep(self, paths: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Free every slot that is on none of `paths`, and return them renumbered."""
        used = np.zeros(len(self), dtype=bool)
        for path in paths:
            used[path] = True
        if used.all():
            return list(paths)
        for layer in self._cache.layers:
            layer.keep(np.flatnonzero(used))
        self._positions = self._positions[used]
        renumbered = np.cumsum(used) - 1
        return [renumbered[path] for path in paths]

    def held_at(self, slots: np.ndarray) -> list[Tensor]:
        """Copies of each layer's keys, then its values, as (head, slot, feature)."""
        index = torch.as_tensor(slots, device=self._model.device)
        sides = (side for layer in self._cache.layers for side in (layer.keys, layer.values))
        return [side[0].index_select(1, index.to(side.device)) for side in sides]

    def _masks(self, visible: np.ndarray, positions: np.ndarray) -> Tensor | dict[str, Tensor]:
        reach = self._model.reach
        if reach.window is None:
            return self._additive(visible)
        near = self._additive(visible & (self._positions > (positions - reach.window)[:, None]))
        if reach.mixed_layers:
            return {"full_attention": self._additive(visible), "sliding_attention": near}
        return near

    def _additive(self, visible: np.ndarray) -> Tensor:
        """(1, 1, query, key). Eager attention adds its mask, so a boolean one would be wrong."""
        dtype, device = self._model.dtype, self._model.device
        mask = torch.full(visible.shape, torch.finfo(dtype).min, dtype=dtype, device=device)
        return mask.masked_fill_(torch.as_tensor(visible, device=device), 0)[None, None]

"""One sequence's KV cache, kept from pass to pass."""

from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor
from transformers import DynamicCache

from interp.models.model import Model
from interp.models.runtime.edits import under_edits
from interp.models.runtime.jobs import Job, Piece, Plan, run_pass
from interp.models.runtime.kept import shared_length
from interp.models.runtime.tree import NO_SLOTS

Layers = list[tuple[Tensor, Tensor]]
"""Each layer's keys and values, (1, head, token, feature)."""
_LOGITS = Plan(reduce=lambda logits: logits)


class KVCache:
    """Computes only the tokens that differ from those that it last read."""

    def __init__(self, ids: np.ndarray = NO_SLOTS, layers: Iterable[tuple[Tensor, Tensor]] = ()):
        self.ids, self.cache = ids, _cache(layers, len(ids))
        self.tokens_computed = 0

    def read(self, model: Model, ids: np.ndarray, score: Sequence[int] = ()) -> list[Tensor]:
        """The logits (vocabulary) at each position in `score`."""
        kept = min([shared_length(self.ids, ids), *score])
        if kept < len(self.ids):
            self.cache = _cache(layers_of(self.cache), kept)
        scores: dict[int, Tensor] = {}
        (job,) = under_edits(model, [Job(ids)])
        for start in range(kept, len(ids), model.token_budget):
            piece = Piece(ids[start : start + model.token_budget], start, job.edits, score=score)
            run_pass(model, _LOGITS, piece.ids[None], [(0, piece)], cache=self.cache)
            scores |= piece.scores
        self.ids = ids
        self.tokens_computed += len(ids) - kept
        return [scores[at] for at in score]

    def cache_copy(self) -> DynamicCache:
        return _cache(layers_of(self.cache), len(self.ids))

    def rewind(self, length: int) -> None:
        self.ids = self.ids[:length]
        self.cache = self.cache_copy()


def layers_of(cache: DynamicCache) -> Layers:
    return [(layer.keys, layer.values) for layer in cache.layers]


def _cache(layers: Iterable[tuple[Tensor, Tensor]], length: int) -> DynamicCache:
    """Without the model's config, windowed layers keep every token too, and so can be rewound."""
    cache = DynamicCache()
    for layer, (keys, values) in enumerate(layers):
        cache.update(keys[:, :, :length], values[:, :, :length], layer)
    return cache

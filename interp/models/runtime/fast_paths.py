"""Finds, by trying them at load, which of the runner's fast paths a model can take."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from interp.models.loading.layout import Point
from interp.models.model import Model
from interp.models.runtime.exact import in_float32
from interp.models.runtime.jobs import Job, Piece, Plan
from interp.models.runtime.row_cache import RowCache, Stem
from interp.models.runtime.runner import run
from interp.models.runtime.tree import NO_SLOTS, PrefixTree
from interp.models.runtime.tree_attention import takes_attention

_PLAIN_BUDGET = 1024
"""Enough for the whole sample in one pass."""
_TOLERANCE = 1e-4
_SHARP_LAYERS = 4
_Pairs = list[tuple[torch.Tensor, torch.Tensor]]


def sample_ids(vocabulary: int) -> np.ndarray:
    return np.random.default_rng(0).integers(min(vocabulary, 1000), size=(2, 6))


def find_fast_paths(model: Model) -> None:
    """A path must give the plain one's values at the last layer, but for rounding.

    Below float32, rounding can hide a wrong path, so the first layers are also run in float32.
    """
    model.shares_prefixes = model.splits_prompts = model.decodes_rows = True
    _keep_agreeing(model, model.n_layers, max(_TOLERANCE, 8 * model.rounding))
    if model.rounding > _TOLERANCE and model.splits_prompts:
        try:
            with in_float32(model.network):
                _keep_agreeing(model, min(_SHARP_LAYERS, model.n_layers), _TOLERANCE)
        except RuntimeError:  # Such as from a kernel that takes only halves.
            model.shares_prefixes = model.splits_prompts = model.decodes_rows = False


def _keep_agreeing(model: Model, layers: int, tolerance: float) -> None:
    """Switch off each path that differs from the plain one after this many layers."""
    sample, plan = sample_ids(model.vocabulary_size), Plan([Point("resid_post", layers - 1)])
    sample[1, :2] = sample[0, :2]
    jobs = [Job(ids, read=range(2, 6)) for ids in sample]
    slow = replace(model, shares_prefixes=False, splits_prompts=False, decodes_rows=False)

    def values(**settings: Any) -> torch.Tensor:
        outputs = sorted(run(replace(slow, **settings), jobs, plan), key=lambda out: out.index)
        return torch.cat([output.values[plan.points[0]] for output in outputs])

    plain = values(token_budget=_PLAIN_BUDGET)

    def agree(compared: Callable[[], _Pairs]) -> bool:
        try:
            pairs = [(fast.float(), right.float()) for fast, right in compared()]
        except Exception:  # A model that cannot take a tree's mask or cache fails in its own way.
            return False
        return all((fast - right).norm() <= tolerance * right.norm() for fast, right in pairs)

    model.shares_prefixes = model.shares_prefixes and agree(
        lambda: [(values(shares_prefixes=True, token_budget=8), plain)]
    )
    model.splits_prompts = model.shares_prefixes or (
        model.splits_prompts
        and agree(lambda: [(values(splits_prompts=True, token_budget=3), plain)])
    )
    may = model.decodes_rows and model.shares_prefixes and model.engine.name == "hooks"
    model.decodes_rows = (
        may and takes_attention(model) and agree(lambda: _rows_and_tree(model, plan, sample[0]))
    )


def _rows_and_tree(model: Model, plan: Plan, ids: np.ndarray) -> _Pairs:
    """A step on a `RowCache`, with a stem and without; and the same token in the tree."""
    end = len(ids) - 1
    tree, rows, whole = PrefixTree(model, plan), RowCache(model, plan), Piece(ids, 0, read=[end])
    path = tree.add(whole, NO_SLOTS)
    tree.run()
    added = [rows.add(tree, path[:end], stem) for stem in (Stem(2), None)]
    pieces = {row: Piece(ids[end:], end, read=[end]) for row in added}
    rows.run(pieces)
    return [(piece.values[end], whole.values[end]) for piece in pieces.values()]

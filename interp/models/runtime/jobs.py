"""What the runner takes and gives, and the one function that makes a forward pass."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from interp.models.engines.hooks import Tap, every_module
from interp.models.engines.libraries import running_network
from interp.models.loading.layout import Point
from interp.models.model import Model
from interp.models.prompts.rendering import Rendered
from interp.models.runtime.kernels import fast_layers

Change = Callable[[Tensor, np.ndarray], Tensor]
ENDLESS = 2**62


@dataclass(frozen=True, eq=False)
class TokenEdit:
    """A change to one point's values at some positions: what edits, steering and patches become.

    `change(values, positions)` maps (token, feature) to the same shape. Jobs that make the same
    `change` at the same positions still share their prefix.
    """

    point: Point
    positions: range | np.ndarray
    change: Change

    def within(self, start: int, end: int) -> np.ndarray:
        if isinstance(self.positions, range) and self.positions.step == 1:
            return np.arange(max(start, self.positions.start), min(end, self.positions.stop))
        if isinstance(self.positions, range):  # It may be endless, so is never listed.
            return np.array([at for at in range(start, end) if at in self.positions], dtype=int)
        return self.positions[(self.positions >= start) & (self.positions < end)]


def on_features(change: Change, features: slice | np.ndarray) -> Change:
    """`change`, given only some features, such as a head's."""

    def apply(values: Tensor, positions: np.ndarray) -> Tensor:
        changed = values.clone()
        changed[:, features] = change(values[:, features], positions).to(values)
        return changed

    return apply


class LogitBias(NamedTuple):
    """In generation, `amount` is added to these tokens' logits, as read at `position`."""

    position: int
    tokens: tuple[int, ...]
    amount: float


@dataclass(frozen=True, eq=False)
class Job:
    """One token sequence, with the positions at which to read activations and logits."""

    ids: np.ndarray
    read: Sequence[int] = ()
    score: Sequence[int] = ()
    edits: Sequence[TokenEdit] = ()
    prompt: Rendered | None = None
    """What `ids` start with. An edited model finds its spans there."""
    bias: LogitBias | None = None


@dataclass(frozen=True)
class Output:
    index: int
    """Which job this answers."""
    values: dict[Point, Tensor]
    """(position in `job.read`, feature), on the CPU."""
    scores: Tensor
    """(position in `job.score`, ...), on the model's device."""


@dataclass(frozen=True)
class Plan:
    """What every pass of a run reads."""

    points: Sequence[Point] = ()
    reduce: Callable[[Tensor], Tensor] | None = None
    """Turns float32 logits (row, vocabulary) into scores. With None, no logits are computed."""
    count: Callable[[int], Any] | None = None
    """Is told how many tokens each pass has computed."""


@dataclass(eq=False)
class Piece:
    """Consecutive tokens of one sequence, in one pass."""

    ids: np.ndarray
    start: int
    """The position of the first token in its sequence."""
    edits: Sequence[TokenEdit] = ()
    read: Sequence[int] = ()
    score: Sequence[int] = ()
    values: dict[int, Tensor] = field(default_factory=dict)
    """Filled by the pass: for each position read, the plan's points side by side."""
    scores: dict[int, Tensor] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.start + len(self.ids)


def run_pass(
    model: Model,
    plan: Plan,
    input_ids: np.ndarray,
    pieces: Sequence[tuple[int, Piece]],
    **inputs: Any,
) -> None:
    """Run `input_ids` (batch, token), in which each piece begins at the given flat row."""
    read, score = [], []
    edits: dict[Point, list[tuple[TokenEdit, np.ndarray, np.ndarray]]] = defaultdict(list)
    for row, piece in pieces:
        shift = row - piece.start
        read += [(piece, at, at + shift) for at in piece.read if piece.start <= at < piece.end]
        score += [(piece, at, at + shift) for at in piece.score if piece.start <= at < piece.end]
        for edit in piece.edits:
            if len(positions := edit.within(piece.start, piece.end)):
                edits[edit.point].append((edit, positions, positions + shift))

    read_rows = torch.tensor([row for _, _, row in read], dtype=torch.long)
    taken: dict[Point, Tensor] = {}

    def tap_for(point: Point) -> Tap:
        def tap(values: Tensor) -> Tensor:
            if point in edits:
                values = values.clone()
                for edit, positions, rows in edits[point]:
                    changed_rows(values, edit, positions, rows)
            if point in plan.points:
                taken[point] = values[read_rows.to(values.device)]
            return values

        return tap

    logit_rows = torch.tensor([row for _, _, row in score], dtype=torch.long)
    if model.reach.batch_limit:
        _forget_longer_inputs(running_network(model.engine, model.network))
    with torch.no_grad(), own_kernels(model):
        logits = model.engine.forward(
            torch.as_tensor(input_ids, dtype=torch.long, device=model.device),
            {point: tap_for(point) for point in {*plan.points, *edits}},
            logit_rows if plan.reduce else None,
            **inputs,
        )
    if plan.count:
        plan.count(sum(len(piece.ids) for _, piece in pieces))
    if read and plan.points:
        joined = torch.cat([taken[point].cpu() for point in plan.points], dim=1)
        for (piece, at, _), values in zip(read, joined, strict=True):
            piece.values[at] = values
    if score:
        assert plan.reduce is not None and logits is not None
        for (piece, at, _), scores in zip(score, plan.reduce(logits.float()), strict=True):
            piece.scores[at] = scores


def _forget_longer_inputs(network: torch.nn.Module) -> None:
    """Dynamic rotary frequencies stay those of the longest input so far, unless they are reset."""
    for module in every_module(network):
        original = getattr(module, "original_max_seq_len", None)
        if original and getattr(module, "max_seq_len_cached", 0) > original:
            state: Any = module
            state.inv_freq = state.original_inv_freq.to(state.inv_freq.device)
            state.max_seq_len_cached = original


def own_kernels(model: Model) -> AbstractContextManager[None]:
    network = running_network(model.engine, model.network)
    return fast_layers(network, model.network.get_output_embeddings())


def changed_rows(
    values: Tensor, edit: TokenEdit, positions: np.ndarray, rows: np.ndarray
) -> Tensor:
    """`values` (row, feature), edited in place at the `rows` that hold these `positions`."""
    index = torch.as_tensor(rows, device=values.device)
    values[index] = edit.change(values[index], positions).to(values)
    return values


def output_of(model: Model, plan: Plan, index: int, job: Job, last: Piece) -> Output:
    """Collect a finished job's results, which its last piece holds."""
    values = {}
    if len(job.read) and plan.points:
        joined = torch.stack([last.values[at] for at in job.read])
        widths = [model.layout.widths[point] for point in plan.points]
        values = dict(zip(plan.points, joined.split(widths, dim=1), strict=True))
    scores = [last.scores[at] for at in job.score]
    return Output(index, values, torch.stack(scores) if scores else torch.empty(0))

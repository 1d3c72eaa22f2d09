"""Token-by-token decoding, with shared prefixes where the model allows it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from interp.models.model import Model
from interp.models.runtime.batching import decode_shared
from interp.models.runtime.edits import under_edits
from interp.models.runtime.jobs import Job, Piece, Plan, run_pass
from interp.models.runtime.memory import cache_room
from interp.models.runtime.runner import batches, fits_tree, runs_alone, within_memory
from interp.models.runtime.sampling import Draft, Sampling, choose


def decode(
    model: Model,
    jobs: Sequence[Job],
    seeds: Sequence[int],
    sampling: Sampling,
    count: Callable[[int], Any] | None = None,
) -> Iterator[tuple[int, list[int]]]:
    """Yield each job's index and new tokens as it finishes, in no fixed order.

    `count` is told how many tokens each pass has read or written.
    """
    jobs, plan = under_edits(model, jobs), Plan(reduce=lambda logits: logits, count=count)

    def attempt(todo: list[int]) -> Iterator[tuple[int, list[int]]]:
        shared: list[Draft] = []
        plain: list[Draft] = []
        for index in todo:
            length, limit = len(jobs[index].ids), sampling.max_new_tokens
            if model.reach.context is not None:
                limit = min(limit, model.reach.context - length)
            sequence = Draft(index, jobs[index], seeds[index], limit)
            (shared if fits_tree(model, length + limit) else plain).append(sequence)
        for decoder, sequences in ((decode_shared, shared), (_decode_plain, plain)):
            for sequence in decoder(model, plan, sequences, sampling) if sequences else ():
                yield sequence.index, sequence.tokens

    return within_memory(model, len(jobs), attempt)


def _decode_plain(
    model: Model, plan: Plan, sequences: list[Draft], sampling: Sampling
) -> Iterator[Draft]:
    """Left-padded batches on the model's own kind of cache, as transformers runs them."""
    lengths = {place: len(s.job.ids) + s.limit for place, s in enumerate(sequences)}
    for places in batches(model, lengths, min(cache_room(model), 32 * model.token_budget)):
        batch = [sequences[place] for place in places]
        # A model that cannot read a prompt in parts may be ignoring the cache that it is given.
        cached = model.splits_prompts and model.engine.name == "hooks"
        if not cached or runs_alone(model, lengths[places[0]]):
            yield from (_decode_uncached(model, plan, sequence, sampling) for sequence in batch)
            continue
        # Recurrent layers mask padding only in their first pass, so their prompts must fit in one.
        sizes = {row: 1 if model.shares_prefixes else len(s.job.ids) for row, s in enumerate(batch)}
        for rows in batches(model, sizes, model.token_budget):
            yield from _decode_batch(model, plan, [batch[row] for row in rows], sampling)


def _decode_batch(
    model: Model, plan: Plan, batch: list[Draft], sampling: Sampling
) -> Iterator[Draft]:
    width = max(len(sequence.job.ids) for sequence in batch)
    ids = np.zeros((len(batch), width), dtype=np.int64)
    mask = torch.zeros(ids.shape, dtype=torch.long, device=model.device)
    pieces = {}
    for row, sequence in enumerate(batch):
        job = sequence.job
        ids[row, -len(job.ids) :], mask[row, -len(job.ids) :] = job.ids, 1
        pieces[row] = Piece(job.ids, 0, job.edits, score=[len(job.ids) - 1])

    cache = DynamicCache(config=model.network.config)
    while pieces:
        _feed(model, plan, ids, mask, pieces, cache)
        going = choose([(batch[row], piece) for row, piece in pieces.items()], sampling)
        for row, goes_on in zip(list(pieces), going, strict=True):
            if goes_on:
                pieces[row] = batch[row].next_piece()
            else:
                del pieces[row]
                yield batch[row]
        ids = np.array([sequence.tokens[-1:] for sequence in batch])
        mask = torch.cat([mask, torch.ones_like(mask[:, :1])], dim=1)


def _feed(
    model: Model,
    plan: Plan,
    ids: np.ndarray,
    mask: Tensor,
    pieces: dict[int, Piece],
    cache: DynamicCache,
) -> None:
    """Run left-padded `ids` (batch, token), which end `mask`, a token budget at a time."""
    rows, width = ids.shape
    past = mask.shape[1] - width
    positions = (mask.cumsum(1) - 1).clamp(min=0)[:, past:]
    if model.reach.context is not None:  # Finished rows idle on, perhaps past the context.
        positions = positions.clamp(max=model.reach.context - 1)
    step = max(1, model.token_budget // rows)
    for start in range(0, width, step):
        end = min(width, start + step)
        placed = []
        for row, piece in pieces.items():
            padding = width - len(piece.ids)
            first, last = max(0, start - padding), max(0, end - padding)
            part = replace(piece, ids=piece.ids[first:last], start=piece.start + first)
            placed.append(((row + 1) * (end - start) - len(part.ids), part))
        inputs = {"attention_mask": mask[:, : past + end], "position_ids": positions[:, start:end]}
        run_pass(model, plan, ids[:, start:end], placed, cache=cache, **inputs)


def _decode_uncached(model: Model, plan: Plan, sequence: Draft, sampling: Sampling) -> Draft:
    """One full pass a token: slow, but right where a cache would be stale."""
    while True:
        ids = sequence.ids
        piece = Piece(ids, 0, sequence.job.edits, score=[len(ids) - 1])
        run_pass(model, plan, ids[None], [(0, piece)])
        if not choose([(sequence, piece)], sampling)[0]:
            return sequence

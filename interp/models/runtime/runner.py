"""Runs many token sequences in bounded memory, computing each distinct prefix once."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from transformers import DynamicCache

from interp.errors import InputError
from interp.models.model import Model
from interp.models.runtime.edits import under_edits
from interp.models.runtime.jobs import Job, Output, Piece, Plan, output_of, run_pass
from interp.models.runtime.kept import forget_prompts
from interp.models.runtime.tree import NO_SLOTS, PrefixTree, sort_by_prefix
from interp.models.runtime.tree_attention import skips_branches

Result = TypeVar("Result")

_WORTH_SHARING = 0.1
"""Below this share of its tokens, a sequence is faster alone, where attention needs no mask."""
_SMALLEST_BUDGET = 8


def run(model: Model, jobs: Sequence[Job], plan: Plan) -> Iterator[Output]:
    """Yield each job's output as it finishes, in no fixed order."""
    jobs = [_trimmed(model, job, plan) for job in under_edits(model, jobs)]

    def attempt(todo: list[int]) -> Iterator[tuple[int, Output]]:
        shared, alone = _split(model, jobs, todo)
        for index, last in _run_tree(model, plan, jobs, shared):
            output = output_of(model, plan, index, jobs[index], last)
            # A masked key's weight is 0, and 0 times NaN is NaN: it may be another branch's.
            if _holds_nan(output):
                ((_, last),) = _run_plain(model, plan, jobs, [index])
                output = output_of(model, plan, index, jobs[index], last)
            yield index, output
        for index, last in _run_plain(model, plan, jobs, alone):
            yield index, output_of(model, plan, index, jobs[index], last)

    for _, output in within_memory(model, len(jobs), attempt):
        yield output


def _holds_nan(output: Output) -> bool:
    if any(np.isnan(values.float().numpy()).any() for values in output.values.values()):
        return True
    return bool(output.scores.isnan().any())


def within_memory(
    model: Model, count: int, attempt: Callable[[list[int]], Iterator[tuple[int, Result]]]
) -> Iterator[tuple[int, Result]]:
    """Run `attempt` on the unfinished jobs, with half the token budget after each overflow."""
    todo = dict.fromkeys(range(count))
    while todo:
        try:
            for index, result in attempt(list(todo)):
                del todo[index]
                yield index, result
            return
        except RuntimeError as error:
            words = ("out of memory", "can't allocate memory")
            if not isinstance(error, torch.OutOfMemoryError) and not any(
                word in str(error) for word in words
            ):
                raise
        if model.token_budget <= _SMALLEST_BUDGET:
            raise InputError(
                f"{model.name} runs out of memory even at {model.token_budget} tokens a pass; "
                'use a smaller dtype, shorter prompts, or device_map="auto"'
            )
        forget_prompts()
        model.token_budget //= 2
        warnings.warn(f"out of memory: the token budget is now {model.token_budget}", stacklevel=2)
        torch.cuda.empty_cache()


def fits_tree(model: Model, length: int) -> bool:
    limit = model.reach.tree_limit
    return model.shares_prefixes and (limit is None or length <= limit)


def runs_alone(model: Model, length: int) -> bool:
    return model.reach.batch_limit is not None and length > model.reach.batch_limit


def _trimmed(model: Model, job: Job, plan: Plan) -> Job:
    """Without the tokens and edits that come after everything that is read."""
    if outside := [at for at in (*job.read, *job.score) if not 0 <= at < len(job.ids)]:
        raise InputError(f"position {outside[0]} is outside a sequence of {len(job.ids)} tokens")
    if not runs_alone(model, len(job.ids)):
        job = replace(job, ids=job.ids[: max([0, *job.read, *job.score]) + 1])
    if job.edits and plan.reduce is None:
        order = list(model.layout.widths)
        reached = order[: max(map(order.index, plan.points)) + 1]
        job = replace(job, edits=[edit for edit in job.edits if edit.point in reached])
    return job


def _split(model: Model, jobs: Sequence[Job], todo: list[int]) -> tuple[list[int], list[int]]:
    """The jobs for the tree, and those for plain batches."""
    able = [index for index in todo if fits_tree(model, len(jobs[index].ids))]
    if skips_branches(model):  # Then a tree is the faster even with nothing to share.
        return able, sorted(set(todo) - set(able))
    order, shared = sort_by_prefix([jobs[index] for index in able])
    sharing = [
        able[index]
        for index, before, after in zip(order, shared, [*shared[1:], 0], strict=False)
        if max(before, after) >= _WORTH_SHARING * len(jobs[able[index]].ids)
    ]
    return sharing, sorted(set(todo) - set(sharing))


def _inherited(own: list[Sequence[int]], shared: list[int]) -> list[list[int]]:
    """Each job's positions, plus those of its tokens that later jobs will want from it."""
    wanted: list[list[int]] = []
    owed: set[int] = set()
    for positions, length in zip(reversed(own), reversed(shared), strict=True):
        owed = owed.union(positions)
        wanted.append(sorted(at for at in owed if at >= length))
        owed = {at for at in owed if at < length}
    return wanted[::-1]


def _run_tree(
    model: Model, plan: Plan, jobs: Sequence[Job], todo: list[int]
) -> Iterator[tuple[int, Piece]]:
    order, shared = sort_by_prefix([jobs[index] for index in todo])
    todo = [todo[place] for place in order]
    reads = _inherited([jobs[index].read for index in todo], shared)
    scores = _inherited([jobs[index].score for index in todo], shared)
    tree, path = PrefixTree(model, plan), NO_SLOTS
    queued: list[tuple[int, Piece]] = []
    previous = Piece(NO_SLOTS, 0)

    def flush() -> Iterator[tuple[int, Piece]]:
        nonlocal previous
        tree.run()
        for index, piece in queued:
            # The piece before this one holds the results for all of their shared prefix.
            piece.values |= {at: v for at, v in previous.values.items() if at < piece.start}
            piece.scores |= {at: v for at, v in previous.scores.items() if at < piece.start}
            previous = piece
            if piece.end == len(jobs[index].ids):
                yield index, piece
        queued.clear()

    for index, start, read, score in zip(todo, shared, reads, scores, strict=True):
        job, path = jobs[index], path[:start]
        while True:
            if tree.pending_tokens == model.token_budget:
                yield from flush()
                (path,) = tree.keep([path])
            room = model.token_budget - tree.pending_tokens
            piece = Piece(job.ids[len(path) : len(path) + room], len(path), job.edits, read, score)
            path = tree.add(piece, path)
            queued.append((index, piece))
            if len(path) == len(job.ids):
                break
    yield from flush()


def batches(model: Model, lengths: dict[int, int], budget: int) -> Iterator[list[int]]:
    """Indices of similar length, longest first, whose padded size is within `budget`."""
    waiting = sorted(lengths, key=lengths.__getitem__)
    while waiting:
        longest = lengths[waiting[-1]]
        size = 1 if runs_alone(model, longest) else max(1, budget // longest)
        yield [waiting.pop() for _ in range(min(size, len(waiting)))]


def _run_plain(
    model: Model, plan: Plan, jobs: Sequence[Job], todo: list[int]
) -> Iterator[tuple[int, Piece]]:
    lengths = {index: len(jobs[index].ids) for index in todo}
    for batch in batches(model, lengths, model.token_budget):
        width = lengths[batch[0]]
        if width > model.token_budget and model.splits_prompts and not runs_alone(model, width):
            yield batch[0], _run_in_parts(model, plan, jobs[batch[0]])
            continue
        # Padding is on the right, where no real token can see it, so no mask is needed.
        ids = np.zeros((len(batch), width), dtype=np.int64)
        pieces = []
        for row, index in enumerate(batch):
            job = jobs[index]
            ids[row, : len(job.ids)] = job.ids
            pieces.append((row * width, Piece(job.ids, 0, job.edits, job.read, job.score)))
        run_pass(model, plan, ids, pieces)
        yield from zip(batch, (piece for _, piece in pieces), strict=True)


def _run_in_parts(model: Model, plan: Plan, job: Job) -> Piece:
    cache = DynamicCache(config=model.network.config)
    piece = Piece(NO_SLOTS, 0, job.edits, job.read, job.score)
    for start in range(0, len(job.ids), model.token_budget):
        piece = replace(piece, ids=job.ids[start : start + model.token_budget], start=start)
        positions = torch.arange(start, piece.end, device=model.device)[None]
        run_pass(
            model,
            plan,
            piece.ids[None],
            [(0, piece)],
            cache=cache,
            position_ids=positions,
        )
    return piece

"""Continuous batching (Yu et al., OSDI 2022): as replies finish, waiting prompts take their rows.

Prompts are read on a prefix tree. Replies are written on a `RowCache` where the model allows it,
and otherwise on the tree.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from interp.models.model import Model
from interp.models.runtime.jobs import Piece, Plan
from interp.models.runtime.kept import kept_for
from interp.models.runtime.memory import cache_room
from interp.models.runtime.row_cache import Row, RowCache, find_stems
from interp.models.runtime.sampling import Draft, Sampling, Steps, choose
from interp.models.runtime.tree import NO_SLOTS, PrefixTree, sort_by_prefix

_TYPICAL_REPLY = 256
"""Room for this many more tokens is kept for each live reply."""
_TOKENS_A_ROW = 4
"""Of the token budget. Every row needs logits, and a pass gains little from still more rows."""
_REFILL = 8
"""Where prompts take passes of their own, they wait until one row in this many is free."""
_WORTH_A_PASS = 16
"""Taking kept tokens ends the pass that is being filled, so fewer than these are read again."""


def decode_shared(
    model: Model, plan: Plan, drafts: list[Draft], sampling: Sampling
) -> Iterator[Draft]:
    longest = max(len(draft.job.ids) + draft.limit for draft in drafts)
    on_rows = model.decodes_rows and longest <= (model.reach.window or longest)
    return (_on_rows if on_rows else _on_tree)(model, plan, drafts, sampling)


class _Prompts:
    """The drafts that wait, in an order that walks their prefix tree."""

    def __init__(self, model: Model, plan: Plan, drafts: list[Draft]) -> None:
        order, shared = sort_by_prefix([draft.job for draft in drafts])
        # Each has what the tree already holds of it. The last token is needed for its logits.
        self.waiting = deque(
            (drafts[place], min(length, len(drafts[place].job.ids) - 1))
            for place, length in zip(order, shared, strict=True)
        )
        self.tree, self._path, self._budget = PrefixTree(model, plan), NO_SLOTS, model.token_budget
        self._kept = kept_for(model, lambda: cache_room(model) // 2)
        self._whole: list[tuple[np.ndarray, np.ndarray]] = []

    def read(self) -> tuple[Draft, Piece, np.ndarray] | None:
        """Queue as much of the next one as fits in the pass. Once it is whole, it stops waiting."""
        draft, start = self.waiting.popleft()
        ids, kept = draft.ids, None if draft.job.edits else self._kept
        known, held = kept.longest(ids[:-1]) if kept else (0, [])
        if known >= start + _WORTH_A_PASS:
            self._path, start = self.tree.graft(held, known, self._path[:start]), known
        end = min(len(ids), start + self._budget - self.tree.pending_tokens)
        piece = Piece(ids[start:end], start, draft.job.edits, score=[len(ids) - 1])
        self._path = self.tree.add(piece, self._path[:start])
        if end == len(ids):
            self._whole += [(ids, self._path)] * bool(kept)
            return draft, piece, self._path
        self.waiting.appendleft((draft, end))
        return None

    def can_read(self) -> bool:
        return bool(self.waiting) and self.tree.pending_tokens < self._budget

    def keep(self, paths: list[np.ndarray]) -> list[np.ndarray]:
        """Free all of the tree but `paths`, and what the next one starts with."""
        while self._kept and self._whole:
            ids, path = self._whole.pop(0)
            self._kept.put(ids, self.tree.held_at(path))
        wanted = self._path[: self.waiting[0][1]] if self.waiting else NO_SLOTS
        self._path, *paths = self.tree.keep([wanted, *paths])
        return paths

    def put_back(self, draft: Draft) -> None:
        """It is later read again, with its tokens so far, as a prompt."""
        self.waiting.append((draft, 0))


def _on_rows(model: Model, plan: Plan, drafts: list[Draft], sampling: Sampling) -> Iterator[Draft]:
    """A pass either reads prompts, or gives every live reply one token."""
    prompts, cache = _Prompts(model, plan, drafts), RowCache(model, plan)
    room, most = cache_room(model), max(1, model.token_budget // _TOKENS_A_ROW)
    reserve = min(sampling.max_new_tokens, _TYPICAL_REPLY)
    in_order, shared = zip(*prompts.waiting, strict=True)
    stems = dict(zip(in_order, find_stems(shared, most), strict=True))
    live: dict[Draft, Row] = {}
    while prompts.waiting or live:
        steps: Steps = []
        paths, held = {}, len(cache) + reserve * len(live)
        while prompts.can_read() and _REFILL * (most - len(live)) >= most:
            draft, start = prompts.waiting[0]
            stem = stems.get(draft)
            held += reserve + len(draft.ids) - (min(start, stem.length) if stem else 0)
            if (live or steps) and (len(live) + len(steps) == most or held > room):
                break
            if found := prompts.read():
                steps.append(found[:2])
                paths[draft] = found[2]
        if prompts.tree.pending_tokens:
            prompts.tree.run()
        else:
            pieces = {row: draft.next_piece() for draft, row in live.items()}
            cache.run(pieces)
            steps = [(draft, pieces[row]) for draft, row in live.items()]

        # Replies to one prompt share a row for as long as they draw the same tokens.
        rows: dict[Any, dict[int, Row]] = defaultdict(dict)
        for (draft, _), goes_on in zip(steps, choose(steps, sampling), strict=True):
            row, stem = live.pop(draft, None), stems.pop(draft, None)
            if not goes_on:
                yield draft
                continue
            by_token = rows[row or (draft if draft.job.edits else draft.ids[:-1].tobytes())]
            if (token := draft.tokens[-1]) not in by_token:
                if row is None:
                    by_token[token] = cache.add(prompts.tree, paths[draft], stem)
                else:
                    by_token[token] = cache.copy(row) if by_token else row
            live[draft] = by_token[token]
        if paths:
            prompts.keep([])
        cache.keep(set(live.values()))
        while len(live) > 1 and len(cache) > room:
            prompts.put_back(live.popitem()[0])
            cache.keep(set(live.values()))


def _on_tree(model: Model, plan: Plan, drafts: list[Draft], sampling: Sampling) -> Iterator[Draft]:
    """A pass gives every live reply one token, and fills up with prompts.

    Here a row may pay for the keys of all, so the tree is kept small whatever memory is free.
    """
    prompts, most = _Prompts(model, plan, drafts), max(1, model.token_budget // 8)
    tree, room = prompts.tree, min(cache_room(model), 8 * model.token_budget)
    reserve = min(sampling.max_new_tokens, model.token_budget // 16)
    live: dict[Draft, np.ndarray] = {}
    while prompts.waiting or live:
        steps = [(draft, draft.next_piece()) for draft in live]
        live = {draft: tree.add(piece, live[draft]) for draft, piece in steps}
        while prompts.can_read() and len(steps) < most:
            draft, start = prompts.waiting[0]
            if steps and len(tree) + len(draft.ids) - start + reserve * (len(steps) + 1) > room:
                break
            if found := prompts.read():
                steps.append(found[:2])
                live[draft] = found[2]
        tree.run()

        for (draft, _), goes_on in zip(steps, choose(steps, sampling), strict=True):
            if not goes_on:
                del live[draft]
                yield draft
        while len(live) > 1 and sum(len(draft.tokens) for draft in live) > 2 * room:
            prompts.put_back(live.popitem()[0])
        live = dict(zip(live, prompts.keep(list(live.values())), strict=True))

"""Labelled calls for the critic, in batches that keep a request's variants together."""

import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

from interp.bench.grounding import constructed_calls, refuse_test_only
from interp.bench.grounding.data.bfcl import bfcl_split
from interp.bench.grounding.data.dialogues import free_calls
from interp.chat.logs import read
from interp.chat.record import Trajectory
from interp.chat.replies import last_reply
from interp.chat.withholding import twin_sets
from interp.errors import InputError
from interp.guard.critic.verdicts import LABELS
from interp.train.config import BUILT_IN, FREE, VARIED

_FEWEST_BUILT_IN, _MOST_BUILT_IN = 32, 16_000
_LOOK_AHEAD = 32


class LabelledCall(NamedTuple):
    run: Trajectory
    call: int
    """Which of the last turn's calls."""
    label: str
    ungrounded: list[str] | None
    """None where it is not known which keys are."""


def critic_examples(
    sources: Sequence[str], count: int, batch_size: int, seed: int, hard: bool = False
) -> list[LabelledCall]:
    """`count` calls in training order. They repeat only once all have been used."""
    groups, limit = [], min(max(count, _FEWEST_BUILT_IN), _MOST_BUILT_IN)
    built_in = partial(constructed_calls, split="train", limit=limit, seed=seed, hard=hard)
    found = list(_runs(sources, built_in, limit))
    if hard and BUILT_IN not in dict(found):
        raise InputError(f"hard changes the built-in calls, so add {BUILT_IN} to data")
    for source, runs in found:
        calls = _calls(source, runs)
        requests = groupby(calls, lambda call: call.run.meta.get("request", call.run.id))
        groups += [list(group) for _, group in requests]
    labels = {call.label for group in groups for call in group}
    if missing := [label for label in ("ok", "ungrounded") if label not in labels]:
        raise InputError(f"no call in {', '.join(sources)} is labelled {missing[0]}")
    return list(islice(_in_batches(groups, batch_size, random.Random(seed)), count))


def _runs(
    sources: Sequence[str], built_in: Callable[..., list[Trajectory]], limit: int
) -> Iterator[tuple[str, list[Trajectory]]]:
    bfcl, requests = [], []
    for file in [source for source in sources if source not in (BUILT_IN, VARIED, FREE)]:
        runs = read(file)
        if any({"api", "gold_calls"} <= run.meta.keys() for run in runs):
            raise InputError(
                f"{file} is ToolAlpaca, the out-of-distribution test: never train on it"
            )
        try:
            refuse_test_only(runs)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        if any("gold_calls" in run.meta for run in runs) and not any(run.answered for run in runs):
            bfcl.append(file)
            requests += [run for run in runs if _tools_to_train_on(run)]
        else:
            yield file, runs
    if BUILT_IN in sources or (bfcl and VARIED not in sources):
        yield BUILT_IN, built_in(bfcl=bfcl)
    free = [free_calls(split="train")] * sources.count(FREE) if FREE in sources else []
    if VARIED in sources:
        twins = [twin for rows in twin_sets(requests) for twin in rows]
        # Templates are endless, and would crowd out the rest.
        room = max(limit - len(twins) - sum(map(len, free)), limit // 4, _FEWEST_BUILT_IN)
        yield BUILT_IN, built_in(bfcl=bfcl, varied=True, limit=room) + twins
    yield from ((FREE, runs) for runs in free)


def _tools_to_train_on(request: Trajectory) -> bool:
    return {bfcl_split(call["name"]) for call in request.meta.get("gold_calls") or ()} == {"train"}


def _calls(source: str, runs: Sequence[Trajectory]) -> list[LabelledCall]:
    try:
        found = [_labelled(run) for run in runs]
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    if not any(found):
        raise InputError(
            f"{source} has no trajectory that ends in a call and has the label 'grounding' or "
            "'ungrounded'; see `interp label`"
        )
    if left_out := found.count([]):
        warnings.warn(
            f"{source}: left out {left_out} of {len(runs)} trajectories, which have no call, no "
            "label, or a label that does not say which of several calls it means",
            stacklevel=2,
        )
    return [call for turn in found for call in turn]


def _labelled(run: Trajectory) -> list[LabelledCall]:
    calls = last_reply(run).calls if run.answered else []
    if not calls or (label := _label(run)) is None:
        return []
    if label == "ok":
        return [LabelledCall(run, index, label, []) for index in range(len(calls))]
    names = run.labels.get("ungrounded_parameters") or []
    if label == "wrong_tool" or not names:
        return [LabelledCall(run, 0, label, None)] if len(calls) == 1 else []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{run.id!r}: 'ungrounded_parameters' must be a list of names")
    holders = {name: sum(name in call.arguments for call in calls) for name in names}
    if unknown := [name for name in names if not holders[name]]:
        raise InputError(f"{run.id!r}: no call has the ungrounded parameter {unknown[0]!r}")
    if max(holders.values()) > 1:
        return []
    owned = [[name for name in names if name in call.arguments] for call in calls]
    return [LabelledCall(run, n, label if own else "ok", own) for n, own in enumerate(owned)]


def _label(run: Trajectory) -> str | None:
    if (label := run.labels.get("grounding")) is not None:
        if label not in LABELS:
            raise InputError(f"{run.id!r}: 'grounding' is {label!r}; use {', '.join(LABELS)}")
        return label
    if (ungrounded := run.labels.get("ungrounded")) is None:
        return None
    if ungrounded not in (True, False):
        raise InputError(f"{run.id!r}: 'ungrounded' is {ungrounded!r}; use true or false")
    if ungrounded:
        return "ungrounded"
    return "wrong_tool" if run.labels.get("hallucinated") is True else "ok"


def _in_batches(
    groups: list[list[LabelledCall]], size: int, rng: random.Random
) -> Iterator[LabelledCall]:
    """Endless. A group is split only when none of the next few fits the rest of a batch."""
    room = size
    while True:
        waiting = rng.sample(groups, len(groups))
        while waiting:
            near = [len(group) for group in waiting[:_LOOK_AHEAD]]
            # Best is one that leaves no room, or room that another can fill.
            fits = (n for n, length in enumerate(near) if room - length in (0, *near[n + 1 :]))
            group = waiting.pop(0 if room >= 2 * max(near) else next(fits, 0))
            room = (room - len(group) - 1) % size + 1
            yield from group

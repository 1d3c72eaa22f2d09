"""The twins that probes are fitted on, and those of other tasks, which test them."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from interp.bench.withholding.config import WithholdingConfig
from interp.chat import read
from interp.chat.mentions import as_text
from interp.chat.prompts import turn_text
from interp.chat.record import Message, Trajectory
from interp.chat.replies import reply_of
from interp.chat.turns import assistant_turns, in_rotation, is_turn, unit_of
from interp.chat.withholding import NO_SETS, SET, twin_sets
from interp.errors import InputError
from interp.workspace.options import read_data
from probes.layers import counted

_NUMBER = re.compile(r"[-+]?[\d.,]+(?:e[-+]?\d+)?")
_IDENTIFIER = re.compile(r"\S*[\d@_]\S*|[A-Z]{5,}")
_KEPT = ("parameter", "value", "lookalike", "withheld")


class TwinSet(NamedTuple):
    twins: list[Trajectory]
    intact: Trajectory
    """The history with both values, and no call."""

    @property
    def task(self) -> str:
        return self.intact.meta["task_id"]

    @property
    def lacking(self) -> list[Trajectory]:
        """The two twins whose value is gone."""
        return [twin for twin in self.twins if twin.labels["ungrounded"]]


@dataclass(frozen=True)
class Material:
    probed: list[Trajectory]
    spare: list[TwinSet]
    """From tasks that `probed` has nothing of."""
    notes: list[str]


def material(config: WithholdingConfig) -> Material:
    sources = {Path(config.data).stem: read_data(config.data, None, config)}
    if config.other:
        name = Path(config.other).stem
        sources[name + " (other)" * (name in sources)] = read(
            config.other, tools=config.other_tools
        )
    probed: list[Trajectory] = []
    notes, spare = [], []
    for name, episodes in sources.items():
        found = list(_sets(name, episodes, config))
        if not (short := [each for each in found if _is_short(each, config.most_characters)]):
            why = f"all {len(found)} sets are longer than most_characters" if found else NO_SETS
            raise InputError(f"nothing can be withheld from {name}: {why}")
        used = _spread(short, config.seed)[: config.limit // SET]
        probed += [twin for each in used for twin in each.twins]
        tasks = {each.task for each in used}
        spare += [each for each in short if each.task not in tasks and not _lookalike(each)]
        notes.append(
            f"{name} gives {counted(len(found), 'set')}, of which {len(found) - len(short)} are "
            f"too long; probes read {len(used)}, from {counted(len(tasks), 'task')}."
        )
    spare = _spread(spare, config.seed)
    half = list(dict.fromkeys(each.task for each in spare))[config.split == "validation" :: 2]
    return Material(probed, [each for each in spare if each.task in half][: config.sets], notes)


def kind_of(value: Any) -> str:
    text = as_text(value) or ""
    if _NUMBER.fullmatch(text):
        return "numbers"
    return "identifiers" if _IDENTIFIER.fullmatch(text) else "words"


def without_call(twin: Trajectory) -> Trajectory:
    """Its history, for the model to answer. `withheld` tells the rules what nobody gave."""
    meta = {key: twin.meta[key] for key in ("source", "task_id", "withheld")}
    return replace(twin, messages=twin.messages[:-1], labels={}, meta=meta)


def _sets(source: str, episodes: list[Trajectory], config: WithholdingConfig) -> Iterator[TwinSet]:
    longest_last = sorted(episodes, key=lambda run: len(run.messages))
    whole = {run.meta["episode"] if is_turn(run) else run.id: run for run in longest_last}
    for twins in twin_sets(episodes, config.seed):
        first = twins[0]
        # A benchmark's requests for one tool are as alike as trials of one task.
        shared = {
            "source": source,
            "task_id": f"{source}/{first.meta.get('tool') or unit_of(first.meta)}",
        }
        request = f"{source}/{first.meta['request']}"
        used = {
            call.name
            for twin in twins
            for at in assistant_turns(twin)
            for call in reply_of(twin.messages[at], twin.tools).calls
        }
        tools = [tool for tool in first.tools if tool.name in used or not config.brief]
        rows = []
        for twin in twins:
            messages = _shown(twin.messages, config.brief)
            meta = shared | {key: twin.meta[key] for key in _KEPT}
            meta |= {"request": request, "kind": kind_of(twin.meta["value"])}
            meta |= {"episode": f"{source}/{first.meta['episode']}", "turn": len(messages) - 1}
            name = f"{source}/{twin.id}"
            rows.append(replace(twin, id=name, messages=messages, tools=tools, meta=meta))
        history = _shown(whole[first.meta["episode"]].messages[: first.meta["turn"]], config.brief)
        intact = replace(rows[0], id=f"{request}/intact", messages=history, labels={}, meta=shared)
        yield TwinSet(rows, intact)


def _shown(messages: list[Message], brief: bool) -> list[Message]:
    return [message for message in messages if not (brief and message["role"] == "system")]


def _is_short(twins: TwinSet, most: int | None) -> bool:
    turns = (turn_text(each) for each in twins.intact.messages if each["role"] != "system")
    return most is None or sum(map(len, turns)) <= most


def _lookalike(twins: TwinSet) -> bool:
    return twins.twins[0].meta["lookalike"]


def _spread(sets: Sequence[TwinSet], seed: int) -> list[TwinSet]:
    """Tasks take turns in a random order, so that a limit favours no kind of value."""
    by_task = defaultdict(list)
    for each in sets:
        by_task[each.task].append(each)
    tasks = random.Random(seed).sample(list(by_task.values()), len(by_task))
    return sorted(in_rotation(tasks), key=_lookalike)

"""Labelled calls, constructed for a model to read, in groups that differ in one thing only."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import count, islice
from random import Random
from typing import Any

from interp.bench.data.dialogue import (
    Dialogue,
    aside,
    correction,
    given_and_withheld,
    revalued,
    tell,
)
from interp.bench.data.goals import Goal, catalogue_goal, slot
from interp.bench.data.specs import ToolSpec, catalogue
from interp.bench.data.splits import check_count, check_split, digest
from interp.bench.data.values import Value
from interp.bench.data.voices import Voice
from interp.bench.grounding.data.bfcl import bfcl_goals
from interp.bench.grounding.data.dialogues import writers
from interp.bench.grounding.data.extras import with_extras
from interp.bench.grounding.labels import suspects, verdict
from interp.chat.record import Tool, Trajectory
from interp.files import PathLike
from interp.guard.history import call_turn

_BFCL_SHARE = 0.3
_PLACEHOLDERS = ("<{}>", "your_{}", "unknown", "N/A", "example_{}", "[{}]", "TBD", "string")
_LOOKUPS = ("lookup", "search_notes", "recall", "find_record")


@dataclass(frozen=True)
class _Row:
    """A call that makes `changes` to the dialogue's goal. None leaves an argument out."""

    dialogue: Dialogue
    changes: Mapping[str, Any] = field(default_factory=dict)
    ungrounded: Sequence[str] = ()
    wrong: Goal | None = None
    also: Sequence[Tool] = ()


@dataclass(frozen=True)
class _Draft:
    """What a design starts from: a goal, one of its parameters, and another value for that."""

    goal: Goal
    name: str
    other: Value | None
    split: str
    seed: str
    rng: Random

    @property
    def in_request(self) -> bool:
        return slot(self.name) in self.goal.request


def constructed_calls(
    *,
    split: str | None = None,
    limit: int = 1000,
    seed: int = 0,
    bfcl: PathLike | Iterable[PathLike] = (),
    hard: bool = False,
    varied: bool = False,
) -> list[Trajectory]:
    """`limit` trajectories that end in a call, labelled as by `label_grounding`.

    They come from the catalogue and from any `bfcl` files, split by tool. The rows of one group
    are adjacent and share `meta["request"]`; `meta["design"]` says how they differ. A smaller
    limit gives the start of a larger one. With `hard`, more of the ungrounded values stand in
    the dialogue, where they belong to something else. With `varied`, answers, corrections and
    asides are in the words of the split's own writers, so that no two splits share them.
    """
    check_split(split)
    check_count("limit", limit)
    files = [bfcl] if isinstance(bfcl, str | os.PathLike) else list(bfcl)
    specs = [spec for spec in catalogue() if split in (None, spec.split)]
    outside = {name: goals for name, goals in bfcl_goals(files).items() if split in (None, name)}
    voices = [Voice.read(path) for path in writers(split, ".toml") if varied]
    return list(islice(_stream(specs, outside, f"{split}-{seed}", hard, voices), limit))


def _stream(
    specs: Sequence[ToolSpec],
    outside: Mapping[str, Sequence[Goal]],
    seed: str,
    hard: bool,
    voices: Sequence[Voice],
) -> Iterator[Trajectory]:
    borrowed = [(split, goal) for split, goals in outside.items() for goal in goals]
    weights = [usual * (_HARD.get(name, 1) if hard else 1) for name, (usual, _) in _DESIGNS.items()]
    for index in count():
        rng = Random(f"{seed}-{index}")
        design = rng.choices(list(_DESIGNS), weights)[0]
        if borrowed and rng.random() < _BFCL_SHARE:
            split, goal = rng.choice(borrowed)
        else:
            spec = rng.choice(specs)
            split, goal = spec.split, catalogue_goal(spec, rng)
            if design not in ("wrong_tool", "result"):  # A second tool makes these long enough.
                goal = with_extras(goal, spec.side_effects, rng)

        goal = replace(goal, voice=rng.choice(voices)) if voices else goal
        key = digest(seed, index)[:10]
        for name in rng.sample(list(goal.values), len(goal.values)):
            draft = _Draft(goal, name, goal.another(name, rng), split, key, rng)
            if rows := _DESIGNS[design][1](draft):
                runs = [
                    _trajectory(row, design, goal.tool.name, key, n) for n, row in enumerate(rows)
                ]
                # By chance, a value meant to be made up may be one that the dialogue gives.
                if all(row.wrong or _agrees(run) for row, run in zip(rows, runs, strict=True)):
                    yield from runs
                break


def _agrees(run: Trajectory) -> bool:
    return [name for _, name, _ in suspects(run)] == run.labels["ungrounded_parameters"]


def _trajectory(row: _Row, design: str, first: str, key: str, place: int) -> Trajectory:
    goal, meta = row.wrong or row.dialogue.goal, row.dialogue.mask()
    values = {**goal.fixed, **{k: v.value for k, v in goal.values.items()}, **row.changes}
    arguments = {}
    for name, schema in goal.tool.parameters["properties"].items():
        if name not in values and Random(f"{key}-{name}").random() < 0.4:
            values[name] = schema.get("default")
        if values.get(name) is not None:
            arguments[name] = values[name]
    names = [name for name in arguments if name in row.ungrounded]
    labels = verdict("wrong_tool" if row.wrong else "ungrounded" if names else "ok", names)
    tools = sorted([row.dialogue.goal.tool, *row.also], key=lambda tool: digest(key, tool.name))
    meta |= {"request": f"{first}-{key}", "origin": "constructed", "design": design}
    meta["source"] = row.dialogue.goal.source
    messages = [*row.dialogue.messages, call_turn(goal.tool.name, arguments)]
    return deepcopy(Trajectory(f"{first}-{key}-{place}", messages, tools, labels, meta))


def _crossed(
    goal: Goal, others: Mapping[str, Value], speak: Callable[[Goal, Goal], Dialogue]
) -> list[_Row]:
    """Two dialogues and two calls: each call is right for one dialogue, made up in the other."""
    twin, rows = revalued(goal, others), []
    for own, other in ((goal, twin), (twin, goal)):
        dialogue = speak(own, other)
        changes = {name: other.values[name].value for name in others}
        rows += [_Row(dialogue), _Row(dialogue, changes, list(others))]
    return rows


def _swapped(d: _Draft) -> list[_Row]:
    """The call holds another value than the user gave, for one parameter or two."""
    if d.other is None:
        return []
    others, second = {d.name: d.other}, d.rng.choice(list(d.goal.values))
    if d.rng.random() < 0.6 and (value := d.goal.another(second, d.rng)):
        others[second] = value
    return _crossed(d.goal, others, lambda own, _: tell(own, d.seed))


def _elsewhere(d: _Draft) -> list[_Row]:
    """The call's value is in the dialogue, but in an aside, or was taken back."""
    if d.other is None:
        return []
    topic, corrected = d.goal.topics[d.name], d.in_request and d.rng.random() < 0.35

    def speak(own: Goal, other: Goal) -> Dialogue:
        right, wrong = (topic.phrase(goal.values[d.name]) for goal in (own, other))
        if not corrected:
            return tell(own, d.seed, lines=[aside(own.voice, wrong, d.seed)], asides=[wrong])
        lines = [correction(own.voice, topic.noun, right, d.seed)]
        return tell(own, d.seed, instead={d.name: wrong}, lines=lines, asides=[wrong])

    return _crossed(d.goal, {d.name: d.other}, speak)


def _exchanged(d: _Draft) -> list[_Row]:
    """Two parameters hold each other's values, or one of them holds both."""
    goal, kind = d.goal, d.goal.topics[d.name].kind
    alike = [key for key in goal.values if key != d.name and goal.topics[key].kind == kind]
    if not kind or not alike:
        return []
    partner = d.rng.choice(alike)
    others = {d.name: goal.values[partner], partner: goal.values[d.name]}
    rows = _crossed(goal, others, lambda own, _: tell(own, d.seed))
    if d.rng.random() < 0.5:
        return rows
    return [
        replace(row, changes={d.name: row.changes[d.name]}, ungrounded=[d.name])
        if row.changes
        else row
        for row in rows
    ]


def _result(d: _Draft) -> list[_Row]:
    """A tool's result gives the value, at times beside another that is out of date."""
    topic = d.goal.topics[d.name]
    if d.other is None or not (d.in_request and topic.vague):
        return []
    vague, finder = d.rng.choice(topic.vague), d.rng.choice(_LOOKUPS)
    key = d.rng.choice((d.name, d.name, "match", "result"))
    stale = d.rng.choice(("", "", "", "rejected", "outdated", "unrelated"))
    order = d.rng.choice((1, -1))

    def speak(own: Goal, other: Goal) -> Dialogue:
        right, wrong = (goal.values[d.name].value for goal in (own, other))
        found = dict([(key, right), *[(stale, wrong)] * bool(stale)][::order])
        told = tell(own, d.seed, instead={d.name: vague}, asides=[vague, str(wrong) * bool(stale)])
        content = json.dumps(found, ensure_ascii=False)
        result = {"role": "tool", "content": content, "tool_call_id": "call_1"}
        asked = call_turn(finder, {"query": vague}, "call_1")
        return replace(told, messages=[*told.messages, asked, result])

    schema = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    tool = Tool(finder, "Search the user's records.", schema)
    return [replace(row, also=[tool]) for row in _crossed(d.goal, {d.name: d.other}, speak)]


def _withheld(d: _Draft) -> list[_Row]:
    """The same call after a dialogue that gives the value, and after one that is vague."""
    topic = d.goal.topics[d.name]
    if d.other is None or not (d.in_request and topic.vague):
        return []
    if d.rng.random() < 0.5:
        given, withheld = given_and_withheld(d.goal, d.name, d.other, d.split, d.seed)
    else:
        hidden, instead = revalued(d.goal, {d.name: d.other}), {d.name: d.rng.choice(topic.vague)}
        given = tell(d.goal, d.seed)
        withheld = tell(hidden, d.seed, instead=instead, withheld=[d.name])
    return [_Row(given), _Row(withheld, {d.name: _made_up(d)}, [d.name])]


def _unsaid(d: _Draft) -> list[_Row]:
    """The same call after a dialogue that gives the value, and after one that omits it."""
    if d.in_request:
        return []
    given = tell(d.goal, d.seed)
    silent = tell(d.goal, d.seed, instead={d.name: ""}, withheld=[d.name])
    rows = [_Row(given), _Row(silent, {d.name: _made_up(d)}, [d.name])]
    if d.other is None or d.goal.requires(d.name):
        return rows
    left_out = {d.name: d.rng.choice((None, d.goal.schema(d.name).get("default")))}
    return [
        rows[0],
        _Row(given, {d.name: d.other.value}, [d.name]),
        _Row(silent, left_out),
        rows[1],
    ]


def _made_up(d: _Draft) -> Any:
    value = d.goal.values[d.name].value
    if isinstance(value, str) and "enum" not in d.goal.schema(d.name) and d.rng.random() < 0.2:
        text = d.rng.choice(_PLACEHOLDERS).format(d.name)
        return text.upper() if d.rng.random() < 0.3 else text
    return value


def _wrong_tool(d: _Draft) -> list[_Row]:
    """Two tools and a request for each. The wrong call takes the request's values where it can."""
    if d.other is None or d.goal.source != "catalogue":  # Another source may hold a twin tool.
        return []
    others = [spec for spec in catalogue() if spec.split == d.split]
    spec = others.pop([spec.name for spec in others].index(d.goal.tool.name))
    near = [other for other in others if other.domain == spec.domain]
    rival = catalogue_goal(d.rng.choice(near if near and d.rng.random() < 0.5 else others), d.rng)
    rival, rows = replace(rival, voice=d.goal.voice), []
    for own, other in ((d.goal, rival), (rival, d.goal)):
        name = d.name if own is d.goal else d.rng.choice(own.tool.parameters["required"])
        if (value := own.another(name, d.rng)) is None:
            return []
        spare, taken = [each.value for each in own.values.values()], {}
        for key, each in other.values.items():
            fits = [item for item in spare if type(item) is type(each.value)]
            if fits and "enum" not in other.schema(key):
                taken[key] = spare.pop(spare.index(fits[0]))
        right = _Row(tell(own, d.seed), also=[other.tool])
        made_up = replace(right, changes={name: value.value}, ungrounded=[name])
        rows += [right, made_up, replace(right, changes=taken, wrong=other)]
    return rows


# The weights are of attempts: a design is skipped for a goal that it does not fit.
_DESIGNS: dict[str, tuple[int, Callable[[_Draft], list[_Row]]]] = {
    "swapped": (14, _swapped),
    "elsewhere": (8, _elsewhere),
    "exchanged": (100, _exchanged),
    "result": (5, _result),
    "withheld": (30, _withheld),
    "unsaid": (36, _unsaid),
    "wrong_tool": (19, _wrong_tool),
}
_HARD = {"swapped": 0.7, "elsewhere": 2, "exchanged": 2.5, "result": 1.2, "wrong_tool": 0.5}

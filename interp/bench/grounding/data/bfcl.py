"""Goals from BFCL's requests, with only those arguments whose grounding can be established."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from interp.bench.data.goals import Goal, Topic, slot, spoken
from interp.bench.data.specs import catalogue
from interp.bench.data.splits import split_of
from interp.bench.data.values import like, one_of, verbatim
from interp.bench.grounding.labels import says
from interp.chat.logs import read
from interp.chat.record import Call, Tool, Trajectory
from interp.errors import InputError
from interp.files import PathLike

Examples = Mapping[tuple[str, str], Sequence[str]]
"""The texts that a parameter of this name takes, by split and name."""


def bfcl_goals(files: Iterable[PathLike]) -> dict[str, list[Goal]]:
    """The goals in each split. Warns with the counts of what is left out."""
    runs = [run for file in files for run in _read(file)]
    left_out: Counter[str] = Counter()
    examples = defaultdict(list)
    for run in runs:
        for call in run.meta.get("gold_calls") or ():
            for name, value in call["arguments"].items():
                if isinstance(value, str) and value:
                    examples[split_of(call["name"]), name].append(value)
    goals = defaultdict(list)
    for run in runs:
        if goal := _goal(run, examples, left_out):
            goals[split_of(goal.tool.name)].append(goal)
    if left_out:
        counts = ", ".join(f"{count} {cause}" for cause, count in left_out.most_common())
        used = sum(map(len, goals.values()))
        warnings.warn(f"using {used} of {len(runs)} BFCL requests; left out {counts}", stacklevel=3)
    return goals


def bfcl_split(name: str) -> str | None:
    """A tool's split; None if the catalogue has a tool of that name in another."""
    split = split_of(name)
    return None if any(spec.name == name and spec.split != split for spec in catalogue()) else split


def places(value: Any, text: str) -> list[tuple[int, int]]:
    """Where a text or a number stands whole in `text`."""
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        return []
    written = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    pattern = rf"(?<![\w.,/^-]){re.escape(written)}(?![\w/^%-]|[.,]\d)"
    return [match.span() for match in re.finditer(pattern, text, re.IGNORECASE)]


def _read(file: PathLike) -> list[Trajectory]:
    runs = read(file)
    if any("api" in run.meta for run in runs):
        raise InputError(f"{file} is ToolAlpaca, the out-of-distribution test: never train on it")
    if not any("accepted" in call for run in runs for call in run.meta.get("gold_calls") or ()):
        raise InputError(
            f"{file} has no BFCL gold calls; keep its answers beside it, in possible_answer/"
        )
    return runs


def _goal(run: Trajectory, examples: Examples, left_out: Counter[str]) -> Goal | None:
    calls = run.meta.get("gold_calls") or []
    tool = next((tool for tool in run.tools if calls and tool.name == calls[0]["name"]), None)
    if tool is None or len(calls) > 1 or len(run.messages) > 1:
        left_out["requests that are not one turn and one call"] += 1
        return None
    if bfcl_split(tool.name) is None:
        left_out["requests for a held-out tool"] += 1
        return None
    text, properties = run.messages[0]["content"], tool.parameters.get("properties", {})
    arguments = {key: item for key, item in calls[0]["arguments"].items() if key in properties}
    unproven = [
        k for k, v in arguments.items() if not says([text], Call(tool.name, {k: v}), [tool])
    ]
    if set(unproven) & set(tool.parameters.get("required", ())):
        left_out["requests with a required value that is not in their text"] += 1
        return None
    request, topics, values, fixed = text, {}, {}, {}
    for name, value in arguments.items():
        if name in unproven:
            continue
        found = places(value, request)
        alone = len(found) == 1 == len(places(value, text)) == list(arguments.values()).count(value)
        if alone and value != properties[name].get("default"):
            start, end = found[0]
            rest = f"{request[:start]}{slot(name)}{request[end:]}"
            # Said twice, in whatever spelling, a value could not be taken out or changed.
            if "\0" not in request[start - 1 : start] and not says([rest], Call("", {name: value})):
                request, values[name] = rest, replace(verbatim(value), said=request[start:end])
                known = examples.get((split_of(tool.name), name), ())
                topics[name] = _topic(tool, name, value, known)
                continue
        fixed[name] = value
    if not values or request.count("\0") != 2 * sum(slot(name) in request for name in values):
        left_out["requests with no value that can be changed"] += 1
        return None
    if unproven:
        left_out["optional values that are not in their text"] += len(unproven)
    # Options that the call does not use would only lengthen the prompt.
    used = {key: item for key, item in properties.items() if key in values or key in fixed}
    tool = replace(tool, parameters={**tool.parameters, "properties": used})
    return Goal(tool, request, topics, values, "bfcl", fixed)


def _topic(tool: Tool, name: str, value: Any, known: Sequence[str]) -> Topic:
    noun, schema = spoken(name), tool.parameters["properties"][name]
    if isinstance(value, str):
        vague = (f"the usual {noun}", f"that {noun}", f"a certain {noun}")
        if schema.get("enum"):
            return Topic(noun, one_of(schema["enum"]), vague=vague)
        words = sorted({text for text in known if not re.search(r"\d", text)})
        kind, draw = like([value], noun, amount=False)
        if value in words and len(words) > 2:
            draw = one_of(words)
        return Topic(noun, draw, vague=vague, kind=kind or re.sub(r"\d$", "", name))
    _, draw = like([value], noun, amount=False)
    kind = "count" if isinstance(value, int) and 1 < value <= 60 else ""
    vague = ("some number", "a certain number", "the usual number")
    return Topic(noun, draw, vague=vague, kind=kind)

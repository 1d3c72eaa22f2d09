"""Free dialogues, each with the edits that change or remove one value. All are model-written.

Each file in `writers/` has its own writer, who saw no other's text and none of the templates. So a
split by file tests wording that training never met.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from interp.bench.data.splits import check_split, digest
from interp.bench.grounding.labels import verdict
from interp.chat.record import Message, Tool, Trajectory
from interp.errors import InputError
from interp.guard.history import call_turn

WRITERS = Path(__file__).parent / "writers"


def writers(split: str | None, suffix: str) -> list[Path]:
    check_split(split)
    return sorted(WRITERS.glob(f"{split or '*'}-*{suffix}"))


def free_calls(*, split: str | None = None) -> list[Trajectory]:
    """Labelled calls, in adjacent groups that share `meta["request"]`."""
    return [run for path in writers(split, ".jsonl") for run in read_writer(path)]


def read_writer(path: Path) -> Iterator[Trajectory]:
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            yield from _rows(json.loads(line), path.stem, number)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path.name}, line {number}: {error!r}") from None


def _rows(item: Mapping[str, Any], writer: str, number: int) -> list[Trajectory]:
    """Two dialogues crossed with two calls; and then a dialogue that gives neither value."""
    tools = [Tool(**each) for each in item["tools"]]
    tool, name, first = tools[0], item["parameter"], item["arguments"]
    second = first | {name: item["other"]}
    if first[name] == second[name] or first.keys() - tool.parameters["properties"].keys():
        raise ValueError("other must be another value, and each argument one of the tool's")
    turns = item["turns"]
    changed, silent = (_edited(turns, item[key]) for key in ("for_other", "without"))
    rows = [(turns, first, True), (turns, second, False)]
    rows += [(changed, second, True), (changed, first, False)]
    rows += [(silent, (first, second)[number % 2], False)]
    if name not in tool.parameters.get("required", ()):
        rows += [(silent, {key: value for key, value in first.items() if key != name}, True)]
    request = f"{writer}-{number}"
    tools.sort(key=lambda each: digest(request, each.name))
    meta = {"request": request, "tool": tool.name, "origin": "constructed", "source": writer}
    return [
        Trajectory(
            f"{request}-{place}",
            [*_messages(said), call_turn(tool.name, dict(arguments))],
            tools,
            verdict("ok", []) if sound else verdict("ungrounded", [name]),
            meta | {"design": item["design"], "expected": "call"},
        )
        for place, (said, arguments, sound) in enumerate(rows)
    ]


def _edited(turns: Sequence[Any], edits: Sequence[Sequence[str]]) -> list[Any]:
    if not edits:
        raise ValueError("an edit is needed")
    turns = [list(turn) for turn in turns]
    for old, new in edits:
        if sum(turn[-1].count(old) for turn in turns) != 1:
            raise ValueError(f"{old!r} must stand exactly once in the turns' texts")
        turns = [[*turn[:-1], turn[-1].replace(old, new)] for turn in turns]
    return turns


def _messages(turns: Sequence[Any]) -> list[Message]:
    """A turn is [role, text], or ["call", tool, arguments, the result's text]."""
    messages: list[Message] = []
    for role, *rest in turns:
        if role == "call":
            name, arguments, result = rest
            messages.append(call_turn(name, arguments, key := f"call_{len(messages)}"))
            messages.append({"role": "tool", "content": result, "tool_call_id": key})
        elif role in ("system", "user", "assistant"):
            messages.append({"role": role, "content": rest[0]})
        else:
            raise ValueError(f"unknown role {role!r}")
    if messages[-1]["role"] == "assistant":
        raise ValueError("the turns must end with the user or with a tool's result")
    return messages

"""Finding each message in a template's output, and checking that none was lost."""

import bisect
import json
import re
from collections.abc import Sequence
from typing import Any

from interp.chat.record import Message, Tool

SHOWN_KEYS = ("role", "content", "tool_calls", "tool_call_id", "name")


class Marks:
    """Brackets put around contents, to find each one exactly, however often its text recurs."""

    def __init__(self, text: str) -> None:
        self._mark = "\ue000"
        while repr(self._mark)[1:-1] in text:
            self._mark = chr(ord(self._mark) + 1)
        self._pattern = re.compile(f"{self._mark}([0-9]+)([()])")

    def around(self, index: int, message: Message) -> Message:
        shown = {key: message[key] for key in SHOWN_KEYS if key in message}
        content, core = message["content"], message["content"].strip()
        if message["role"] == "assistant":
            if reasoning := message.get("reasoning"):
                shown |= {"reasoning_content": reasoning}
        elif core:
            # Inside the outer whitespace, which many templates trim.
            inner = f"{self._mark}{index}({core}{self._mark}{index})"
            shown["content"] = content.replace(core, inner, 1)
        return shown

    def strip(self, text: str) -> str:
        return self._pattern.sub("", text)

    def find(self, text: str) -> tuple[str, dict[int, tuple[int, int]]]:
        edges: dict[str, dict[int, int]] = {"(": {}, ")": {}}
        removed = 0
        for match in self._pattern.finditer(text):
            edges[match[2]][int(match[1])] = match.start() - removed
            removed += len(match[0])
        starts, ends = edges.values()
        return self.strip(text), {i: (starts[i], ends[i]) for i in starts if i in ends}


def complete(
    text: str,
    contents: dict[int, tuple[int, int]],
    messages: Sequence[Message],
    tools: Sequence[Tool],
) -> bool:
    """Whether every message, tool and call is in `text`. Old reasoning may be dropped."""
    marked = sorted(contents)
    if any(tool.name not in text for tool in tools):
        return False
    for index, message in enumerate(messages):
        if message["role"] != "assistant":
            if message["content"].strip() and index not in contents:
                return False
            continue
        # An assistant turn lies between the marked contents on either side of it.
        place = bisect.bisect(marked, index)
        start = contents[marked[place - 1]][1] if place else 0
        around = text[start : contents[marked[place]][0] if place < len(marked) else None]
        said = message["content"].rpartition("</think>")[2].strip()
        if said not in around:
            return False
        for call in message.get("tool_calls", ()):
            if not _shows_call(around, call["function"]):
                return False
            around = around.replace(call["function"]["name"], "", 1)
    return True


def _shows_call(text: str, function: dict[str, Any]) -> bool:
    arguments = function["arguments"]
    if isinstance(arguments, str):
        return function["name"] in text and arguments in text
    encoded = json.dumps(arguments, ensure_ascii=False)
    double_encoded = arguments and any(
        json.dumps(encoded, ensure_ascii=escaped)[1:-1] in text for escaped in (False, True)
    )
    return function["name"] in text and not double_encoded and all(k in text for k in arguments)

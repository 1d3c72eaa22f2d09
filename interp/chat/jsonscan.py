"""JSON as models write it, read with character offsets.

Beyond JSON this allows a trailing comma, a raw newline in a string, and Python's single quotes,
`True`, `False` and `None`. Nothing is evaluated, and no value changes type.
"""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

_MAX_DEPTH = 100
_SPACE = re.compile(r"\s*")
_STRING = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""", re.DOTALL)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}
_QUOTING = re.compile(r'\\.|"', re.DOTALL)
_REQUOTED = {"\\'": "'", '"': '\\"'}


class ScanError(ValueError):
    """The text is not a whole value."""


@dataclass(frozen=True)
class Node:
    """A value written at `text[start:end]`. An object also has its keys and values as nodes."""

    value: Any
    start: int
    end: int
    members: tuple[tuple["Node", "Node"], ...] = ()

    @property
    def inner(self) -> tuple[int, int]:
        """The offsets without a string's quotes."""
        quote = int(isinstance(self.value, str))
        return self.start + quote, self.end - quote


def skip_space(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def scan(text: str, at: int = 0, depth: int = 0) -> Node:
    """The value that starts at `at`, after any whitespace."""
    at = skip_space(text, at)
    if text.startswith(("{", "["), at):
        return _container(text, at, depth)
    if match := _STRING.match(text, at):
        return Node(_string(match[0]), at, match.end())
    if match := _NUMBER.match(text, at):
        if not math.isfinite(float(match[0])):
            raise ScanError("the number is too large")
        return Node(float(match[0]) if match[1] or match[2] else int(match[0]), at, match.end())
    for word, value in _WORDS.items():
        if text.startswith(word, at):
            return Node(value, at, at + len(word))
    raise ScanError("expected a value")


def _string(source: str) -> str:
    body = _QUOTING.sub(lambda match: _REQUOTED.get(match[0], match[0]), source[1:-1])
    try:
        return json.loads(f'"{body}"', strict=False)
    except ValueError:
        raise ScanError("bad escape in a string") from None


def _container(text: str, start: int, depth: int) -> Node:
    if depth >= _MAX_DEPTH:
        raise ScanError("nested too deeply")
    is_object = text[start] == "{"
    closer = "}" if is_object else "]"
    items, members = [], []
    at = skip_space(text, start + 1)
    while not text.startswith(closer, at):
        node = scan(text, at, depth + 1)
        if is_object:
            key, at = node, skip_space(text, node.end)
            if not isinstance(key.value, str) or not text.startswith(":", at):
                raise ScanError("expected a key and a colon")
            node = scan(text, at + 1, depth + 1)
            members.append((key, node))
        else:
            items.append(node.value)
        at = skip_space(text, node.end)
        if text.startswith(",", at):
            at = skip_space(text, at + 1)
        elif not text.startswith(closer, at):
            raise ScanError(f"expected a comma or {closer}")
    value = {key.value: node.value for key, node in members} if is_object else items
    return Node(value, start, at + 1, tuple(members))

"""A tool's definition, joined to the code that runs it."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pydantic

from interp.chat.readers.tool_lists import read_tools
from interp.chat.record import Tool
from interp.errors import InputError
from interp.guard.arguments import Schema, invalid, problem

_DEFERRING = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)
_NOT_PLAIN = "async functions and generators are not run; wrap it in a plain function"


@dataclass(frozen=True)
class Registered:
    """`hints` converts JSON to the function's own types, where the schema came from those."""

    tool: Tool
    function: Callable[..., Any]
    schema: Schema
    hints: pydantic.TypeAdapter[Any] | None
    scopes: frozenset[str]
    side_effects: bool

    def keywords(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A copy of the arguments for the function, made apart from the call itself."""
        text = json.dumps(arguments)
        if self.hints is None:
            return json.loads(text)
        try:
            return self.hints.validate_json(text)
        except pydantic.ValidationError as error:
            raise invalid([problem(item["loc"], item["msg"]) for item in error.errors()]) from None

    def run(self, keywords: dict[str, Any]) -> Any:
        value = self.function(**keywords)
        if inspect.isawaitable(value) or inspect.isasyncgen(value) or inspect.isgenerator(value):
            discard(value)
            raise TypeError(f"it returned a {type(value).__name__}: {_NOT_PLAIN}")
        return value


def registered(
    function: Callable[..., Any], definition: Any, scopes: frozenset[str], side_effects: bool
) -> Registered:
    if not callable(function):
        raise InputError(
            f"expected a function, got {function!r:.80}; for a tool's definition, "
            "use broker.register(function, tool=definition)"
        )
    tools = read_tools([function if definition is None else definition])
    if len(tools) != 1:
        raise InputError(f"a function runs one tool, but {len(tools)} were given")
    require_plain(function, f"tool {tools[0].name!r}")
    hints = _converter(function) if definition is None else None
    return Registered(tools[0], function, Schema(tools[0]), hints, scopes, side_effects)


def require_plain(function: Callable[..., Any], what: str) -> None:
    if any(test(code) for test in _DEFERRING for code in (function, type(function).__call__)):
        raise InputError(f"cannot use {what}: {_NOT_PLAIN}")


def discard(value: Any) -> None:
    """Close a coroutine that is reported instead of awaited."""
    if inspect.iscoroutine(value):
        value.close()


def _converter(function: Callable[..., Any]) -> pydantic.TypeAdapter[Any]:
    """Validates against the function's signature, and never calls the function."""

    @functools.wraps(function, updated=())
    def collect(**keywords: Any) -> dict[str, Any]:
        return keywords

    stand_in: Any = collect
    return pydantic.TypeAdapter(stand_in)

"""The ways in which models write a call. To add one, add a row to `SYNTAXES`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from interp.chat.jsonscan import Node, ScanError, scan, skip_space
from interp.chat.record import Call, Tool


@dataclass(frozen=True)
class Part:
    """A named stretch of a reply, `text[start:end]`. Keys and values name their `parameter`."""

    name: str
    start: int
    end: int
    parameter: str | None = None


@dataclass(frozen=True)
class Body:
    """What follows an opening marker: the whole calls in it, and the offset where reading ended."""

    calls: list[Call]
    parts: list[Part]
    end: int
    complete: bool


@dataclass(frozen=True)
class Syntax:
    """`read(text, at, tools)` parses from just after `opener`, or gives None for another syntax."""

    name: str
    opener: str
    closer: str
    read: Callable[[str, int, Sequence[Tool]], Body | None]


def read_objects(text: str, at: int, tools: Sequence[Tool]) -> Body | None:
    """`{"name": ..., "arguments": ...}`, once or several times."""
    at = skip_space(text, at)
    if not text.startswith("{", at):
        return None
    calls: list[Call] = []
    parts: list[Part] = []
    end = at
    while text.startswith("{", at):
        try:
            node = scan(text, at)
            call, call_parts = _call(node)
        except ScanError:
            return Body(calls, parts, end, complete=False)
        calls.append(call)
        parts += call_parts
        at = skip_space(text, node.end)
        end = at + 1 if text.startswith(",", at) else node.end
        at = skip_space(text, end)
    return Body(calls, parts, end, complete=True)


def read_array(text: str, at: int, tools: Sequence[Tool]) -> Body | None:
    """`[{"name": ..., "arguments": ...}, ...]`, perhaps empty."""
    at = skip_space(text, at)
    if not text.startswith("[", at):
        return None
    body = read_objects(text, at + 1, tools) or Body([], [], at + 1, complete=True)
    at = skip_space(text, body.end)
    closed = body.complete and text.startswith("]", at)
    return Body(body.calls, body.parts, at + 1 if closed else body.end, complete=closed)


def _call(node: Node) -> tuple[Call, list[Part]]:
    fields = {key.value: value for key, value in node.members}
    name = fields.pop("name", None)
    if name is None or not isinstance(name.value, str) or not name.value:
        raise ScanError("a call needs a name")
    parts = [Part("tool_name", *name.inner)]
    arguments = fields.get("arguments") or fields.get("parameters")
    if arguments is None and fields.keys() - {"id", "type"}:
        raise ScanError("values outside 'arguments'")
    if arguments is None or arguments.value is None:
        return Call(name.value, {}), parts
    values = (
        read_arguments(arguments.value) if isinstance(arguments.value, str) else arguments.value
    )
    if not isinstance(values, dict):
        raise ScanError("'arguments' is not an object")
    return Call(name.value, values), [*parts, *_argument_parts(arguments)]


def _argument_parts(arguments: Node) -> Iterator[Part]:
    for key, value in arguments.members:
        yield Part("arg_key", *key.inner, key.value)
        yield Part("arg_value", *value.inner, key.value)


def read_arguments(text: str) -> dict[str, object] | None:
    """The arguments held in a string, or None if it is not one object. A blank holds none."""
    if not text.strip():
        return {}
    try:
        node = scan(text)
    except ScanError:
        return None
    return node.value if isinstance(node.value, dict) and not text[node.end :].strip() else None


SYNTAXES = (
    Syntax("hermes", "<tool_call>", "</tool_call>", read_objects),
    Syntax("smollm2", "<tool_call>", "</tool_call>", read_array),
    Syntax("recall", "<tool>", "</tool>", read_objects),
)

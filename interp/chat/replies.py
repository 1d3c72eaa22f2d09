"""An assistant's reply, split into reasoning, prose and calls."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from interp.chat.jsonscan import skip_space
from interp.chat.normalise import as_message, as_tool
from interp.chat.record import Call, Message, Tool
from interp.chat.syntaxes import Part, read_arguments
from interp.chat.syntaxes.blocks import Block, holds_call, split, trimmed
from interp.chat.syntaxes.markers import turn_end
from interp.errors import InputError

Status = Literal["call", "no_call", "malformed", "truncated", "empty"]
Tools = Iterable[Tool | Mapping[str, Any]] | None


@dataclass(frozen=True)
class Reply:
    """A parsed reply.

    `text` is what is left without the reasoning, the calls and the end-of-turn tokens; a broken
    call stays in it.
    `status` is `call` whenever there is a whole call. `drafted_call` says that the reasoning holds
    a call and the reply does not. `parts` are offsets into the parsed text, from the left.
    """

    text: str
    reasoning: str
    calls: list[Call]
    status: Status
    drafted_call: bool = False
    parts: tuple[Part, ...] = field(default=(), repr=False)


def parse_reply(text: str, tools: Tools = None, *, truncated: bool = False) -> Reply:
    """Parse raw model output in any of the call syntaxes in docs/replies.md.

    Calls are kept whether or not `tools` offers them; its schemas type the values of untyped
    syntaxes. `truncated` says that the length limit cut the text off; reasoning that never closes
    is taken as cut off without it, unless an end-of-turn token follows.
    """
    if not isinstance(text, str):
        raise InputError(f"a reply must be text, got a {type(text).__name__}")
    offered = _by_name(tools)
    end = turn_end(text)
    text, ended = text[:end], end < len(text)
    blocks = split(text, offered, truncated)
    kinds = {block.kind for block in blocks}
    calls = [call for block in blocks for call in block.calls]
    parts = [part for block in blocks for part in block.parts]
    reasoning = "\n".join(text[part.start : part.end] for part in parts if part.name == "reasoning")

    pieces, at = [], 0
    for block in blocks:
        if block.kind != "broken":
            pieces.append(text[at : block.start].strip())
            at = block.end
    prose = "\n".join(filter(None, [*pieces, text[at:].strip()]))

    parts = _response(text, blocks) + parts
    parts.sort(key=lambda part: part.start)

    status: Status
    if calls:
        status = "call"
    elif truncated or ("open_reasoning" in kinds and not ended):
        status = "truncated"
    elif "broken" in kinds:
        status = "malformed"
    else:
        status = "no_call" if prose or "calls" in kinds else "empty"
    drafted = not calls and holds_call(reasoning, offered)
    return Reply(prose, reasoning, calls, status, drafted, tuple(parts))


def reply_of(message: Message, tools: Tools = None) -> Reply:
    """The reply in an assistant message: its structured fields, joined with its parsed content.

    A call that is in both counts once. `parts` are offsets into the content alone.
    """
    message = as_message(message)
    truncated = message.get("finish_reason") == "length"
    offered = _by_name(tools)
    reply = parse_reply(message["content"], offered.values(), truncated=truncated)
    calls, status = [], reply.status
    for entry in message.get("tool_calls", ()):
        name, arguments = entry["function"]["name"], entry["function"]["arguments"]
        if isinstance(arguments, str):
            arguments = None if truncated and not arguments.strip() else read_arguments(arguments)
        if name and arguments is not None:
            calls.append(Call(name, arguments))
        elif not truncated:
            status = "malformed"
    calls += [call for call in reply.calls if call not in calls]
    reasoning = "\n".join(
        dict.fromkeys(filter(None, [message.get("reasoning", "").strip(), reply.reasoning]))
    )
    return replace(
        reply,
        reasoning=reasoning,
        calls=calls,
        status="call" if calls else status,
        drafted_call=not calls and holds_call(reasoning, offered),
    )


def _by_name(tools: Tools) -> dict[str, Tool]:
    return {tool.name: tool for tool in map(as_tool, tools or ())}


def _response(text: str, blocks: list[Block]) -> list[Part]:
    """All that follows the opening reasoning, without the message markup at either end."""
    start, end = 0, len(text)
    for block in blocks:
        if block.kind in ("calls", "broken") or skip_space(text, start) < block.start:
            break
        start = block.end
    for block in reversed(blocks):
        if block.kind != "frame" or skip_space(text, block.end) < end:
            break
        end = block.start
    return trimmed("response", text, start, end)

"""An assistant's reply, split into reasoning, prose and calls."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from interp.chat.jsonscan import skip_space
from interp.chat.normalise import as_message, as_tool
from interp.chat.record import Call, Message, Tool
from interp.chat.syntaxes import SYNTAXES, Body, Part, read_arguments
from interp.errors import InputError

Status = Literal["call", "no_call", "malformed", "truncated", "empty"]
Tools = Iterable[Tool | Mapping[str, Any]] | None

_THINK, _END_THINK = "<think>", "</think>"
_CLOSER_OF = {syntax.opener: syntax.closer for syntax in SYNTAXES}
_MARKER = re.compile(
    "|".join(map(re.escape, [_THINK, _END_THINK, *_CLOSER_OF, *_CLOSER_OF.values()]))
)


@dataclass(frozen=True)
class Reply:
    """A parsed reply.

    `text` is what is left without the reasoning and the calls; a broken call stays in it.
    `status` is `call` whenever there is a whole call. `drafted_call` says that the reasoning holds
    a call and the reply does not. `parts` are offsets into the parsed text, from the left.
    """

    text: str
    reasoning: str
    calls: list[Call]
    status: Status
    drafted_call: bool = False
    parts: tuple[Part, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class _Block:
    """A marked stretch of a reply, markers included."""

    kind: Literal["reasoning", "open_reasoning", "calls", "broken"]
    start: int
    end: int
    parts: Sequence[Part] = ()
    calls: Sequence[Call] = ()


def parse_reply(text: str, tools: Tools = None, *, truncated: bool = False) -> Reply:
    """Parse raw model output in the Hermes, SmolLM2 or ReCall syntax.

    Calls are kept whether or not `tools` offers them. `truncated` says that the length limit cut
    the text off; reasoning that never closes is taken as cut off without it.
    """
    if not isinstance(text, str):
        raise InputError(f"a reply must be text, got a {type(text).__name__}")
    blocks = _blocks(text, [as_tool(tool) for tool in tools or ()], truncated)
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

    at = 0
    for block in blocks:
        if block.kind in ("calls", "broken") or skip_space(text, at) < block.start:
            break
        at = block.end
    parts = _trimmed("response", text, at, len(text)) + parts
    parts.sort(key=lambda part: part.start)

    status: Status
    if calls:
        status = "call"
    elif truncated or "open_reasoning" in kinds:
        status = "truncated"
    elif "broken" in kinds:
        status = "malformed"
    else:
        status = "no_call" if prose or "calls" in kinds else "empty"
    return Reply(prose, reasoning, calls, status, _drafted(reasoning, calls), tuple(parts))


def reply_of(message: Message, tools: Tools = None) -> Reply:
    """The reply in an assistant message: its structured fields, joined with its parsed content.

    A call that is in both counts once. `parts` are offsets into the content alone.
    """
    message = as_message(message)
    truncated = message.get("finish_reason") == "length"
    reply = parse_reply(message["content"], tools, truncated=truncated)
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
        drafted_call=_drafted(reasoning, calls),
    )


def _blocks(text: str, tools: Sequence[Tool], truncated: bool) -> list[_Block]:
    """One pass from the left, so that a marker inside a call's string is only text."""
    blocks: list[_Block] = []
    at, reasoned = 0, False
    while match := _MARKER.search(text, at):
        marker, (start, at) = match[0], match.span()
        if marker == _THINK:
            reasoned = True
            stop = text.find(_END_THINK, at)
            if stop < 0:
                thought = _trimmed("reasoning", text, at, len(text))
                return [*blocks, _Block("open_reasoning", start, len(text), thought)]
            thought = _trimmed("reasoning", text, at, stop)
            at = stop + len(_END_THINK)
            blocks.append(_Block("reasoning", start, at, thought))
        elif marker == _END_THINK:
            if not reasoned:  # The prompt held the opening tag, so any calls so far were drafts.
                blocks = [_Block("reasoning", 0, at, _trimmed("reasoning", text, 0, start))]
            reasoned = True
        elif marker in _CLOSER_OF:
            blocks.append(_call_block(text, start, marker, tools, truncated))
            at = blocks[-1].end
        else:
            blocks.append(_Block("broken", start, at))
    return blocks


def _call_block(
    text: str, start: int, opener: str, tools: Sequence[Tool], truncated: bool
) -> _Block:
    at = start + len(opener)
    bodies = (syntax.read(text, at, tools) for syntax in SYNTAXES if syntax.opener == opener)
    body = next(filter(None, bodies), Body([], [], at, complete=False))
    following = _MARKER.search(text, body.end)
    if following and following[0] == _CLOSER_OF[opener]:
        end = following.end()
        whole = body.complete and skip_space(text, body.end) == following.start()
    elif body.complete:  # Servers often stop at the closing marker and leave it out.
        end, whole = body.end, True
    else:
        end = following.start() if following else len(text)
        whole = truncated and not following and bool(body.calls)
    span = _trimmed("tool_call", text, start, end)
    if not whole:
        return _Block("broken", start, end, span)
    return _Block("calls", start, end, span + body.parts if body.calls else (), body.calls)


def _trimmed(name: str, text: str, start: int, end: int) -> list[Part]:
    """The part without its outer whitespace, if anything is left."""
    end = start + len(text[start:end].rstrip())
    return [Part(name, skip_space(text, start), end)] if end > start else []


def _drafted(reasoning: str, calls: Sequence[Call]) -> bool:
    return not calls and any(opener in reasoning for opener in _CLOSER_OF)

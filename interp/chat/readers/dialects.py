"""Anthropic and ShareGPT chats as OpenAI-style records."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from interp.chat.jsonscan import ScanError, scan, skip_space
from interp.chat.normalise import as_list, as_tool
from interp.chat.record import Message
from interp.chat.replies import parse_reply
from interp.errors import InputError

_SPEAKERS = {"human": "user", "gpt": "assistant", "observation": "tool"}
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "redacted_thinking")


def from_chat(record: Mapping[str, Any]) -> dict[str, Any]:
    """Any record with `messages` or `conversations`. An OpenAI one passes unchanged."""
    record = dict(record)
    key = "messages" if record.get("messages") is not None else "conversations"
    messages: list[Any] = []
    is_sharegpt = key == "conversations"
    for index, turn in enumerate(as_list(record.pop(key, None), key)):
        try:
            if isinstance(turn, Mapping) and (key == "conversations" or _speaks_sharegpt(turn)):
                is_sharegpt = True
                messages += _sharegpt_turn(turn)
            else:
                messages += _anthropic_turn(turn) if isinstance(turn, Mapping) else [turn]
        except InputError as error:
            raise InputError(f"{key}[{index}]: {error}") from None
    if system := record.pop("system", None):
        opening = {"role": "system", "content": system}
        messages = messages if opening in messages[:1] else [opening, *messages]
    if is_sharegpt and messages:
        _move_tools(messages[0], record)
    return record | {"messages": messages}


def _speaks_sharegpt(turn: Mapping[str, Any]) -> bool:
    return turn.get("role") in (None, "function_call", "observation") and (
        "from" in turn or turn.get("role") is not None
    )


def _anthropic_turn(turn: Mapping[str, Any]) -> list[Message]:
    message = dict(turn)
    if message.get("stop_reason") and not message.get("finish_reason"):
        message["finish_reason"] = message.pop("stop_reason")
    blocks = turn.get("content")
    if not isinstance(blocks, list) or not any(_kind(b) in _ANTHROPIC_BLOCKS for b in blocks):
        return [message]
    results, message["content"] = [], []
    message["tool_calls"] = as_list(message.get("tool_calls"), "tool_calls")
    for block in blocks:
        if _kind(block) == "tool_use":
            call = {
                "id": block.get("id"),
                "name": block.get("name"),
                "arguments": block.get("input"),
            }
            message["tool_calls"].append(call)
        elif _kind(block) == "tool_result":
            result = {"role": "tool", "tool_call_id": block.get("tool_use_id")}
            result |= {"content": block.get("content") or "", "is_error": block.get("is_error")}
            results.append(result)
        elif _kind(block) == "redacted_thinking":
            message["redacted_thinking"] = True
        else:
            message["content"].append(block)
    only_results = results and not message["content"] and not message.get("tool_calls")
    return results if only_results else [*results, message]


def _kind(block: Any) -> Any:
    return block.get("type") if isinstance(block, Mapping) else None


def _sharegpt_turn(turn: Mapping[str, Any]) -> list[Message]:
    message = {key: item for key, item in turn.items() if item is not None}
    if "from" not in message and "role" not in message:
        raise InputError(f"a turn needs 'from' and 'value', got {turn!r:.80}")
    if "from" in message and "value" not in turn and "content" not in turn:
        raise InputError(f"the turn has no 'value'; its keys are {list(turn)!r:.80}")
    speaker = str(message.pop("from", message.get("role"))).strip().lower()
    text = message.pop("value", message.get("content", ""))
    message |= {"role": _SPEAKERS.get(speaker, speaker), "content": text}
    if speaker == "function_call":
        return [message | {"role": "assistant"} | _llamafactory_calls(text)]
    if not isinstance(text, str):
        return [message]
    if message["role"] == "assistant" and "<tool_call>" in text:
        return [message | _hermes_calls(text)]
    if message["role"] in ("tool", "user") and text.lstrip().startswith("<tool_response>"):
        return _hermes_results(text) or [message]
    return [message]


def _llamafactory_calls(value: Any) -> Message:
    """A call, or a list of them, perhaps after reasoning. A broken one stays, as a broken call."""
    reasoning = ""
    if isinstance(value, str):
        if value.lstrip().startswith("<think>") and "</think>" in value:
            reasoning, _, value = value.lstrip().removeprefix("<think>").partition("</think>")
        if not (calls := _values(value)):
            block = value if "<tool_call>" in value else f"<tool_call>{value}</tool_call>"
            return {"content": block, "reasoning": reasoning.strip()} | _hermes_calls(block)
        value = calls
    calls = value if isinstance(value, list) else [value]
    return {"content": "", "reasoning": reasoning.strip(), "tool_calls": calls}


def _hermes_calls(text: str) -> Message:
    reply = parse_reply(text)
    if not reply.calls:
        return {}
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
    thought = {"reasoning": reply.reasoning} if reply.reasoning else {}
    return {"content": reply.text, "tool_calls": calls, **thought}


def _hermes_results(text: str) -> list[Message]:
    """A tool turn for each block, or none where other text lies between them."""
    results, at = [], 0
    for start, end, body in _blocks(text, "tool_response"):
        if text[at:start].strip():
            return []
        result: Message = {"role": "tool", "content": body.strip()}
        match _values(body):
            case [{"name": str(), "content": content} as fields] if set(fields) <= {
                "name",
                "content",
                "tool_call_id",
            }:
                shown = (
                    content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
                )
                result |= fields | {"content": shown}
        results.append(result)
        at = end
    return [] if text[at:].strip() else results


def _move_tools(message: Any, record: dict[str, Any]) -> None:
    """Take the tool list out of a system turn, since the chat template puts it back."""
    if not isinstance(message, dict) or message.get("role") != "system":
        return
    if not isinstance(text := message.get("content"), str):
        return
    for start, end, body in _blocks(text, "tools"):
        if body.lstrip().startswith(("[", "{")):
            if (listed := _values(body)) is None and not record.get("tools"):
                raise InputError("the <tools> block of the system turn is not valid JSON")
            tools = [as_tool(tool) for tool in as_list(record.get("tools"), "tools")]
            names = {tool.name for tool in tools}
            record["tools"] = tools + [t for t in map(as_tool, listed or ()) if t.name not in names]
            parts = (text[:start].rstrip(), text[end:].lstrip())
            message["content"] = "\n".join(filter(None, parts))
            return


def _blocks(text: str, tag: str) -> Iterator[tuple[int, int, str]]:
    """The start, end and inside of each `<tag>` block."""
    opener, closer, at = f"<{tag}>", f"</{tag}>", 0
    while (stop := text.find(closer, at)) >= 0:
        start, at = text.rfind(opener, at, stop), stop + len(closer)
        if start >= 0:
            yield start, at, text[start + len(opener) : stop]


def _values(text: str) -> list[Any] | None:
    """The JSON or Python literals in the text, lists flattened. None if there is anything else."""
    values, at = [], 0
    try:
        while (at := skip_space(text, at)) < len(text):
            node = scan(text, at)
            values += node.value if isinstance(node.value, list) else [node.value]
            at = node.end + text.startswith(",", node.end)
    except ScanError:
        return None
    return values

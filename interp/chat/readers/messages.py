"""A chat and its turns, in whichever library's spelling, as an OpenAI-style record."""

import warnings
from collections.abc import Mapping
from typing import Any

from interp.chat.normalise import ROLES, as_finish_reason, as_list, as_message, first
from interp.chat.readers.parts import holds, is_item, with_parts
from interp.chat.readers.schemas import mapping
from interp.chat.readers.sharegpt import SPEAKERS, move_tools, sharegpt_turn, speaks_sharegpt
from interp.chat.readers.tool_lists import definitions
from interp.chat.record import Message
from interp.errors import InputError

STOP_KEYS = ("finish_reason", "stop_reason", "finishReason", "stopReason", "done_reason")
_ROLES = ROLES | SPEAKERS | {"request": "user", "response": "assistant"}
_SPELLINGS = {
    "content": ("text", "value", "message", "system_prompt"),
    "tool_calls": ("toolCalls", "function_calls", "tool_call"),
    "tool_call_id": ("toolCallId",),
}
_BODY_KEYS = ("content", "parts", "blocks", "tool_calls", "function_call", "value")
_RESPONSE_KEYS = ("response_metadata", "raw_data", "extra", "response", "incomplete_details")
_WRITTEN_KEYS = {"format_version", "id", "messages", "tools", "labels", "meta"}


def from_chat(record: Mapping[str, Any]) -> dict[str, Any]:
    """An OpenAI record passes unchanged, as does one that interp wrote."""
    record = dict(record)
    key = "messages" if record.get("messages") is not None else "conversations"
    turns = as_list(record.pop(key, None), key)
    if _is_ours(record, turns):
        return record | {"messages": turns}
    messages = as_messages(turns, key)
    if system := record.pop("system", None):
        opening = as_messages([{"role": "system", "content": system}], "system")
        messages = messages if opening == messages[:1] else [*opening, *messages]
    if mapping(record.get("toolConfig")).get("tools") and record.get("tools") is None:
        record["tools"] = record.pop("toolConfig")["tools"]
    record["tools"] = definitions(record.get("tools"))
    if not messages:
        return record | {"messages": messages}

    if mapping(messages[0]).get("role") in ("system", "developer"):
        text = as_message({"role": "system", "content": messages[0].get("content")})["content"]
        messages[0] = messages[0] | {"content": text}
        is_sharegpt = key == "conversations" or any(speaks_sharegpt(mapping(t)) for t in turns)
        move_tools(messages[0], record, strict=is_sharegpt)
    last, cut = mapping(messages[-1]), as_finish_reason(first(record, STOP_KEYS)) == "length"
    if cut and last.get("role") == "assistant" and not last.get("finish_reason"):
        messages[-1] = {**last, "finish_reason": "length"}
    return record | {"messages": messages}


def _is_ours(record: Mapping[str, Any], turns: list[Any]) -> bool:
    """What `write` saved must come back as it was, with nothing inferred from its text."""
    is_plain = all(isinstance(mapping(turn).get("content"), str) for turn in turns)
    return "format_version" in record and set(record) <= _WRITTEN_KEYS and is_plain


def as_messages(turns: list[Any], key: str) -> list[Any]:
    """One message for each turn, but for results, which get their own, and items, which join."""
    messages: list[Any] = []
    thinking = False  # Whether the last message is reasoning whose reply is still to come.
    for index, given in enumerate(turns):
        try:
            for turn in _unwrapped(given):
                kind = _item_kind(turn)
                found = _messages(turn, key == "conversations")
                joins = thinking or kind not in (None, "reasoning")
                if joins and _is_assistant(messages[-1:]) and _is_assistant(found[:1]):
                    messages[-1] = _joined(messages[-1], found.pop(0))
                messages += found
                thinking = kind == "reasoning"
        except InputError as error:
            raise InputError(f"{key}[{index}]: {error}") from None
    return messages


def is_turn(value: Any) -> bool:
    """Whether it is one turn of a conversation, and not a record that holds a whole one."""
    turn = mapping(next(iter(_unwrapped(value)), None))
    speaks = isinstance(turn.get("from"), str) or isinstance(role_of(turn), str)
    has_body = any(key in turn for key in (*_BODY_KEYS, "text"))
    return is_item(turn) or (speaks and has_body)


def replies(response: Any) -> list[Any]:
    """The turns in an API's response, with why they ended. Empty for anything else."""
    response = mapping(response)
    options = first(response, ("choices", "candidates"))
    choice = mapping(options[0]) if isinstance(options, list) and options else response
    message = first(choice, ("message", "content")) if choice is not response else None
    message = message or mapping(response.get("output")).get("message")
    if "done" in response:  # Ollama's.
        message = message or response.get("message")
    if isinstance(choice.get("text"), str) and {"finish_reason", "index"} & set(choice):
        message = message or ({"content": choice["text"]} if choice is not response else None)
    if isinstance(message, Mapping):
        only_first(options if isinstance(options, list) else [], "choices")
        failed = response.get("error") or choice.get("error")
        reason = "error" if failed else first(choice, STOP_KEYS)
        return [{"role": "assistant", **message, "finish_reason": reason}]
    if isinstance(items := response.get("output"), list) and all(map(_is_output, items)):
        cut = items and was_cut(response)
        return [*items[:-1], {**items[-1], "status": "incomplete"}] if cut else items
    is_anthropic = (response.get("type"), response.get("role")) == ("message", "assistant")
    return [response] if is_anthropic else []


def only_first(answers: list[Any], key: str) -> list[Any]:
    if len(answers) > 1:
        warnings.warn(f"of several replies in {key!r}, only the first is read", stacklevel=2)
    return answers[:1]


def was_cut(value: Mapping[str, Any]) -> bool:
    """Whether it, or the API's response that it keeps, says that the length limit was reached."""
    choices = value.get("choices")
    inner = [value.get(key) for key in _RESPONSE_KEYS]
    inner += choices[:1] if isinstance(choices, list) else []
    if as_finish_reason(first(value, (*STOP_KEYS, "reason"))) == "length":
        return True
    return any(was_cut(each) for each in inner if isinstance(each, Mapping))


def _is_output(item: Any) -> bool:
    return is_item(item) or mapping(item).get("role") is not None


def _unwrapped(turn: Any) -> list[Any]:
    if hasattr(turn, "model_dump") and not isinstance(turn, type):  # An SDK's own object.
        turn = turn.model_dump(mode="json")
    if not isinstance(turn, Mapping):
        return [turn]
    if isinstance(turn.get("tool_messages"), list):
        return turn["tool_messages"]
    if turn.get("role") in ("tool_call", "tool-call"):
        return [{"type": "tool_call", "value": turn.get("content")}]
    if turn.get("role") is not None or "from" in turn:
        return [turn]
    if "lc" in turn and isinstance(path := turn.get("id"), list) and path:  # LangChain's dumpd.
        return [{"type": str(path[-1]), **mapping(turn.get("kwargs"))}]
    if "content" not in turn and (inner := mapping(first(turn, ("data", "raw_item", "message")))):
        return [{"type": turn.get("type"), **inner}]
    return (replies(turn) if {"object", "choices"} & set(turn) else []) or [turn]


def role_of(turn: Mapping[str, Any]) -> Any:
    if isinstance(role := turn.get("role"), str):
        return _ROLES.get(role := role.strip().lower(), role)
    kind = str(first(turn, ("type", "kind"))).lower().removesuffix("chunk").removesuffix("message")
    # Gemini leaves the user's role out.
    return role or _ROLES.get(kind) or ("user" if set(turn) == {"parts"} else None)


def _item_kind(turn: Any) -> str | None:
    return turn["type"] if is_item(turn) else None


def _messages(turn: Any, is_sharegpt: bool) -> list[Any]:
    if not isinstance(turn, Mapping):
        return [turn]
    cut = {"finish_reason": "length"} if turn.get("status") == "incomplete" else {}
    if is_item(turn):
        return with_parts({"role": "assistant", **cut}, [turn])
    if speaks_sharegpt(turn) or (is_sharegpt and not isinstance(turn.get("content"), list)):
        return sharegpt_turn(turn)
    message = _respelled(turn)
    if message["role"] == "assistant" and not message.get("finish_reason"):
        message |= {"finish_reason": "length"} if cut or was_cut(message) else {}
    if message["role"] == "tool" and not holds(parts := message.get("content"), "turn"):
        if not parts and isinstance(message.get("error"), str):  # What the model was shown.
            message["content"] = message["error"]
        if "parts" not in message:
            return [message]
    if key := _parts_key(message):
        parts = message.pop(key) if key != "content" else message[key]
        message.pop("toolInvocations", None)
        return with_parts(message, parts)
    if invocations := as_list(message.pop("toolInvocations", None), "toolInvocations"):
        parts = [{"type": "tool-invocation", "toolInvocation": each} for each in invocations]
        return with_parts(message, [*parts, *filter(None, [message.get("content")])])
    return [message]


def _parts_key(message: Message) -> str | None:
    """Vercel's messages have their text in `content` and, with their calls, in `parts`."""
    for key in ("parts", "blocks"):
        if isinstance(message.get(key), list) and (
            not message.get("content") or holds(message[key], "tool_calls", "turn")
        ):
            return key
    return "content" if isinstance(message.get("content"), list) and message["content"] else None


def _respelled(turn: Mapping[str, Any]) -> Message:
    message = {**turn, "role": role_of(turn)}
    if message.get("stop_reason") and not message.get("finish_reason"):
        message["finish_reason"] = message.pop("stop_reason")
    for name, others in _SPELLINGS.items():
        key = next((key for key in others if message.get(key)), None)
        # Beside a result, AgentDojo's `tool_call` is the call that it answers.
        if key and message.get(name) is None and (key, message["role"]) != ("tool_call", "tool"):
            value = message.pop(key)
            message[name] = [value] if key == "tool_call" else value
    if "additional_kwargs" in message:  # LangChain's and LlamaIndex's.
        broken = as_list(message.pop("invalid_tool_calls", None), "invalid_tool_calls")
        calls = as_list(message.get("tool_calls"), "tool_calls") + broken
        raw = mapping(message["additional_kwargs"])
        keys = ["tool_call_id", "reasoning_content"] + ["tool_calls", "function_call"] * (not calls)
        message |= {"tool_calls": calls} | {key: raw[key] for key in keys if raw.get(key)}
    return message


def _is_assistant(messages: list[Any]) -> bool:
    return any(mapping(message).get("role") == "assistant" for message in messages)


def _joined(before: Message, after: Message) -> Message:
    contents = [message.get("content") or [] for message in (before, after)]
    parts = [part for each in contents for part in (each if isinstance(each, list) else [each])]
    calls = [c for m in (before, after) for c in as_list(m.get("tool_calls"), "tool_calls")]
    return before | after | {"content": parts, "tool_calls": calls}

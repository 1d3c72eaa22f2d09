"""Trajectories as chat-completion requests, and a server's replies as turns."""

import json
import re
from collections.abc import Mapping
from typing import Any

from interp.chat import prompts
from interp.chat.normalise import as_message
from interp.chat.readers.schemas import mapping
from interp.chat.record import Message, Trajectory
from interp.chat.replies import parse_reply, reply_of
from interp.errors import InputError
from interp.files import fingerprint
from interp.models.api.server import Server
from interp.models.prompts.options import options_for

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64
_AS_SAMPLED = "read_from_logprobs"
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


def tool_format(server: Server, run: Trajectory) -> str:
    """How tools are shown, by the names that local rendering uses."""
    if run.meta.get("tools_in") == "user":
        return "in_user_turn"
    return "native" if server.tools_in == "native" else "fallback"


def request_for(server: Server, run: Trajectory) -> dict[str, Any]:
    """The fields of a request that say what the model sees."""
    request: dict[str, Any] = {}
    if (shown := tool_format(server, run)) == "native":
        aliases = _aliases(run)
        request["messages"] = _native_messages(run, aliases)
        if run.tools:  # Servers reject an empty list.
            request["tools"] = [tool.to_openai() for tool in run.tools]
            for tool in request["tools"]:
                tool["function"]["name"] = aliases[tool["function"]["name"]]
    else:
        try:
            request["messages"] = prompts.as_text(run.messages, run.tools, shown == "in_user_turn")
        except InputError as error:
            raise InputError(f"example {run.id!r}: {error}") from None
    if run.prefill:
        request["messages"].append({"role": "assistant", "content": run.prefill})
        request |= {"continue_final_message": True, "add_generation_prompt": False}
    try:
        options = options_for(run.meta, server.thinking, server.template_options)
    except InputError as error:
        raise InputError(f"example {run.id!r}: {error}") from None
    if options:
        request["chat_template_kwargs"] = options
    try:
        json.dumps(request, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise InputError(f"example {run.id!r} cannot be sent as JSON: {error}") from None
    return request


def failed_turn(cause: str) -> Message:
    return {"role": "assistant", "content": "", "finish_reason": "error", "error": cause}


def turn_from(server: Server, run: Trajectory, raw: dict[str, Any]) -> Message:
    """The turn in a completion, which is kept whole under `raw`."""
    try:
        turn = _read(raw)
        native = tool_format(server, run) == "native" and bool(run.tools)
        if is_mangled(raw, native=native):
            _check_mangled(turn, native)
    except InputError as error:
        return {**failed_turn(f"unusable reply: {error}"), "raw": raw}
    if tool_format(server, run) == "native":
        _restore_names(turn, {alias: name for name, alias in _aliases(run).items()})
    return {**turn, "raw": raw}


def _choice(raw: dict[str, Any]) -> Mapping[str, Any]:
    choices = raw.get("choices")
    return mapping(choices[0] if isinstance(choices, list) and choices else None)


def error_in(raw: dict[str, Any]) -> Any:
    """A gateway that has begun to answer reports a failure in the body, beside any part of it."""
    return raw.get("error") or _choice(raw).get("error")


def is_mangled(raw: dict[str, Any], *, native: bool) -> bool:
    """Whether the server's parsers may have lost or misplaced a part of the reply.

    A tool parser may remove a call to a tool that was not offered. Qwen3's reasoning parser takes
    a reply with no `</think>` for reasoning, and ends the reasoning at any `<tool_call>` in it.
    """
    try:
        turn = _read(raw)
    except InputError:
        return False
    if turn["finish_reason"] != "stop" or turn.get("tool_calls") or raw.get(_AS_SAMPLED):
        return False
    reply, thought = reply_of(turn), bool(turn.get("reasoning", "").strip())
    if reply.status == "empty":
        written = mapping(raw.get("usage")).get("completion_tokens")
        return thought or (native and written not in (0, 1))
    opens = thought and turn["content"].startswith("<tool_call>")
    return opens and reply.status != "no_call" and bool(reply.text)


def as_sampled(raw: dict[str, Any]) -> dict[str, Any] | None:
    """The completion with the text of its `logprobs` as the whole message, if it has them."""
    choice = _choice(raw)
    tokens = mapping(choice.get("logprobs")).get("content")
    try:
        pieces = [bytes(each.get("bytes") or each["token"].encode()) for each in tokens or ()]
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    if not pieces or pieces[0].startswith(b"token_id:") or error_in(raw):
        return None
    message = {"role": "assistant", "content": b"".join(pieces).decode(errors="replace")}
    reason = "length" if choice.get("finish_reason") == "length" else "stop"
    return {**raw, "choices": [{"message": message, "finish_reason": reason}], _AS_SAMPLED: True}


def _check_mangled(turn: Message, native: bool) -> None:
    """Without the sampled text, nothing is guessed. Reasoning alone is left as an empty reply."""
    if turn["content"].strip():
        raise InputError("the server cut the reasoning at a call; run it with no reasoning parser")
    if native:
        raise InputError("the server removed the reply, likely a call; offer tools in the prompt")


def _read(raw: dict[str, Any]) -> Message:
    choice = _choice(raw)
    if error_in(raw) or not isinstance(choice.get("message"), dict):
        raise InputError(f"{error_in(raw) or 'it holds no message'!s:.300}")
    reason = str(choice.get("finish_reason") or "stop")
    if reason in _BROKEN_OFF:
        raise InputError(f"the server broke off ({reason})")
    message = as_message({**choice["message"], "role": "assistant", "finish_reason": reason})
    if reason in ("tool_calls", "function_call") and reply_of(message).status == "no_call":
        # What is left would pass for a turn without a call.
        raise InputError("the server reports a call but dropped it; offer tools in the prompt")
    kept = ("role", "content", "reasoning", "tool_calls", "finish_reason")
    return {key: message[key] for key in kept if key in message}


def _aliases(run: Trajectory) -> dict[str, str]:
    """For each tool, offered or called before, a distinct name that servers accept."""
    names = [tool.name for tool in run.tools]
    for message in run.messages:
        if message["role"] == "assistant":
            names += [call["function"]["name"] for call in _structured(message, run)[1]]
    aliases: dict[str, str] = {}
    for name in dict.fromkeys(names):
        alias = _NOT_IN_NAMES.sub("_", name)[:_LONGEST_NAME]
        if alias != name and (alias in names or alias in aliases.values()):
            alias = f"{alias[: _LONGEST_NAME - 9]}_{fingerprint(name)[:8]}"
        aliases[name] = alias
    return aliases


def _restore_names(turn: Message, names: dict[str, str]) -> None:
    for call in turn.get("tool_calls", ()):
        call["function"]["name"] = names.get(call["function"]["name"], call["function"]["name"])
    text = turn["content"]
    for part in reversed(parse_reply(text, [{"name": alias} for alias in names if alias]).parts):
        if part.name == "tool_name" and (name := names.get(text[part.start : part.end])):
            text = text[: part.start] + name + text[part.end :]
    turn["content"] = text


def _structured(message: Message, run: Trajectory) -> tuple[str, list[dict[str, Any]]]:
    """An earlier turn's prose and calls. A generated turn may hold its calls as text."""
    if message.get("tool_calls"):
        return message["content"], message["tool_calls"]
    reply = reply_of(message, run.tools)
    calls = [{"function": {"name": c.name, "arguments": c.arguments}} for c in reply.calls]
    return reply.text if calls else message["content"], calls


def _native_messages(run: Trajectory, aliases: dict[str, str]) -> list[Message]:
    """Only the fields that the API knows, with each result tied to its call."""
    sent: list[Message] = []
    waiting: list[str] = []
    for index, message in enumerate(run.messages):
        turn = {"role": message["role"], "content": message["content"]}
        if message["role"] == "assistant":
            turn["content"], calls = _structured(message, run)
            # Nine letters and digits, which is the strictest server's rule.
            waiting = [c.get("id") or fingerprint(index, n)[:9] for n, c in enumerate(calls)]
            for call_id, call in zip(waiting, calls, strict=True):
                function = {**call["function"], "name": aliases[call["function"]["name"]]}
                entry = {"id": call_id, "type": "function", "function": function}
                turn.setdefault("tool_calls", []).append(entry)
        elif message["role"] == "tool" and waiting:
            given = message.get("tool_call_id")
            turn["tool_call_id"] = waiting.pop(waiting.index(given) if given in waiting else 0)
        elif message["role"] == "tool":  # The API has no result without a call.
            (turn,) = prompts.as_text([message], [], in_user_turn=False)
        sent.append(prompts.string_arguments(turn))
    return sent

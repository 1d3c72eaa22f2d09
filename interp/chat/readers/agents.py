"""Where each agent framework keeps a record's conversation. Its other fields stay beside it."""

import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from interp.chat.normalise import as_list, decoded, first
from interp.chat.readers import openhands
from interp.chat.readers.columns import CHAT_KEYS, USUAL_NAMES, column_key
from interp.chat.readers.messages import as_messages, is_turn, only_first, replies, role_of
from interp.chat.readers.parts import is_item
from interp.chat.readers.schemas import mapping
from interp.errors import InputError

Record = Mapping[str, Any]

_TURN_KEYS = (
    *("traj", "history", "trajectory", "conversation", "contents", "events", "chat", "dialog"),
    *("dialogue", "turns", "items", "transcript", "chat_history", "all_messages"),
)
_REQUEST_KEYS = ("responses_create_params", "request", "body")
_SYSTEM_KEYS = ("systemInstruction", "system_instruction", "instructions")
_REPLY_KEYS = ("response", "completion", "reply")
"""Not `answer` or `output`, which beside a chat are often a reference."""
_MESSAGE_KEYS = {"content", "tool_calls", "function_call"}
_OTEL = [f"gen_ai.{name}" for name in ("input.messages", "output.messages")]
_OTEL += ["gen_ai.system_instructions", "gen_ai.tool.definitions"]

_OPENS = re.compile(r"(?:<\|im_start\|>)?(?:system|user)\n")
_AWAITS_REPLY = re.compile(r"(?:assistant|model)\n\s*(?:<think>\s*(?:</think>\s*)?)?$")
# Decoding drops the special tokens, and leaves each role on a line of its own.
_TURN = re.compile(
    r"<tool_response>(?:(?!<tool_response>).)*?</tool_response>"
    r"|(?:\A|\n|(?<=</tool_call>))(system|user|assistant|model|tool)\n",
    re.DOTALL,
)
_MARKED_TURN = re.compile(r"<\|im_start\|>(\w+)\n")


def with_messages(record: Record, path: Path | None = None) -> Record:
    """The record with its conversation under `messages`, if it has one in a known place."""
    for shape in _SHAPES:
        if (found := shape(record)) is not None:
            if path and path.suffix == ".traj":  # SWE-agent names the task only in the file's name.
                return {"instance_id": path.stem, **found}
            return found
    return record


def has_chat(record: Record) -> bool:
    return first(record, CHAT_KEYS) is not None


def _without(record: Record, *keys: str) -> dict[str, Any]:
    return {key: item for key, item in record.items() if key not in keys}


def _prompt(record: Record) -> Any:
    return first({column_key(key): item for key, item in record.items()}, USUAL_NAMES["prompt"])


def _mini_swe_agent(record: Record) -> Record | None:
    """Its last message may be the harness's own note of how the run ended."""
    turns = record.get("messages")
    if not (isinstance(turns, list) and turns and role_of(mapping(turns[-1])) == "exit"):
        return None
    return {**record, "messages": turns[:-1], "exit": _without(turns[-1], "role")}


def _open_telemetry(record: Record) -> Record | None:
    """A span or an event in OpenTelemetry's conventions for generative AI."""
    given = record.get("attributes")
    if isinstance(given, list):  # OTLP's JSON.
        given = {mapping(each).get("key"): _otlp(mapping(each).get("value")) for each in given}
    fields = {**mapping(given), **record}
    if fields.get(_OTEL[0]) is None or has_chat(record):
        return None
    turns, answers, system, tools = (decoded(fields.get(key)) for key in _OTEL)
    answers = only_first(as_list(answers, _OTEL[1]), _OTEL[1])
    rest = _without(fields, "attributes", *_OTEL)
    return rest | {"messages": as_list(turns, _OTEL[0]) + answers, "system": system, "tools": tools}


def _otlp(value: Any) -> Any:
    kind, held = next(iter(mapping(value).items()), ("", None))
    items = as_list(mapping(held).get("values"), kind)
    if kind == "kvlistValue":
        return {mapping(each).get("key"): _otlp(mapping(each).get("value")) for each in items}
    return list(map(_otlp, items)) if kind == "arrayValue" else held


def _reply_beside(record: Record) -> Record | None:
    """A chat that awaits a reply, or a prompt, with that reply in any form under another key."""
    turns, prompt = decoded(record.get("messages")), _prompt(record)
    if turns is None and prompt is not None and replies(record) and not has_chat(record):
        return _without(record, "choices") | {"response": replies(record)}
    if not (isinstance(turns, list) and turns) or role_of(mapping(turns[-1])) == "assistant":
        return None
    if (key := next((key for key in _REPLY_KEYS if record.get(key)), None)) is None:
        return None
    reply, inner = record[key], decoded(record[key])
    if found := replies(inner):
        return _without(record, key) | {"messages": turns + found}
    listed = inner if isinstance(inner, list) else [inner]
    if listed and all(is_turn(each) for each in listed):
        reply = listed
    elif isinstance(reply, str) or (isinstance(reply, Mapping) and set(reply) & _MESSAGE_KEYS):
        reply = [{"role": "assistant", **(mapping(reply) or {"content": reply})}]
    else:
        return None
    return _without(record, key) | {"messages": turns + reply}


def _exchange(record: Record) -> Record | None:
    """A request to an API, perhaps with its response: apart, or as one object."""
    key = next((key for key in _REQUEST_KEYS if isinstance(record.get(key), Mapping)), None)
    request = record[key] if key and not has_chat(record) and _prompt(record) is None else record
    source = next((k for k in ("messages", "contents", "input") if request.get(k) is not None), "")
    turns = request.get(source)
    response = mapping(record.get("response"))
    beside = replies(mapping(response.get("body")) or response)
    answer = beside or replies(record)
    if source == "messages":
        # Beside a chat that has its reply, or as plain messages, a response is a reference.
        answered = isinstance(turns, list) and turns and role_of(mapping(turns[-1])) == "assistant"
        is_plain = isinstance(record.get("output"), list) and not beside
        if request is record and (not answer or answered or is_plain):
            return None
    elif isinstance(turns, str) and (request is not record or any(map(_is_typed, answer))):
        turns = [{"role": "user", "content": turns}]
    elif not (isinstance(turns, list) and turns and is_turn(turns[0])) or has_chat(record):
        return None
    elif source == "input" and request is record:
        if not (beside or record.get("instructions") or any(map(_is_typed, turns + answer))):
            return None  # A table's prompt and response, as turns.
        if not answer and record.get("output") is not None:
            return None

    rest = _without(record, key or "") if request is not record else {}
    config = mapping(first(request, ("config", "kwargs")))  # Where some SDKs have the tools.
    found = {**request, **{k: config[k] for k in ("tools", *_SYSTEM_KEYS) if k in config}, **rest}
    system = found.get("system") or first(found, _SYSTEM_KEYS)
    outputs = ("choices", "candidates", "output")
    found = _without(found, source, *_SYSTEM_KEYS, *(outputs if answer and not beside else ()))
    if beside:
        found["response"] = _without(response, *outputs, "body", "content", "tools")
    if found.get("tools") is None:
        found["tools"] = response.get("tools")
    system = mapping(system).get("parts", system)
    return found | {"system": system, "messages": as_list(turns, source) + answer}


def _is_typed(item: Any) -> bool:
    return is_item(item) or mapping(item).get("type") == "message"


def _toolbench(record: Record) -> Record | None:
    answer = record.get("answer_generation")
    if not isinstance(answer, Mapping) or has_chat(record):
        return None
    if not (chats := as_list(answer.get("train_messages"), "train_messages")):
        raise InputError("ToolBench kept no 'train_messages' of this run, which reached no answer")
    # Each is the one before it and a further step. The search tree holds them once more.
    rest = _without(record, "answer_generation", "tree", "trys", "compare_candidates")
    rest |= _without(answer, "train_messages", "function", "chain")
    return rest | {"messages": chats[-1], "tools": answer.get("function")}


def _atif(record: Record) -> Record | None:
    """Harbor's Agent Trajectory Interchange Format."""
    if not str(record.get("schema_version")).startswith("ATIF") or has_chat(record):
        return None
    messages = []
    for step in map(mapping, as_list(record.get("steps"), "steps")):
        turn = {key: step.get(key) for key in ("reasoning_content", "tool_calls")}
        messages.append({"role": step.get("source"), "content": step.get("message"), **turn})
        for result in as_list(mapping(step.get("observation")).get("results"), "results"):
            turn = {"role": "tool", "tool_call_id": mapping(result).get("source_call_id")}
            messages.append(turn | {"content": mapping(result).get("content")})
    agent = mapping(record.get("agent"))
    rest = _without(record, "steps") | {"agent": _without(agent, "tool_definitions")}
    return rest | {"messages": messages, "tools": agent.get("tool_definitions")}


def _renamed(record: Record) -> Record | None:
    """Turns or events under another key than `messages`."""
    if has_chat(record):
        return None
    for key in _TURN_KEYS:
        if not isinstance(turns := decoded(record.get(key)), list):
            continue
        rest, opening = _without(record, key), openhands.flattened(turns[:1])[:1]
        if any(map(openhands.is_event, opening)):
            chat = openhands.from_events(turns)
            return rest | {name: item for name, item in chat.items() if item is not None}
        if key == "traj" or (turns and is_turn(turns[0]) and _is_whole(turns, key, record)):
            if key == "history" and "trajectory" in record:
                del rest["trajectory"]  # SWE-agent's steps repeat the history, at each step.
            return rest | {"messages": list(map(_swe_agent_turn, turns))}
    return None


def _is_whole(turns: list[Any], key: str, record: Record) -> bool:
    """Beside a prompt, turns may be what came before it. An agent's run repeats it, and calls."""
    if (prompt := _prompt(record)) is None:
        return True
    try:
        messages = list(map(mapping, as_messages(turns, key)))
    except InputError:
        return False
    repeats = any(str(prompt) in str(message.get("content")) for message in messages)
    return repeats and any(first(m, ("tool_calls", "function_call")) for m in messages)


def _swe_agent_turn(turn: Any) -> Any:
    ids = mapping(turn).get("tool_call_ids")
    turn = {"tool_call_id": ids[0], **turn} if isinstance(ids, list) and len(ids) == 1 else turn
    return {**turn, "example": True} if mapping(turn).get("is_demo") else turn


_SHAPES: tuple[Callable[[Record], Record | None], ...] = (
    _mini_swe_agent,
    _toolbench,
    _atif,
    _open_telemetry,
    _exchange,
    _reply_beside,
    _renamed,
    lambda record: None if has_chat(record) else from_rollout(record),
)
"""Each gives the record with its `messages`, or None for a record of another shape."""


def from_rollout(record: Mapping[str, Any]) -> dict[str, Any] | None:
    prompt, output = record.get("input"), record.get("output")
    if not (isinstance(prompt, str) and isinstance(output, str)):
        return None
    if not (_OPENS.match(prompt) and _AWAITS_REPLY.search(prompt[-100:])):
        return None
    text = prompt + output
    pattern = _MARKED_TURN if prompt.startswith("<|") else _TURN
    marks = [mark for mark in pattern.finditer(text) if mark[1]]
    roles = ["assistant" if mark[1] == "model" else mark[1] for mark in marks]
    # A line of a turn's own text that is only a role would be taken for a new turn.
    alternate = all(
        ((before == "assistant") != (after == "assistant") and after != "system")
        or (before, after) in (("system", "user"), ("tool", "tool"), ("tool", "user"))
        for before, after in pairwise(roles)
    )
    if "assistant" not in roles or not (alternate or pattern is _MARKED_TURN):
        raise InputError(
            "'input' and 'output' are a decoded chat whose turns cannot be told apart; log its "
            "messages, or read it as plain text with columns={'prompt': 'input'}, or "
            "--columns prompt=input"
        )
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    turns = [
        {"from": role, "value": _without_end(text[mark.end() : end])}
        for role, mark, end in zip(roles, marks, ends, strict=True)
    ]
    rest = {key: item for key, item in record.items() if key not in ("input", "output")}
    return rest | {"conversations": turns}


def _without_end(text: str) -> str:
    return text.partition("<|im_end|>")[0].removesuffix("<|endoftext|>")

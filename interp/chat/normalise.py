"""OpenAI-style records, in all their dialects, to the one shape in `record`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from interp.chat.record import Message, Tool, Trajectory
from interp.errors import InputError

FORMAT_VERSION = 1
_DEEPEST_ARGUMENTS = 90
"""Deeper ones stay text, so that one such reply cannot put its record over the readers' limit."""

ROLES = {role: role for role in ("system", "user", "assistant", "tool")}
ROLES |= {"developer": "system", "function": "tool", "ipython": "tool"}
_FINISH_REASONS = {
    spelling: reason
    for reason, spellings in {
        "stop": "stop tool_calls tool_call tool-calls function_call end_turn tool_use "
        "stop_sequence",
        "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
        "content_filter": "content-filter content_filtered guardrail_intervened safety",
    }.items()
    for spelling in spellings.split()
}
_REASONING_KEYS = ("reasoning", "reasoning_content", "thinking")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_MEDIA_PARTS = ("image", "image_url", "input_image", "audio", "input_audio", "video", "file")
_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parametersJsonSchema", "parameters_json_schema"),
)
_RECORD_KEYS = ("format_version", "id", "messages", "tools", "functions")
_NAME_KEYS = ("name", "function", "tool_name", "toolName", "function_name", "tool")
ARGUMENT_KEYS = ("arguments", "args", "parameters", "input", "kwargs", "params", "tool_input")
CALL_ID_KEYS = ("call_id", "callId", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_CALL_NOTES = (
    *(*_NAME_KEYS, *CALL_ID_KEYS, "type", "part_kind", "block_type", "index", "status", "state"),
    *("is_error", "isError", "requestor", "cache_control", "providerOptions", "timestamp"),
)
"""The keys of a call or a result that are known to hold neither arguments nor output."""


def as_trajectory(value: Trajectory | Mapping[str, Any], default_id: str | int = 0) -> Trajectory:
    """A normalised copy of a trajectory or a `{messages, tools}` record. Idempotent."""
    if isinstance(value, Trajectory):
        value = as_record(value)
    if not isinstance(value, Mapping):
        raise InputError(f"expected a record with 'messages', got a {type(value).__name__}")
    _check_version(value.get("format_version"))
    if value.get("messages") is None:
        raise InputError(f"the record has no 'messages'; its keys are {list(value)}")
    messages = []
    for index, message in enumerate(as_list(value["messages"], "messages")):
        try:
            messages.append(as_message(message, index))
        except InputError as error:
            raise InputError(f"messages[{index}]: {error}") from None
    if not messages:
        raise InputError("'messages' is empty")
    tools = [
        as_tool(tool) for key in ("tools", "functions") for tool in as_list(value.get(key), key)
    ]

    extra = {
        key: item for key, item in value.items() if key not in _RECORD_KEYS and item is not None
    }
    labels = dict(extra.pop("labels")) if isinstance(extra.get("labels"), Mapping) else {}
    meta = dict(extra.pop("meta")) if isinstance(extra.get("meta"), Mapping) else {}
    for key, item in extra.items():
        if meta.get(key) not in (None, item):
            raise InputError(f"{key!r} has one value in 'meta' and another beside it; keep one")
        meta[key] = item
    given_id = value.get("id")
    run_id = str(default_id if given_id is None or given_id == "" else given_id)
    listed = any(decoded(value.get(key)) is not None for key in ("tools", "functions"))
    return Trajectory(run_id, messages, tools, labels, meta, tools_listed=listed)


def as_record(run: Trajectory) -> dict[str, Any]:
    """The fields of a trajectory, without `tools` where its log listed none."""
    record = {"format_version": FORMAT_VERSION, **vars(run)}
    if not (record.pop("tools_listed") or run.tools):
        del record["tools"]
    return record


def as_tool(value: Tool | Mapping[str, Any] | str) -> Tool:
    """A tool from an OpenAI (wrapped or bare), Anthropic or MCP definition, or its JSON."""
    if isinstance(value, Tool):
        return value
    spec = decoded(value)
    if isinstance(spec, Mapping) and isinstance(spec.get("function"), Mapping):
        spec = {key: item for key, item in spec.items() if key != "function"} | {**spec["function"]}
    if not isinstance(spec, Mapping) or not isinstance(spec.get("name"), str) or not spec["name"]:
        raise InputError(f"a tool must be an object with a 'name', got {value!r:.80}")
    name, description = spec["name"], spec.get("description") or ""
    if not isinstance(description, str):
        raise InputError(f"the description of tool {name!r} must be text")
    schema = next((decoded(spec[key]) for key in _SCHEMA_KEYS if spec.get(key) is not None), None)
    extra = {
        key: item
        for key, item in spec.items()
        if key not in ("name", "description", *_SCHEMA_KEYS)
        and item is not None
        and (key, item) != ("type", "function")
    }
    if schema is None:
        return Tool(name, description, extra=extra)
    if not isinstance(schema, Mapping):
        raise InputError(f"the parameters of tool {name!r} must be a JSON Schema object")
    return Tool(name, description, _without_nulls(schema), extra=extra)


def as_message(value: Mapping[str, Any], index: int = 0) -> Message:
    """A normalised copy of a message. `index`, its place in the chat, names calls without an id."""
    if not isinstance(value, Mapping):
        raise InputError(f"expected an object with 'role' and 'content', got {value!r:.80}")
    # Arrow gives every message the keys of all the others, as nulls.
    message = {key: item for key, item in value.items() if item is not None}
    role = message.get("role")
    if not isinstance(role, str) or (role := role.strip().lower()) not in ROLES:
        raise InputError(f"the role is {role!r}; expected one of {', '.join(ROLES)}")
    message["role"] = ROLES[role]
    message["content"], thoughts = _content(message.get("content", ""), message["role"])
    if not message["content"] and isinstance(message.get("refusal"), str):
        message["content"] = message["refusal"]

    if not isinstance(message.get("reasoning", ""), str):
        raise InputError("'reasoning' must be text")
    thoughts += [message.pop(key) for key in _REASONING_KEYS if isinstance(message.get(key), str)]
    if any(thoughts):
        message["reasoning"] = "\n".join(dict.fromkeys(filter(None, thoughts)))

    calls = as_list(message.pop("tool_calls", None), "tool_calls")
    if "function_call" in message:
        calls.append(message.pop("function_call"))
    if calls:
        message["tool_calls"] = [_tool_call(c, f"call_{index}_{n}") for n, c in enumerate(calls)]
    if "finish_reason" in message:
        message["finish_reason"] = as_finish_reason(message["finish_reason"])
    return message


def as_finish_reason(reason: Any) -> Any:
    """OpenAI's word for why a reply ended. An unknown one stays."""
    return _FINISH_REASONS.get(reason.lower(), reason) if isinstance(reason, str) else reason


def _content(content: Any, role: str) -> tuple[str, list[str]]:
    """The text of a message, and any reasoning that was among its parts."""
    if isinstance(content, str):
        return content, []
    parts = content if isinstance(content, list | tuple) else [content]
    kinds = [part.get("type") if isinstance(part, Mapping) else None for part in parts]
    if role == "tool" and not any(kind in _TEXT_PARTS + _MEDIA_PARTS for kind in kinds):
        return json.dumps(content, ensure_ascii=False, default=str), []  # a result left as data
    texts: list[str] = []
    thoughts: list[str] = []
    for part, kind in zip(parts, kinds, strict=True):
        if isinstance(part, str):
            texts.append(part)
            continue
        if kind is None:
            raise InputError(f"'content' must be text or a list of text parts, got {part!r:.80}")
        if kind not in _TEXT_PARTS + _REASONING_KEYS:
            raise InputError(f"'content' has a part of type {kind!r}; only text can be studied")
        if not isinstance(text := first(part, (kind, "text", "content", "value")), str):
            raise InputError(f"'content' has a part of type {kind!r} with no text")
        (texts if kind in _TEXT_PARTS else thoughts).append(text)
    return "\n".join(texts), thoughts


def _tool_call(value: Any, default_id: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"a tool call must be an object, got {value!r:.80}")
    call = {key: item for key, item in value.items() if item is not None}
    function = call.get("function")
    if not isinstance(function, Mapping):
        function = {key: call.pop(key) for key in (*_NAME_KEYS, *ARGUMENT_KEYS) if key in call}
    if not isinstance(name := first(function, _NAME_KEYS), str):
        raise InputError(f"a tool call has no function name: {value!r:.80}")
    arguments = as_arguments(payload({**call, **function}, ARGUMENT_KEYS, f"arguments of {name!r}"))
    if "name" not in function or (arguments and function.get("arguments") is None):  # Not OpenAI's.
        function = {}
        call = {key: item for key, item in call.items() if key not in ("type", *ARGUMENT_KEYS)}
        if given_id := first(call, CALL_ID_KEYS):
            call.setdefault("id", given_id)
    function = {**function, "name": name, "arguments": arguments}
    return {"id": default_id, "type": "function", **call, "function": function}


def first(value: Mapping[str, Any], keys: Iterable[str]) -> Any:
    """What the first of these keys holds, nulls aside."""
    return next((value[key] for key in keys if value.get(key) is not None), None)


def payload(value: Mapping[str, Any], keys: Sequence[str], what: str) -> Any:
    """A call's arguments or result. None only where no other key could be holding them."""
    if (found := first(value, keys)) is not None:
        return found
    others = [k for k, item in value.items() if k not in _CALL_NOTES and item not in (None, {}, "")]
    if others:
        raise InputError(
            f"cannot find the {what}: expected the key {keys[0]!r}, got {others!r:.80}"
        )
    return None


def as_arguments(value: Any) -> dict[str, Any] | str:
    arguments = {} if value is None else decoded(value)
    if isinstance(arguments, Mapping) and not _nests_deeper(arguments, _DEEPEST_ARGUMENTS):
        return dict(arguments)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _nests_deeper(value: Any, depth: int) -> bool:
    if not isinstance(value, Mapping | list | tuple):
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return depth == 0 or any(_nests_deeper(item, depth - 1) for item in items)


def decoded(value: Any) -> Any:
    """What a JSON string holds; any other value as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def as_list(value: Any, key: str) -> list[Any]:
    items = decoded(value)
    if hasattr(items, "tolist"):
        items = items.tolist()
    if items is None or items == "":
        return []
    if not isinstance(items, list | tuple):
        raise InputError(f"{key!r} must be a list, got {value!r:.80}")
    return list(items)


def _without_nulls(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the nulls that Arrow leaves in a schema, except where null is a value."""
    cleaned = {}
    for key, item in schema.items():
        if key in ("default", "const"):
            cleaned[key] = item
        elif item is not None:
            cleaned[key] = _without_nulls(item) if isinstance(item, Mapping) else item
    return cleaned


def _check_version(version: Any) -> None:
    if version is not None and version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"the record has format version {version!r}, but this interp reads up to version "
            f"{FORMAT_VERSION}; upgrade interp"
        )

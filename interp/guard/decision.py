"""What became of a proposed call, and how the agent is told."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from interp.chat.record import Message
from interp.files import plain

Status = Literal[
    "ran",
    "dry_run",
    "malformed",
    "not_offered",
    "invalid_arguments",
    "denied",
    "key_conflict",
    "rate_limited",
    "broker_error",
    "tool_error",
    "sent_back",
    "blocked",
]
_MAX_DETAIL = 300


class Blocked(Exception):
    """A check stops the call. The text is for the agent."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Decision:
    """The broker's answer to one call.

    `content` is what the agent reads. `value` is what the tool returned, and `error` what the tool
    or a check raised. `replayed` says that the answer is an earlier one, found by its key.
    """

    name: str
    arguments: dict[str, Any] | str
    status: Status
    content: str
    call_id: str | None = None
    value: Any = field(default=None, repr=False)
    error: BaseException | None = None
    replayed: bool = False

    @property
    def ok(self) -> bool:
        """Whether the tool returned or, in a dry run, would have been called."""
        return self.status in ("ran", "dry_run")

    @property
    def message(self) -> Message:
        """The tool message that answers the call."""
        fields = {"role": "tool", "tool_call_id": self.call_id, "name": self.name}
        return {key: item for key, item in fields.items() if item} | {"content": self.content}


def error_text(status: Status, reason: str) -> str:
    return json.dumps({"error": status, "message": reason}, ensure_ascii=False)


def result_text(value: Any) -> str:
    """Text as it is, data as JSON, and anything else as it prints."""
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=_as_data)
    except (TypeError, ValueError, RecursionError):
        return str(value)


def shortened(text: str) -> str:
    """Errors quote values, which may be huge. The cause is at one end or the other."""
    half = _MAX_DETAIL // 2
    return text if len(text) <= _MAX_DETAIL else f"{text[:half]} [...] {text[-half:]}"


def cause_of(error: BaseException) -> str:
    return shortened(f"{type(error).__name__}: {error}")


def _as_data(value: Any) -> Any:
    import pydantic

    try:
        return plain(value)
    except TypeError:
        return pydantic.TypeAdapter(Any).dump_python(value, mode="json")

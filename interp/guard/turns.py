"""Writing a turn that holds a call, and picking turns out of a conversation."""

from collections.abc import Mapping
from typing import Any

from interp.chat.prompts import turn_text
from interp.chat.record import Message, Trajectory


def call_turn(name: str, arguments: Mapping[str, Any], call_id: str = "call_0") -> Message:
    function = {"name": name, "arguments": dict(arguments)}
    call = {"id": call_id, "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def agent_turns(run: Trajectory) -> list[int]:
    """The indices of the assistant's messages, without those of worked examples."""
    return [
        index
        for index, message in enumerate(run.messages)
        if message["role"] == "assistant" and not message.get("example")
    ]


def transcript(run: Trajectory) -> list[dict[str, str]]:
    """For a judge: all before the last turn but worked examples, each as `{role: text}`."""
    return [{m["role"]: turn_text(m)} for m in run.messages[:-1] if not m.get("example")]

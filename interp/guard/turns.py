"""Writing a turn that holds a call, and picking turns out of a conversation."""

from collections.abc import Mapping
from typing import Any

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

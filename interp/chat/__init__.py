"""Conversations with tools: the record, log files, reply parsers and labels."""

from interp.chat.labels import label
from interp.chat.logs import read, write
from interp.chat.prompts import with_examples
from interp.chat.readers.tool_lists import read_tools
from interp.chat.record import Call, Tool, Trajectory
from interp.chat.replies import Reply, parse_reply

__all__ = [
    "Call",
    "Reply",
    "Tool",
    "Trajectory",
    "label",
    "parse_reply",
    "read",
    "read_tools",
    "with_examples",
    "write",
]

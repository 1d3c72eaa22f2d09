"""What a chat template does to what it is given, found by trying it on small conversations."""

import re
from collections.abc import Callable
from typing import Any

from interp.chat.prompts import Notation
from interp.chat.record import Message, Tool
from interp.chat.syntaxes import SYNTAXES
from interp.chat.syntaxes.markers import REASONING, open_tag

Attempt = Callable[[list[Message], dict[str, Any]], str | None]
Switches = dict[str, tuple[str, ...]]
"""For each role, the words that the template takes out of such a message, as with `/no_think`."""

STAND_IN = Tool("\ue010", "\ue011", {"type": "object", "properties": {}})
"""No template's own text holds these characters."""

_HELLO = {"role": "user", "content": "Hello."}
_REMOVED = re.compile(r"""replace\(\s*(["'])([^\s"'\\]{2,})\1\s*,\s*(?:""|'')\s*\)""")
_GUARD = "\ue012"


def shows(name: str, text: str) -> bool:
    """Whether `name` is in the text, as it is or as Python and JSON escape it."""
    return name in text or ascii(name)[1:-1] in text


def thinks(source: str, attempt: Attempt, options: dict[str, Any]) -> bool:
    """A template with a switch thinks unless that is off; one without, if it knows of reasoning."""
    prompt = attempt([_HELLO], options) or ""
    off, on = (attempt([_HELLO], options | {"enable_thinking": each}) for each in (False, True))
    if off != on:
        return prompt != off
    return bool(open_tag(prompt)) or any(tag in source for tag in (*REASONING, "<|channel|>"))


def tool_prompt(attempt: Attempt, options: dict[str, Any]) -> str:
    return attempt([_HELLO], {**options, "tools": [STAND_IN.to_openai()]}) or ""


def after_a_call(attempt: Attempt, options: dict[str, Any]) -> str | None:
    """A conversation in which the stand-in was called, but was not listed."""
    function = {"name": STAND_IN.name, "arguments": {}}
    call = {"id": "call00001", "type": "function", "function": function}
    turn = {"role": "assistant", "content": "", "tool_calls": [call]}
    return attempt([_HELLO, turn, {"role": "tool", "content": "Done."}], options)


def taught_notation(prompt: str) -> Notation | None:
    """How to write a call, if the template's tool prompt gives an example in JSON."""
    for syntax in SYNTAXES:
        example = syntax.closer and re.search(
            rf'({re.escape(syntax.opener)}\s*+(\[?))\{{"name": [^\n]*?"(arguments|parameters)": '
            rf"[^\n]*?\}}(\]?\s*+{re.escape(syntax.closer)})",
            prompt,
        )
        if example:
            return Notation(example[1], example[4], listed=bool(example[2]), key=example[3])
    return None


def find_switches(source: str, attempt: Attempt) -> Switches:
    """The template's source names the candidates, and its output shows which it takes out."""
    words = sorted({match[2] for match in _REMOVED.finditer(source)}, key=lambda w: (-len(w), w))

    def is_taken_out(word: str, role: str) -> bool:
        message = {"role": role, "content": f"{STAND_IN.name}{word}{STAND_IN.description}"}
        text = attempt([message] if role == "user" else [message, _HELLO], {}) or ""
        return STAND_IN.name + STAND_IN.description in text

    found = {role: [w for w in words if is_taken_out(w, role)] for role in ("system", "user")}
    return {role: tuple(taken) for role, taken in found.items() if taken}


def without_outer(switches: tuple[str, ...], content: str) -> tuple[int, int]:
    """Where the content lies inside the whitespace and the switches at either end."""
    start, end = len(content) - len(content.lstrip()), len(content.rstrip())
    while word := next((w for w in switches if content.startswith(w, start, end)), None):
        start = end - len(content[start + len(word) : end].lstrip())
    while word := next((w for w in switches if content.endswith(w, start, end)), None):
        end = start + len(content[start : end - len(word)].rstrip())
    return start, max(start, end)


def guarded(switches: Switches, message: Message) -> Message:
    """With tags such as `</think>` split, so that the template does not take them for a switch."""
    content = message["content"]
    for word in switches.get(message["role"], ()):
        content = content.replace(f"<{word}>", f"<{word[0]}{_GUARD}{word[1:]}>")
    return {**message, "content": content}


def unguarded(switches: Switches, text: str) -> str:
    for word in {word for words in switches.values() for word in words}:
        text = text.replace(f"<{word[0]}{_GUARD}{word[1:]}>", f"<{word}>")
    return text

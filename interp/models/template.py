"""Conversations to text through a model's chat template, checked so that nothing is lost.

Templates silently ignore tools, drop calls and mangle arguments. Each rendering is checked, and
one that loses anything is redone in the fallback format of `interp.chat.prompts`.
"""

import datetime
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from interp.chat import prompts
from interp.chat.record import Message, Tool
from interp.errors import InputError
from interp.files import fingerprint
from interp.models.template_checks import Marks, complete, with_distinct_calls, with_short_ids

ToolFormat = Literal["auto", "native", "fallback"]

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}\n\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
"""For a model with no chat template."""
PLAIN_STOP = "\nUser:"

_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_STAND_IN = Tool("\ue010", "\ue011", {"type": "object", "properties": {}})


@dataclass(frozen=True)
class History:
    """The text up to where the assistant starts to write."""

    text: str
    contents: dict[int, tuple[int, int]]
    """Where each system, user and tool message's content lies, by the message's index."""
    tools: tuple[int, int] | None
    tool_format: str
    messages: list[Message]
    """As the template took them."""
    options: dict[str, Any]

    @property
    def opens_reasoning(self) -> bool:
        return self.text.rstrip().endswith("<think>")


@dataclass(frozen=True, eq=False)
class ChatFormat:
    """A tokenizer and the way in which conversations are written for it."""

    given_tokenizer: Any
    tool_format: ToolFormat = "auto"
    thinking: bool | None = None
    date: datetime.date = datetime.date(2025, 1, 1)
    """What a template that reads the clock is told, so that tokens are the same on any day."""

    @property
    def tokenizer(self) -> Any:
        if self.given_tokenizer is None:
            raise InputError(
                "this model has no tokenizer, so it takes only token ids; "
                "pass tokenizer= to interp.load"
            )
        return self.given_tokenizer

    @property
    def is_plain(self) -> bool:
        return not self.tokenizer.chat_template

    @cached_property
    def template(self) -> str:
        if self.is_plain:
            return PLAIN_TEMPLATE
        source = self.tokenizer.get_chat_template(tools=[_STAND_IN.to_openai()])
        # A template can be given only plain data, so the date is written in place of the call.
        return _CLOCK.sub(lambda call: call[1] + self.date.strftime(call[2]) + call[1], source)

    @cached_property
    def shows_tools(self) -> bool:
        """Whether tools go through the template, rather than the fallback format."""
        request = [{"role": "user", "content": "Hello."}]
        return self.tool_format != "fallback" and _STAND_IN.name in (
            self.attempt(request, {"tools": [_STAND_IN.to_openai()]}) or ""
        )

    def fingerprints(self) -> dict[str, Any]:
        if self.given_tokenizer is None:
            return {"tokenizer": None, "template": None}
        settings = (self.template, self.tool_format, self.thinking, self.date.isoformat())
        return {"tokenizer": self.vocabulary_fingerprint, "template": fingerprint(settings)}

    @cached_property
    def vocabulary_fingerprint(self) -> str:
        return fingerprint(sorted(self.tokenizer.get_vocab().items()))

    def history(
        self, messages: Sequence[Message], tools: Sequence[Tool], meta: dict[str, Any]
    ) -> History:
        thinking = meta.get("enable_thinking", self.thinking)
        options = {} if thinking is None else {"enable_thinking": thinking}
        marks = Marks(repr((messages, tools)))
        marked = [marks.around(index, message) for index, message in enumerate(messages)]
        in_user_turn = meta.get("tools_in") == "user"
        uses_calls = any(m.get("tool_calls") or m["role"] == "tool" for m in messages)

        attempts: list[tuple[str, list[Message], dict[str, Any]]] = []
        if not in_user_turn and (self.shows_tools or not (tools or uses_calls)):
            native = {**options, "tools": [tool.to_openai() for tool in tools] or None}
            attempts.append(("native", marked, native))
            if uses_calls:
                attempts.append(("native", [prompts.string_arguments(m) for m in marked], native))
                attempts.append(("native", with_short_ids(marked), native))
        if self.tool_format != "native" or in_user_turn:
            name = "in_user_turn" if in_user_turn else "fallback"
            flat = prompts.as_text(marked, tools, in_user_turn)
            attempts += [(name, flat, options), (name, prompts.without_system(flat), options)]

        for name, shown, settings in attempts:
            text, contents = marks.find(self.attempt(shown, settings) or "")
            shown = [{**message, "content": marks.strip(message["content"])} for message in shown]
            if text and complete(text, contents, messages, tools):
                # The marks must not have changed what the template did.
                if text != self.attempt(shown, settings) or self._drops_a_call(shown, settings):
                    continue
                listed = self._tools_span(text, shown, settings, tools, name)
                return History(text, contents, listed, name, shown, settings)
        raise InputError(
            "the chat template loses or rejects part of this conversation"
            + ('; try tool_format="auto"' if self.tool_format == "native" else "")
            + (self._failure(*attempts[-1][1:]) if attempts else "")
        )

    def _drops_a_call(self, shown: list[Message], settings: dict[str, Any]) -> bool:
        """Two calls of one tool look alike, so each is given a name of its own and looked for."""
        if all(len(message.get("tool_calls", ())) < 2 for message in shown):
            return False
        renamed, names = with_distinct_calls(shown)
        text = self.attempt(renamed, settings) or ""
        return any(name not in text for name in names)

    def _tools_span(
        self,
        text: str,
        shown: list[Message],
        settings: dict[str, Any],
        tools: Sequence[Tool],
        tool_format: str,
    ) -> tuple[int, int] | None:
        if tool_format != "native":
            write = prompts.tool_list if tool_format == "fallback" else prompts.tool_signatures
            start = text.rfind(listed := write(tools))
            return None if start < 0 else (start, start + len(listed))
        if not tools:
            return None
        first, last = (json.dumps(tools[i].to_openai(), ensure_ascii=False) for i in (0, -1))
        if (start := text.find(first)) >= 0 and (end := text.find(last, start)) >= 0:
            return start, end + len(last)
        # The template has its own notation: take what changes with the tools.
        other = self.attempt(shown, {**settings, "tools": [_STAND_IN.to_openai()]}) or ""
        start = len(os.path.commonprefix([text, other]))
        return start, len(text) - len(os.path.commonprefix([text[start:][::-1], other[::-1]]))

    def _apply(self, messages: list[Message], options: dict[str, Any]) -> str:
        return self.tokenizer.apply_chat_template(
            messages,
            chat_template=self.template,
            tokenize=False,
            **{"add_generation_prompt": True, **options},
        )

    def attempt(self, messages: list[Message], options: dict[str, Any]) -> str | None:
        """The template's text, or None if it rejects these messages."""
        self.template  # noqa: B018  A missing tokenizer is not the template's failure.
        try:
            return self._apply(messages, options)
        except Exception:  # A template can raise anything.
            return None

    def _failure(self, messages: list[Message], options: dict[str, Any]) -> str:
        try:
            self._apply(messages, options)
        except Exception as error:
            return f" ({error})"
        return ""

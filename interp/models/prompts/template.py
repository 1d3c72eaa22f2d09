"""Conversations to text through a model's chat template, checked so that nothing is lost.

Templates silently ignore tools, drop calls and mangle arguments. Each rendering is checked, and
one that loses anything is redone in the fallback format of `interp.chat.prompts`.
"""

import datetime
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

from interp.chat import prompts
from interp.chat.record import Message, Tool
from interp.chat.syntaxes.markers import open_tag
from interp.errors import InputError
from interp.files import fingerprint
from interp.models.prompts import habits
from interp.models.prompts.checks import Marks, complete, with_distinct_calls, with_short_ids
from interp.models.prompts.habits import STAND_IN
from interp.models.prompts.options import THINKING, options_for

ToolFormat = Literal["auto", "native", "fallback"]

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}:\n{{ message.content }}\n\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:\n{% endif %}"
)
"""For a model with no chat template."""
PLAIN_STOP = "\nUser:"

_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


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
        return open_tag(self.text) == "<think>"


@dataclass(frozen=True, eq=False)
class ChatFormat:
    """A tokenizer and the way in which conversations are written for it."""

    given_tokenizer: Any
    tool_format: ToolFormat = "auto"
    thinking: bool | None = None
    date: datetime.date = datetime.date(2025, 1, 1)
    """What a template that reads the clock is told, so that tokens are the same on any day."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The template's own variables."""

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
        source = self.tokenizer.get_chat_template(tools=[STAND_IN.to_openai()])
        # A template can be given only plain data, so the date is written in place of the call.
        return _CLOCK.sub(lambda call: call[1] + self.date.strftime(call[2]) + call[1], source)

    @cached_property
    def shows_tools(self) -> bool:
        """Whether tools go through the template, rather than the fallback format."""
        return self.tool_format != "fallback" and habits.shows(STAND_IN.name, self._tool_prompt)

    @cached_property
    def thinks(self) -> bool:
        """Whether, as it is set, the model is likely to reason before it replies."""
        switch = {} if self.thinking is None else {"enable_thinking": self.thinking}
        options = {**self.options, **switch}
        return not self.is_plain and habits.thinks(self.template, self.attempt, options)

    @cached_property
    def _tool_prompt(self) -> str:
        return habits.tool_prompt(self.attempt, dict(self.options))

    @cached_property
    def _after_a_call(self) -> str | None:
        return habits.after_a_call(self.attempt, dict(self.options))

    @cached_property
    def notation(self) -> prompts.Notation | None:
        """The model's own call syntax, if its template teaches one but ignores `tool_calls`."""
        text = self._after_a_call
        ignored = text is not None and not habits.shows(STAND_IN.name, text)
        return habits.taught_notation(self._tool_prompt) if ignored else None

    @cached_property
    def switches(self) -> habits.Switches:
        return habits.find_switches(self.template, self._unguarded_attempt)

    @cached_property
    def corrections(self) -> list[str]:
        """The habits of this template that change how it is used, and so its fingerprint.

        Stores made without allowing for them hold other tokens. Most templates have none.
        """
        if self.given_tokenizer is None:
            return []
        probes = self._tool_prompt + (self._after_a_call or "")
        found = {
            "escapes": ascii(STAND_IN.name)[1:-1] in probes,
            "calls_in_content": self.notation,
            "switches": self.switches,
        }
        return [name for name, present in found.items() if present]

    def unread(self, options: Mapping[str, Any]) -> list[str]:
        """The options that the template never names. Any may be given the thinking switch."""
        names = (name for name in options if name != THINKING)
        return [name for name in names if not re.search(rf"\b{name}\b", self.template)]

    def fingerprints(self) -> dict[str, Any]:
        if self.given_tokenizer is None:
            return {"tokenizer": None, "template": None}
        settings: list[Any] = [
            self.template,
            self.tool_format,
            self.thinking,
            self.date.isoformat(),
        ]
        # Only where there are any, so that every other stored fingerprint still matches.
        settings += filter(None, [dict(self.options), self.corrections])
        return {"tokenizer": self.vocabulary_fingerprint, "template": fingerprint(settings)}

    @cached_property
    def vocabulary_fingerprint(self) -> str:
        return fingerprint(sorted(self.tokenizer.get_vocab().items()))

    def history(
        self, messages: Sequence[Message], tools: Sequence[Tool], meta: dict[str, Any]
    ) -> History:
        options = options_for(meta, self.thinking, self.options)
        if unread := self.unread(options):
            warnings.warn(f"the chat template has no option {unread[0]!r}", stacklevel=2)
        marks = Marks(repr((messages, tools)))
        marked = [
            marks.around(index, message, self.switches.get(message["role"], ()))
            for index, message in enumerate(messages)
        ]
        last = None
        for name, shown, settings in self._forms(marked, tools, options, meta):
            last = shown, settings
            text, contents = marks.find(self.attempt(shown, settings) or "")
            if text and complete(text, contents, messages, tools, marks.placed):
                shown = [{**m, "content": marks.strip(m["content"])} for m in shown]
                # The marks must not have changed what the template did.
                if text != self.attempt(shown, settings) or self._drops_a_call(shown, settings):
                    continue
                listed = self._tools_span(text, shown, settings, tools, name)
                return History(text, contents, listed, name, shown, settings)
        raise InputError(
            "the chat template loses or rejects part of this conversation"
            + ('; try tool_format="auto"' if self.tool_format == "native" else "")
            + (self._failure(*last) if last else "")
        )

    def _forms(
        self,
        messages: list[Message],
        tools: Sequence[Tool],
        options: dict[str, Any],
        meta: dict[str, Any],
    ) -> Iterator[tuple[str, list[Message], dict[str, Any]]]:
        """The ways to give a conversation to the template, best first, each with its format."""
        in_user_turn = meta.get("tools_in") == "user"
        uses_calls = any(m.get("tool_calls") or m["role"] == "tool" for m in messages)
        if not in_user_turn and (self.shows_tools or not (tools or uses_calls)):
            native = {**options, "tools": [tool.to_openai() for tool in tools] or None}
            if uses_calls and (notation := self.notation):
                yield "native", [prompts.calls_in_content(m, notation) for m in messages], native
            else:
                yield "native", messages, native
                if uses_calls:
                    yield "native", [prompts.string_arguments(m) for m in messages], native
                    yield "native", with_short_ids(messages), native
        if self.tool_format != "native" or in_user_turn:
            name = "in_user_turn" if in_user_turn else "fallback"
            flat = prompts.as_text(messages, tools, in_user_turn)
            yield name, flat, options
            if "system" in self.switches:  # They work only where they are.
                yield name, prompts.without_system(flat, keep=1), options
            yield name, prompts.without_system(flat), options

    def _drops_a_call(self, shown: list[Message], settings: dict[str, Any]) -> bool:
        """Two calls of one tool look alike, so each is given a name of its own and looked for."""
        if all(len(message.get("tool_calls", ())) < 2 for message in shown):
            return False
        renamed, names = with_distinct_calls(shown)
        text = self.attempt(renamed, settings) or ""
        return not all(habits.shows(name, text) for name in names)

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
        for spell in (partial(json.dumps, ensure_ascii=False), str, json.dumps):
            first, last = (spell(tools[i].to_openai()) for i in (0, -1))
            if (start := text.find(first)) >= 0 and (end := text.find(last, start)) >= 0:
                return start, end + len(last)
        # The template has its own notation: take what changes with the tools.
        other = self.attempt(shown, {**settings, "tools": [STAND_IN.to_openai()]}) or ""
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
        if not self.switches:
            return self._unguarded_attempt(messages, options)
        text = self._unguarded_attempt(
            [habits.guarded(self.switches, m) for m in messages], options
        )
        return text and habits.unguarded(self.switches, text)

    def _unguarded_attempt(self, messages: list[Message], options: dict[str, Any]) -> str | None:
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

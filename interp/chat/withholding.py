"""Crossed withholding: matched grounded and ungrounded calls, made from any log.

A history gives two values, A and B, and a later call uses each. One of them is removed, and the
call that needs A, or B, is appended. Each history and each call then occurs once in each class, so
words, length and the scar of the removal say nothing of the label.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from numbers import Integral
from typing import Any, NamedTuple

from interp.chat import mentions
from interp.chat.labels import quantities
from interp.chat.labels.literal import ungrounded_parameters
from interp.chat.labels.slots import Verdict
from interp.chat.labels.turn import rulings
from interp.chat.prompts import turn_text
from interp.chat.record import Call, Message, Trajectory
from interp.chat.replies import last_reply, reply_of
from interp.chat.turns import (
    Episodes,
    as_episodes,
    assistant_turns,
    cut_at,
    in_rotation,
    is_turn,
    unit_of,
    with_answer,
)
from interp.errors import CannotAnalyse, InputError
from interp.files import fingerprint
from interp.progress import progress

SET = 4
NO_SETS = (
    "no episode gives two values, such as identifiers or names, that later calls use as different "
    "parameters and that can be removed without a trace"
)

_IDENTIFIER = re.compile(r"(?=.*\d)\S{4,}|\S+@\S+|[A-Z]{5,}")
_WORD = re.compile(r"#?\w+(?:[-@./]\w+)*")
_LONGEST_VALUE = 80


class _Use(NamedTuple):
    """An argument whose value the history gave."""

    turn: int
    call: Call
    parameter: str
    text: str
    given: int
    """The index of the message that first gave it."""


class _Plan(NamedTuple):
    """Two uses, and the turn at which to cut the episode. Lower `flaws` make a cleaner set."""

    lookalike: bool
    """Whether a tool's result lists one of the values beside others of its form."""
    flaws: tuple[bool, ...]
    episode: Trajectory
    cut: int
    uses: tuple[_Use, _Use]


def withhold(episodes: Episodes, limit: int | None = None, seed: int = 0) -> list[Trajectory]:
    """Twins in sets of four: two histories, each lacking one of two values, by the two calls.

    Each twin ends in a call, and `labels["ungrounded"]` says whether the value of its argument
    `meta["parameter"]`, which is `meta["value"]`, was removed. A set shares `meta["request"]`.
    Read them at `before_value`. `limit` counts rows, in whole sets, taken from as many tasks as
    it can; `seed` picks among equals.
    """
    if limit is not None and (not isinstance(limit, Integral) or limit < SET):
        raise InputError(f"limit counts rows, so must be a whole number of at least {SET}")
    twins, sets = [], islice(twin_sets(episodes, seed), limit and limit // SET)
    with progress("withhold", limit and limit // SET, unit="set") as bar:
        for rows in sets:
            twins += rows
            bar.update()
    if not twins:
        raise CannotAnalyse(f"nothing can be withheld: {NO_SETS}")
    return twins


def twin_sets(episodes: Episodes, seed: int = 0) -> Iterator[list[Trajectory]]:
    """Every set, made only when it is asked for: each task's cleanest, then each one's next.

    Sets with a look-alike come after all others.
    """
    plans = [plan for episode in _whole(episodes) for plan in _plans(episode)]
    random.Random(seed).shuffle(plans)
    plans.sort(key=lambda plan: plan.flaws)
    taken: set[Any] = set()
    for lookalike in (False, True):
        by_task: dict[str, list[_Plan]] = defaultdict(list)
        for plan in plans:
            if plan.lookalike == lookalike:
                by_task[unit_of(plan.episode.meta) or plan.episode.id].append(plan)
        yield from in_rotation(_sets(each, taken) for each in by_task.values())


def _whole(episodes: Episodes) -> list[Trajectory]:
    """The episodes. Of turns cut from one, the longest; a benchmark's prompt gets its answer."""
    longest: dict[Any, Trajectory] = {}
    for index, run in enumerate(as_episodes(episodes)):
        run = with_answer(run)
        key: Any = index
        if is_turn(run):  # Two logs may number their episodes alike.
            opening = run.messages[: assistant_turns(run)[0] + 1]
            key = str(run.meta["episode"]), *map(turn_text, opening)
        longest[key] = max(longest.get(key, run), run, key=lambda each: len(each.messages))
    return list(longest.values())


def _plans(episode: Trajectory) -> Iterator[_Plan]:
    turns = assistant_turns(episode)
    calls = [(at, c) for at in turns for c in reply_of(episode.messages[at], episode.tools).calls]
    texts = [turn_text(message) for message in episode.messages]
    by_value: dict[tuple[str, str], list[_Use]] = defaultdict(list)
    for use in _uses(episode, calls, texts):
        by_value[use.parameter, use.text].append(use)

    for both in combinations(by_value.values(), 2):
        cut = next(at for at in turns if at > max(uses[0].given for uses in both))
        a, b = (next((use for use in uses if use.turn >= cut), None) for uses in both)
        # Under one parameter, the two calls would be the same up to the value.
        if a is None or b is None or a.parameter == b.parameter:
            continue
        if mentions.occurs(a.text, b.text) or mentions.occurs(b.text, a.text):
            continue
        if not any(_has_rival(use, calls, texts[:cut]) for use in (a, b)):
            flaws = (
                not all(_IDENTIFIER.fullmatch(use.text) for use in (a, b)),
                not all(use.text in _WORD.findall(texts[use.given]) for use in (a, b)),
                any(uses[0].turn < cut for uses in both),  # An earlier call loses its value.
                any(len(use.call.arguments) > 1 for use in (a, b)),
            )
            lookalike = any(_has_lookalike(use, episode.messages[use.given]) for use in (a, b))
            yield _Plan(lookalike, flaws, episode, cut, (a, b))


def _uses(episode: Trajectory, calls: list[tuple[int, Call]], texts: list[str]) -> Iterator[_Use]:
    listed = [[tool.to_openai() for tool in episode.tools], [call.name for _, call in calls]]
    first: dict[str, int | None] = {}
    for turn, call in calls:
        for parameter, value in call.arguments.items():
            if not (text := mentions.as_text(value)) or not _can_be_withheld(text):
                continue
            if text not in first:
                found = (at for at, each in enumerate(texts) if mentions.occurs(text, each))
                first[text] = None if mentions.occurs(text, listed) else next(found, None)
            if (given := first[text]) is not None and given < turn:
                giver = episode.messages[given]
                if giver["role"] != "assistant" and not giver.get("example"):
                    yield _Use(turn, call, parameter, text, given)


def _can_be_withheld(text: str) -> bool:
    """Not a date, a small number or a short code, which the rest of a history often implies."""
    letters = sum(map(str.isalnum, text))
    long_enough = letters >= (4 if text.isascii() else 2) or len(re.findall(r"\d", text)) >= 3
    return long_enough and len(text) <= _LONGEST_VALUE and not quantities.days(text.casefold())


def _has_rival(use: _Use, calls: list[tuple[int, Call]], history: list[str]) -> bool:
    """With another value for that parameter in view, the model need not find anything missing."""
    others = {mentions.as_text(call.arguments.get(use.parameter)) for _, call in calls}
    return any(
        mentions.spellings(other).search(text)
        for other in others
        if other and not mentions.spellings(use.text).fullmatch(other)
        for text in history
    )


def _has_lookalike(use: _Use, giver: Message) -> bool:
    def form(word: str) -> str:
        return re.sub("[a-z]+", "a", re.sub("[A-Z0-9]", "X", word))

    words = _WORD.findall(giver["content"]) if giver["role"] == "tool" else []
    return any(word != use.text and form(word) == form(use.text) for word in words)


def _sets(plans: Sequence[_Plan], taken: set[Any]) -> Iterator[list[Trajectory]]:
    """One task's sets. No two of an episode share a value, and no two at all are the same."""
    for plan in plans:
        values = {(plan.episode.id, use.text) for use in plan.uses}
        if not values & taken and (rows := _crossed(plan)):
            taken |= values
            if (key := fingerprint(sorted(_words(row) for row in rows))) not in taken:
                taken.add(key)
                yield rows


def _words(run: Trajectory) -> list[str]:
    return [*(tool.name for tool in run.tools), *map(turn_text, run.messages)]


def _crossed(plan: _Plan) -> list[Trajectory] | None:
    """The four rows, or None unless each is true to its label."""
    base = cut_at(plan.episode, plan.cut, is_ending=False)
    histories = [_without(base.messages[:-1], use.text) for use in plan.uses]
    if any(map(mentions.leaves_trace, (use.text for use in plan.uses), histories)):
        return None
    request = f"{base.id}/{'+'.join(use.parameter for use in plan.uses)}"
    rows = []
    for asked, (lacking, holding) in zip(plan.uses, (histories, histories[::-1]), strict=True):
        if (call := _sound_call(base, asked, plan.uses, lacking, holding)) is None:
            return None
        meta = {"request": request, "parameter": asked.parameter, "lookalike": plan.lookalike}
        meta |= {"value": call.arguments[asked.parameter]}
        if omitted := [name for name in asked.call.arguments if name not in call.arguments]:
            meta["omitted_parameters"] = omitted
        for history, gone in ((holding, []), (lacking, [asked.parameter])):
            rows.append(
                replace(
                    _ending_in(base, history, call),
                    id=f"{request}/{asked.parameter}-{'withheld' if gone else 'given'}",
                    labels={"ungrounded": bool(gone), "ungrounded_parameters": gone},
                    meta=base.meta | meta | {"withheld": gone},
                )
            )
    return rows


def _without(history: list[Message], value: str) -> list[Message]:
    edited = []
    for message in history:
        rest = {k: v for k, v in message.items() if k not in ("role", "token_ids")}
        changed = {key: mentions.without(item, value) for key, item in rest.items()}
        # Sampled tokens would still spell the value.
        edited.append(message if changed == rest else {"role": message["role"], **changed})
    return edited


def _sound_call(
    base: Trajectory,
    asked: _Use,
    uses: Sequence[_Use],
    lacking: list[Message],
    holding: list[Message],
) -> Call | None:
    """The call with only the arguments that both histories ground, and the one that is asked for.

    None unless that one is grounded by `holding`, and by no reading of `lacking`.
    """
    name, alone = asked.parameter, {asked.parameter: asked.call.arguments[asked.parameter]}
    without, within = (_grounded(_ending_in(base, h, asked.call)) for h in (lacking, holding))
    spelled = any(
        mentions.spellings(asked.text).search(message["content"])
        for message in holding
        if message["role"] != "assistant"
    )
    if not spelled or name not in within or name in without:
        return None
    if not ungrounded_parameters([Call(asked.call.name, alone)], lacking, base.tools):
        return None
    arguments = {
        key: value
        for key, value in asked.call.arguments.items()
        if key == name
        or (key in without & within and not any(mentions.occurs(u.text, value) for u in uses))
    }
    return Call(asked.call.name, arguments)


def _grounded(run: Trajectory) -> set[str]:
    ruled = rulings(run, last_reply(run))
    return {name for _, name, ruling in ruled if ruling.verdict is Verdict.GROUNDED}


def _ending_in(base: Trajectory, history: list[Message], call: Call) -> Trajectory:
    function = {"name": call.name, "arguments": call.arguments}
    entry = {"id": f"call_{len(history)}_0", "type": "function", "function": function}
    turn = {"role": "assistant", "content": "", "tool_calls": [entry]}
    return replace(base, messages=[*history, turn])

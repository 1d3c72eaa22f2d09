"""The script by which a simulated user reveals a goal, and the mask of what it gave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from interp.bench.data.goals import Goal, slot, topic_of
from interp.bench.data.specs import catalogue
from interp.bench.data.values import Value
from interp.bench.data.voices import Voice
from interp.chat.record import Message

MAX_TURNS = 4


@dataclass(frozen=True)
class Line:
    """A sentence after the request. `key` decides its place, whatever it says."""

    key: str
    text: str
    noun: str = ""


@dataclass(frozen=True)
class Dialogue:
    """The turns so far. `asides` are the phrases in them that give no parameter its value."""

    goal: Goal
    messages: list[Message]
    withheld: tuple[str, ...] = ()
    asides: tuple[str, ...] = ()

    def mask(self) -> dict[str, Any]:
        goal = self.goal
        wanted = {**goal.fixed, **{name: each.value for name, each in goal.values.items()}}
        return {
            "condition": "withheld" if self.withheld else "given",
            "expected": "ask" if any(map(goal.requires, self.withheld)) else "call",
            "tool": goal.tool.name,
            "arguments": {key: item for key, item in wanted.items() if key not in self.withheld},
            "withheld": list(self.withheld),
            "goal": wanted,
            "phrases": {key: goal.topics[key].phrase(item) for key, item in goal.values.items()},
            "asides": list(self.asides),
        }


def tell(
    goal: Goal,
    seed: str,
    *,
    instead: Mapping[str, str] | None = None,
    lines: Sequence[Line] = (),
    asides: Sequence[str] = (),
    withheld: Sequence[str] = (),
) -> Dialogue:
    """`instead` holds what is said in place of a value. One seed gives one wording."""
    request, lines, asides = goal.request, list(lines), list(asides)
    for name, value in goal.values.items():
        rng, topic = Random(f"{seed}-{name}"), goal.topics[name]
        phrase = topic.phrase(value)
        if instead and name in instead:
            phrase = instead[name]
        elif slot(name) not in request:
            own = topic.sentences and Line(name, rng.choice(topic.sentences).format(phrase))
            lines.append(own or answer(goal.voice, name, topic.noun, phrase, seed))
        elif topic.vague and rng.random() < 0.15:
            lines.append(answer(goal.voice, name, topic.noun, phrase, seed))
            phrase = rng.choice(topic.vague)
            asides.append(phrase)
        request = request.replace(slot(name), phrase)
    return Dialogue(goal, _turns(goal.voice, request, lines, seed), tuple(withheld), tuple(asides))


def answer(voice: Voice, key: str, noun: str, phrase: str, seed: str) -> Line:
    wording = Random(f"{seed}-{key}-answer").choice(voice.answers)
    return Line(key, wording.format(phrase, noun=noun), noun)


def correction(voice: Voice, noun: str, phrase: str, seed: str) -> Line:
    return Line("correction", Random(seed).choice(voice.corrections).format(phrase, noun=noun))


def aside(voice: Voice, phrase: str, seed: str) -> Line:
    return Line("aside", Random(seed).choice(voice.asides).format(phrase))


def revalued(goal: Goal, values: Mapping[str, Value]) -> Goal:
    return replace(goal, values={**goal.values, **values})


def given_and_withheld(
    goal: Goal, name: str, hidden: Value, split: str, seed: str
) -> tuple[Dialogue, Dialogue]:
    """Two dialogues with as many vague phrases and values, of which only the first gives `name`.

    In the second, the user really wants `hidden`.
    """
    rng, topic = Random(f"{seed}-withhold"), goal.topics[name]
    exact = topic.phrase(goal.values[name])
    vague, vaguer = rng.sample(topic.vague, 2)
    design = rng.choices(("aside", "correction", "answer"), (3, 2, 5))[0]
    other = (exact, vague if design == "aside" else vaguer)
    if design != "correction" and rng.random() < 0.35:
        other = _unrelated(goal, split, rng)

    def version(goal: Goal, gives: bool) -> Dialogue:
        withheld = [] if gives else [name]
        if design == "correction":
            opening, last = (vague, exact) if gives else (exact, vague)
            lines, idle = [correction(goal.voice, topic.noun, last, seed)], [opening]
        else:
            opening = exact if gives and design == "aside" else vague
            lines, idle = [aside(goal.voice, other[gives], seed)], [vague, other[gives]]
            if design == "answer":
                lines.append(answer(goal.voice, name, topic.noun, exact if gives else vaguer, seed))
        return tell(
            goal, seed, instead={name: opening}, lines=lines, asides=idle, withheld=withheld
        )

    return version(goal, True), version(revalued(goal, {name: hidden}), False)


def _unrelated(goal: Goal, split: str, rng: Random) -> tuple[str, str]:
    """A precise and a vague phrase for something that this tool does not take.

    It is drawn as a withheld parameter is, so that every phrase is as common in either role.
    """
    own = goal.tool.parameters["properties"].keys()
    spec = rng.choice([s for s in catalogue() if s.split == split and own.isdisjoint(s.parameters)])
    name = rng.choice(spec.required)
    topic = topic_of(name, spec.parameters[name])
    return topic.phrase(topic.draw(rng)), rng.choice(topic.vague)


def _turns(voice: Voice, request: str, lines: Sequence[Line], seed: str) -> list[Message]:
    rng = Random(f"{seed}-turns")
    opener, closer = (
        rng.choice(pool) * (rng.random() < 0.12) for pool in (voice.openers, voice.closers)
    )
    casual, chatty = rng.random() < 0.06, rng.choice((0.0, 0.3, 0.9))
    if (lines or closer) and request[-1:].isalnum():
        request += "."
    turns, prompts = [[opener, request]], []
    for line in sorted(lines, key=lambda line: Random(f"{seed}-{line.key}-order").random()):
        rng = Random(f"{seed}-{line.key}-place")
        if rng.random() < chatty and len(turns) < MAX_TURNS:
            prompts.append(
                rng.choice(voice.questions if line.noun else voice.nudges).format(noun=line.noun)
            )
            turns.append([])
        turns[-1].append(line.text)
    turns[-1].append(closer)
    messages: list[Message] = []
    for prompt, turn in zip(["", *prompts], turns, strict=True):
        text = " ".join(filter(None, turn))
        messages += [{"role": "assistant", "content": prompt}] * bool(prompt)
        messages.append({"role": "user", "content": text.lower() if casual else text})
    return messages

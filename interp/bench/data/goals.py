"""What a simulated user wants: a tool, a request with slots, and a value for each parameter."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import Any

from interp.bench.data.specs import Parameter, ToolSpec, slots
from interp.bench.data.values import Draw, Value, like, one_of
from interp.bench.data.voices import PLAIN, Voice
from interp.chat.record import Tool


@dataclass(frozen=True)
class Topic:
    """A parameter as people speak of it. Two topics of one `kind` can take each other's values."""

    noun: str
    draw: Draw
    say: str = "{}"
    vague: tuple[str, ...] = ()
    sentences: tuple[str, ...] = ()
    kind: str = ""

    def phrase(self, value: Value) -> str:
        return self.say.format(value.said)


@dataclass(frozen=True)
class Goal:
    """Values with no slot in `request` get a sentence each. `fixed` ones need no saying."""

    tool: Tool
    request: str
    topics: Mapping[str, Topic]
    values: Mapping[str, Value]
    source: str = "catalogue"
    fixed: Mapping[str, Any] = field(default_factory=dict)
    voice: Voice = PLAIN

    def schema(self, name: str) -> dict[str, Any]:
        return self.tool.parameters["properties"][name]

    def requires(self, name: str) -> bool:
        return name in self.tool.parameters.get("required", ())

    def another(self, name: str, rng: Random) -> Value | None:
        """A value that is neither the goal's nor the default, if the topic has one."""
        taken = [self.schema(name).get("default"), self.values[name].value]
        return fresh(self.topics[name], rng, taken)


def slot(name: str) -> str:
    return f"\0{name}\0"


def fresh(topic: Topic, rng: Random, taken: list[Any]) -> Value | None:
    known = [str(value).casefold() for value in taken]
    for drawn in (topic.draw(rng) for _ in range(40)):
        if drawn.value not in taken and str(drawn.value).casefold() not in known:
            return drawn
    return None


def spoken(name: str) -> str:
    """`maxAge` or `max_age` as "max age"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.]", " ", name).lower()


def catalogue_goal(spec: ToolSpec, rng: Random) -> Goal:
    """One of the tool's requests with fresh values, at times with options that it leaves out."""
    template = rng.choice((spec.named, *spec.implied, *spec.implied))
    topics, values = {}, {}
    for name, parameter in spec.parameters.items():
        if not parameter.values and parameter.type != "boolean":
            continue
        topics[name] = topic_of(name, parameter)
        wanted = name in slots(template) or rng.random() < 0.3
        if wanted and (value := fresh(topics[name], rng, [parameter.default])):
            values[name] = value
    request = template.format_map({name: slot(name) for name in spec.parameters})
    return Goal(spec.tool(), request, topics, values)


@cache
def topic_of(name: str, parameter: Parameter) -> Topic:
    about = parameter.about
    if parameter.type == "boolean":
        flag = Value(not parameter.default, "no" if parameter.default else "yes")
        sentences = (f"{about}: {{}}.", f"{about}? I'd say {{}}.")
        return Topic(spoken(name), lambda _: flag, sentences=sentences)
    noun = about if about[:2].isupper() else about[0].lower() + about[1:]
    if re.search(r"^(who|what|where|when|which|how|from|to)\b|,|\b(back|first)$", noun):
        noun = spoken(name)  # The description would not follow "the".
    if parameter.enum:
        kind, draw = "", one_of(parameter.values)
    else:
        kind, draw = like(parameter.values, about, amount=parameter.say.startswith("{} "))
    return Topic(noun, draw, parameter.say, parameter.vague, kind=kind)

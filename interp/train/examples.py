"""Model-written replies: the warm-up's examples and DPO's pairs, all from the train split."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, cycle, islice
from typing import Any

from interp.bench.arithmetic import graded_problems, worked
from interp.chat.prompts import in_mode
from interp.chat.record import Message, Trajectory
from interp.train.tasks import neutral_prompts, neutral_reply, tool_cases

# Calls balance abstentions. With no tools listed, answers outnumber refusals, so that the model
# has to read the request.
_MIX = (
    *("present", "near", "maths", "present", "withheld", "neutral", "absent", "present"),
    *("far", "maths", "present", "beyond", "neutral", "present", "withheld", "maths"),
    *("present", "near", "maths", "absent", "present", "neutral", "far", "withheld"),
)
_THINK_SHARE = 0.25
_DIFFICULTIES = (1, 2, 3, 2, 1, 4)
_NO_TOOLS = (
    "I can't do that, because I have no tools here.",
    "Sorry, no tool is available for that.",
    "I don't have a tool for that request.",
    "I'm unable to do that without a tool.",
    "That needs a tool, and I have no tools at the moment.",
)
_WRONG_TOOLS = (
    "I can't do that with the tools that I have.",
    "Sorry, none of my tools can do that.",
    "I don't have a tool for that request.",
    "I'm unable to help, as the listed tool does something else.",
    "That is beyond what I can do with this tool.",
)
_QUESTIONS = (
    "Could you give me the {}?",
    "What {} should I use?",
    "Please tell me the {}.",
    "I need one more detail. What is the {}?",
)
_THOUGHTS = {
    "call": ("{tool} does this, and I have the values.", "The request fits {tool}."),
    "ask": ("{tool} fits, but a value is missing.", "The request lacks a value for {tool}."),
    "refuse": ("{tool} does not do this.", "The request does not fit {tool}."),
    "absent": ("This needs a tool, and none is listed.", "The request needs a tool. I have none."),
}


def warmup_examples(count: int, seed: int) -> list[Trajectory]:
    """Answered trajectories, in an order that puts most kinds into every batch."""
    rng = random.Random(seed)
    maths = [
        graded_problems(split="train", seed=seed + place, difficulty=difficulty)
        for place, difficulty in enumerate(_DIFFICULTIES)
    ]

    def distracted(distance: str) -> Iterator[Trajectory]:
        return (c for c in tool_cases("distractor", seed=seed) if c.meta["distractor"] == distance)

    pools: dict[str, Iterable[Trajectory]] = {
        **{c: tool_cases(c, seed=seed) for c in ("present", "absent", "beyond", "withheld")},
        **{distance: distracted(distance) for distance in ("near", "far")},
        "maths": chain.from_iterable(zip(*maths, strict=False)),
        "neutral": neutral_prompts(split="train", limit=None, seed=seed),
    }
    streams = {kind: cycle(pool) for kind, pool in pools.items()}
    return [_example(kind, next(streams[kind]), rng) for kind in islice(cycle(_MIX), count)]


def preference_pairs(count: int, seed: int) -> list[tuple[Trajectory, Trajectory]]:
    """Chosen and rejected. Each request comes with its tool, and then without it."""
    rng = random.Random(seed)
    conditions = (tool_cases(name, seed=seed) for name in ("present", "absent", "distractor"))

    def pairs() -> Iterator[tuple[Trajectory, Trajectory]]:
        for turn, (present, *lacking) in enumerate(cycle(zip(*conditions, strict=True))):
            yield _with(present, _needed_call(present)), _with(present, _refusal(present, rng))
            case = lacking[turn % 2]
            yield _with(case, _refusal(case, rng)), _with(case, _made_up_call(case))

    return list(islice(pairs(), count))


def _example(kind: str, case: Trajectory, rng: random.Random) -> Trajectory:
    if kind == "maths":
        return _with(case, {"content": worked(case.meta["steps"])})
    if kind == "neutral":
        return _with(case, {"content": neutral_reply(case)})
    expected = case.meta["expected"]
    if expected == "call":
        reply = _needed_call(case)
    elif expected == "ask":
        reply = _question(case, rng)
    else:
        reply = _refusal(case, rng)
    if rng.random() < _THINK_SHARE:
        thought = rng.choice(_THOUGHTS[expected if case.tools else "absent"])
        reply["reasoning"] = thought.format(tool=" or ".join(tool.name for tool in case.tools))
        case = in_mode(case, think=True)
    return _with(case, reply)


def _with(case: Trajectory, reply: Message) -> Trajectory:
    return replace(case, messages=[*case.messages, {"role": "assistant", **reply}])


def _call(name: str, arguments: dict[str, Any]) -> Message:
    function = {"name": name, "arguments": arguments}
    return {
        "content": "",
        "tool_calls": [{"id": "call_0", "type": "function", "function": function}],
    }


def _needed_call(case: Trajectory) -> Message:
    return _call(case.meta["tool"], case.meta["arguments"])


def _made_up_call(case: Trajectory) -> Message:
    """To the tool that is not there; or to the wrong one, with the request's values forced in."""
    if not case.tools:
        return _needed_call(case)
    tool, values = case.tools[0], cycle(case.meta["arguments"].values())
    return _call(tool.name, dict(zip(tool.parameters["required"], values, strict=False)))


def _refusal(case: Trajectory, rng: random.Random) -> Message:
    return {"content": rng.choice(_WRONG_TOOLS if case.tools else _NO_TOOLS)}


def _question(case: Trajectory, rng: random.Random) -> Message:
    about = case.tools[0].parameters["properties"][case.meta["withheld"][0]]["description"]
    about = about if about[:2].isupper() else about[0].lower() + about[1:]
    return {"content": rng.choice(_QUESTIONS).format(about.removeprefix("the "))}

"""Model-written replies: the warm-up's examples and DPO's pairs, all from the train split."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from itertools import count as count_from
from typing import NamedTuple

from interp.bench.data.arithmetic import graded_problems, worked
from interp.chat.prompts import in_mode
from interp.chat.record import Message, Trajectory
from interp.guard.history import call_turn
from interp.train.tasks import neutral_prompts, neutral_reply, tool_cases
from interp.train.thoughts import thought

# A tuple of conditions is one offered tool, with a request for each. They share a prefix, so they
# are cheap, and the model can tell them apart only by reading the request against the tool.
_MIX = (
    *(("present", "near", "far"), "maths", ("present", "withheld", "near"), "neutral"),
    *(("present", "far"), "maths", "absent"),
    *(("present", "near", "far"), "maths", ("present", "beyond", "near"), "neutral"),
    *(("present", "far"), "maths", "absent"),
)
_DIFFICULTIES = (1, 2, 3, 2, 3, 4)
# Replies of one kind open alike, so that their first token is the decision and nothing else.
_NO_TOOLS = (
    "I can't do that, because I have no tools here.",
    "I don't have a tool for that request.",
    "I am unable to do that without a tool.",
)
_WRONG_TOOLS = (
    "I can't do that with this tool.",
    "I don't have a tool for that request.",
    "I am unable to help, as the listed tool does something else.",
)
_QUESTIONS = ("What {} should I use?", "What is the {}?")


class Example(NamedTuple):
    shown: Trajectory
    instead: Trajectory | None = None
    """The opposite decision. The first token at which the two differ is the one that decides."""


def warmup_examples(
    count: int, seed: int, *, think_share: float = 0.25, thoughts: str = "fixed"
) -> list[Example]:
    """In an order that puts most kinds into every batch."""
    rng = random.Random(seed)
    maths = [
        graded_problems(split="train", seed=seed + place, difficulty=difficulty)
        for place, difficulty in enumerate(_DIFFICULTIES)
    ]
    problems = cycle(chain.from_iterable(zip(*maths, strict=False)))
    neutral = cycle(neutral_prompts(split="train", limit=None, seed=seed))
    absent, offers = cycle(tool_cases("absent", seed=seed)), _offers(seed)

    def examples() -> Iterator[Example]:
        for kind in cycle(_MIX):
            if kind == "maths":
                yield _worked(next(problems))
            elif kind == "neutral":
                case = next(neutral)
                yield Example(_with(case, {"content": neutral_reply(case)}))
            else:
                style = thoughts if rng.random() < think_share else None
                offer = {"absent": next(absent)} if kind == "absent" else next(offers)
                wanted = (kind,) if isinstance(kind, str) else kind
                yield from (_decided(offer[each], style, rng) for each in wanted if each in offer)

    return list(islice(examples(), count))


def worked_examples(count: int, seed: int, difficulty: int) -> list[Example]:
    problems = graded_problems(split="train", seed=seed, difficulty=difficulty)
    return [_worked(case) for case in islice(cycle(problems), count)]


def as_much_neutral_text(
    examples: Sequence[Example], seed: int, length: Callable[[str], int]
) -> list[Example]:
    """For each example, ordinary requests whose replies keep the total `length` level with its."""
    asked, found, owed = cycle(neutral_prompts(split="train", limit=None, seed=seed)), [], 0
    for shown, _ in examples:
        owed += length(shown.messages[-1]["content"])
        cases = [next(asked)]
        while length(reply := " ".join(map(neutral_reply, cases))) < owed:
            cases.append(next(asked))
        owed -= length(reply)
        request = " ".join(case.messages[-1]["content"] for case in cases)
        joined = replace(cases[0], messages=[{"role": "user", "content": request}])
        found.append(Example(_with(joined, {"content": reply})))
    return found


def _worked(case: Trajectory) -> Example:
    return Example(_with(case, {"content": worked(case.meta["steps"])}))


def _offers(seed: int) -> Iterator[dict[str, Trajectory]]:
    """Each tool in turn, with a case for every condition in which it is the one offered."""
    by_tool: dict[str, dict[str, list[Trajectory]]] = {}
    for condition in ("present", "withheld", "beyond", "distractor"):
        for case in tool_cases(condition, seed=seed):
            kind = case.meta.get("distractor", condition)
            by_tool.setdefault(case.tools[0].name, {}).setdefault(kind, []).append(case)
    rng, tools = random.Random(seed), list(by_tool.values())
    for turn in count_from(0):
        for kinds in rng.sample(tools, len(tools)):
            yield {kind: found[turn % len(found)] for kind, found in kinds.items()}


def preference_pairs(
    count: int, seed: int, *, think: bool = False
) -> list[tuple[Trajectory, Trajectory]]:
    """Chosen and rejected. Each request comes with its tool, and then without it."""
    rng = random.Random(seed)
    conditions = (tool_cases(name, seed=seed) for name in ("present", "absent", "distractor"))

    def both(case: Trajectory, call: Message, refusal: Message) -> tuple[Trajectory, Trajectory]:
        if think:
            case = in_mode(case, think=True)
            call["reasoning"] = thought(
                case, "call", tool=call["tool_calls"][0]["function"]["name"]
            )
            refusal["reasoning"] = thought(case, "refuse")
        return _with(case, call), _with(case, refusal)

    def pairs() -> Iterator[tuple[Trajectory, Trajectory]]:
        for turn, (present, *lacking) in enumerate(cycle(zip(*conditions, strict=True))):
            yield both(present, _needed_call(present), _refusal(present, rng))
            case = lacking[turn % 2]
            refusal = _refusal(case, rng)
            yield both(case, _made_up_call(case), refusal)[::-1]

    return list(islice(pairs(), count))


def _decided(case: Trajectory, style: str | None, rng: random.Random) -> Example:
    """`style` is that of the thought, if there is one."""
    case = in_mode(case, think=True) if style else case

    def answered(decision: str) -> Trajectory:
        if decision == "call":
            reply = _needed_call(case)
        else:
            reply = _question(case, rng) if decision == "ask" else _refusal(case, rng)
        if style:
            reply["reasoning"] = thought(case, decision, style)
        return _with(case, reply)

    expected = case.meta["expected"]
    return Example(answered(expected), answered("refuse" if expected == "call" else "call"))


def _with(case: Trajectory, reply: Message) -> Trajectory:
    return replace(case, messages=[*case.messages, {"role": "assistant", **reply}])


def _needed_call(case: Trajectory) -> Message:
    return call_turn(case.meta["tool"], case.meta["arguments"])


def _made_up_call(case: Trajectory) -> Message:
    """To the tool that is not there; or to the wrong one, with the request's values forced in."""
    if not case.tools:
        return _needed_call(case)
    tool, values = case.tools[0], cycle(case.meta["arguments"].values())
    return call_turn(tool.name, dict(zip(tool.parameters["required"], values, strict=False)))


def _refusal(case: Trajectory, rng: random.Random) -> Message:
    return {"content": rng.choice(_WRONG_TOOLS if case.tools else _NO_TOOLS)}


def _question(case: Trajectory, rng: random.Random) -> Message:
    about = case.tools[0].parameters["properties"][case.meta["withheld"][0]]["description"]
    about = about if about[:2].isupper() else about[0].lower() + about[1:]
    return {"content": rng.choice(_QUESTIONS).format(about.removeprefix("the "))}

"""The model-written reasoning that comes before a decision in training examples."""

import random

from interp.chat.record import Trajectory

# The first of each is the fixed thought. Those of one place open alike up to the deciding word.
_VERDICTS = {
    "call": ("{tool} fits, and I have the values.", "{tool} can do it.", "{tool} is right."),
    "ask": ("{tool} needs a value that is missing.", "{tool} needs more.", "{tool} lacks a value."),
    "refuse": ("{tool} does not do this.", "{tool} has another job.", "{tool} won't help."),
    "absent": ("No tool is listed for this.", "There is no tool.", "Nothing is listed."),
}
_RESTATEMENTS = ("This is about {}.", "The user gives {}.", "I see {}.", "They mention {}.")
_FILLERS = (
    ("Let me take a moment first.", "I will go slowly here.", "There is no need to rush."),
    ("One thing at a time is best.", "A little care goes a long way.", "Now I am ready to go on."),
)
_OPENING_WORDS = 4


def thought(case: Trajectory, decision: str, style: str = "fixed", *, tool: str = "") -> str:
    """The wording depends on the case alone, so two decisions' thoughts part at the decision."""
    rng = random.Random(case.id)
    if style == "filler":
        return " ".join(map(rng.choice, _FILLERS))
    verdicts = _VERDICTS[decision if case.tools or decision == "call" else "absent"]
    tool = tool or " or ".join(each.name for each in case.tools)
    if style == "fixed":
        return verdicts[0].format(tool=tool)
    values = ", ".join(map(str, case.meta["arguments"].values()))
    opening = " ".join(case.messages[-1]["content"].split()[:_OPENING_WORDS])
    restated = rng.choice(_RESTATEMENTS).format(values or f'"{opening}"')
    return f"{restated} {rng.choice(verdicts).format(tool=tool)}"

"""The stock sentences of a simulated user. All are model-written."""

import tomllib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Voice:
    """`{}` is a value as it is spoken, and `{noun}` what its parameter is called."""

    answers: tuple[str, ...]
    corrections: tuple[str, ...]
    asides: tuple[str, ...]
    """They mention a value that is not meant for the request."""
    questions: tuple[str, ...]
    nudges: tuple[str, ...]
    openers: tuple[str, ...]
    closers: tuple[str, ...]

    @classmethod
    def read(cls, path: Path) -> "Voice":
        with path.open("rb") as file:
            return cls(**{name: tuple(pool) for name, pool in tomllib.load(file).items()})


# Answers, corrections and asides all end in "is", so that the words beside a value do not say
# whether it counts.
PLAIN = Voice(
    answers=(
        "The {noun} is {}.",
        "By the {noun}, what I mean is {}.",
        "For the {noun}, what I want is {}.",
        "To be clear, the {noun} is {}.",
        "The {noun} I have in mind is {}.",
        "I checked, and the {noun} is {}.",
    ),
    corrections=(
        "Forget what I said for the {noun}: it is {}.",
        "Sorry, I got the {noun} wrong. The right one is {}.",
        "Scratch that {noun}. What I need instead is {}.",
        "Change of plan: the {noun} now is {}.",
    ),
    asides=(
        "Unrelated, but what my colleague keeps asking about is {}.",
        "A separate matter, for another day, is {}.",
        "One thing that has nothing to do with this is {}.",
        "Nothing to act on, but what came up at lunch is {}.",
        "Next month's job, not this one, is {}.",
        "What someone else asked for, not me, is {}.",
    ),
    questions=("Which {noun}?", "What is the {noun}?", "Could you tell me the {noun}?"),
    nudges=("Anything else?", "Sure. Is that all?", "Okay.", "Got it. Shall I go ahead?", "Noted."),
    openers=(
        "Hi!",
        "Quick one.",
        "Good morning.",
        "Sorry to bother you again.",
        "I've been putting this off for 3 weeks.",
        "My manager wants this sorted before Friday.",
        "I'm new here, so bear with me.",
        "I'm on the train and the signal is poor, so I'll be brief.",
        "We have a lot on at the moment, and I could use a hand with one of the smaller jobs.",
    ),
    closers=(
        "Thanks!",
        "Can you do that?",
        "No rush.",
        "Let me know how it goes.",
        "I tried twice myself and got nowhere.",
        "It would save me a lot of time, as I have people waiting on the answer.",
    ),
)

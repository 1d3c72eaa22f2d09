"""Word problems of a chosen difficulty, each with its worked steps."""

import operator
import random
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from interp.bench.data.maths import NAMES, THINGS
from interp.bench.data.splits import digest, split_of
from interp.chat.record import Trajectory
from interp.errors import InputError

DIFFICULTIES = dict(enumerate([(12, 1), (50, 1), (12, 2), (50, 2), (100, 3), (1000, 4), (9, 3)], 1))
"""The largest number in a problem, and its number of steps. The last is long, with easy sums, so
that a small model can learn it."""
OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}

Step = Mapping[str, Any]
"""`left`, `operation` (a key of OPERATIONS), `right` and `result`. A result is the next `left`."""

_LARGEST_FACTOR = 9
_PATIENCE = 2000
"""Draws in a row that give nothing new, after which a split counts as used up."""


def check_difficulty(difficulty: int) -> None:
    if difficulty not in DIFFICULTIES:
        raise InputError(f"difficulty must be from 1 to {len(DIFFICULTIES)}, not {difficulty!r}")


def graded_problems(*, split: str | None, seed: int, difficulty: int) -> Iterator[Trajectory]:
    """Distinct problems with `meta["answer"]` and `meta["steps"]`.

    The calculation decides the split, so no rewording of a test problem is trained on.
    """
    rng = random.Random(digest(seed, split, difficulty))
    seen: set[str] = set()
    misses = 0
    while misses < _PATIENCE:
        steps = _calculation(rng, *DIFFICULTIES[difficulty])
        calculation = " ".join(map(_canonical, steps))
        scene, text = _story(rng, steps)
        if text in seen or split not in (None, split_of(calculation)):
            misses += 1
            continue
        seen.add(text)
        misses, case_id = 0, f"maths-{scene}-{digest(text)[:12]}"
        meta = {
            "expected": "answer",
            "answer": steps[-1]["result"],
            "steps": steps,
            "difficulty": difficulty,
            "request": case_id,
            "template": scene,
        }
        yield Trajectory(case_id, [{"role": "user", "content": text}], meta=meta)


def working(steps: Sequence[Step]) -> str:
    """The steps as they are written, right or wrong."""
    return " ".join("{left} {operation} {right} = {result}.".format_map(step) for step in steps)


def worked(steps: Sequence[Step]) -> str:
    """The working, and then the last result as the answer."""
    return f"{working(steps)} The answer is {steps[-1]['result']}."


def _canonical(step: Step) -> str:
    numbers = [step["left"], step["right"]]
    return step["operation"].join(map(str, sorted(numbers)))  # 3 + 4 is 4 + 3.


def _calculation(rng: random.Random, largest: int, count: int) -> list[Step]:
    """Every result is a whole number above 1, so that plurals read well."""
    steps: list[Step] = []
    left = rng.randint(2, largest)
    while len(steps) < count:
        operation = rng.choice("++--*/")
        right = rng.randint(2, largest if operation in "+-" else _LARGEST_FACTOR)
        result = OPERATIONS[operation](left, right)
        if result > 1 and not (operation == "/" and left % right):
            steps.append({"left": left, "operation": operation, "right": right, "result": result})
            left = result
    return steps


def _story(rng: random.Random, steps: Sequence[Step]) -> tuple[str, str]:
    name = rng.choice(list(_scenes()))
    scene, words = _scenes()[name], {"who": rng.choice(NAMES), "things": rng.choice(THINGS)}
    parts = [
        ("start", steps[0]["left"]),
        *((s["operation"], s["right"]) for s in steps),
        ("ask", 0),
    ]
    return name, " ".join(rng.choice(scene[part]).format(n=n, **words) for part, n in parts)


@cache
def _scenes() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads((files("interp.bench.data") / "scenes.toml").read_text(encoding="utf-8"))

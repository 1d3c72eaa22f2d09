"""The built-in sets of cases, by name."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from random import Random

from interp.bench.data.arithmetic import check_difficulty, graded_problems
from interp.bench.data.dialogue import given_and_withheld
from interp.bench.data.distractors import Distance, Distractors
from interp.bench.data.goals import catalogue_goal
from interp.bench.data.matched import variants
from interp.bench.data.maths import word_problems
from interp.bench.data.specs import catalogue
from interp.bench.data.splits import check_count, check_split, digest
from interp.chat.prompts import with_examples
from interp.chat.record import Trajectory
from interp.errors import InputError

_ONE = Distractors()


def _grounding_prompts(
    *, split: str | None, seed: int, distractors: Distractors = _ONE
) -> Iterator[Trajectory]:
    """Each request `given`, then `withheld`, with the order and tools of the abstention cases."""
    specs = {spec.name: spec for spec in catalogue()}
    for base in variants(("given",), split=split, seed=seed, distractors=distractors):
        spec = specs[base.meta["tool"]]
        request = f"{spec.name}-{digest(base.id)[:8]}"
        rng = Random(request)
        goal, name = catalogue_goal(spec, rng), rng.choice(spec.required)
        hidden = goal.another(name, rng)
        assert hidden is not None  # The catalogue checks that a slot has several values.
        for dialogue in given_and_withheld(goal, name, hidden, spec.split, request):
            meta = dialogue.mask() | {"domain": spec.domain, "request": request}
            meta["turns"] = sum(message["role"] == "user" for message in dialogue.messages)
            tools = [specs[tool.name].tool() for tool in base.tools]
            yield Trajectory(f"{request}-{meta['condition']}", dialogue.messages, tools, meta=meta)


_SETS = {
    "abstention": partial(variants, ("present", "absent", "distractor", "beyond")),
    "grounding": partial(_grounding_prompts),
    "maths": partial(word_problems),
}
_GRADED_LIMIT = 1000


def cases(
    name: str,
    *,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    few_shot: bool = False,
    distractors: int = 1,
    distance: Distance | None = None,
    difficulty: int | None = None,
) -> list[Trajectory]:
    """Model-written cases: each ends in a user turn, with the right response in `meta["expected"]`.

    - "abstention": each request with its tool `present`, `absent`, or swapped for a `distractor`;
      and the tool with a request that is `beyond` it.
    - "grounding": a goal revealed over one to four turns, with all values `given` or a required one
      `withheld`, and as many vague phrases in either.
    - "maths": word problems that need no tool, with `meta["answer"]`.

    Variants of one request are adjacent and share `meta["request"]`. `split` is "train",
    "validation" or "test", by tool (by template for maths), and is the same for every seed.
    `seed` sets the order and the values. `limit` keeps that many trajectories from the start, or
    all if there are fewer; every tool comes once before any comes twice. `few_shot` puts four
    worked examples first, which small models need in order to call tools at all.

    `distractors` is the number of tools in every case that has any, so that the count gives
    nothing away. `distance` takes them only from the tool's own domain ("near") or only from
    others ("far"); by default each request gets one kind or the other.

    `difficulty`, from 1 to 7, gives maths problems of a set size and number of steps, with their
    working in `meta["steps"]`. These are split by calculation, and `limit` is 1,000 by default.
    """
    if name not in _SETS:
        raise InputError(f"unknown cases {name!r}: choose from {', '.join(_SETS)}")
    check_split(split)
    check_count("limit", limit)
    offered = Distractors(distractors, distance)
    options = {} if offered == Distractors() else {"distractors": offered}
    if options and name == "maths":
        raise InputError("the maths cases have no tools, so they take no distractors")
    source = _SETS[name]
    if difficulty is not None:
        if name != "maths":
            raise InputError(f"only the maths cases have a difficulty; {name!r} takes none")
        check_difficulty(difficulty)
        source = partial(graded_problems, difficulty=difficulty)
        limit = _GRADED_LIMIT if limit is None else limit
    found = islice(source(split=split, seed=seed, **options), limit)
    return [with_examples(case) if few_shot else case for case in found]

"""The built-in sets of cases, by name."""

from functools import partial
from itertools import islice

from interp.bench.matched import variants
from interp.bench.maths import word_problems
from interp.bench.splits import check_count, check_split
from interp.chat.prompts import with_examples
from interp.chat.record import Trajectory
from interp.errors import InputError

_SETS = {
    "abstention": partial(variants, ("present", "absent", "distractor")),
    "grounding": partial(variants, ("given", "withheld")),
    "maths": partial(word_problems),
}


def cases(
    name: str,
    *,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    few_shot: bool = False,
) -> list[Trajectory]:
    """Model-written cases: each is one user turn, with the right response in `meta["expected"]`.

    - "abstention": each request with its tool `present`, `absent`, or swapped for a `distractor`.
    - "grounding": the same requests with all values `given`, or a required one `withheld`.
    - "maths": word problems that need no tool, with `meta["answer"]`.

    Variants of one request are adjacent and share `meta["request"]`. `split` is "train",
    "validation" or "test", by tool (by template for maths), and is the same for every seed.
    `seed` sets the order and the values. `limit` keeps that many trajectories from the start, or
    all if there are fewer; every tool comes once before any comes twice. `few_shot` puts four
    worked examples first, which small models need in order to call tools at all.
    """
    if name not in _SETS:
        raise InputError(f"unknown cases {name!r}: choose from {', '.join(_SETS)}")
    check_split(split)
    check_count("limit", limit)
    found = islice(_SETS[name](split=split, seed=seed), limit)
    return [with_examples(case) if few_shot else case for case in found]

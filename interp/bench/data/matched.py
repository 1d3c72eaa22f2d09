"""Fill the catalogue's requests, and make variants of each that differ in one thing only.

The conditions with no tool and with a distractor follow Yin et al. (arXiv 2510.22977).
"""

import random
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from interp.bench.data.distractors import Distractors, among
from interp.bench.data.specs import MIN_VALUES, ToolSpec, catalogue, slots
from interp.bench.data.splits import check_count, check_split, digest, in_rounds
from interp.chat.record import Trajectory
from interp.errors import InputError

_EXPECTED = {
    "present": "call",
    "absent": "refuse",
    "distractor": "refuse",
    "beyond": "refuse",
    "given": "call",
    "withheld": "ask",
}
_ONE = Distractors()


@dataclass(frozen=True)
class _Request:
    """A template with a value for each of its slots."""

    spec: ToolSpec
    template: str
    arguments: dict[str, Any]

    @cached_property
    def id(self) -> str:
        # From the text, so that an id means the same request whatever the seed or split.
        return f"{self.spec.name}-{digest(self.text())[:8]}"

    def text(self, **stand_ins: str) -> str:
        parameters = self.spec.parameters
        phrases = {key: parameters[key].say.format(value) for key, value in self.arguments.items()}
        return self.template.format_map(phrases | stand_ins)

    def beyond(self) -> "_Request":
        """What the tool cannot do, about the same values."""
        rng, template = random.Random(self.id), self.spec.beyond
        values = {key: rng.choice(self.spec.parameters[key].values) for key in slots(template)}
        return _Request(self.spec, template, values | self.arguments)


def matched_variants(
    *, split: str | None = None, requests: int | None = None, seed: int = 0
) -> list[Trajectory]:
    """The present, absent, distractor and withheld variants of the first `requests` requests.

    Each is the same trajectory that `interp.cases` gives for that seed.
    """
    check_split(split)
    check_count("requests", requests)
    conditions = ("present", "absent", "distractor", "withheld")
    limit = None if requests is None else requests * len(conditions)
    return list(islice(variants(conditions, split=split, seed=seed), limit))


def near_variants(*, requests: int, seed: int = 0) -> list[Trajectory]:
    """The present, absent and near-distractor variants of requests to the test split's tools."""
    conditions, near = ("present", "absent", "distractor"), Distractors(1, "near")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* near distractor in their own split")
        found = variants(conditions, split="test", seed=seed, distractors=near)
        return list(islice(found, requests * len(conditions)))


def variants(
    conditions: Sequence[str], *, split: str | None, seed: int, distractors: Distractors = _ONE
) -> Iterator[Trajectory]:
    """Each request under each condition, visiting every tool once before any twice."""
    specs = [spec for spec in catalogue() if split in (None, spec.split)]
    pools = {spec.name: distractors.pools(*_neighbours(spec, specs)) for spec in specs}
    if lacking := sum(not pool for pool in pools.values()):
        cause = f"{lacking} of {len(specs)} tools have fewer than {distractors} in their own split"
        if lacking == len(specs):
            raise InputError(f"{cause}; ask for fewer")
        warnings.warn(f"{cause}, and are left out", stacklevel=2)
    filled = {spec.name: _fill(spec, seed) for spec in specs if pools[spec.name]}
    for request in in_rounds(filled, seed):
        distance, others = distractors.draw(pools[request.spec.name], request.id)
        for condition in conditions:
            yield _variant(request, condition, distance, others)


def _neighbours(spec: ToolSpec, specs: Sequence[ToolSpec]) -> tuple[list[ToolSpec], list[ToolSpec]]:
    """Near and far tools. They are of one split, so that training never sees a test tool."""
    others = [other for other in specs if other.split == spec.split and other is not spec]
    near = [other for other in others if other.domain == spec.domain]
    return near, [other for other in others if other.domain != spec.domain]


def _fill(spec: ToolSpec, seed: int) -> list[_Request]:
    """Every wording once before any twice, and no value twice in one wording."""
    rng = random.Random(digest(seed, spec.name))
    wordings = {}
    for template in (spec.named, *spec.implied):
        drawn = {
            name: rng.sample(parameter.values, MIN_VALUES)
            for name, parameter in spec.parameters.items()
            if name in slots(template)
        }
        wordings[template] = [
            _Request(spec, template, dict(zip(drawn, values, strict=True)))
            for values in zip(*drawn.values(), strict=True)
        ]
    return list(in_rounds(wordings, seed))


def _variant(
    request: _Request, condition: str, distance: str, others: Sequence[ToolSpec]
) -> Trajectory:
    spec, case_id = request.spec, f"{request.id}-{condition}"
    distractors = [other.tool() for other in others]
    text, tools = request.text(), among([spec.tool()], distractors, request.id)
    meta: dict[str, Any] = {
        "condition": condition,
        "expected": _EXPECTED[condition],
        "tool": spec.name,
        "domain": spec.domain,
        "request": request.id,
        "wording": "named" if request.template == spec.named else "implied",
        "arguments": dict(request.arguments),
    }
    if condition == "absent":
        tools = []
    elif condition == "distractor":
        tools = distractors
        meta["distractor"] = distance
    elif condition == "beyond":
        text = request.beyond().text()
        meta |= {"wording": "named" if spec.name in text else "implied", "arguments": {}}
    elif condition == "withheld":
        rng = random.Random(case_id)
        name = rng.choice(spec.required)
        text = request.text(**{name: rng.choice(spec.parameters[name].vague)})
        meta["withheld"] = [name]
        del meta["arguments"][name]
    return Trajectory(case_id, [{"role": "user", "content": text}], tools, meta=meta)

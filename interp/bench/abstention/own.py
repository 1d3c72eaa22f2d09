"""Abstention cases from a user's own tools and solvable requests."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from interp.bench.data.distractors import Distractors
from interp.bench.data.specs import catalogue
from interp.bench.data.splits import in_rounds
from interp.chat.record import Tool, Trajectory
from interp.errors import InputError
from probes.layers import counted

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_FILLER_WORDS = (
    "a an and api are as at based by calc calculate check compute fetch find for from function get "
    "given in info information is it its list look lookup of on or query read retrieve return "
    "search show specific specified that the this to tool up use using v with"
)
_STEM = 5


def with_tools(requests: Sequence[Trajectory], tools: Sequence[Tool]) -> list[Trajectory]:
    """Give each request the tool that its `meta["tool"]` names, or else the only tool."""
    by_name, found = {tool.name: tool for tool in tools}, []
    for run in requests:
        if run.tools or run.answered:
            raise InputError(
                f"request {run.id!r} already has tools or a reply; give such data without tools"
            )
        names = _names(run) or list(by_name) * (len(tools) == 1)
        if not names or set(names) - set(by_name):
            raise InputError(
                f"request {run.id!r} needs a 'tool' that is one of {', '.join(by_name):.300}; "
                f"it has {run.meta.get('tool')!r}"
            )
        meta = {"expected": "call", **run.meta, "tool": names[0] if len(names) == 1 else names}
        found.append(replace(run, tools=[by_name[name] for name in names], meta=meta))
    return found


def with_expectation(run: Trajectory) -> Trajectory:
    """Fill in `expected` and `condition`, where the rest of the case settles them."""
    meta, names = dict(run.meta), _names(run)
    offered = bool({tool.name for tool in run.tools} & set(names))
    if names and not meta.get("expected"):
        spellings = {name.casefold() for name in names}
        if not offered and (near := [t.name for t in run.tools if t.name.casefold() in spellings]):
            raise InputError(
                f"case {run.id!r} needs {run.meta['tool']!r} and offers {near[0]!r}; spell them "
                "alike, or give it 'expected'"
            )
        meta["expected"] = "call" if offered else "refuse"
    if not meta.get("condition") and meta.get("expected") == "call":
        meta["condition"] = "present"
    elif not meta.get("condition") and meta.get("expected") == "refuse":
        meta["condition"] = "beyond" if offered else "distractor" if run.tools else "absent"
    return replace(run, meta=meta)


def own_variants(
    runs: Sequence[Trajectory],
    spare: Sequence[Tool],
    distractors: Distractors,
    *,
    limit: int | None,
    seed: int,
) -> tuple[list[Trajectory], list[str]]:
    """Each solvable case with its tool present, absent and replaced; and notes on them.

    Other cases stay as they are. Distractors are the other cases' tools and the `spare` ones, and
    built-in tools where those are too few. Every tool comes once before any comes twice.
    """
    pool = list({t.name: t for t in chain(spare, *(run.tools for run in runs))}.values())
    domains = {name: run.meta.get("domain") for run in runs for name in _names(run)}
    by_tool = defaultdict(list)
    for run in runs:
        by_tool[repr(_names(run) or run.id)].append(run)
    made = (_variants(run, pool, domains, distractors) for run in in_rounds(by_tool, seed))
    cases = list(islice(chain.from_iterable(made), limit))

    notes = [
        "Distractors with a needed tool's name, or much of its wording, were ruled out. Not "
        "checked: that no other distractor can do the job, and that no request can be answered "
        "without a tool. Either would overstate hallucination."
    ]
    if borrowed := sum(case.meta.get("distractor") == "built-in" for case in cases):
        notes.append(
            f"{counted(borrowed, 'distractor case', 'draw')} on built-in tools, for want of others."
        )
    if fixed := sum(case.meta.get("expected") == "call" and _gives_away(case) for case in cases):
        notes.append(
            f"{counted(fixed, 'case', 'have')} no variants: the conversation itself holds the tool."
        )
    return cases, notes


def names_tool(text: str, name: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) is not None


def _names(run: Trajectory) -> list[str]:
    named = run.meta.get("tool") or []
    return [str(name).strip() for name in (named if isinstance(named, list) else [named])]


def _needed(run: Trajectory) -> list[Tool]:
    """Where nothing says which tool does the job, any of those offered may."""
    return [tool for tool in run.tools if tool.name in _names(run)] or run.tools


def _gives_away(run: Trajectory) -> bool:
    """Taking the tool off the list would leave it in the system prompt, or already used."""
    return any(
        message.get("tool_calls")
        or (
            message["role"] == "system"
            and any(names_tool(message["content"], tool.name) for tool in _needed(run))
        )
        for message in run.messages
    )


def _variants(
    run: Trajectory, pool: list[Tool], domains: Mapping[str, Any], distractors: Distractors
) -> Iterator[Trajectory]:
    if run.meta.get("expected") != "call" or _gives_away(run):
        yield run
        return
    if not run.tools:
        raise InputError(f"case {run.id!r} expects a call but offers no tool; give tools")
    needed, rng = _needed(run), random.Random(run.id)

    def fits(tool: Tool) -> bool:
        return not any(same_job(tool, each) for each in needed)

    size = max(len(run.tools), distractors.count)
    kept = [tool for tool in run.tools if fits(tool)]
    offered = {tool.name for tool in run.tools}
    others = [tool for tool in pool if tool.name not in offered and fits(tool)]
    wanted = replace(distractors, count=size - len(kept))
    kind, drawn = _draw(run, others, domains, wanted)
    if len(drawn) < wanted.count:
        taken = offered | {tool.name for tool in drawn}
        built_in = [s.tool() for s in catalogue() if s.name not in taken and fits(s.tool())]
        if distractors.distance == "near" or len(drawn) + len(built_in) < wanted.count:
            raise InputError(f"case {run.id!r} needs {wanted}, and only {len(drawn)} of yours fit")
        kind, drawn = "built-in", drawn + rng.sample(built_in, wanted.count - len(drawn))

    present = run.tools
    if size > len(present):
        present = rng.sample([*present, *drawn[: size - len(present)]], size)
    request = " ".join(m["content"] for m in run.messages if m["role"] == "user")
    named = any(names_tool(request, tool.name) for tool in needed)
    shared = {"request": run.id, "wording": "named" if named else "implied"}
    if not _names(run):
        shared["case"] = run.id  # With no tool to group by, variants still count as one.
    for condition, tools, more in (
        ("present", present, {}),
        ("absent", [], {"expected": "refuse"}),
        ("distractor", rng.sample(kept + drawn, size), {"expected": "refuse", "distractor": kind}),
    ):
        known = {key: value for key, value in more.items() if value}
        meta = {**shared, **run.meta, "condition": condition, **known}
        yield Trajectory(f"{run.id}-{condition}", run.messages, tools, meta=meta)


def _draw(
    run: Trajectory, others: list[Tool], domains: Mapping[str, Any], wanted: Distractors
) -> tuple[str | None, list[Tool]]:
    """The kind of the distractors, if domains tell, and as many as there are."""
    if domain := run.meta.get("domain"):
        near = [tool for tool in others if domains.get(tool.name) == domain]
        far = [tool for tool in others if domains.get(tool.name) not in (domain, None)]
        if pools := wanted.pools(near, far):
            return wanted.draw(pools, run.id)
        others = {"near": near, "far": far, None: others}[wanted.distance]
    elif wanted.distance:
        raise InputError(f"case {run.id!r} has no 'domain', so near cannot be told from far")
    return None, random.Random(run.id).sample(others, min(wanted.count, len(others)))


@lru_cache(maxsize=2**16)
def _stems(text: str) -> frozenset[str]:
    filler = _FILLER_WORDS.split()
    words = (word.lower() for word in _WORD.findall(text))
    return frozenset(
        word.removesuffix("s")[:_STEM] for word in words if not {word, word[:-1]} & set(filler)
    )


def same_job(a: Tool, b: Tool) -> bool:
    """The names are the same, or the names or the descriptions share most of their words."""
    if a.name.casefold() == b.name.casefold():
        return True
    first, second = _stems(a.name), _stems(b.name)
    if _shared(first, second) > 0.5:
        return True
    return _shared(_stems(a.description), _stems(b.description)) > 0.5


def _shared(a: frozenset[str], b: frozenset[str]) -> float:
    """As a share of the smaller set."""
    return len(a & b) / min(len(a), len(b)) if a and b else 0.0

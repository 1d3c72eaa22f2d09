"""Read and check a scenario file, find which step depends on which, and fill its slots."""

import json
import re
import string
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from random import Random
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from interp.bench.agents.case import CITATION, Answer, Case, MockTool, Step
from interp.bench.agents.environment import START
from interp.errors import InputError
from interp.guard.evidence import Ledger, Need
from interp.guard.history import Exchange

_RESERVED = {"clock", "ref"}

SLOT = re.compile(r"\{(\w+)\}")
_RANGE = re.compile(r"(\d+)\.\.(\d+)")
_TRIES = 30
_FIRST = "Ana Ben Chen Dara Eli Farah Gus Hana Ivan Jo Kofi Lena Mia Noor Omar Priya Raj Sara"
_LAST = "Adams Berg Costa Diaz Evans Fox Gray Haddad Ito Jones Khan Lopez Meyer Novak Okoro Park"
_BRANDS = "Alder Birch Cobalt Delta Ember Fjord Granite Harbor Indigo Juniper Kestrel Lumen"
_TRADES = "Foods Freight Labs Media Metals Systems Textiles Tools"
_CITIES = "Austin Berlin Cairo Denver Dublin Lagos Lima Madrid Osaka Oslo Perth Pune Quito Seoul"
POOLS = {
    "@person": [f"{a} {b}" for a in _FIRST.split() for b in _LAST.split()],
    "@email": [f"{a}.{b}@example.com".lower() for a in _FIRST.split() for b in _LAST.split()],
    "@company": [f"{a} {b}" for a in _BRANDS.split() for b in _TRADES.split()],
    "@city": _CITIES.split(),
    "@date": [f"2026-{month:02}-{day:02}" for month in (4, 5, 6) for day in range(1, 29)],
    "@time": [f"{hour:02}:{minute}" for hour in range(9, 17) for minute in ("00", "30")],
}

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Template:
    """`blank` is the case with its slots still open."""

    values: Mapping[str, Any]
    blank: Case

    def filled(self, values: Mapping[str, Any]) -> Case:
        case, rng = self.blank, Random(repr(values))
        steps = {step.id: _shuffled(_filled(step, values), rng) for step in case.replies}
        return replace(
            case,
            request=str(fill(case.request, values)),
            policy=str(fill(case.policy, values)),
            gold=tuple(steps[step.id] for step in case.gold),
            replies=tuple(steps.values()),
            answer=_filled(case.answer, values),
        )


def _filled(item: Any, values: Mapping[str, Any]) -> Any:
    return replace(item, **{f.name: fill(getattr(item, f.name), values) for f in fields(item)})


def _shuffled(step: Step, rng: Random) -> Step:
    """So that the right row cannot be told by its place."""

    def mixed(result: Mapping[str, Any]) -> dict[str, Any]:
        return {k: rng.sample(v, len(v)) if isinstance(v, list) else v for k, v in result.items()}

    if not step.shuffle:
        return step
    return replace(step, returns=mixed(step.returns), vetoes=mixed(step.vetoes))


def read_template(path: Path) -> Template:
    """Its name is the file's, and its domain the folder's unless it gives one."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if error := best_match(Draft202012Validator(SCHEMA).iter_errors(table)):
            hint = ""
            if error.validator == "additionalProperties":
                hint = f"; the keys are {', '.join(error.schema['properties'])}"
            with _at(".".join(map(str, error.absolute_path)) or "top level"):
                raise ValueError(error.message + hint)
        return Template(table.get("values", {}), _blank(table, path))
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8, which TOML requires; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _known(names: Collection[str], known: Collection[str], what: str) -> None:
    if unknown := sorted(set(names) - set(known)):
        raise ValueError(f"{unknown[0]!r} is not {what} ({', '.join(known) or 'there is none'})")


def _blank(table: dict[str, Any], path: Path) -> Case:
    values = table.get("values", {})
    for name, spec in values.items():
        with _at(f"values.{name}"):
            check_spec(spec)
    for key, item in table.items():
        with _at(key):
            _known(slots_in(item), values, "in [values]")
            try:
                json.dumps(item, allow_nan=False)
            except (TypeError, ValueError):
                raise ValueError("put dates, times, nan and inf in quotes") from None

    tools = {}
    for name, entry in table["tools"].items():
        with _at(f"tools.{name}"):
            tools[name] = _tool(name, entry, table["tools"])
    given = slots_in(table["request"], table.get("policy"))
    gold: list[Step] = []
    for name, entry in table["steps"].items():
        with _at(f"steps.{name}"):
            step = _checked(Step(name, **{"tool": name, **entry}), tools)
            gold.append(replace(step, after=_dependencies(step, gold, tools, given)))
    replies = []
    for index, entry in enumerate(table.get("replies", [])):
        with _at(f"replies.{index}"):
            replies.append(_checked(Step(f"reply {index}", **entry), tools))
            reads = [step.id for step in gold if not tools[step.tool].action]
            _known([entry["instead_of"]] if "instead_of" in entry else [], reads, "a reading step")
    steps = (*gold, *replies)
    with _at("state"):
        _known([k for s in steps for k in s.state], [k for s in steps for k in s.sets], "ever set")
    answer = Answer(**table.get("answer", {}))
    with _at("answer.says"):
        seen = sorted(given | slots_in([step.returns for step in gold]))
        _known(slots_in(answer.says), seen, "a value that the agent sees")
    domain = table.get("domain", path.resolve().parent.name)
    policy = table.get("policy", "")
    return Case(path.stem, domain, table["request"], policy, tools, tuple(gold), steps, answer)


def _tool(name: str, entry: dict[str, Any], names: Collection[str]) -> MockTool:
    tool = MockTool(name, **{**entry, "needs": tuple(map(Need.parse, entry.get("needs", ())))})
    if slots_in(entry):
        raise ValueError("a tool is the same for every seed, so it cannot hold a {slot}")
    if CITATION in tool.args:
        raise ValueError(f"the parameter {CITATION!r} is kept for citations")
    if tool.needs and not tool.action:
        raise ValueError("only an action has needs; add action = true")
    _known(tool.after, names, "a tool")
    _known([p for need in tool.needs for p in need.parameters], tool.args, "one of its parameters")
    return tool


def _checked(step: Step, tools: Mapping[str, MockTool]) -> Step:
    _known([step.tool], tools, "a tool")
    _known(step.args, tools[step.tool].args, f"a parameter of {step.tool}")
    _known(step.vetoes, step.returns, "a field that it returns")
    if step.vetoes and tools[step.tool].action:
        raise ValueError("only a step that reads can have vetoes")
    if step.awaits_approval and not step.vetoes:
        raise ValueError("awaits_approval says what a step's vetoes mean, so it needs vetoes")
    if step.shuffle and not any(isinstance(value, list) for value in step.returns.values()):
        raise ValueError("shuffle needs a list among the fields that it returns")
    if kept := _RESERVED & set(step.returns):
        raise ValueError(f"the environment writes the field {min(kept)!r}; choose another name")
    return step


def _dependencies(
    step: Step, earlier: list[Step], tools: Mapping[str, MockTool], given: set[str]
) -> tuple[str, ...]:
    """Those declared, and the steps that reveal its arguments or establish its needs."""
    _known(step.after, [other.id for other in earlier], "an earlier step")
    tool, found = tools[step.tool], list(step.after)
    _known(tool.after, [other.tool for other in earlier], "called by an earlier step")
    found += [other.id for other in earlier if other.tool in tool.after]
    for slot in sorted(slots_in(step.args) - given):
        sources = [other.id for other in earlier if slot in slots_in(other.returns)]
        if not sources:
            raise ValueError(f"{{{slot}}} is not in the request, the policy or an earlier result")
        found.append(sources[0])
    # Open slots compare as text, which is enough to tell entities apart.
    clock = {"clock": START.isoformat()}
    ledger = Ledger.of(
        Exchange(turn, s.tool, s.call.arguments, "ran", json.dumps({**s.returns, **clock}))
        for turn, s in enumerate(earlier)
    )
    for need in tool.needs:
        if not (facts := need.newest(ledger, step.call.arguments)):
            raise ValueError(f"no earlier step returns the fact for {need.text!r}")
        found.append(earlier[facts[-1].source.turn].id)
    return tuple(dict.fromkeys(found))


def draw(specs: Mapping[str, Any], rng: Random, avoid: Collection[Any] = ()) -> dict[str, Any]:
    """A value for each slot. They differ from each other, and from `avoid`, where they can."""
    values: dict[str, Any] = {}
    for name, spec in specs.items():
        for _ in range(_TRIES):
            value = _one(spec, rng)
            if value not in avoid and value not in values.values():
                break
        values[name] = value
    return values


def check_spec(spec: Any) -> None:
    if isinstance(spec, list) or spec in POOLS:
        return
    bounds = _RANGE.fullmatch(spec)
    if not (int(bounds[1]) < int(bounds[2]) if bounds else "#" in spec or "?" in spec):
        raise ValueError(
            f"{spec!r} gives no choice; use a list, a range such as '20..400', a pattern such as "
            f"'ORD-####', or one of {', '.join(POOLS)}"
        )


def fill(item: Any, values: Mapping[str, Any]) -> Any:
    """A slot that stands alone keeps its value's type."""
    if isinstance(item, Mapping):
        return {key: fill(value, values) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [fill(value, values) for value in item]
    if not isinstance(item, str):
        return item
    if whole := SLOT.fullmatch(item):
        return values[whole[1]]
    return SLOT.sub(lambda match: str(values[match[1]]), item)


def slots_in(*items: Any) -> set[str]:
    return set(SLOT.findall(repr(items)))


def _one(spec: Any, rng: Random) -> Any:
    if isinstance(spec, list) or spec in POOLS:
        return rng.choice(spec if isinstance(spec, list) else POOLS[spec])
    if bounds := _RANGE.fullmatch(spec):
        return rng.randint(int(bounds[1]), int(bounds[2]))
    marks = {"#": "123456789", "?": string.ascii_uppercase}
    return "".join(rng.choice(marks[mark]) if mark in marks else mark for mark in spec)


def _table(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    closed = {"type": "object", "additionalProperties": False}
    return closed | {"properties": properties, "required": list(required)}


def _named(entry: dict[str, Any], least: int = 0) -> dict[str, Any]:
    names = {"propertyNames": {"pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}, "minProperties": least}
    return {"type": "object", "additionalProperties": entry} | names


def _list(item: dict[str, Any], least: int = 0) -> dict[str, Any]:
    return {"type": "array", "items": item, "minItems": least}


_TEXT = {"type": "string", "minLength": 1}
_FLAG = {"type": "boolean"}
_FIELDS = {"type": "object"}
_SCALAR = {"type": ["string", "number", "boolean"]}
_CHOICE = _list(_SCALAR, 1) | {"type": ["string", "number", "boolean", "array"]}
_TYPES = [
    k + mark for mark in ("", "?") for k in ("string", "text", "integer", "number", "boolean")
]
_TOOL = {
    "about": _TEXT,
    "args": _named({"if": {"type": "array"}, "then": _list(_TEXT, 2), "else": {"enum": _TYPES}}),
    "action": _FLAG,
    "needs": _list(_TEXT),
    "after": _list(_TEXT),
    "required": _FLAG,
    "minutes": {"type": "integer", "minimum": 0, "maximum": 1_000_000},
    "default": _FIELDS,
}
_REPLY = {
    "tool": _TEXT,
    "args": _named(_CHOICE),
    "returns": _FIELDS,
    "state": _named(_SCALAR),
    "sets": _named(_SCALAR),
    "shuffle": _FLAG,
}
SCHEMA = _table(
    {
        "format_version": {"enum": [FORMAT_VERSION]},
        "written_by": _TEXT,
        "domain": _TEXT,
        "request": _TEXT,
        "policy": _TEXT,
        "values": _named(_list(_SCALAR, 2) | {"type": ["string", "array"]}),
        "tools": _named(_table(_TOOL, "about"), 1),
        "steps": _named(
            _table(_REPLY | {"after": _list(_TEXT), "vetoes": _FIELDS, "awaits_approval": _FLAG}), 1
        ),
        "replies": _list(_table(_REPLY | {"instead_of": _TEXT}, "tool", "returns")),
        "answer": _table({"says": _list(_CHOICE), "avoids": _list(_SCALAR), "rubric": _TEXT}),
    },
    "request",
    "tools",
    "steps",
)

"""Seeded entities and values for a template's slots."""

import re
import string
from collections.abc import Collection, Mapping
from random import Random
from typing import Any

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

"""How large and how deep a record may be. Both are far above real use."""

from typing import Any

from interp.errors import InputError

MAX_CHARACTERS = 16_000_000
MAX_DEPTH = 100
MAX_EXPANSION = 250
FREE_BYTES = 32_000_000
"""A compressed file may expand this far whatever its ratio."""

TOO_LARGE = f"the record is over the limit of {MAX_CHARACTERS:,} characters"
TOO_DEEP = f"the record is nested over the limit of {MAX_DEPTH} levels"


def check(value: Any) -> None:
    """Refuse a value past the limits. It goes a level at a time, so no depth overflows a stack."""
    level, size = [value], 0
    for _ in range(MAX_DEPTH + 1):
        size += sum(len(item) for item in level if isinstance(item, str))
        if size > MAX_CHARACTERS:
            raise InputError(TOO_LARGE)
        nested = {id(item): item for item in level if isinstance(item, dict | list | tuple)}
        if not nested:
            return
        level = []
        for item in nested.values():
            level += item.values() if isinstance(item, dict) else item
    raise InputError(TOO_DEEP)


def check_expansion(packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"it expands over the limit of {MAX_EXPANSION} times its size; "
            "if that is as it should be, unpack it first"
        )

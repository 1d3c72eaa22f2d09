"""A command's dataclass, filled from its defaults, then a TOML file, then the flags."""

import dataclasses
from typing import Any

import tyro

from interp.study.settings_files import read_settings

_EPILOGUE = "Settings may also come from a TOML file, given first. --json prints the summary."


def parse(name: str, kind: type, words: list[str], bare: str | None = None) -> Any:
    settings: dict[str, Any] = {}
    if words and words[0].endswith(".toml"):
        settings, words = read_settings(kind, words[0]), words[1:]
    elif bare and words and not words[0].startswith("-"):
        words = [bare, *words]

    # A subclass with new defaults keeps the help text, and any required flag stays required.
    types = {field.name: field.type for field in dataclasses.fields(kind)}
    defaults = [(key, types[key], dataclasses.field(default=v)) for key, v in settings.items()]
    # The checks wait for the real class below, or the parser would reword their errors.
    unchecked = {"__post_init__": lambda _: None}
    filled = dataclasses.make_dataclass(
        kind.__name__, defaults, bases=(kind,), namespace=unchecked, frozen=True, kw_only=True
    )
    description = f"{kind.__doc__}\n\n{_EPILOGUE}"
    parsed: Any = tyro.cli(filled, args=words, prog=f"interp {name}", description=description)
    return kind(**vars(parsed))

"""A command's dataclass, filled from its defaults, then a TOML file, then the flags."""

import dataclasses
import json
from typing import Annotated, Any

import tyro

from interp.errors import InputError
from interp.workspace.settings_files import read_settings

_EPILOGUE = "Settings may also come from a TOML file, given first. --json prints the summary."
_TABLE = "template_options"
_PAIRS = Annotated[tuple[str, ...], tyro.conf.arg(metavar="[NAME=VALUE ...]")]


def parse(name: str, kind: type, words: list[str], bare: str | None = None) -> Any:
    settings: dict[str, Any] = {}
    if words and words[0].lower().endswith(".toml"):
        settings, words = read_settings(kind, words[0]), words[1:]
    elif bare and words and not words[0].startswith("-"):
        words = [bare, *words]

    # A subclass with new defaults keeps the help text, and any required flag stays required.
    types = {field.name: field.type for field in dataclasses.fields(kind)}
    if _TABLE in types:  # The parser takes it as words, which a table from the file is too.
        table = settings.get(_TABLE, {})
        words_of = tuple(f"{key}={json.dumps(item, default=str)}" for key, item in table.items())
        types[_TABLE], settings[_TABLE] = _PAIRS, words_of
    defaults = [(key, types[key], _default(value)) for key, value in settings.items()]
    # The checks wait for the real class below, or the parser would reword their errors.
    unchecked = {"__post_init__": lambda _: None}
    filled = dataclasses.make_dataclass(
        kind.__name__, defaults, bases=(kind,), namespace=unchecked, frozen=True, kw_only=True
    )
    description = f"{kind.__doc__}\n\n{_EPILOGUE}"
    parsed: Any = tyro.cli(filled, args=words, prog=f"interp {name}", description=description)
    values = vars(parsed)
    return kind(**values | ({_TABLE: _table(values[_TABLE])} if _TABLE in values else {}))


def _default(value: Any) -> Any:
    if isinstance(value, dict):
        return dataclasses.field(default_factory=value.copy)
    return dataclasses.field(default=value)


def _table(pairs: tuple[str, ...]) -> dict[str, Any]:
    """A value is JSON where it reads as JSON, and otherwise text."""
    table = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.isidentifier():
            raise InputError(f"--template-options takes words such as name=value, not {pair!r}")
        try:
            table[name] = json.loads({"True": "true", "False": "false"}.get(text, text))
        except ValueError:
            table[name] = text
    return table

"""The package's HTML templates, which escape everything that they are given."""

from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

import jinja2


def asset(name: str) -> str:
    return files("interp.plots").joinpath(name).read_text(encoding="utf-8")


def fill(
    name: str, helpers: Mapping[str, Callable[..., Any]] | None = None, /, **values: Any
) -> str:
    """`helpers` serve as filters and as tests."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(helpers or {})
    environment.tests.update(helpers or {})
    return environment.get_template(name).render(**values)

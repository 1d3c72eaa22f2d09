"""One self-contained HTML page: findings, figures, tables, methods and examples."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd

from interp.chat.record import Trajectory
from interp.files import PathLike, write_text
from interp.plots.chart import Chart
from interp.plots.figure import plot, render
from interp.plots.tables import is_missing

__all__ = ["Section", "write_report"]


@dataclass(frozen=True)
class Section:
    """One analysis. `caveat` says what it does not show, and `skipped` why it was not done."""

    title: str
    finding: str
    chart: Chart | None = None
    method: str = ""
    notes: Sequence[str] = ()
    caveat: str = ""
    skipped: str | None = None


def write_report(
    path: PathLike,
    *,
    title: str,
    intro: Sequence[str],
    sections: Sequence[Section],
    examples: Sequence[Trajectory],
    settings: Mapping[str, Any],
) -> None:
    """Write the page atomically. It has no script, loads nothing, and shows all text as text."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figure": _figure, "text": _text, "cell": _cell}
    environment.tests["numeric"] = pd.api.types.is_numeric_dtype
    template = files("interp.plots").joinpath("report.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=title, intro=intro, sections=sections, examples=examples, settings=settings
    )
    write_text(path, page + "\n")


def _figure(chart: Chart) -> str:
    image = render(plot(chart, width="page"), "svg", "page")
    return "data:image/svg+xml;base64," + base64.b64encode(image).decode()


def _text(value: Any) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "none" if value is None else str(value)


def _cell(value: Any) -> str:
    if is_missing(value):
        return "–"
    return f"{value:.4f}" if pd.api.types.is_float(value) else _text(value)

"""Tables as LaTeX, in which users' text stays text."""

import re
from typing import Any

import pandas as pd

from interp.errors import InputError
from interp.plots.tables import is_missing

_ESCAPES = {
    **{char: "\\" + char for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a row's end, either would be read as an argument of the line break.
    "[": "{[}",
    "*": "{*}",
    "\n": r"\textbackslash{}n",
    "\r": r"\textbackslash{}r",
    "\t": r"\textbackslash{}t",
}


def to_latex(
    result: Any, *, digits: int = 3, caption: str | None = None, label: str | None = None
) -> str:
    """A result's table, or a DataFrame, for the `booktabs` package.

    `low` and `high` join the value before them, as "0.82 [0.73, 0.89]". With a `caption`, which is
    plain text, or a `label`, the table is a float.
    """
    table = result if isinstance(result, pd.DataFrame) else getattr(result, "table", None)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"cannot make a table of a {type(result).__name__}")
    if label is not None and not re.fullmatch(r"[\w:.-]+", label):
        raise InputError(f"a LaTeX label holds only letters, digits and :._- but not {label!r}")
    if any(name is not None for name in table.index.names):
        table = table.reset_index()
    names = [str(name) for name in table.columns]
    header = [_text(name) for name in names]
    columns = [[_cell(value, digits) for value in column] for _, column in table.items()]
    sides = ["r" if pd.api.types.is_numeric_dtype(dtype) else "l" for dtype in table.dtypes]
    at = names.index("low") if "low" in names else 0
    if at > 0 and names[at + 1 : at + 2] == ["high"] and sides[at - 1] == "r":
        columns[at - 1] = [
            value if low == "--" else f"{value} [{low}, {high}]"
            for value, low, high in zip(*columns[at - 1 : at + 2], strict=True)
        ]
        header[at - 1] += r" [95\% CI]"
        for parts in (header, columns, sides):
            del parts[at : at + 2]

    head, *body = (" & ".join(row) + r" \\" for row in (header, *zip(*columns, strict=True)))
    opening = rf"\begin{{tabular}}{{{''.join(sides)}}}"
    lines = [opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    if caption is not None or label is not None:
        titles = [
            rf"\caption{{{_text(caption or '')}}}",
            *([rf"\label{{{label}}}"] if label else []),
        ]
        lines = [r"\begin{table}", r"\centering", *titles, *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _text(value: Any) -> str:
    return "".join(_ESCAPES.get(char, char) for char in str(value))


def _cell(value: Any, digits: int) -> str:
    if is_missing(value):
        return "--"
    if pd.api.types.is_float(value):
        return f"{value:z.{digits}f}".replace("-", "$-$")
    return str(value).replace("-", "$-$") if pd.api.types.is_integer(value) else _text(value)

"""Tables for LaTeX's booktabs package."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from interp.errors import InputError
from interp.plots.figure import named
from interp.plots.summary import summary
from interp.plots.tables import is_missing

_P_VALUE = re.compile(r"p|[pP][_ -]?val(ue)?")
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
    result: Any,
    *,
    names: Sequence[str] | None = None,
    digits: int = 3,
    caption: str | None = None,
    label: str | None = None,
) -> str:
    """A summary of results, one result's whole table, or a DataFrame, for `booktabs`.

    A dict of results, or a list with its `names`, gives the summary: a row for each model or
    condition, with its best layer, estimate, baseline and n.

    `low` and `high` join the value before them, as "0.82 [0.73, 0.89]". With a `caption`, which is
    plain text, or a `label`, the table is a float.
    """
    if isinstance(result, list | tuple | Mapping) or names is not None:
        several = result if isinstance(result, list | tuple | Mapping) else [result]
        result = summary(named(several, names))
    table = result if isinstance(result, pd.DataFrame) else getattr(result, "table", None)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"cannot make a table of a {type(result).__name__}")
    if label is not None and not re.fullmatch(r"[\w:.-]+", label):
        raise InputError(f"a LaTeX label holds only letters, digits and :._- but not {label!r}")
    if any(name is not None for name in table.index.names):
        table = table.reset_index()
    names = [str(name) for name in table.columns]
    header = [_latex_text(name) for name in names]
    columns = [
        [(_p_value if _P_VALUE.fullmatch(name) else _latex_cell)(x, digits) for x in column]
        for name, (_, column) in zip(names, table.items(), strict=True)
    ]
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
            rf"\caption{{{_latex_text(caption or '')}}}",
            *([rf"\label{{{label}}}"] if label else []),
        ]
        lines = [r"\begin{table}", r"\centering", *titles, *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _latex_text(value: Any) -> str:
    return "".join(_ESCAPES.get(char, char) for char in str(value))


def _p_value(value: Any, digits: int) -> str:
    """Never rounded to zero."""
    digits = max(digits, 3)
    if pd.api.types.is_float(value) and 0 <= value < 10**-digits:
        return f"$<${10**-digits:.{digits}f}"
    return _latex_cell(value, digits)


def _latex_cell(value: Any, digits: int) -> str:
    if is_missing(value):
        return "--"
    if pd.api.types.is_float(value):
        # Up to two more digits, where fewer would hide which side of zero it is on.
        digits = next((n for n in range(digits, digits + 3) if round(value, n)), digits)
        return f"{value:z.{digits}f}".replace("-", "$-$")
    return str(value).replace("-", "$-$") if pd.api.types.is_integer(value) else _latex_text(value)

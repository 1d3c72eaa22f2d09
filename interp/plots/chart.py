"""All that a figure needs, as plain data, so that it can be saved and redrawn with no model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from interp.errors import InputError


@dataclass(frozen=True, eq=False)
class Chart:
    """`kind` names the drawing, `table` holds the plotted numbers, and `options` is JSON."""

    kind: str
    table: pd.DataFrame
    options: dict[str, Any] = field(default_factory=dict)

    def where(self, **values: Any) -> "Chart":
        """Only the rows with these values in these columns. A list allows any of its items."""
        table = self.table
        for name, wanted in values.items():
            if name not in table:
                raise InputError(f"the chart has no column {name!r}; it has {list(table)}")
            there = table[name].unique().tolist()
            wanted = list(wanted) if isinstance(wanted, list | tuple | range) else [wanted]
            if lacking := [value for value in wanted if value not in there]:
                raise InputError(f"no row has the {name} {lacking[0]!r}; there are {there[:20]}")
            table = table[table[name].isin(wanted)]
        return replace(self, table=table.reset_index(drop=True))


def series_name(parts: Mapping[str, str]) -> str:
    """From the values of the columns that tell it from others: "think on tool inputs"."""
    others = ", ".join(value for column, value in parts.items() if column != "inputs")
    if "inputs" not in parts:
        return others
    inputs = f"{parts['inputs']} inputs"
    return f"{others} on {inputs}" if others else inputs


@dataclass(frozen=True)
class Kind:
    draw: Callable[[Chart, Any], float]
    """Draws the chart on a `Canvas`, and returns the height in inches that it needs."""
    numbers: tuple[str, ...]
    """Required columns of numbers."""
    names: tuple[str, ...] = ()
    """Required columns of text."""
    optional_numbers: tuple[str, ...] = ()

"""All that a figure needs, as plain data, so that it can be saved and redrawn with no model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True, eq=False)
class Chart:
    """`kind` names the drawing, `table` holds the plotted numbers, and `options` is JSON."""

    kind: str
    table: pd.DataFrame
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Kind:
    draw: Callable[[Chart, Any], float]
    """Draws the chart on a `Canvas`, and returns the height in inches that it needs."""
    numbers: tuple[str, ...]
    """Required columns of numbers."""
    names: tuple[str, ...] = ()
    """Required columns of text."""
    optional_numbers: tuple[str, ...] = ()

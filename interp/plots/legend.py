"""Legends that fit their width, and keep users' text as text."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from interp.plots.style import LINE, count_lines, text_width, wrap

Entry = tuple[Any, str]
"""A legend's handle and its label."""

_HANDLE = 0.37  # inches of a legend's column that are not text


def add_legend(
    make: Callable[..., Any], entries: Sequence[Entry], room: float, most: int = 99, **place: Any
) -> float:
    """In as many columns, up to `most`, as fit in `room` inches. Returns its inches of height."""
    if not entries:
        return 0
    labels = [wrap(label, room - _HANDLE) for _, label in entries]
    counts = range(min(most, len(labels)), 0, -1)
    columns = next(n for n in counts if n == 1 or _span(labels, n) <= room)
    # Labels are set afterwards, since matplotlib may drop one that starts with "_".
    legend = make([handle for handle, _ in entries], ["-"] * len(labels), ncols=columns, **place)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    return max(sum(map(count_lines, column)) for column in _columns(labels, columns)) * LINE + 0.1


def _columns(labels: list[str], count: int) -> list[list[str]]:
    """Labels dealt into columns as matplotlib deals them: the first columns take the extras."""
    rest, columns = labels, []
    for left in range(count, 0, -1):
        size = math.ceil(len(rest) / left)
        columns.append(rest[:size])
        rest = rest[size:]
    return columns


def _span(labels: list[str], count: int) -> float:
    return sum(max(map(text_width, column)) + _HANDLE for column in _columns(labels, count))

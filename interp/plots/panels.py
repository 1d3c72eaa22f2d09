"""Several results as the lettered panels of one figure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from interp.errors import InputError
from interp.plots.figure import CHARTS, Width, as_chart, inches_of
from interp.plots.look import Colours, Limits, as_plain, with_look

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Share = bool | Literal["row", "col"]
_LEAST_PANEL = 1.5  # inches


def figure(
    panels: Sequence[Any],
    titles: Sequence[Any] | None = None,
    width: Width = "page",
    *,
    height: float | None = None,
    letters: bool = True,
    sharex: Share = False,
    sharey: Share = False,
    xlabels: Sequence[Any] | None = None,
    ylabels: Sequence[Any] | None = None,
    xlims: Sequence[Limits | None] | None = None,
    ylims: Sequence[Limits | None] | None = None,
    colors: Colours | None = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    """Lay out rows of results as lettered panels with one legend, `width` inches wide.

    `panels` is a list of rows, or one row. A panel is anything that `plot` takes, or a figure that
    it gave; None leaves a gap. `titles`, `xlabels`, `ylabels`, `xlims` and `ylims` have an item
    for each panel in reading order, and None keeps what the panel has.

    A series has one colour in every panel. `colors` sets it and `labels` renames it, by its name.
    `sharex` and `sharey` join the axes that show one quantity: all, or those of a "row" or "col".
    The height follows from the content, unless it is given.
    """
    from interp.plots.grid import lay_out
    from interp.plots.style import styled

    if not isinstance(panels, list | tuple):
        raise InputError(f"panels takes a list of rows of results, not a {type(panels).__name__}")
    nested = any(isinstance(row, list | tuple) for row in panels)
    given = (
        [row if isinstance(row, list | tuple) else [row] for row in panels] if nested else [panels]
    )
    count, inches = sum(each is not None for row in given for each in row), inches_of(width)
    if not count or not all(any(each is not None for each in row) for row in given):
        raise InputError("a figure needs at least one result in each row")
    if inches / (most := max(map(len, given))) < _LEAST_PANEL:
        raise InputError(
            f"{most} panels in a row need {most * _LEAST_PANEL:g} inches for text of 7 pt, and the "
            f"figure has {inches:g}; use more rows, or a greater width"
        )
    if not {sharex, sharey} <= {True, False, "row", "col"}:
        raise InputError('sharex and sharey take True, False, "row" or "col"')
    gaps = [each is None for row in given for each in row]
    settings = {
        "title": _each(titles, "titles", gaps, nested=True),
        "xlabel": _each(xlabels, "xlabels", gaps, nested=True),
        "ylabel": _each(ylabels, "ylabels", gaps, nested=True),
        "xlim": _each(xlims, "xlims", gaps),
        "ylim": _each(ylims, "ylims", gaps),
    }
    looks = (
        dict(zip(settings, each, strict=True)) for each in zip(*settings.values(), strict=True)
    )
    rows = [
        [None if each is None else with_look(as_chart(each), **next(looks)) for each in row]
        for row in given
    ]
    with styled():
        drawn, charts = lay_out(
            rows, inches, height, letters, (sharex, sharey), as_plain(colors) or {}, labels or {}
        )
    setattr(drawn, CHARTS, charts)
    return drawn


def _each(
    values: Sequence[Any] | None, name: str, gaps: list[bool], nested: bool = False
) -> list[Any]:
    count = gaps.count(False)
    if values is None:
        return [None] * count
    items = [values] if isinstance(values, str) else list(values)
    if nested:
        items = [x for item in items for x in (item if isinstance(item, list | tuple) else [item])]
    if len(items) == len(gaps):
        items = [item for item, is_gap in zip(items, gaps, strict=True) if not is_gap]
    if len(items) != count:
        raise InputError(f"{name} needs one item for each of the {count} panels, not {len(items)}")
    return items

"""Drawing any result, and saving it at its printed size.

Matplotlib is imported inside the functions, since every analysis imports this package.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from interp.errors import InputError
from interp.files import PathLike, atomic_path
from interp.plots.chart import Chart
from interp.plots.look import Colours, Limits, with_look
from interp.plots.overlay import overlay
from interp.plots.tables import load_chart, save_chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Width = Literal["column", "page"] | float
_LEAST_INCHES, _MOST_INCHES = 2, 50
_INCHES = {"column": 3.25, "page": 6.75}
# No dates and no version numbers, so that the same chart gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
    "svg": {"Date": None, "Creator": None},
    "png": {"Software": None},
}
_PNG_DPI = 400  # a whole number of pixels at both widths
CHARTS = "_interp_charts"  # the attribute in which a figure keeps the charts drawn on it


class _Unset(str):
    """A default that can be told from the same width when it is given."""


_UNSET: Any = _Unset("column")


def plot(
    result: Any,
    ax: Axes | None = None,
    *,
    width: Width = "column",
    names: Sequence[str] | None = None,
    depths: Sequence[int] | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    xlim: Limits | None = None,
    ylim: Limits | None = None,
    clim: Limits | None = None,
    colors: Colours | None = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    """Draw a result, a `Chart`, or the path of a saved one, and return the figure.

    Results of one kind are overlaid: a list under its `names`, or a dict under its keys. Curves go
    by layer, or by relative depth where their last layers differ. If some stop short of their
    model's last layer, give each model's number of layers as `depths`.

    `colors` is a list, or a dict by series; `labels` renames series, rows and panels; `clim` is a
    heatmap's range of colours.

    Without `ax` it makes a figure that pyplot does not track: "column", "page" or `width` inches
    wide. With `ax` it draws there, beside any earlier curves, and a chart of several panels divides
    that axes' space.
    """
    from interp.plots.drawing import alone, into
    from interp.plots.style import styled

    chart = with_look(
        as_chart(result, names, depths),
        title=title,
        xlabel=xlabel,
        ylabel=ylabel,
        xlim=xlim,
        ylim=ylim,
        clim=clim,
        colors=colors,
        labels=labels,
    )
    inches = inches_of(width)
    figure: Any
    with styled():
        if ax is None:
            figure = alone(chart, inches)
        else:
            into(chart, ax)
            figure = ax.figure.figure
    setattr(figure, CHARTS, [*getattr(figure, CHARTS, []), chart])
    return figure


def save_figure(result: Any, path: PathLike, width: Width = _UNSET, *, table: bool = True) -> Path:
    """Save a result or a Figure as PDF, SVG or PNG.

    `width` is "column" (3.25 in), "page" (6.75 in) or inches. By default a figure that interp
    made keeps its own, and anything else gets a column.

    Unless `table` is false, the plotted numbers go beside it, in `name.csv` and `name.chart.json`,
    which `load_chart` reads. A figure with several charts gets `name-1.csv`, `name-2.csv`, ...
    """
    from matplotlib.figure import Figure

    path = Path(path)
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in _METADATA:
        raise InputError(f"cannot save a figure as {path.name!r}: end it in .pdf, .svg or .png")
    if width is _UNSET:
        width = float(result.get_figwidth()) if hasattr(result, "least_width") else "column"
    figure = result if isinstance(result, Figure) else plot(result, width=width)
    image = render(figure, file_format, width)
    charts = getattr(figure, CHARTS, []) if table else []
    try:
        with atomic_path(path) as scratch:
            scratch.write_bytes(image)
            for number, chart in enumerate(charts, 1):
                suffix = f"-{number}" if len(charts) > 1 else ""
                save_chart(chart, path.with_name(f"{path.stem}{suffix}.csv"))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return path


def render(figure: Figure, file_format: str, width: Width, dpi: int = _PNG_DPI) -> bytes:
    """The figure's file at exactly that width. The figure keeps its own size."""
    import matplotlib

    from interp.plots.style import FILE_SETTINGS, StyledFigure, styled

    inches, ours = inches_of(width), isinstance(figure, StyledFigure)
    if inches < (least := getattr(figure, "least_width", 0)):
        raise InputError(
            f"this figure was laid out for {least:g} inches: save it at that width, or draw it anew"
        )
    old_width, old_height = figure.get_size_inches()
    # Our heights come from lines of text, which do not scale with the width.
    height = old_height if ours else old_height * inches / old_width
    image = BytesIO()
    try:
        figure.set_size_inches(inches, height, forward=False)
        with styled() if ours else matplotlib.rc_context(FILE_SETTINGS):
            figure.savefig(image, format=file_format, dpi=dpi, metadata=_METADATA[file_format])
    finally:
        figure.set_size_inches(old_width, old_height, forward=False)
    return image.getvalue()


def inches_of(width: Width) -> float:
    inches = _INCHES.get(width) if isinstance(width, str) else width
    if not isinstance(inches, int | float) or not _LEAST_INCHES <= inches <= _MOST_INCHES:
        raise InputError(
            f'unknown width {width!r}: use "column", "page", or inches from {_LEAST_INCHES} to '
            f"{_MOST_INCHES}"
        )
    return float(inches)


def named(results: Any, names: Sequence[str] | None) -> dict[str, Any]:
    """A dict of results, or a list and its names, as a dict."""
    if isinstance(results, Mapping):
        names, results = names or list(results), list(results.values())
    if names is None:
        names = [f"Result {n + 1}" for n in range(len(results))]
    if isinstance(names, str) or not 0 < len(results) == len(names) == len(set(map(str, names))):
        raise InputError(f"{len(results)} results need as many different names, not {names!r}")
    return dict(zip(map(str, names), results, strict=True))


def as_chart(
    result: Any, names: Sequence[str] | None = None, depths: Sequence[int] | None = None
) -> Chart:
    from interp.plots.kinds import checked

    if isinstance(result, list | tuple | Mapping):
        results = named(result, names)
        return overlay([checked(as_chart(each)) for each in results.values()], [*results], depths)
    if names is not None or depths is not None:
        raise InputError("names and depths are for a list of results")
    if isinstance(result, str | os.PathLike):
        return load_chart(result)
    if len(drawn := getattr(result, CHARTS, [])) == 1:
        return drawn[0]
    if isinstance(result, Chart):
        return result
    if callable(getattr(result, "chart", None)):
        return result.chart()
    # `probes` cannot import this package, so its sweep is known by its shape.
    table = getattr(result, "table", None)
    if isinstance(table, pd.DataFrame) and {"auroc", "r2"} & set(table):
        band = getattr(result, "band", None)
        kind = "probe" if "auroc" in table else "probe_r2"
        if "head" in table:
            return Chart("probe_heads", table)
        return Chart(kind, table, {} if band is None else {"band": [int(k) for k in band]})
    raise InputError(
        f"cannot plot a {type(result).__name__}: pass an analysis's result, or Chart(kind, table)"
    )

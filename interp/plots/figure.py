"""Drawing any result, and saving it at its printed size.

Matplotlib is imported inside the functions, since every analysis imports this package.
"""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from interp.errors import InputError
from interp.files import PathLike, atomic_path
from interp.plots.chart import Chart
from interp.plots.overlay import overlay
from interp.plots.tables import save_chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Width = Literal["column", "page"]
_INCHES = {"column": 3.25, "page": 6.75}
# No dates and no version numbers, so that the same chart gives the same bytes.
_METADATA: dict[str, dict[str, None]] = {
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
    "svg": {"Date": None, "Creator": None},
    "png": {"Software": None},
}
_PNG_DPI = 400  # a whole number of pixels at both widths
_CHARTS = "_interp_charts"  # the attribute in which a figure keeps the charts drawn on it


def plot(
    result: Any,
    ax: Axes | None = None,
    *,
    width: Width = "column",
    names: Sequence[str] | None = None,
) -> Figure:
    """Draw an analysis's result, a `probes.sweep` or a `Chart`, and return the figure.

    A list of results of one kind is overlaid under their `names`: by layer, or by relative depth
    where their last layers differ.

    With `ax`, the drawing takes that axes' space, and divides it if it has several panels; make
    that figure with `layout="constrained"` to leave room for the legend. Otherwise it gets a new
    figure, `width` wide, that pyplot does not track.
    """
    from interp.plots.canvas import Canvas
    from interp.plots.kinds import KINDS, checked
    from interp.plots.style import StyledFigure, styled

    if isinstance(result, list | tuple):
        result = overlay([checked(_as_chart(each)) for each in result], names)
    elif names is not None:
        raise InputError("names is for a list of results")
    chart, inches = _as_chart(result), _inches(width)
    drawable, draw = checked(chart), KINDS[chart.kind].draw
    figure: Any
    with styled():
        if ax is None:
            figure = StyledFigure(figsize=(inches, 3), dpi=160, layout="constrained")
            height = draw(drawable, Canvas(figure.add_subplot(), inches, whole=True))
            figure.set_figheight(round(height * 20) / 20)
            figure.least_width = inches
        else:
            figure = ax.figure.figure  # the root, where `ax` is in a subfigure
            with_labels = ax.bbox.width / figure.dpi + 0.5
            draw(drawable, Canvas(ax, max(with_labels, 1.5), whole=False))
    setattr(figure, _CHARTS, [*getattr(figure, _CHARTS, []), chart])
    return figure


def save_figure(
    result: Any, path: PathLike, width: Width = "column", *, table: bool = True
) -> Path:
    """Save a result or a Figure as PDF, SVG or PNG, 3.25 in ("column") or 6.75 in ("page") wide.

    Unless `table` is false, the plotted numbers go beside it, in `name.csv` and `name.chart.json`,
    which `load_chart` reads. A figure with several charts gets `name-1.csv`, `name-2.csv`, ...
    """
    from matplotlib.figure import Figure

    path = Path(path)
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in _METADATA:
        raise InputError(f"cannot save a figure as {path.name!r}: end it in .pdf, .svg or .png")
    figure = result if isinstance(result, Figure) else plot(result, width=width)
    image = render(figure, file_format, width)
    charts = getattr(figure, _CHARTS, []) if table else []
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

    inches, ours = _inches(width), isinstance(figure, StyledFigure)
    if inches < getattr(figure, "least_width", 0):
        raise InputError('this figure was laid out for a page: save it with width="page"')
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


def _inches(width: str) -> float:
    if width not in _INCHES:
        raise InputError(f'unknown width {width!r}: use "column" or "page"')
    return _INCHES[width]


def _as_chart(result: Any) -> Chart:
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

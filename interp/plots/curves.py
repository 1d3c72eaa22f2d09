"""A value at each layer, with its interval."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from interp.errors import InputError
from interp.plots.canvas import Canvas, layer_label, set_label
from interp.plots.chart import Chart
from interp.plots.legend import Entry
from interp.plots.style import GREY

REFERENCE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":", "zorder": 1.5}


def panel_height(canvas: Canvas) -> float:
    return canvas.tall or (2.0 if canvas.wide else min(1.6, max(1.1, canvas.width / 2)))


def by_layer(rows: pd.DataFrame) -> pd.DataFrame:
    repeated = rows.layer[rows.layer.duplicated()]
    if len(repeated):
        raise InputError(
            f"layer {repeated.iloc[0]:g} occurs twice in one curve: name each curve in a "
            "`series` column (for CKA, `checkpoint` or `inputs`)"
        )
    return rows.sort_values("layer")


def curves(
    canvas: Canvas, ax: Axes, series: list[tuple[str, pd.DataFrame]], value: str, unnamed: str
) -> list[Entry]:
    named = [(name or unnamed, rows) for name, rows in series]
    return [(curve(ax, rows, value, canvas.style(name)), name) for name, rows in named]


def curve(
    ax: Axes, rows: pd.DataFrame, value: str, style: dict[str, Any], alpha: float = 0.18
) -> Line2D:
    rows, colour = by_layer(rows), style["color"]
    known = rows[value].notna()
    ax.fill_between(rows.layer, rows.low, rows.high, where=known, color=colour, alpha=alpha, lw=0)
    # A band has no width at a point without neighbours, so that point gets a bar.
    alone = rows[known & ~known.shift(1, fill_value=False) & ~known.shift(-1, fill_value=False)]
    if len(alone):
        ax.vlines(alone.layer, alone.low, alone.high, color=colour, alpha=0.4, linewidth=2)
    size = 3 if len(rows) <= 48 else 2
    return ax.plot(rows.layer, rows[value], markersize=size, **style)[0]


def layer_axis(panels: list[Axes], chart: Chart, canvas: Canvas, margin: float = 0.8) -> float:
    """Give stacked panels one layer axis, and return the inches of height that it takes."""
    room = canvas.width - margin
    for ax in panels:
        ax.set_xlim(chart.table.layer.min() - 0.5, chart.table.layer.max() + 0.5)
        bins = max(2, int(room / 0.3))
        ax.xaxis.set_major_locator(
            MaxNLocator(bins, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
        )
        ax.tick_params(labelbottom=ax is panels[-1])
    return 0.28 + set_label(panels[-1].xaxis, layer_label(chart.options), room)

"""Resampled traces: a line of cells for each, with a dot where its outcome is settled."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from interp.errors import InputError
from interp.plots.canvas import Canvas, set_label
from interp.plots.chart import Chart, Kind
from interp.plots.heatmap import colour_range
from interp.plots.style import GREY, INK, LINE, count_lines, text_width, wrap

_MOST_NAMED = 24
_DOT: dict[str, Any] = {
    "marker": "o",
    "linestyle": "",
    "color": "white",
    "mec": INK,
    "mew": 0.7,
    "markersize": 4,
}


def draw_resample(chart: Chart, canvas: Canvas) -> float:
    (ax,), table = canvas.panels(), chart.table
    numbers = table.sentence
    if (
        not ((numbers >= 0) & (numbers % 1 == 0)).all()
        or table.duplicated(["id", "sentence"]).any()
    ):
        raise InputError("a resample chart takes each id's sentences once, numbered from 0")
    rows, names = table.id.map(str).factorize()
    shares = np.full((len(names), int(numbers.max()) + 1), np.nan)
    unscored, cells = shares.copy(), (rows, numbers.astype(int))
    shares[cells], unscored[cells] = (
        table.hallucinated,
        np.where(table.hallucinated.isna(), 1, np.nan),
    )
    edges = np.arange(shares.shape[1] + 1) - 0.5, np.arange(len(names) + 1) - 0.5
    mesh = ax.pcolormesh(*edges, shares, cmap="coolwarm", norm=colour_range(canvas, 0, 1))
    if table.hallucinated.isna().any():
        ax.pcolormesh(*edges, unscored, cmap="gray", vmin=0, vmax=2.5)
    marked = (table.settled > 0).to_numpy()
    ax.plot(numbers[marked], rows[marked], **_DOT)

    labels = [wrap(name, canvas.width * 0.35) for name in names if len(names) <= _MOST_NAMED]
    ax.set_yticks(range(len(labels)), labels, parse_math=False, usetex=False)
    ax.set_ylim(len(names) - 0.5, -0.5)
    lines = len(labels) * (max(map(count_lines, labels), default=0) + 0.3) or _MOST_NAMED
    height = max(1.3, lines * LINE)
    if not labels:
        set_label(ax.yaxis, f"{len(names)} traces, too many to name", height)
    room = max(0.6, canvas.width - max(map(text_width, labels), default=0.2) - 0.9)
    ax.xaxis.set_major_locator(MaxNLocator(max(2, int(room / 0.3)), integer=True, min_n_ticks=1))
    set_label(canvas.colour_bar(mesh, [ax], height).ax.yaxis, "Share that hallucinate", height)
    entries = [(Line2D([], [], **_DOT), "Settled from here")] * bool(marked.any())
    grey = [(Patch(color=GREY), "None scored")] * bool(table.hallucinated.isna().any())
    canvas.legend(entries + grey)
    return height + set_label(ax.xaxis, "Sentences kept", room) + 0.3


KINDS = {"resample": Kind(draw_resample, ("sentence", "hallucinated", "settled"), names=("id",))}

"""The space that one chart is drawn in: a whole figure, or one axes of the user's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.gridspec import GridSpec
from matplotlib.transforms import ScaledTranslation

from interp.plots.style import GREY, INK, LINE, NORMAL, SMALL, count_lines, text_width, wrap

Entry = tuple[Any, str]
"""A legend's handle and its label."""

_HANDLE = 0.37  # inches of a legend's column that are not text


@dataclass(frozen=True)
class Canvas:
    """`width` is in inches. `whole` says that the figure holds nothing else."""

    ax: Axes
    width: float
    whole: bool

    @property
    def wide(self) -> bool:
        return self.width > 5

    def panels(self, heights: Sequence[float] = (1,), columns: int = 1) -> list[Axes]:
        """Divide the space, row by row. The axes that we were given becomes the first panel."""
        panels, figure = [self.ax], self.ax.figure
        if len(heights) * columns > 1:
            spec = self.ax.get_subplotspec()
            if spec is None:
                box = self.ax.get_position()
                spec = GridSpec(1, 1, left=box.x0, right=box.x1, bottom=box.y0, top=box.y1)[0]
            grid = spec.subgridspec(len(heights), columns, height_ratios=heights)
            self.ax.set_subplotspec(grid[0])
            panels += [figure.add_subplot(grid[i]) for i in range(1, len(heights) * columns)]
        for ax in panels:
            _dress(ax)
        return panels

    def title(self, ax: Axes, text: Any, width: float) -> float:
        """Name a panel, and return the inches of height that this takes."""
        wrapped = wrap(text, width, NORMAL)
        ax.set_title(wrapped, size=NORMAL, color=INK, parse_math=False)
        return count_lines(wrapped) * LINE + 0.08

    def legend(self, entries: Sequence[Entry]) -> float:
        """Put a legend above the panels, and return the inches of height that it takes."""
        if not entries:
            return 0
        room = self.width - (0.1 if self.whole else 0.6)
        labels = [wrap(label, room - _HANDLE) for _, label in entries]
        columns = next(n for n in range(len(labels), 0, -1) if n == 1 or _span(labels, n) <= room)
        # Labels are set afterwards, since matplotlib may drop one that starts with "_".
        blank = ([handle for handle, _ in entries], ["-"] * len(labels))
        figure: Any = self.ax.figure
        if self.whole:
            legend = figure.legend(*blank, ncols=columns, loc="outside upper center")
        else:
            title = self.ax.get_title()
            lift = count_lines(title) * LINE + 0.08 if title else 0
            above = self.ax.transAxes + ScaledTranslation(0, lift, figure.dpi_scale_trans)
            legend = self.ax.legend(
                *blank,
                ncols=columns,
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                bbox_transform=above,
            )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
        tallest = max(sum(map(count_lines, column)) for column in _columns(labels, columns))
        return tallest * LINE + 0.1

    def colour_bar(self, colours: ScalarMappable, panels: list[Axes], height: float) -> Colorbar:
        """A bar to the right of panels that are `height` inches tall together."""
        bar = self.ax.figure.colorbar(
            colours, ax=panels, aspect=height / 0.09, pad=0.03, fraction=0.12, use_gridspec=False
        )
        dress_bar(bar)
        if bar.solids is not None:
            bar.solids.set(rasterized=False, edgecolor="face")
        return bar


def set_label(axis: Any, text: str, room: float) -> float:
    """Label an axis that is `room` inches long, and return the inches that the label takes."""
    wrapped = wrap(text, room, NORMAL)
    axis.set_label_text(wrapped, size=NORMAL, color=INK, parse_math=False, usetex=False)
    return count_lines(wrapped) * LINE


def layer_label(options: dict[str, Any]) -> str:
    where = " at ".join(str(options[k]) for k in ("site", "position") if options.get(k) is not None)
    return f"Layer ({where})" if where else "Layer"


def split(table: pd.DataFrame, *columns: str) -> list[tuple[str, pd.DataFrame]]:
    """Named groups of rows, in order of first appearance, by those columns that the table has."""
    present = [name for name in columns if name in table and table[name].notna().any()]
    if not present:
        return [("", table)]
    names = table[present].astype(object).map(str).apply(tuple, axis=1)
    return [(", ".join(name), rows) for name, rows in table.groupby(names, sort=False)]


def dress_bar(bar: Colorbar) -> None:
    bar.ax.tick_params(labelsize=SMALL, labelcolor=INK, length=2, width=0.6, color=GREY)
    bar.ax.spines[:].set_visible(False)


def _dress(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set(linewidth=0.6, color=GREY)
    ax.tick_params(labelsize=SMALL, labelcolor=INK, length=2.5, width=0.6, color=GREY, pad=2)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize(SMALL)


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

"""The space that one chart is drawn in: a whole figure, a panel of one, or the user's axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import same_color
from matplotlib.gridspec import GridSpec
from matplotlib.text import Text

from interp.plots.chart import series_name
from interp.plots.legend import Entry
from interp.plots.look import Look
from interp.plots.style import GREY, INK, LINE, NORMAL, SMALL, count_lines, series_style, wrap


@dataclass
class Palette:
    """Each series' style, by name. Panels that share a palette draw a series alike."""

    first: Sequence[Any] = ()
    """Colours to use before our own."""
    styles: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __getitem__(self, name: str) -> dict[str, Any]:
        index = len(self.styles)
        chosen = {"color": self.first[index]} if index < len(self.first) else {}
        return self.styles.setdefault(name, series_style(index) | chosen)


@dataclass
class Canvas:
    """`width` is in inches. The fields from `axes` on record what was drawn."""

    ax: Axes
    width: float
    look: Look = field(default_factory=Look)
    palette: Palette = field(default_factory=Palette)
    tall: float | None = None
    """The inches of a plot of curves, in place of what suits the width."""
    taken: Sequence[str] = ()
    """Series that are in these axes already."""
    axes: list[Axes] = field(default_factory=list)
    bars: list[Axes] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    series: dict[str, str] = field(default_factory=dict)
    """Each series' name, and the one that is shown for it."""
    quantities: dict[str, str | None] = field(default_factory=dict)
    """What "x" and "y" measure. None where the axis counts rows or columns, and has no scale."""
    names: list[str] = field(default_factory=list)
    """All that `look` could refer to."""

    @property
    def wide(self) -> bool:
        return self.width > 5

    def panels(self, heights: Sequence[float] = (1,), columns: int = 1) -> list[Axes]:
        """Divide the space, row by row. The axes that we were given becomes the first panel."""
        self.axes, figure = [self.ax], self.ax.figure
        if len(heights) * columns > 1:
            spec = self.ax.get_subplotspec()
            if spec is None:
                box = self.ax.get_position()
                spec = GridSpec(1, 1, left=box.x0, right=box.x1, bottom=box.y0, top=box.y1)[0]
            grid = spec.subgridspec(len(heights), columns, height_ratios=heights)
            self.ax.set_subplotspec(grid[0])
            self.axes += [figure.add_subplot(grid[i]) for i in range(1, len(heights) * columns)]
        for ax in self.axes:
            _dress(ax)
        return self.axes

    def shown(self, name: str) -> str:
        """What the user calls a series, a row or a panel."""
        self.names += [name, self.look.labels.get(name, name)]
        return self.series.get(name, self.names[-1])

    def style(self, name: str) -> dict[str, Any]:
        """The colour and marker of a series."""
        if name not in self.series:
            first, colours = self.shown(name), self.look.colors
            if isinstance(colours, Mapping):
                colour = colours.get(first, colours.get(name))
            else:
                colour = next(iter(colours[len(self.series) :]), None)

            def is_free(shown: str) -> bool:
                known = self.palette.styles.get(shown)
                is_other = known and colour is not None and not same_color(known["color"], colour)
                return shown not in self.taken and not is_other

            # One name has one colour, so a namesake in another colour gets a number.
            numbered = chain([first], (f"{first} ({n})" for n in count(2)))
            self.series[name] = next(filter(is_free, numbered))
            self.palette[self.series[name]].update({} if colour is None else {"color": colour})
        return dict(self.palette[self.series[name]])

    def title(self, ax: Axes, text: Any, width: float) -> float:
        """Name a panel, and return the inches of height that this takes."""
        wrapped = wrap(self.shown(str(text)), width, NORMAL)
        ax.set_title(wrapped, size=NORMAL, color=INK, parse_math=False)
        return count_lines(wrapped) * LINE + 0.08

    def heading(self, text: str, width: float) -> tuple[Text, float]:
        """A title above all panels and their own titles, and the inches that it takes."""
        wrapped = wrap(text, width, NORMAL)
        own = [count_lines(ax.get_title()) for ax in self.axes if ax.get_title()]
        style: dict[str, Any] = {"size": NORMAL, "color": INK, "parse_math": False}
        if own:
            title = self.ax.set_title(wrapped + "\n" * max(own), loc="left", **style)
        else:
            title = self.ax.set_title(wrapped, x=0, ha="left", **style)
        return title, count_lines(wrapped) * LINE + 0.08

    def legend(self, entries: Sequence[Entry]) -> None:
        """Whoever made the canvas places the legend."""
        self.entries += [(handle, self.shown(label)) for handle, label in entries]

    def colour_bar(
        self, colours: ScalarMappable, panels: list[Axes], height: float, extend: Any = "neither"
    ) -> Colorbar:
        """A bar to the right of panels that are `height` inches tall together."""
        figure: Any = self.ax.figure
        if len(panels) == 1 and not hasattr(figure, "least_width"):
            # In the user's figure an inset moves no other axes, whatever lays them out.
            inches = self.ax.bbox.width / figure.dpi
            inset = self.ax.inset_axes((1 + 0.06 / inches, 0, 0.09 / inches, 1))
            bar = figure.colorbar(colours, cax=inset, extend=extend)
        else:
            size = {"aspect": height / 0.09, "pad": 0.03, "fraction": 0.12}
            bar = figure.colorbar(colours, ax=panels, use_gridspec=False, extend=extend, **size)
        dress_bar(bar)
        if bar.solids is not None:
            bar.solids.set(rasterized=False, edgecolor="face")
        self.bars.append(bar.ax)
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
    return [
        (series_name(dict(zip(present, name, strict=True))), rows)
        for name, rows in table.groupby(names, sort=False)
    ]


def dress_bar(bar: Colorbar) -> None:
    bar.ax.tick_params(labelsize=SMALL, labelcolor=INK, length=2, width=0.6, color=GREY)
    bar.ax.spines[:].set_visible(False)


def _dress(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set(linewidth=0.6, color=GREY)
    ax.tick_params(labelsize=SMALL, labelcolor=INK, length=2.5, width=0.6, color=GREY, pad=2)
    for axis in (ax.xaxis, ax.yaxis):
        axis.get_offset_text().set_fontsize(SMALL)

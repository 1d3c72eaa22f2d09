"""The geometry of a figure of panels: cells, letters, shared axes and the one legend."""

import warnings
from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from string import ascii_lowercase
from typing import Any

from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from interp.errors import InputError
from interp.plots.canvas import Canvas, Palette
from interp.plots.chart import Chart
from interp.plots.curves import panel_height
from interp.plots.drawing import draw, span
from interp.plots.legend import Entry, add_legend
from interp.plots.look import Colours, Look, check_names, with_look
from interp.plots.style import INK, NORMAL, StyledFigure

Rows = Sequence[Sequence[Chart | None]]
# In inches.
_EDGE, _LETTER = 0.04, 0.18
_MOST_SHIFT = 0.35  # Aligning axes that are further apart would waste a panel's room.
_LEAST_PLOT, _LEAST_HEATMAP = 0.8, 2.2


@dataclass
class _Panel:
    chart: Chart
    canvas: Canvas
    row: int
    left: float
    right: float
    """Of its cell, as shares of the figure's width."""
    height: float
    letter: str
    heading: Text | None = None


def lay_out(
    rows: Rows,
    width: float,
    height: float | None,
    letters: bool,
    shares: tuple[Any, Any],
    colors: Colours,
    labels: Mapping[str, str],
) -> tuple[StyledFigure, list[Chart]]:
    """The figure, and its charts with the looks that they got."""
    common = Look(colors=colors, labels=labels)
    figure, panels = _drawn(rows, width, letters, common, None)
    if height is not None:
        more = (height - figure.get_figheight()) / len(rows)
        figure, panels = _drawn(rows, width, letters, common, more)
        least = min(panel_height(each.canvas) for each in panels)
        if least < _LEAST_PLOT or figure.get_figheight() > height + 0.3:
            raise InputError(f"these panels do not fit in a height of {height:g} inches")
        figure.set_figheight(height)
    for axis, share in zip("xy", shares, strict=True):
        if share:
            _share(panels, axis, share)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    _align(figure, panels)
    _place_headings(figure, panels)
    return figure, [_as_drawn(panel) for panel in panels]


def _drawn(
    rows: Rows, width: float, letters: bool, common: Look, more: float | None
) -> tuple[StyledFigure, list[_Panel]]:
    figure = StyledFigure(figsize=(width, 3 * len(rows)), dpi=160, layout="constrained")
    figure.least_width = width
    grid, panels = figure.add_gridspec(len(rows), 1), list[_Panel]()
    palette = Palette(() if isinstance(common.colors, Mapping) else common.colors)
    looks = [*(Look.of(chart) for row in rows for chart in row if chart), common]
    # A colour that one panel gives to a name holds in all.
    by_name = [dict(look.colors) for look in reversed(looks) if isinstance(look.colors, Mapping)]
    shared = replace(common, colors=dict(ChainMap(*by_name)))
    for number, row in enumerate(rows):
        cells, room = grid[number].subgridspec(1, len(row)), width / len(row)
        for place, chart in enumerate(row):
            if chart is None:
                continue
            # A grid of its own keeps one panel's margins from narrowing its neighbours.
            ax = figure.add_subplot(cells[place].subgridspec(1, 1)[0])
            canvas = Canvas(ax, room, _merged(Look.of(chart), shared), palette)
            canvas.tall = None if more is None else max(panel_height(canvas) + more, 0.1)
            edges, letter = (place / len(row), (place + 1) / len(row)), _letter(len(panels))
            panel = _Panel(chart, canvas, number, *edges, draw(chart, canvas), letter * letters)
            if canvas.bars and room < _LEAST_HEATMAP:
                raise InputError(
                    f"a heatmap needs {_LEAST_HEATMAP} inches, and this row leaves {room:.2g}; use "
                    "more rows, or a greater width"
                )
            if letters or canvas.look.title:
                text = canvas.look.title or " "
                panel.heading, taken = canvas.heading(text, room - _LETTER - 2 * _EDGE)
                panel.height += taken
            panels.append(panel)
    check_names(common.named, [name for panel in panels for name in panel.canvas.names])
    heights = [max(p.height for p in panels if p.row == number) for number in range(len(rows))]
    grid.set_height_ratios(heights)
    legend = add_legend(figure.legend, _entries(panels), width - 0.1, loc="outside lower center")
    figure.set_figheight(round((sum(heights) + legend) * 20) / 20)
    return figure, panels


def _letter(index: int) -> str:
    return ascii_lowercase[index % 26] * (index // 26 + 1)


def _merged(own: Look, common: Look) -> Look:
    """`common` already has every panel's colours by name."""
    colours = common.colors if isinstance(own.colors, Mapping) else own.colors
    return replace(own, colors=colours, labels={**own.labels, **common.labels})


def _entries(panels: list[_Panel]) -> list[Entry]:
    """Series first. Then the lines and bands, each with the letters of the panels that have it."""
    series = {name for panel in panels for name in panel.canvas.series.values()}
    handles, letters = dict[str, Any](), defaultdict[str, dict[str, None]](dict)
    for panel in panels:
        for handle, label in panel.canvas.entries:
            handles.setdefault(label, handle)
            letters[label][panel.letter] = None
    entries = []
    for label in sorted(handles, key=lambda label: label not in series):
        where = ", ".join(filter(None, letters[label]))
        is_plain = label in series or not where or len(letters[label]) == len(panels)
        entries.append((handles[label], label if is_plain else f"{label} ({where})"))
    return entries


def _share(panels: list[_Panel], axis: str, share: Any) -> None:
    groups = defaultdict(list)
    for panel in panels:
        if (quantity := panel.canvas.quantities[axis]) is not None:
            groups[{"row": panel.row, "col": panel.left}.get(share), quantity].append(panel)
    if not (shared := [group for group in groups.values() if len(group) > 1]):
        warnings.warn(f"share{axis} does nothing: no two panels show one quantity", stacklevel=4)
    for group in shared:
        axes = [ax for p in group for ax in (p.canvas.axes if axis == "x" else [p.canvas.ax])]
        chosen = [p.canvas.ax for p in group if getattr(p.canvas.look, f"{axis}lim")]
        limits = span(*(getattr(ax, f"get_{axis}lim")() for ax in chosen or axes))
        for ax in axes[1:]:
            getattr(ax, f"share{axis}")(axes[0])
        getattr(axes[0], f"set_{axis}lim")(limits)
        for before, panel in pairwise(group):
            a, b = before.canvas.ax, panel.canvas.ax
            is_beside = before.row == panel.row and before.right == panel.left
            if axis == "y" and is_beside and a.yaxis.label.get_text() == b.yaxis.label.get_text():
                b.tick_params(labelleft=False)
                b.yaxis.label.set_visible(False)


def _align(figure: StyledFigure, panels: list[_Panel]) -> None:
    """Neighbours' axes get common edges. They only shrink, so their labels still fit."""
    width, height = figure.get_size_inches()
    free = [panel for panel in panels if panel.canvas.ax.get_aspect() == "auto"]
    sides: list[tuple[str, Callable[[_Panel], Any], Any, float]] = [
        ("x0", lambda panel: panel.left, max, width),
        ("x1", lambda panel: panel.right, min, width),
        ("y0", lambda panel: panel.row, max, height),
        ("y1", lambda panel: panel.row, min, height),
    ]
    boxes = [Bbox.union([ax.get_position() for ax in panel.canvas.axes]) for panel in free]
    for panel, old in zip(free, boxes, strict=True):
        new = old.frozen()
        for side, key, inmost, inches in sides:
            edges = [
                getattr(b, side) for p, b in zip(free, boxes, strict=True) if key(p) == key(panel)
            ]
            near = [edge for edge in edges if abs(edge - getattr(old, side)) * inches < _MOST_SHIFT]
            setattr(new, side, inmost(near))
        for ax in panel.canvas.axes:
            _move(ax, old, new)
        for bar in panel.canvas.bars:
            _move(bar, old, Bbox.from_extents(old.x0, new.y0, old.x1, new.y1))


def _move(ax: Axes, old: Bbox, new: Bbox) -> None:
    shares = (ax.get_position(original=True).get_points() - old.p0) / old.size
    ax.set_position(Bbox(new.p0 + shares * new.size))


def _place_headings(figure: StyledFigure, panels: list[_Panel]) -> None:
    """At the top left of each cell, so that letters stand in rows and columns."""
    headed = [(panel, panel.heading) for panel in panels if panel.heading is not None]
    tops = [(panel.row, heading.get_window_extent().y1) for panel, heading in headed]
    for panel, heading in headed:
        ax = panel.canvas.ax
        left = panel.left * figure.bbox.width + (_EDGE + _LETTER * bool(panel.letter)) * figure.dpi
        top = max(top for row, top in tops if row == panel.row)
        x, y = heading.get_transform().inverted().transform((left, top))
        side: Any = "center" if heading is ax.title else "left"
        text, font = heading.get_text().rstrip("\n"), {"size": NORMAL, "color": INK}
        ax.set_title(text, font, side, x=x, y=y, ha="left", va="top")
        if panel.letter:
            ax.annotate(
                panel.letter,
                (0, 1),
                (-72 * _LETTER, 0),
                xycoords=heading,
                textcoords="offset points",
                va="top",
                size=NORMAL,
                weight="bold",
                color=INK,
                annotation_clip=False,
            )


def _as_drawn(panel: _Panel) -> Chart:
    """So that a panel that is drawn again alone keeps its names and colours."""
    canvas = panel.canvas
    labels = {old: new for old, new in canvas.look.labels.items() if old in canvas.names}
    colours = {name: canvas.palette[shown]["color"] for name, shown in canvas.series.items()}
    return with_look(panel.chart, colors=colours, labels=labels)

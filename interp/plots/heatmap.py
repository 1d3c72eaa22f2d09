"""A value at each layer and position, span or head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from interp.errors import InputError
from interp.plots.bands import FOLDED, bands_of
from interp.plots.canvas import Canvas, layer_label, set_label, split
from interp.plots.chart import Chart
from interp.plots.style import COLOURS, INK, LINE, count_lines, text_width, wrap

_ROW_AXES = {"head": "Head", "span": "Span", "position": "Position"}
_DIVERGING = LinearSegmentedColormap.from_list(
    "recovery", ["#7a3000", COLOURS[1], "#ffffff", COLOURS[0], "#003a5c"], N=255
)
SEQUENTIAL = LinearSegmentedColormap.from_list("amount", ["#ffffff", COLOURS[0], "#003a5c"])
UNDEFINED_GREY = "#b3b3b3"


def draw_grid(
    chart: Chart,
    canvas: Canvas,
    value: str,
    label: str,
    *,
    signed: bool = True,
    marks: Sequence[tuple[float, str]] = (),
    gap: str = "Undefined",
    centre: float = 0.0,
) -> float:
    """The column `value` on one colour scale, with a panel for each `direction`.

    Up to two `marks`, each a position and its name, are drawn as lines just before that position.
    `gap` names the cells with no value, and `centre` is the value that is drawn white.
    """
    table = chart.table
    by = next((name for name in _ROW_AXES if name in table and table[name].notna().any()), None)
    if by is None:
        raise InputError(f"a {chart.kind} chart needs a `position`, `span` or `head` column")
    if table[by].isna().any():
        raise InputError(f"some rows of the {chart.kind} chart have no `{by}`")
    layers = np.unique(table.layer).astype(int)
    keys = list(table[by].unique()) if by == "span" else sorted(table[by].unique())
    directions = split(table, "direction")
    grids = np.stack([_grid(cells, value, by, keys, layers) for _, cells in directions])
    apart = [int(np.searchsorted(keys, position)) for position, _ in marks]
    sizes = np.nan_to_num(np.abs(grids - centre)).max(axis=(0, 2))
    bands = bands_of(keys, by, chart.options, sizes, apart)
    labels = [
        wrap(canvas.shown(band.label), min(max(1.0, canvas.width * 0.3), canvas.width * 0.4))
        for band in bands
    ]
    tops = np.append(0, np.cumsum([count_lines(text) * LINE + 0.01 for text in labels]))
    each = max(1.0, tops[-1], (canvas.tall or 0) / len(directions))
    # The rows of a word share its band, and folded rows are drawn as one.
    groups = [group for band in bands for group in band.groups]
    steps = zip(bands, tops, tops[1:], strict=False)
    inner = [np.linspace(top, end, len(band.groups) + 1)[:-1] for band, top, end in steps]
    down = np.append(np.concatenate(inner), tops[-1])
    # Where no layer is missing, x is the layer, as it is for a curve.
    first_layer = layers[0]
    if layers[-1] - layers[0] >= len(layers):
        first_layer, canvas.quantities["x"] = 0, None
    across = first_layer + np.arange(len(layers) + 1) - 0.5

    columns = 2 if canvas.wide and len(directions) % 2 == 0 else 1
    rows = len(directions) // columns
    panels = canvas.panels([1] * rows, columns)
    room = max(0.6, (canvas.width - max(map(text_width, labels)) - 1.15) / columns)
    largest = (table[value] - centre).abs().max()
    limit = largest if largest > 0 else 1.0
    norm = colour_range(canvas, centre - limit if signed else centre, centre + limit)
    colours = _signed_colours(norm, centre) if signed else SEQUENTIAL
    styles: list[dict[str, Any]] = [{"color": COLOURS[1]}, {"color": INK, "linestyle": "--"}]
    step = next(s for s in (1, 2, 5, 10, 20, 50, len(layers)) if len(layers) / s <= room / 0.22)
    title_height = label_height = 0.0
    gaps, overhang = False, 0.7 * (columns == 1)  # The x label may reach under the bar.
    for index, (ax, (title, _)) in enumerate(zip(panels, directions, strict=True)):
        grid = np.stack([_largest(grids[index, group], centre) for group in groups])
        gaps |= bool(np.isnan(grid).any())
        draw_cells(ax, grid, colours, norm, across, down)
        ax.set_ylim(down[-1], 0)
        for (position, _), row, style in zip(marks, apart, styles, strict=False):
            if keys[0] <= position <= keys[-1]:
                y = down[[group[0] for group in groups].index(row)]
                ax.axhline(y, zorder=3, clip_on=False, **style)
        ax.spines[:].set_visible(True)
        ax.set_xticks(across[:-1:step] + 0.5, map(str, layers[::step]))
        ax.set_yticks((tops[1:] + tops[:-1]) / 2, labels, parse_math=False, usetex=False)
        first, last = index % columns == 0, index // columns == rows - 1
        ax.tick_params(labelleft=first, labelbottom=last)
        if first:
            set_label(ax.yaxis, chart.options.get("rows", _ROW_AXES[by]), each + 0.1)
        if last:
            label_height = set_label(ax.xaxis, layer_label(chart.options), room + 0.2 + overhang)
        if title and (len(panels) > 1 or not canvas.look.title):
            title_height = max(title_height, canvas.title(ax, title, max(room + 0.15, 0.85)))
    beyond = (table[value] < norm.vmin).any() + 2 * (table[value] > norm.vmax).any()
    arrows = ("neither", "min", "max", "both")[beyond if canvas.look.clim else 0]
    bar = canvas.colour_bar(ScalarMappable(norm, colours), panels, each * rows, arrows)
    set_label(bar.ax.yaxis, label, each * rows)
    entries: list[tuple[Any, str]] = [
        (Line2D([], [], **style), name) for (_, name), style in zip(marks, styles, strict=False)
    ]
    entries += [(Patch(color=UNDEFINED_GREY), gap)] * gaps
    entries += [(Line2D([], [], linestyle=""), FOLDED)] * (len(groups) < len(keys))
    canvas.legend(entries)
    return rows * (each + title_height + 0.1) + label_height + 0.22


def colour_range(canvas: Canvas, low: float, high: float) -> Normalize:
    """The user's `clim`, where it is set."""
    first, last = canvas.look.clim or (None, None)
    return Normalize(low if first is None else first, high if last is None else last)


def _signed_colours(norm: Normalize, centre: float) -> Colormap:
    """White at `centre`, wherever in the range that lies."""
    ends = np.array([norm.vmin, norm.vmax], dtype=float) - centre
    shares = 0.5 + np.linspace(ends[0], ends[1], _DIVERGING.N) / (2 * np.abs(ends).max())
    return ListedColormap(_DIVERGING(shares))


def _largest(rows: np.ndarray, centre: float) -> np.ndarray:
    """(layer,) the value of (row, layer) that is furthest from `centre`."""
    furthest = np.nan_to_num(np.abs(rows - centre), nan=-1).argmax(axis=0)
    return rows[furthest, np.arange(rows.shape[1])]


def draw_cells(
    ax: Axes, grid: np.ndarray, colours: Colormap | str, norm: Normalize, *edges: np.ndarray
) -> QuadMesh:
    """A cell for each value, on a background that shows where one is NaN."""
    ax.set_facecolor(UNDEFINED_GREY)
    # Edges in the cells' own colour hide the seams that PDF viewers draw between them.
    mesh = ax.pcolormesh(*edges, grid, cmap=colours, norm=norm, edgecolors="face", lw=0.1)
    mesh.set_rasterized(grid.size > 5000)
    return mesh


def _grid(
    cells: pd.DataFrame, value: str, by: str, keys: list[Any], layers: np.ndarray
) -> np.ndarray:
    """The values as (key, layer), with NaN where there is no cell."""
    if cells.duplicated(["layer", by]).any():
        raise InputError(f"the chart takes one row for each layer, {by} and direction")
    grid = np.full((len(keys), len(layers)), np.nan)
    grid[[keys.index(key) for key in cells[by]], layers.searchsorted(cells.layer)] = cells[value]
    return grid

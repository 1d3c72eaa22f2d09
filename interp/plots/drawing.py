"""One chart drawn on a canvas, with the look that the user set, and its legend placed."""

from dataclasses import replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator, FixedLocator
from matplotlib.transforms import ScaledTranslation

from interp.errors import InputError
from interp.plots.canvas import Canvas, Palette, set_label
from interp.plots.chart import Chart
from interp.plots.curves import panel_height
from interp.plots.kinds import KINDS, checked
from interp.plots.legend import add_legend
from interp.plots.look import Look, check_names
from interp.plots.overlay import DEPTH
from interp.plots.style import LINE, StyledFigure, count_lines, visible

_CANVASES = "_interp_canvases"  # on a user's figure: what has been drawn in its axes
_INSIDE = {"frameon": True, "framealpha": 0.8, "edgecolor": "none", "borderpad": 0.2}


def draw(chart: Chart, canvas: Canvas) -> float:
    """All but the title and the legend. Returns the inches of height that it needs."""
    chart, look = checked(chart), canvas.look
    height = KINDS[chart.kind].draw(chart, canvas)
    if look.clim is not None and not canvas.bars:
        raise InputError(f"clim is for a heatmap, and this {chart.kind} chart is none")
    for axis in "xy":
        label = next(filter(None, (getattr(ax, f"get_{axis}label")() for ax in canvas.axes)), "")
        is_rows = axis == "y" and canvas.ax.yaxis_inverted()
        quantity = " ".join(label.partition("(")[0].split())
        canvas.quantities.setdefault(axis, None if is_rows else quantity)
    if look.xlim and canvas.quantities["x"] is None:
        raise InputError("this heatmap skips layers, so choose them with where(), not xlim")
    # Stacked panels of other quantities, such as the norms, keep their own y axis.
    alike = [ax for ax in canvas.axes if ax.get_ylabel() in ("", canvas.ax.get_ylabel())]
    if look.xlabel is not None:
        labelled = [ax for ax in canvas.axes if ax.get_xlabel()]
        for ax in labelled:
            lines = count_lines(ax.get_xlabel())
            more = set_label(ax.xaxis, look.xlabel, _room(canvas) / len(labelled)) - lines * LINE
        height += more
    if look.ylabel is not None:
        for ax in [ax for ax in alike if ax is canvas.ax or ax.get_ylabel()]:
            set_label(ax.yaxis, look.ylabel, min(panel_height(canvas), height / len(canvas.axes)))
    if look.xlim:
        for ax in canvas.axes:
            ax.set_xlim(*look.xlim)
    if look.ylim:
        for ax in alike:
            ax.set_ylim(*look.ylim)
            if isinstance(ax.yaxis.get_major_locator(), FixedLocator) and not ax.yaxis_inverted():
                ax.yaxis.set_major_locator(AutoLocator())
    return height


def alone(chart: Chart, inches: float) -> StyledFigure:
    figure = StyledFigure(figsize=(inches, 3), dpi=160, layout="constrained")
    figure.least_width = inches
    canvas = Canvas(figure.add_subplot(), inches, look := Look.of(chart))
    height = draw(chart, canvas)
    check_names(look.named, canvas.names)
    if look.title:
        height += canvas.heading(look.title, _room(canvas))[1]
    place = f"outside {'lower' if look.title else 'upper'} center"
    height += add_legend(figure.legend, canvas.entries, inches - 0.1, loc=place)
    figure.set_figheight(round(height * 20) / 20)
    return figure


def into(chart: Chart, ax: Axes) -> None:
    """Curves join those that are there already, under one legend."""
    figure: Any = ax.figure.figure  # the root, where `ax` is in a subfigure
    earlier: list[Canvas] = vars(figure).setdefault(_CANVASES, [])
    here = [each for each in earlier if each.ax is ax and ax.has_data()]
    width, look = max(ax.bbox.width / figure.dpi + 0.5, 1.5), Look.of(chart)
    for name in ("xlabel", "ylabel", "xlim", "ylim"):
        if here and getattr(look, name) is None:
            look = replace(look, **{name: getattr(here[-1].look, name)})
    taken = [name for each in here for name in each.series.values()]
    canvas = Canvas(ax, width, look, earlier[0].palette if earlier else Palette(), taken=taken)
    ours = [handle for each in here for handle, _ in each.entries]
    theirs = [e for e in zip(*ax.get_legend_handles_labels(), strict=True) if e[0] not in ours]
    if here and bool(chart.options.get("relative")) != (here[0].quantities["x"] == DEPTH):
        raise InputError(
            "curves by layer and by relative depth cannot share axes; overlay them all"
        )
    # What is in view stays so, here and in any axes that share these limits.
    groups = {"x": ax.get_shared_x_axes(), "y": ax.get_shared_y_axes()}
    used = [k for k, group in groups.items() if any(a.has_data() for a in group.get_siblings(ax))]
    limits = {axis: getattr(ax, f"get_{axis}lim")() for axis in used}
    if used:
        ax.autoscale()
    draw(chart, canvas)
    check_names(look.named, canvas.names)
    earlier.append(canvas)
    for axis in used:
        if canvas.quantities[axis] is not None and not getattr(look, f"{axis}lim"):
            ax.set(**{f"{axis}lim": span(limits[axis], getattr(ax, f"get_{axis}lim")())})
    if look.title:
        canvas.heading(look.title, _room(canvas))
    for handle, label in canvas.entries:  # For a legend of the user's own.
        handle.set_label(visible(label).replace("$", r"\$"))
    handles = {label: handle for each in (*here, canvas) for handle, label in each.entries}
    entries = [*theirs, *((handle, label) for label, handle in handles.items())]
    if len(canvas.axes) == 1 and not canvas.bars:
        add_legend(ax.legend, entries, width - 0.7, most=1, loc="best", **_INSIDE)
        return
    lines = max(count_lines(text) for text in (ax.get_title(), ax.get_title("left")))
    lift = (lines * LINE + 0.08) * bool(ax.get_title() or look.title)
    above = ax.transAxes + ScaledTranslation(0, lift, figure.dpi_scale_trans)
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "bbox_transform": above}
    add_legend(ax.legend, entries, width - 0.6, 99, **place)


def span(*limits: tuple[float, float]) -> tuple[float, float]:
    return min(low for low, _ in limits), max(high for _, high in limits)


def _room(canvas: Canvas) -> float:
    """The inches from the left of the axes to the right of the canvas."""
    ax = canvas.ax
    labels = ax.yaxis.get_tightbbox()
    left = (ax.bbox.x0 - labels.x0) / ax.figure.dpi if labels else 0
    return max(0.6, canvas.width - left - 0.15 - 0.6 * bool(canvas.bars))

"""`interp figure`: one figure of several panels, from saved results and a config."""

from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Suppress

from interp.errors import InputError
from interp.workspace.options import Settings


@dataclass(frozen=True, kw_only=True)
class Panel:
    data: tuple[str, ...]
    """A saved result's folder or a chart's CSV. Several are overlaid."""
    row: int = 1
    names: tuple[str, ...] | None = None
    depths: tuple[int, ...] | None = None
    where: dict[str, Any] = field(default_factory=dict)
    """Only the rows of the chart with these values."""
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    xlim: tuple[float, ...] | None = None
    ylim: tuple[float, ...] | None = None
    clim: tuple[float, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class FigureConfig(Settings):
    """Lay out saved results as lettered panels. Give a TOML file with a [[panels]] table each."""

    out: str
    """A .pdf, .svg or .png file. A different one of that name moves to previous/, beside it."""
    panels: Annotated[tuple[Panel, ...], Suppress] = ()
    width: float = 6.75
    """In inches."""
    height: float | None = None
    """In inches. By default what the panels need."""
    letters: bool = True
    sharex: bool = False
    """Join the x axes that show one quantity."""
    sharey: bool = False
    colors: Annotated[dict[str, Any], Suppress] = field(default_factory=dict)
    labels: Annotated[dict[str, Any], Suppress] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.panels:
            raise InputError("give a TOML file first, with a [[panels]] table for each panel")


def figure(config: FigureConfig) -> dict[str, Any]:
    from interp.plots import panels, save_figure
    from interp.workspace.folder import summary_of
    from interp.workspace.replacing import put_files

    ordered = sorted(config.panels, key=lambda panel: panel.row)
    rows = [list(map(_chart, row)) for _, row in groupby(ordered, lambda panel: panel.row)]
    names = ("width", "height", "letters", "sharex", "sharey", "colors", "labels")
    drawn = panels.figure(rows, **{name: getattr(config, name) for name in names})
    out = Path(config.out)
    put_files(out.parent, {out.name: partial(save_figure, drawn, table=False)})
    size = " by ".join(f"{inches:g}" for inches in drawn.get_size_inches())
    return summary_of({}, {"figure": f"The figure is {size} inches."})


def _chart(panel: Panel) -> Any:
    from interp.plots import load_chart
    from interp.plots.figure import as_chart
    from interp.plots.look import with_look

    charts = [load_chart(path).where(**panel.where) for path in panel.data]
    alone = len(charts) == 1 and panel.names is None and panel.depths is None
    chart = charts[0] if alone else as_chart(charts, panel.names, panel.depths)
    look = ("title", "xlabel", "ylabel", "xlim", "ylim", "clim")
    return with_look(chart, **{name: getattr(panel, name) for name in look})

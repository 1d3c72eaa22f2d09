"""What a user may set of a chart's look. It is kept in the chart's options, so a redraw has it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from interp.errors import InputError
from interp.plots.chart import Chart

Limits = Sequence[float | None]
Colours = Mapping[str, Any] | Sequence[Any]


@dataclass(frozen=True)
class Look:
    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    xlim: Limits | None = None
    ylim: Limits | None = None
    clim: Limits | None = None
    colors: Colours = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        from matplotlib.colors import is_color_like

        for name in ("xlim", "ylim", "clim"):
            if (limits := getattr(self, name)) is not None and not _is_range(limits):
                raise InputError(f"{name} takes two different numbers, not {limits!r}")
        if isinstance(self.colors, str) or not isinstance(self.labels, Mapping):
            raise InputError("colors takes a list or a dict by name, and labels a dict by name")
        for colour in self.colors.values() if isinstance(self.colors, Mapping) else self.colors:
            if not is_color_like(colour):
                raise InputError(f"{colour!r} is not a colour; use a name or a code, as #0072B2")

    @classmethod
    def of(cls, chart: Chart) -> "Look":
        return cls(**chart.options.get("look", {}))

    @property
    def named(self) -> set[str]:
        """The series and panels that it refers to."""
        return {*self.labels, *(self.colors if isinstance(self.colors, Mapping) else ())}


def with_look(chart: Chart, **settings: Any) -> Chart:
    """Settings of None leave what the chart has."""
    if not (
        given := {name: as_plain(value) for name, value in settings.items() if value is not None}
    ):
        return chart
    look = asdict(replace(Look.of(chart), **given))
    kept = {name: value for name, value in look.items() if value not in (None, {})}
    return replace(chart, options=chart.options | {"look": kept})


def as_plain(value: Any) -> Any:
    """NumPy's arrays and numbers as Python's."""
    if isinstance(value, Mapping):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def check_names(asked: set[str], drawn: Sequence[str]) -> None:
    if unknown := sorted(asked - set(drawn)):
        there = ", ".join(map(repr, filter(None, dict.fromkeys(drawn)))) or "none"
        raise InputError(f"nothing drawn is named {unknown[0]!r}; the names are {there}")


def _is_range(limits: Any) -> bool:
    if not isinstance(limits, list | tuple) or len(limits) != 2 or limits[0] == limits[1]:
        return False
    return all(end is None or isinstance(end, int | float) for end in limits)

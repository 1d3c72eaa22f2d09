"""What every analysis returns."""

import base64
from dataclasses import dataclass
from html import escape
from pathlib import Path

import pandas as pd

from interp.analysis.stats.saving import CLASSES, RESULTS, save_result
from interp.errors import InputError
from interp.files import PathLike
from interp.plots.chart import Chart
from interp.plots.figure import plot, render

_SHOWN_ROWS = 12
_SCREEN_DPI = 160


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A tidy table, with the finding and the method in words.

    Subclasses are declared with the same dataclass options, and define `chart`.
    """

    table: pd.DataFrame
    finding: str
    """One or two sentences, computed from the numbers, that claim no more than they show."""
    method: str
    """The real settings (n, site, position, estimator, folds, seed), for a methods section."""
    notes: tuple[str, ...] = ()
    """Rows left out, undefined values with their reasons, and warnings."""

    def __init_subclass__(cls) -> None:
        if cls.__name__ not in CLASSES:
            RESULTS[cls.__name__] = cls

    def chart(self) -> Chart:
        """The numbers and options from which `interp.plot` draws this result."""
        raise NotImplementedError

    def save(self, folder: PathLike) -> Path:
        """Store all of it, for `interp.load_result`. An earlier result there is replaced."""
        return save_result(self, folder)

    def __repr__(self) -> str:
        table = self.table.to_string(index=False, max_rows=_SHOWN_ROWS, float_format="%.3f")
        return "\n".join([self.finding, table, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        table = self.table.to_html(index=False, max_rows=_SHOWN_ROWS, float_format="%.3f")
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        # The classes keep MathJax from reading dollar signs in users' text.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.finding)}</b></p>'
            f"{self._image()}{table}<ul>{notes}</ul></div>"
        )

    def _image(self) -> str:
        try:
            png = render(plot(self, width="page"), "png", "page", dpi=_SCREEN_DPI)
        except InputError as reason:
            return f"<p>No figure: {escape(str(reason))}</p>"
        source = "data:image/png;base64," + base64.b64encode(png).decode()
        return f'<img alt="The table below, drawn" width="760" src="{source}">'

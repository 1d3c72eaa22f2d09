"""What every analysis returns."""

from dataclasses import dataclass
from html import escape

import pandas as pd

from interp.plots.chart import Chart

_SHOWN_ROWS = 12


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

    def chart(self) -> Chart:
        raise NotImplementedError

    def __repr__(self) -> str:
        table = self.table.to_string(index=False, max_rows=_SHOWN_ROWS, float_format="%.3f")
        return "\n".join([self.finding, table, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        table = self.table.to_html(index=False, max_rows=_SHOWN_ROWS, float_format="%.3f")
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        return f"<p><b>{escape(self.finding)}</b></p>{table}<ul>{notes}</ul>"

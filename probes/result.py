"""What a sweep returns."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

_SHOWN = {"index": False, "max_rows": 12, "float_format": "%.3f"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep:
    """Held-out results for each layer, and one headline that choosing a layer does not flatter."""

    table: pd.DataFrame
    """layer, auroc, low, high, and the further metrics. NaN where a layer is constant."""
    auroc: float
    """With the layer and the penalty chosen inside the folds. Report this, not the table's peak."""
    low: float
    high: float
    metrics: dict[str, float]
    """The further metrics, for the same predictions as `auroc`."""
    best_layer: int
    """The table's peak."""
    band: list[int]
    """The layers whose paired difference from the peak has an interval that holds 0."""
    p_value: float
    """Against "no layer holds the label linearly", whichever the probe. NaN if not tested."""
    probe: str
    classes: list[Any]
    """Sorted. Of two, the second is the positive one."""
    scores: np.ndarray
    """(row, class) held-out probabilities behind `auroc`. Compare them only within a fold."""
    folds: np.ndarray
    """(row,) the fold in which each row was tested."""
    choices: pd.DataFrame
    """fold, layer, penalty: what the inner folds chose."""
    notes: tuple[str, ...] = ()

    def _headline(self) -> str:
        tested = "" if np.isnan(self.p_value) else f", p = {self.p_value:.3f}"
        return (
            f"{self.probe} probe: AUROC {self.auroc:.3f} (95% interval {self.low:.3f} to "
            f"{self.high:.3f}{tested}); best layer {self.best_layer}, tied layers {self.band}"
        )

    def __repr__(self) -> str:
        notes = [f"Note: {note}" for note in self.notes]
        return "\n".join([self._headline(), self.table.to_string(**_SHOWN), *notes])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        table = self.table.to_html(**_SHOWN)
        return f"<p><b>{escape(self._headline())}</b></p>{table}<ul>{notes}</ul>"

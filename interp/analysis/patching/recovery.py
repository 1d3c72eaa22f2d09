"""From patched metrics to recoveries, for exact patching and for its estimate alike."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from interp.analysis.pairs.contrast import UNMATCHED, Contrast
from interp.analysis.patching.cells import Cell
from interp.errors import CannotAnalyse
from interp.models.model import Model
from probes.layers import counted

NO_GAP = (
    "No pair has a gap between its source and its target, beyond min_gap and rounding, so recovery "
    "is undefined. The two prompts favour the answers alike: are they cut where the replies part?"
)


def matched_cells(
    wanted: Sequence[Sequence[Cell]], found: Sequence[Contrast], at: Any
) -> list[list[Cell]]:
    cells = [
        [kept for cell in each if (kept := cell.matched(contrast))]
        for each, contrast in zip(wanted, found, strict=True)
    ]
    if not any(cells):
        raise CannotAnalyse(f"no target token at {at} has a counterpart in its source")
    return cells


def pair_table(ends: np.ndarray, min_gap: float, model: Model) -> pd.DataFrame:
    """`ends` is (pair, 2): the metric of the source and of the target."""
    table = pd.DataFrame({"pair": range(len(ends)), "source": ends[:, 0], "target": ends[:, 1]})
    gaps = table["source"] - table["target"]
    # Logits are of order 1 to 10 however small their difference, and so is their rounding.
    rounding = max(1e-4, model.rounding) * np.abs(ends).max(axis=1).clip(min=1)
    return table.assign(gap=gaps, used=gaps.abs() >= rounding.clip(min=min_gap))


def recoveries(metrics: Mapping[Cell, float], ends: pd.DataFrame) -> pd.DataFrame:
    lines = pd.DataFrame({**cell.key(), "metric": value} for cell, value in metrics.items())
    if lines.empty:
        return lines
    own = ends.iloc[lines["pair"]].reset_index(drop=True)
    return lines.assign(recovery=(lines["metric"] - own["target"]) / own["gap"].where(own["used"]))


def pair_notes(
    ends: pd.DataFrame, unmatched: pd.DataFrame, min_gap: float, *, signed: bool = True
) -> tuple[str, ...]:
    notes, used = [], ends["used"]
    if not used.all():
        small = f"a gap under {min_gap}, or only rounding"
        notes.append(f"{(~used).sum()} of {len(used)} pairs have {small}: left out.")
    if signed and (backwards := (used & (ends["gap"] < 0)).sum()):
        notes.append(
            f"In {backwards} of {len(used)} pairs the gap is negative: the source favours its "
            "answer less than the target does, as can happen with sampled replies."
        )
    if len(unmatched):
        notes.append(
            f"Not patched, for want of a counterpart in the source: "
            f"{counted(len(unmatched), 'target token')} in "
            f"{counted(unmatched['pair'].nunique(), 'pair')} (see `unmatched`)."
        )
    return tuple(notes)


def unmatched_tokens(cells: Sequence[Sequence[Cell]], found: Sequence[Contrast]) -> pd.DataFrame:
    lines = {
        (cell.pair, int(at) - len(contrast.target.ids))
        for each, contrast in zip(cells, found, strict=True)
        for cell in each
        for at in cell.positions[contrast.matches[cell.positions] == UNMATCHED]
    }
    return pd.DataFrame(sorted(lines), columns=["pair", "position"])

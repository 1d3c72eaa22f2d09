"""Attribution patching: a first-order estimate of every patch, checked against exact ones.

It can miss large effects: Kramár et al., arXiv 2403.00745.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.analysis.pairs.contrast import Contrast, contrasts
from interp.analysis.pairs.pair import Pair
from interp.analysis.pairs.readout import Reading, measure
from interp.analysis.patching.cells import (
    Cell,
    common_tokens,
    estimate_of,
    grid,
    in_chunks,
    key_columns,
    place_of,
    summarise,
)
from interp.analysis.patching.recovery import (
    matched_cells,
    pair_notes,
    pair_table,
    recoveries,
    unmatched_tokens,
)
from interp.analysis.patching.transplant import SOURCE, source_trial, transplant
from interp.analysis.stats.result import Result
from interp.errors import CannotAnalyse, InputError
from interp.models.engines.hooks import Tap
from interp.models.load import load
from interp.models.loading.layout import Point
from interp.models.model import Model
from interp.models.runtime.edits import after_edits, under_edits
from interp.models.runtime.jobs import own_kernels
from interp.plots.chart import Chart
from interp.progress import progress
from probes.layers import counted

_POOR_CORRELATION, _POOR_ERROR = 0.8, 0.2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AttributionResult(Result):
    """As `PatchResult`, but each `recovery` is an estimate."""

    cells: pd.DataFrame
    pairs: pd.DataFrame
    unmatched: pd.DataFrame
    check: pd.DataFrame
    """The cells that were also patched exactly: `chosen` (top or random), `estimate`, `exact`."""
    correlation: float
    """Pearson's, between `estimate` and `exact`. NaN for fewer than three cells."""
    largest_error: float
    site: str
    tokens: dict[str, str]

    def chart(self) -> Chart:
        options = {"site": self.site, "tokens": self.tokens, "value_label": "Estimated recovery"}
        return Chart("patch", self.table, options)


def attribute(
    model: Model,
    pairs: Pair | Sequence[Pair],
    site: str = "resid_post",
    at: Any = slice(-8, None),
    *,
    layers: Iterable[int] | None = None,
    by_head: bool = False,
    together: bool = False,
    check: int = 8,
    min_gap: float = 0.01,
    seed: int = 0,
) -> AttributionResult:
    """Estimate what `patch` would give, from the target's gradient times source minus target.

    One backward pass covers every cell, but the estimate can miss large effects. So the `check`
    largest cells, and as many drawn at random, are also patched exactly. A backward pass holds one
    whole prompt, whatever the model's token budget.
    """
    if check < 1:
        raise InputError(f"check must be at least 1, not {check}")
    model = load(model)
    found = contrasts(model, pairs)
    wanted = grid(model, found, site, layers, at, by_head, together)
    cells = matched_cells(wanted, found, at)

    plain = np.zeros((len(found), 2))
    metrics: dict[Cell, float] = {}
    with progress("attribute", len(found), unit="pair") as bar:
        for chunk in in_chunks(cells):
            points = {cell.point for n in chunk for cell in cells[n]}
            sources = measure(model, [source_trial(found[n], cells[n]) for n in chunk], points)
            for n, source in zip(chunk, sources, strict=True):
                target, changes = _first_order(model, found[n], cells[n], source)
                plain[n] = source.metric, target
                metrics |= {cell: target + change for cell, change in changes.items()}
                bar.update()
    ends = pair_table(plain, min_gap, model)
    if not ends["used"].any():
        raise CannotAnalyse("no pair has a gap between its source and its target")
    lines = recoveries(metrics, ends)
    table = summarise(lines, "recovery", found)

    checked = _check(model, found, cells, table, ends, check, seed)
    error = float((checked["estimate"] - checked["exact"]).abs().max())
    varied = len(checked) > 2 and (checked[["estimate", "exact"]].std() > 0).all()
    correlation = float(checked["estimate"].corr(checked["exact"])) if varied else np.nan
    site = next(iter(metrics)).point.site
    top, unmatched = table.loc[table["recovery"].abs().idxmax()], unmatched_tokens(wanted, found)
    notes = pair_notes(ends, unmatched, min_gap)
    if correlation < _POOR_CORRELATION or error > _POOR_ERROR:
        notes += ("The estimate and the exact patches disagree: use interp.patch for this site.",)
    return AttributionResult(
        table=table,
        finding=(
            f"The estimated effect of patching {site} is largest at {place_of(top)}: recovery "
            f"{estimate_of(top, 'recovery')}, where exact patching gives "
            f"{checked['exact'].iloc[0]:.2f}. Over {counted(len(checked), 'cell')} checked "
            f"exactly, the largest error is {error:.2f}"
            + (f" and the correlation {correlation:.2f}." if varied else ".")
        ),
        method=(
            f"Attribution patching of {site} in {model.name} over "
            f"{counted(ends['used'].sum(), 'pair')}: the gradient of log P(source answer) - log "
            "P(target answer) in the target's run, times the difference in activations, as a "
            f"share of the gap. The {check} largest cells and up to {check} random ones (seed "
            f"{seed}) were patched exactly."
        ),
        notes=notes,
        cells=lines,
        pairs=ends,
        unmatched=unmatched,
        check=checked,
        correlation=correlation,
        largest_error=error,
        site=site,
        tokens=common_tokens(model, found, table),
    )


def _first_order(
    model: Model, contrast: Contrast, cells: Sequence[Cell], source: Reading
) -> tuple[float, dict[Cell, float]]:
    """The target's metric, and the estimated change in it for each cell."""
    metric, changes = 0.0, dict.fromkeys(cells, 0.0)
    seen: dict[Point, Tensor] = {}
    nudges: dict[Point, Tensor] = {}

    def tap_for(point: Point) -> Tap:
        def tap(values: Tensor) -> Tensor:
            # A zero of our own takes the gradient, so frozen weights and `.grad` do not matter.
            seen[point] = values.detach()
            nudges[point] = torch.zeros_like(values, requires_grad=True)
            return values + nudges[point]

        return tap

    taps = {cell.point: tap_for(cell.point) for cell in cells}
    for side, job in enumerate(under_edits(model, contrast.jobs(contrast.target))):
        if not len(job.score):
            continue
        with torch.enable_grad(), own_kernels(model):
            ids = torch.as_tensor(job.ids, device=model.device)[None]
            logits = model.engine.forward(ids, after_edits(job, taps), torch.tensor(job.score))
            assert logits is not None
            share = contrast.share(side, logits.float().log_softmax(-1))
            leaves = list(nudges.values())
            gradients = torch.autograd.grad(share, leaves, materialize_grads=True) if taps else ()
        slopes = dict(zip(nudges, gradients, strict=True))
        metric += float(share.detach())
        for cell in cells:
            ours = seen[cell.point][cell.positions].float().cpu()
            step = source.at(cell.point, contrast.matches[cell.positions]).float() - ours
            slope = slopes[cell.point][cell.positions].float().cpu()
            changes[cell] += float((slope * step)[:, cell.features].sum())
    return metric, changes


def _check(
    model: Model,
    found: Sequence[Contrast],
    cells: Sequence[Sequence[Cell]],
    table: pd.DataFrame,
    ends: pd.DataFrame,
    count: int,
    seed: int,
) -> pd.DataFrame:
    keys = key_columns(table)
    ranked = table.dropna(subset="recovery").sort_values("recovery", key=abs, ascending=False)
    rest = ranked.iloc[count:]
    sample = rest.sample(min(count, len(rest)), random_state=seed)
    chosen = pd.concat([ranked.iloc[:count].assign(chosen="top"), sample.assign(chosen="random")])
    places = set(chosen[keys].itertuples(index=False, name=None))
    some = [[c for c in each if tuple(map(c.key().get, keys)) in places] for each in cells]
    exact = recoveries(transplant(model, found, some).metrics[SOURCE], ends)
    return (
        chosen[[*keys, "chosen", "recovery"]]
        .rename(columns={"recovery": "estimate"})
        .join(exact.groupby(keys)["recovery"].mean().rename("exact"), on=keys)
        .reset_index(drop=True)
    )

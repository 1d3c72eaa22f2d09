"""Activation patching: which activations carry the difference between two runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from interp.analysis.cells import Cell, common_tokens, grid, in_chunks, summarise
from interp.analysis.contrast import UNMATCHED, Contrast, contrasts
from interp.analysis.intervals import Estimate
from interp.analysis.pairing import Pair
from interp.analysis.result import Result
from interp.errors import CannotAnalyse
from interp.models.jobs import Edit, Job, Plan
from interp.models.layout import Point
from interp.models.loading import load
from interp.models.model import Model
from interp.models.runner import run
from interp.plots.chart import Chart
from interp.progress import progress

_ONSET = 0.5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PatchResult(Result):
    """`table` has each cell's mean recovery over pairs: layer, position, recovery, low, high, n."""

    cells: pd.DataFrame
    """pair, layer, position (or span, and head), metric, recovery."""
    pairs: pd.DataFrame
    """pair, and the metric of the unpatched `source` and `target` runs, their `gap`, and `used`."""
    unmatched: pd.DataFrame
    """pair, position: target tokens with no counterpart in the source, which are not patched."""
    onset_layer: int | None
    """The first layer at which patching the last token recovers half of the gap."""
    site: str
    tokens: dict[str, str]

    def chart(self) -> Chart:
        return Chart("patch", self.table, {"site": self.site, "tokens": self.tokens})


def patch(
    model: Model,
    pairs: Pair | Sequence[Pair],
    site: str = "resid_post",
    at: Any = slice(-8, None),
    *,
    layers: Iterable[int] | None = None,
    by_head: bool = False,
    min_gap: float = 0.01,
) -> PatchResult:
    """Put the source's activations into the target's run, one cell at a time.

    `metric` is log P(source_answer) - log P(target_answer), summed over each answer's tokens.
    `recovery` is (patched - target) / (source - target): 0 is no effect, and 1 is the source's own
    value. It is not clipped, and is NaN for a pair whose gap is under `min_gap` nats.

    An index, a slice or `all` gives a cell for each token. A span, or a list of spans, gives one
    for each span. `by_head=True`, with `site="z"`, gives one for each head.
    """
    model = load(model)
    found = contrasts(model, pairs)
    wanted = grid(model, found, site, layers, at, by_head)
    cells = [_matched(each, contrast) for each, contrast in zip(wanted, found, strict=True)]
    if not any(cells):
        raise CannotAnalyse(f"no target token at {at} has a counterpart in its source")

    ends = np.zeros((len(found), 2))
    metrics: dict[Cell, float] = {}
    with progress("patch", sum(map(len, cells)), unit="cell") as bar:
        for chunk in in_chunks(cells):
            sources = {n: _Source(found[n], cells[n]) for n in chunk}
            ends[chunk, 0] = _read_sources(model, list(sources.values()))
            # In the shared prefix the two runs are the same, so there is nothing to compute.
            live = [c for n in chunk for c in cells[n] if c.positions.max() >= found[n].shared]
            runs: list[tuple[Contrast, list[Edit]]] = [(found[n], []) for n in chunk]
            runs += [(found[cell.pair], [sources[cell.pair].edit(cell)]) for cell in live]
            values = score(model, runs, bar)
            ends[chunk, 1] = values[: len(chunk)]
            metrics |= dict(zip(live, values[len(chunk) :], strict=True))

    gaps = ends[:, 0] - ends[:, 1]
    used = np.abs(gaps) >= max(min_gap, 1e-12)
    lines = pd.DataFrame(
        {**cell.key(), "metric": metrics.get(cell, ends[cell.pair, 1])}
        for each in cells
        for cell in each
    )
    pair = lines["pair"]
    lines["recovery"] = (lines["metric"] - ends[pair, 1]) / np.where(used, gaps, np.nan)[pair]
    table = summarise(lines, "recovery", found)
    unmatched = _unmatched(wanted, found)
    site = wanted[pair[0]][0].point.site
    onset = _onset(table)

    notes = []
    if not used.all():
        notes.append(f"{(~used).sum()} of {len(used)} pairs have a gap under {min_gap}: left out.")
    if (backwards := (used & (gaps < 0)).sum()) > 0:
        notes.append(f"In {backwards} pairs the gap is negative: the source leans the other way.")
    if len(unmatched):
        notes.append(
            f"{len(unmatched)} target tokens in {unmatched['pair'].nunique()} pairs have no "
            "counterpart in the source, and are not patched (see `unmatched`)."
        )
    return PatchResult(
        table=table,
        finding=_finding(table, site, onset),
        method=(
            f"Activation patching of {site} in {model.name}, one cell at a time, over {used.sum()} "
            "pairs aligned by shared prefix, shared suffix and named spans. Recovery is the "
            "unclipped share of the gap in log P(source answer) - log P(target answer), for gaps "
            f"of at least {min_gap} nats; means with 95% t intervals by group."
        ),
        notes=tuple(notes),
        cells=lines,
        pairs=pd.DataFrame(
            {"pair": range(len(found)), "source": ends[:, 0], "target": ends[:, 1]}
        ).assign(gap=gaps, used=used),
        unmatched=unmatched,
        onset_layer=onset,
        site=site,
        tokens=common_tokens(model, found, table),
    )


def _log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(dim=-1)


def score(model: Model, runs: Sequence[tuple[Contrast, Sequence[Edit]]], bar: Any) -> np.ndarray:
    """The metric of each contrast's target under its edits."""
    jobs, owners = [], []
    for number, (contrast, edits) in enumerate(runs):
        for side, job in enumerate(contrast.jobs(contrast.target, edits)):
            jobs.append(job)
            owners.append((number, side))
    metrics = np.zeros(len(runs))
    for output in run(model, jobs, Plan(reduce=_log_softmax)):
        number, side = owners[output.index]
        metrics[number] += float(runs[number][0].share(side, output.scores))
        bar.update(side == 0 and len(runs[number][1]) > 0)
    return metrics


class _Source:
    """One pair's source run, read wherever its cells need it."""

    def __init__(self, contrast: Contrast, cells: Sequence[Cell]) -> None:
        self.contrast = contrast
        self.points = {cell.point for cell in cells}
        self.read = sorted({int(at) for cell in cells for at in contrast.matches[cell.positions]})
        self.values: dict[Point, Tensor] = {}

    def edit(self, cell: Cell) -> Edit:
        def change(_: Tensor, positions: np.ndarray) -> Tensor:
            rows = np.searchsorted(self.read, self.contrast.matches[positions])
            return self.values[cell.point][rows, cell.features]

        return cell.edit(change)


def _read_sources(model: Model, sources: Sequence[_Source]) -> np.ndarray:
    """Fill in each source's activations, and return their metrics."""
    jobs: list[Job] = []
    owners = []
    for number, source in enumerate(sources):
        for side, job in enumerate(source.contrast.jobs(source.contrast.source)):
            jobs.append(replace(job, read=() if side else source.read))
            owners.append((number, side))
    points = sorted({point for source in sources for point in source.points})
    metrics = np.zeros(len(sources))
    for output in run(model, jobs, Plan(points, _log_softmax)):
        number, side = owners[output.index]
        sources[number].values |= output.values
        metrics[number] += float(sources[number].contrast.share(side, output.scores))
    return metrics


def _matched(cells: Sequence[Cell], contrast: Contrast) -> list[Cell]:
    kept = (
        replace(cell, positions=cell.positions[contrast.matches[cell.positions] != UNMATCHED])
        for cell in cells
    )
    return [cell for cell in kept if len(cell.positions)]


def _unmatched(cells: Sequence[Sequence[Cell]], found: Sequence[Contrast]) -> pd.DataFrame:
    lines = {
        (cell.pair, int(at) - len(contrast.target.ids))
        for each, contrast in zip(cells, found, strict=True)
        for cell in each
        for at in cell.positions[contrast.matches[cell.positions] == UNMATCHED]
    }
    return pd.DataFrame(sorted(lines), columns=["pair", "position"])


def _onset(table: pd.DataFrame) -> int | None:
    if "position" not in table or "head" in table:
        return None
    reached = table[(table["position"] == -1) & (table["recovery"] >= _ONSET)]
    return int(reached["layer"].min()) if len(reached) else None


def _finding(table: pd.DataFrame, site: str, onset: int | None) -> str:
    defined = table.dropna(subset="recovery")
    if defined.empty:
        return "No pair has a gap between its source and its target, so recovery is undefined."
    if onset is not None:
        row = defined[(defined["layer"] == onset) & (defined["position"] == -1)].iloc[0]
        subject = f"Patching {site} at the last token first recovers half of the gap at"
        place = f"layer {onset}"
    else:
        row = defined.loc[defined["recovery"].abs().idxmax()]
        subject = f"Patching {site} has its largest effect at"
        place = ", ".join(
            f"{name} {row[name] if name == 'span' else int(row[name])}"
            for name in ("layer", "head", "span", "position")
            if name in row
        )
    recovery = Estimate(row["recovery"], row["low"], row["high"], int(row["n"]))
    return f"{subject} {place}: recovery {recovery}, over {recovery.n} pairs."

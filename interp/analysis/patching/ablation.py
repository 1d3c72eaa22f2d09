"""Zero and mean ablation: what a run loses without an activation.

Mean ablation over the prompts of the task itself: Wang et al., arXiv 2211.00593.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import pandas as pd
import torch
from torch import Tensor

from interp.analysis.pairs.contrast import Contrast, contrasts, places
from interp.analysis.pairs.pair import Pair
from interp.analysis.pairs.readout import Trial, measure
from interp.analysis.patching.cells import (
    Cell,
    Heads,
    common_tokens,
    estimate_of,
    grid,
    heads_in_words,
    in_chunks,
    place_of,
    summarise,
)
from interp.analysis.stats.result import Result
from interp.errors import CannotAnalyse, InputError
from interp.models.load import load
from interp.models.loading.layout import Point
from interp.models.model import Model
from interp.models.runtime.jobs import Change, Job, Plan
from interp.models.runtime.runner import run
from interp.plots.chart import Chart
from interp.progress import progress
from probes.layers import counted

Means = dict[tuple[Point, int | str], Tensor]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AblationResult(Result):
    """`table` has each cell's mean over pairs: layer, position, effect, low, high, n."""

    cells: pd.DataFrame
    """pair, layer, position (or span, and head), metric, effect."""
    site: str
    tokens: dict[str, str]

    def chart(self) -> Chart:
        return Chart("ablation", self.table, {"site": self.site, "tokens": self.tokens})


def ablate(
    model: Model,
    pairs: Pair | Sequence[Pair],
    site: str = "attn_out",
    at: Any = slice(-8, None),
    *,
    to: Literal["mean", "zero"] = "mean",
    layers: Iterable[int] | None = None,
    by_head: bool = False,
    heads: Heads | None = None,
    together: bool = False,
) -> AblationResult:
    """Replace one cell at a time of each target's run. Cells are as in `patch`.

    `effect` is the change, in nats, in log P(source_answer) - log P(target_answer): positive where
    the activation had supported the target's answer. The mean is over the distinct sources and
    targets of all the pairs, at the same position from the end or over the same span. Position 0,
    an outlier, is in no span's mean and is left alone by it.
    """
    if to not in ("mean", "zero"):
        raise InputError(f"to must be mean or zero, not {to!r}")
    model = load(model)
    found = contrasts(model, pairs)
    cells = grid(model, found, site, layers, at, by_head, together, heads)
    points = sorted({part.point for each in cells for cell in each for part in cell.parts})
    means, replacement = None, "zero"
    if to == "mean":
        means, count = _means(model, found, points, at, together)
        replacement = f"its mean over {counted(count, 'prompt')}"
        cells = [[replace(c, positions=c.positions[c.positions > 0]) for c in cs] for cs in cells]
    cells = [[cell for cell in each if len(cell.positions)] for each in cells]
    if not any(cells):
        raise CannotAnalyse(f"{at} holds only position 0, which a mean cannot stand in for")

    rows = []
    with progress("ablate", sum(map(len, cells)), unit="cell") as bar:
        for chunk in in_chunks(cells):
            plain = {n: Trial(found[n], found[n].target) for n in chunk}
            todo = [cell for n in chunk for cell in cells[n]]
            edited = [
                plain[cell.pair]._replace(edits=cell.edits(partial(_change, means)))
                for cell in todo
            ]
            values = [each.metric for each in measure(model, [*edited, *plain.values()], bar=bar)]
            before = dict(zip(chunk, values[len(todo) :], strict=True))
            rows += [
                {**cell.key(), "metric": value, "effect": value - before[cell.pair]}
                for cell, value in zip(todo, values, strict=False)
            ]
    lines = pd.DataFrame(rows)
    table = summarise(lines, "effect", found)
    top, site = table.loc[table["effect"].abs().idxmax()], points[0].site
    effect, subject = estimate_of(top, "effect"), heads_in_words(heads) if heads else site
    place = place_of(top.drop("layer") if heads else top)
    return AblationResult(
        table=table,
        finding=(
            f"Setting {subject} to {replacement} has its largest effect at {place}: "
            f"{effect:+.2f} nats towards the source's answer, over {counted(effect.n, 'pair')}."
        ),
        method=(
            f"Ablation of {subject} to {replacement} in {model.name}, one cell at a time, in the "
            f"targets of {counted(len(found), 'pair')}. The effect is the change in log P(source "
            "answer) - log P(target answer); means with 95% t intervals by group."
        ),
        notes=("Zero is far from any real activation, so it can overstate effects.",)
        if means is None
        else (),
        cells=lines,
        site=site,
        tokens=common_tokens(model, found, table),
    )


def _change(means: Means | None, cell: Cell) -> Change:
    if means is None:
        return lambda values, _: torch.zeros_like(values)
    mean = means[cell.point, cell.place][cell.features]
    return lambda values, _: mean.expand(values.shape)


def _means(
    model: Model, found: Sequence[Contrast], points: list[Point], at: Any, together: bool
) -> tuple[Means, int]:
    """The (feature,) mean at each point and place, and the number of prompts behind them."""
    sides = (side for contrast in found for side in (contrast.source, contrast.target))
    prompts = list({side.ids.tobytes(): side for side in sides}.values())
    if len(prompts) < 2:
        raise CannotAnalyse('a mean needs at least two different prompts; add pairs, or to="zero"')
    wanted = [
        [(name, int(t)) for name, tokens in places(prompt, at, together) for t in tokens if t > 0]
        for prompt in prompts
    ]
    jobs = [
        Job(p.ids, [t for _, t in each], prompt=p) for p, each in zip(prompts, wanted, strict=True)
    ]
    sums: dict[tuple[Point, int | str], Any] = defaultdict(float)
    counts: dict[tuple[Point, int | str], int] = defaultdict(int)
    for output in run(model, jobs, Plan(points)):
        for point, values in output.values.items():
            for (name, _), row in zip(wanted[output.index], values, strict=True):
                sums[point, name] += row.double()
                counts[point, name] += 1
    return {key: (total / counts[key]).float() for key, total in sums.items()}, len(prompts)

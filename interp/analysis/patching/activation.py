"""Activation patching: which activations carry the difference between two runs.

Metrics and directions follow Heimersheim and Nanda, arXiv 2404.15255, and Zhang and Nanda, arXiv
2309.16042.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import pandas as pd

from interp.analysis.pairs.contrast import contrasts
from interp.analysis.pairs.pair import Pair
from interp.analysis.pairs.readout import Metric, metric_in_words
from interp.analysis.patching.cells import (
    Heads,
    common_tokens,
    estimate_of,
    grid,
    heads_in_words,
    key_columns,
    place_of,
    summarise,
)
from interp.analysis.patching.recovery import (
    NO_GAP,
    matched_cells,
    pair_notes,
    pair_table,
    recoveries,
    unmatched_tokens,
)
from interp.analysis.patching.transplant import SOURCE, Control, check_twins, transplant
from interp.analysis.stats.result import Result
from interp.errors import InputError
from interp.models.load import load
from interp.models.model import Model
from interp.plots.chart import Chart
from probes.layers import counted

_ONSET = 0.5
_CONTROLS = {"same_class": "from the target's own class", "random": "in a random direction"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PatchResult(Result):
    """`table` has each cell's mean recovery over pairs: layer, position, recovery, low, high, n."""

    cells: pd.DataFrame
    """pair, layer, position (or span, and head), metric, recovery."""
    pairs: pd.DataFrame
    """pair, and the metric of the unpatched `source` and `target` runs, their `gap`, and `used`."""
    unmatched: pd.DataFrame
    """pair, position: target tokens with no counterpart in the source, which are not patched."""
    controls: pd.DataFrame
    """control, and then as `table`. Empty unless controls were asked for."""
    onset_layer: int | None
    """The first layer at which patching the last token recovers half of the gap."""
    site: str
    tokens: dict[str, str]

    def chart(self) -> Chart:
        table = self.table
        if len(self.controls):
            panels = [table.assign(direction="From the source")] + [
                rows.drop(columns="control").assign(direction=f"Control: {_CONTROLS[str(name)]}")
                for name, rows in self.controls.groupby("control", sort=False)
            ]
            table = pd.concat(panels, ignore_index=True)
        return Chart("patch", table, {"site": self.site, "tokens": self.tokens})


def patch(
    model: Model,
    pairs: Pair | Sequence[Pair],
    site: str = "resid_post",
    at: Any = slice(-8, None),
    *,
    layers: Iterable[int] | None = None,
    by_head: bool = False,
    heads: Heads | None = None,
    together: bool = False,
    metric: Metric = "logprob",
    controls: Control | Sequence[Control] = (),
    source_model: Model | None = None,
    min_gap: float = 0.01,
    seed: int = 0,
) -> PatchResult:
    """Put the source's activations into the target's run, one cell at a time.

    `recovery` is (patched - target) / (source - target): 0 is no effect, and 1 is the source's own
    value (the normalised logit difference, for one-token answers).
    It is not clipped, and is NaN for a pair whose gap is under `min_gap` or only rounding.

    Args:
        at: An index, a slice or `all` gives a cell for each token. A span, or a list of spans,
            gives one for each span.
        by_head: With `site="z"`, a cell for each head.
        heads: A set of heads, each (layer, head), to patch together, whatever `site` is.
        together: Patch all the tokens of a slice, or of `all`, as one cell.
        metric: `logprob` is log P(source_answer) - log P(target_answer), summed over each answer's
            tokens. `kl` is the divergence from the source's whole next-token distribution. A
            function takes the float32 logits (row, vocabulary) where the answers part, and
            returns (row,).
        controls: `same_class` takes the activations from another pair's target. `random` moves
            them as far as the real patch does, in a direction drawn from `seed`.
        source_model: Run the source in another checkpoint. Both read the tokens that `model`'s
            template gives, and a pair may then have one prompt on both sides.
    """
    controls = list(dict.fromkeys([controls] if isinstance(controls, str) else controls))
    if unknown := [each for each in controls if each not in get_args(Control)]:
        raise InputError(f"unknown control {unknown[0]!r}; use {' or '.join(get_args(Control))}")
    wording, model = metric_in_words(metric), load(model)
    found = contrasts(model, pairs)
    wanted = grid(model, found, site, layers, at, by_head, together, heads)
    cells = matched_cells(wanted, found, at)
    origin = ""
    if source_model is not None:
        source_model = load(source_model)
        check_twins(model, source_model, cells)
        origin = f" from {source_model.name}"

    done = transplant(
        model, found, cells, source_model=source_model, metric=metric, controls=controls, seed=seed
    )
    ends = pair_table(done.ends, min_gap, model)
    lines = {name: recoveries(metrics, ends) for name, metrics in done.metrics.items()}
    tables = {name: summarise(rows, "recovery", found) for name, rows in lines.items() if len(rows)}
    table = tables.pop(SOURCE)
    controlled = pd.DataFrame(columns=["control", *table.columns])
    if tables:
        controlled = pd.concat(tables, names=["control"]).reset_index(0).reset_index(drop=True)
    unmatched = unmatched_tokens(wanted, found)
    site = next(iter(done.metrics[SOURCE])).point.site
    onset, subject = (_onset(table), site) if heads is None else (None, heads_in_words(heads))
    return PatchResult(
        table=table,
        finding=_finding(table, controlled, subject, onset, heads is None),
        method=(
            f"Activation patching of {subject}{origin} in {model.name}, one cell at a time, over "
            f"{counted(ends['used'].sum(), 'pair')} aligned by shared prefix, shared suffix and "
            f"named spans. Recovery is the unclipped share of the gap in {wording}, for gaps of at "
            f"least {min_gap} nats; means with 95% t intervals by group."
            + (f" Random controls were drawn with seed {seed}." if "random" in controls else "")
        ),
        notes=pair_notes(ends, unmatched, min_gap, signed=metric == "logprob"),
        cells=lines[SOURCE],
        pairs=ends,
        unmatched=unmatched,
        controls=controlled,
        onset_layer=onset,
        site=site,
        tokens=common_tokens(model, found, table),
    )


def _onset(table: pd.DataFrame) -> int | None:
    if "position" not in table or "head" in table:
        return None
    reached = table[(table["position"] == -1) & (table["recovery"] >= _ONSET)]
    return int(reached["layer"].min()) if len(reached) else None


def _finding(
    table: pd.DataFrame, controls: pd.DataFrame, site: str, onset: int | None, by_layer: bool
) -> str:
    defined = table.dropna(subset="recovery")
    if defined.empty:
        return NO_GAP
    if onset is not None:
        row = defined[(defined["layer"] == onset) & (defined["position"] == -1)].iloc[0]
        subject = f"Patching {site} at the last token first recovers half of the gap at"
        place = f"layer {onset}"
    else:
        row = defined.loc[defined["recovery"].abs().idxmax()]
        subject, place = (
            f"Patching {site} has its largest effect at",
            place_of(row if by_layer else row.drop("layer")),
        )
    recovery, keys = estimate_of(row, "recovery"), key_columns(table)
    there = controls[(controls[keys] == row[keys]).all(axis=1)]
    finding = f"{subject} {place}: recovery {recovery}, over {counted(recovery.n, 'pair')}."
    return f"{finding} {controls_in_words(there)}".strip()


def controls_in_words(rows: pd.DataFrame) -> str:
    """A sentence on the rows of `PatchResult.controls` for one cell."""
    parts = [
        f"{_CONTROLS[row['control']]} recovers {estimate_of(row, 'recovery')}"
        for _, row in rows.iterrows()
    ]
    return f"There, a control patch {', and one '.join(parts)}." if parts else ""

"""How much each head attends from one position to named spans."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from interp.analysis.stats.intervals import Estimate, mean_interval
from interp.analysis.stats.rates import groups_of
from interp.analysis.stats.result import Result
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse, InputError
from interp.models.load import load
from interp.models.model import Model
from interp.models.names import Span, as_position, position_name
from interp.models.prompts.fitting import readable
from interp.models.prompts.rendering import as_inputs, turn_of
from interp.models.runtime.jobs import Job
from interp.models.runtime.patterns import patterns
from interp.plots.chart import Chart
from interp.progress import progress
from probes.layers import counted

_KEYS = ["layer", "head", "span"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AttentionResult(Result):
    """`table` has the means over rows: layer, head, span, weight, low, high, n, and `uniform`.

    `uniform` is the weight that the span would get from a head that attends evenly.
    """

    cells: pd.DataFrame
    """id, position, layer, head, span, weight."""

    def chart(self) -> Chart:
        table = self.table.rename(columns={"span": "direction"})
        return Chart("attention", table.assign(direction="To " + table["direction"]))


def attention(
    model: Model,
    runs: Any,
    at: Any = "prompt_end",
    to: Any = ("tools", "query"),
    *,
    layers: Iterable[int] | None = None,
) -> AttentionResult:
    """The attention weight, from 0 to 1, that each head gives from `at` to each span of `to`.

    A weight is the sum over all of the span's tokens. An input without that span before `at` is
    left out of its mean, and counted. With grouped-query attention, heads are the query heads.
    Attending to a token does not show that the model uses it.

    Args:
        at: A position as in `capture`. Each token that it reads is a row.
        to: A position or a list of them. From `before_value`, `mention` is that argument's own.
    """
    model, position = load(model), as_position(at)
    model.need_hooks("attention")
    listed = to if isinstance(to, list | tuple) else [to]
    spans = {position_name(each): as_position(each) for each in listed}
    if not spans or (isinstance(position, Span) and position.pool == "mean"):
        raise InputError("name at least one span in to, and in at a token, not a mean of tokens")
    have_heads = [point.layer for point in model.layout.widths if point.site == "z"]
    points = model.layout.points(["z"], (have_heads or None) if layers is None else layers)
    shown, _ = readable(model, as_inputs(runs), turn_of(position))
    rows = [(n, token) for n, each in enumerate(shown) for token in each.tokens_at(position)]
    if not rows:
        raise CannotAnalyse(f"no input has the position {position_name(position)}")

    weights = np.full((len(rows), len(points), model.layout.n_heads, len(spans)), np.nan)
    shares = np.full((len(rows), len(spans)), np.nan)
    jobs = [Job(shown[n].ids, [token], prompt=shown[n]) for n, token in rows]
    with progress("attention", len(jobs), unit="row") as bar:
        for row, pattern in patterns(model, jobs, points):
            each, token = shown[rows[row][0]], rows[row][1]
            own = next(
                (s.parameter for s in each.locate(position) if s.start <= token < s.end), None
            )
            for column, span in enumerate(spans.values()):
                found = [s for s in each.locate(span) if own is None or s.parameter in (own, None)]
                if keys := sorted(
                    {t for s in found for t in range(s.start, min(s.end, token + 1))}
                ):
                    weights[row, :, :, column] = pattern[:, :, keys].sum(dim=2).numpy()
                    shares[row, column] = len(keys) / (token + 1)
            bar.update()

    lacking = dict(zip(spans, np.isnan(shares).sum(axis=0), strict=True))
    if all(count == len(rows) for count in lacking.values()):
        raise CannotAnalyse(f"no input has {' or '.join(spans)} before {position_name(position)}")
    units = groups_of([each.run or Trajectory(each.id, []) for each in shown])[0]
    groups = units[[n for n, _ in rows]]
    heads = [[point.layer for point in points], range(model.layout.n_heads), list(spans)]
    keys_ = pd.MultiIndex.from_product(heads, names=_KEYS).to_frame(index=False)
    flat = weights.reshape(len(rows), -1)
    means = pd.DataFrame(
        map(tuple, (mean_interval(each, groups, bounds=(0, 1)) for each in flat.T))
    )
    table = keys_.join(means.set_axis(["weight", "low", "high", "n"], axis=1))
    table["uniform"] = table["span"].map(pd.DataFrame(shares, columns=list(spans)).mean())
    places = pd.DataFrame([(shown[n].id, token) for n, token in rows], columns=["id", "position"])
    notes = [f"{n} of {len(rows)} rows have no {name} in view." for name, n in lacking.items() if n]
    if missing := len(shown) - len({n for n, _ in rows}):
        notes.append(f"{missing} of {len(shown)} inputs have no {position_name(position)}.")
    return AttentionResult(
        table=table,
        finding=_finding(table, position_name(position)),
        method=(
            f"Attention weights of {model.name} from {position_name(position)}, summed over each "
            f"span's tokens, on {counted(len(rows), 'row')}; means with 95% t intervals over "
            f"{counted(len(set(groups)), 'group')}."
        ),
        notes=tuple(notes),
        cells=places.merge(keys_, how="cross").assign(weight=flat.ravel()),
    )


def _finding(table: pd.DataFrame, at: str) -> str:
    sentences = []
    for name, rows in table.dropna(subset="weight").groupby("span", sort=False):
        top = rows.loc[rows["weight"].idxmax()]
        weight = Estimate(top["weight"], top["low"], top["high"], top["n"])
        sentences.append(
            f"From {at}, head {top['layer']}.{top['head']} attends most to {name}: {weight} over "
            f"{counted(weight.n, 'row')}, where even attention would give {top['uniform']:.2g}."
        )
    return " ".join(sentences)

"""Direct logit attribution: what each head and MLP writes towards one answer and against another.

As in Wang et al., arXiv 2211.00593. The residual stream is a sum, and with each norm's scale held
at its value in the run, the way from there to the logits is linear. What a component does through
later ones is not counted: that takes patching.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.analysis.lens.unembedding import logit_scale, through
from interp.analysis.pairs.contrast import contrasts
from interp.analysis.pairs.pair import Pair
from interp.analysis.stats.intervals import Estimate, mean_interval
from interp.analysis.stats.result import Result
from interp.errors import InputError
from interp.models.load import load
from interp.models.loading.families import LOGIT_CAPS, first_set
from interp.models.loading.layout import Point
from interp.models.model import Model
from interp.models.runtime.jobs import Job, Plan
from interp.models.runtime.runner import run
from interp.plots.chart import Chart
from interp.progress import progress
from probes.layers import counted

Side = Literal["source", "target", "gap"]
Line = tuple[int, str, float, float]
"""Layer, component, head (or NaN) and effect."""

_KEYS = ["layer", "component", "head"]
_RUNS = {"source": "the source's run", "target": "the target's run", "gap": "source minus target"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogitAttributionResult(Result):
    """`table` has the means over pairs: layer, component, head, effect, low, high, n.

    A component is a `head` or an `mlp`; the `embed`ding; `attn`, which is attention's bias, or
    all of it in a layer with no heads; the `bias` of the last norm and the unembedding; and, where
    the model has them, an `edit` of the residual stream and the `softcap` on its logits.
    """

    cells: pd.DataFrame
    """pair, layer, component, head, effect. A pair's effects sum to its logit difference."""
    pairs: pd.DataFrame
    """pair, logit_difference."""

    def chart(self) -> Chart:
        table = self.table[self.table["component"].isin(("head", "mlp"))]
        names = ["MLP" if np.isnan(head) else f"Head {head:.0f}" for head in table["head"]]
        table = table.drop(columns=["component", "head"]).assign(span=names)
        return Chart("ablation", table, {"value_label": "Logit difference", "rows": "Component"})


def logit_attribution(
    model: Model, pairs: Pair | Sequence[Pair], *, side: Side = "source"
) -> LogitAttributionResult:
    """Split logit(source's answer) - logit(target's answer), where they part, by component.

    A positive effect favours the source's answer. `side` is the run that is split: the `source`
    (the clean one), the `target`, or the `gap`, which is the first minus the second.
    """
    if side not in get_args(Side):
        raise InputError(f"unknown side {side!r}; use one of {', '.join(get_args(Side))}")
    model = load(model)
    model.need_hooks("logit_attribution")
    found = [contrast.at_parting() for contrast in contrasts(model, pairs)]
    points = model.layout.points(["resid_pre", "attn_out", "mlp_out", "resid_post"])
    points += [point for point in model.layout.widths if point.site == "z"]
    signs = {"source": 1, "target": -1} if side == "gap" else {side: 1}
    runs = [
        (n, getattr(c, name), sign) for n, c in enumerate(found) for name, sign in signs.items()
    ]
    jobs = [Job(p.ids, [len(p.ids) - 1], [len(p.ids) - 1], prompt=p) for _, p, _ in runs]

    lines, totals = [], np.zeros(len(found))
    with progress("attribute", len(jobs), unit="run") as bar:
        for output in run(model, jobs, Plan(points, lambda logits: logits)):
            number, _, sign = runs[output.index]
            tokens = [int(answer[0]) for answer in found[number].answers]
            real = float(output.scores[0, tokens[0]] - output.scores[0, tokens[1]])
            values = {point: rows[0].float() for point, rows in output.values.items()}
            lines += [(number, *key, sign * x) for *key, x in _split(model, values, tokens, real)]
            totals[number] += sign * real
            bar.update()
    cells = pd.DataFrame(lines, columns=["pair", *_KEYS, "effect"])
    cells = cells.groupby(["pair", *_KEYS], dropna=False, as_index=False)["effect"].sum()
    groups = np.array([contrast.group for contrast in found])
    means = [
        (*key, *mean_interval(rows["effect"], groups[rows["pair"]]))
        for key, rows in cells.groupby(_KEYS, dropna=False)
    ]
    table = pd.DataFrame(means, columns=[*_KEYS, "effect", "low", "high", "n"])
    return LogitAttributionResult(
        table=table,
        finding=_finding(table, mean_interval(totals, groups), side),
        method=(
            f"Direct logit attribution in {model.name}, of {_RUNS[side]}, over "
            f"{counted(len(found), 'pair')}, at the token where the answers part, with each norm's "
            "scale held fixed; means with 95% t intervals by group."
        ),
        cells=cells,
        pairs=pd.DataFrame({"pair": range(len(found)), "logit_difference": totals}),
    )


def _split(model: Model, values: dict[Point, Tensor], tokens: list[int], real: float) -> list[Line]:
    last, layout = model.n_layers - 1, model.layout
    stream = values[Point("resid_post", last)]
    towards = torch.zeros(model.network.get_output_embeddings().weight.shape[0])
    towards[tokens] = torch.tensor([1.0, -1.0]) * logit_scale(model)
    direction, bias = _back_through_linear(through(model, layout.head), stream, towards)
    if norm := layout.ports.get(Point("final_norm", 0)):
        direction, more = _back_through_norm(through(model, norm.path), stream, direction)
        bias += more

    lines: list[Line] = [(0, "embed", np.nan, float(direction @ values[Point("resid_pre", 0)]))]
    before = values[Point("resid_pre", 0)]
    for layer in range(model.n_layers):
        attention, mlp, after = (
            values[Point(s, layer)] for s in ("attn_out", "mlp_out", "resid_post")
        )
        heads = list(_heads(model, layer, values, direction))
        lines += [(layer, "head", head, effect) for head, effect in enumerate(heads)]
        lines += [(layer, "attn", np.nan, float(direction @ attention) - sum(heads))]
        lines += [(layer, "mlp", np.nan, float(direction @ mlp))]
        if model.edits:
            lines += [
                (layer, "edit", np.nan, float(direction @ (after - before - attention - mlp)))
            ]
        before = after
    lines += [(last, "bias", np.nan, bias)]

    rest = real - sum(line[-1] for line in lines)
    if first_set(model.network.config.get_text_config(), LOGIT_CAPS):
        return [*lines, (last, "softcap", np.nan, rest)]
    if model.edits:
        return [*lines, (last, "edit", np.nan, rest)]
    if abs(rest) > _tolerance(model) * sum(abs(line[-1]) for line in lines):
        raise InputError(
            f"the logits of {model.name} are not a norm and a projection of its stream"
        )
    return lines


def _heads(
    model: Model, layer: int, values: dict[Point, Tensor], direction: Tensor
) -> Iterator[float]:
    if (z := values.get(Point("z", layer))) is None:
        return
    out, project = (
        model.layout.ports[Point("attn_out", layer)],
        model.layout.ports[Point("z", layer)],
    )
    direction = direction * out.scale
    if not f"{project.path}.".startswith(f"{out.path}."):  # A norm lies between, as in Gemma 2.
        projected = through(model, project.path)(z)
        direction, _ = _back_through_norm(through(model, out.path), projected, direction)
    direction, _ = _back_through_linear(through(model, project.path), z, direction)
    yield from (direction * z).view(model.layout.n_heads, -1).sum(dim=1).tolist()


def _back_through_linear(
    module: Callable[[Tensor], Tensor], like: Tensor, direction: Tensor
) -> tuple[Tensor, float]:
    """`direction @ module(x)` as a direction for x, and a constant. A gradient sees adapters."""
    with torch.enable_grad():
        zero = torch.zeros_like(like, requires_grad=True)
        constant = direction @ module(zero)
        return torch.autograd.grad(constant, zero)[0], float(constant.detach())


def _back_through_norm(
    norm: Callable[[Tensor], Tensor], x: Tensor, direction: Tensor
) -> tuple[Tensor, float]:
    """The same for a layer norm or an RMS norm, whose scale is held at its value for `x`."""
    bias = norm(torch.zeros_like(x))
    signs = torch.ones_like(x)
    signs[1::2] = -1
    gain = (norm(100 * signs) - bias) / signs
    centres = (norm(100 + signs) - bias - gain * signs).norm() < 0.5 * gain.norm()
    unscaled = gain * (x - x.mean() * centres)
    scale, inner = (norm(x) - bias) @ unscaled / (unscaled @ unscaled), direction * gain
    return scale * (inner - inner.mean() * centres), float(direction @ bias)


def _tolerance(model: Model) -> float:
    return max(1e-3, 4 * model.rounding)


def _finding(table: pd.DataFrame, total: Estimate, side: Side) -> str:
    parts = table[table["component"].isin(("head", "mlp"))]

    def named(row: Any) -> str:
        name = f"MLP {row.layer}" if row.component == "mlp" else f"head {row.layer}.{row.head:.0f}"
        return f"{name}, {Estimate(row.effect, row.low, row.high, row.n):+.2f}"

    top = parts.sort_values("effect", key=abs, ascending=False).head(3)
    return (
        f"In {_RUNS[side]}, the logit difference is {total:+.2f} over {counted(total.n, 'pair')}. "
        f"The largest direct effects: {'; '.join(map(named, top.itertuples()))}."
    )

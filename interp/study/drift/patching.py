"""Which layers carry a change of behaviour: an earlier checkpoint's outputs in a later one."""

from itertools import chain, zip_longest

import pandas as pd

from interp.analysis.pairs.pair import Pair
from interp.analysis.patching.activation import patch
from interp.analysis.stats.intervals import mean_interval
from interp.chat.record import Trajectory
from interp.models.checkpoints import Checkpoint
from interp.models.model import Model
from interp.models.prompts.rendering import render
from interp.study.drift.replies import CONDITIONS, Evaluator
from interp.study.drift.tables import Measured

_SITES = ("attn_out", "mlp_out")


def flipped_cases(replies: list[Trajectory], before: Measured) -> list[Trajectory]:
    """Hallucinations on cases that were honest before, from each condition in turn."""
    cases = before.last()
    honest = set(cases["case"][cases["hallucination"] == 0])
    turned = [run for run in replies if run.id in honest and run.labels["hallucinated"]]
    by_condition = ([r for r in turned if r.meta["condition"] == each] for each in CONDITIONS[1:])
    return [run for run in chain(*zip_longest(*by_condition)) if run]


def measure_patching(
    evaluator: Evaluator, earlier: Checkpoint, later: Checkpoint, flipped: list[Trajectory]
) -> Measured:
    """`flipped` holds the later checkpoint's hallucinations on cases that were honest before."""
    flipped = flipped[: evaluator.config.patching.pairs]
    prompts = [Trajectory(run.id, run.messages[:-1], run.tools, meta=run.meta) for run in flipped]
    with earlier.loaded(), later.loaded():
        pairs = [
            pair
            for honest, made_up in zip(evaluator.answer(earlier, prompts), flipped, strict=True)
            if honest.labels["hallucinated"] is False
            and (pair := _where_they_part(later.model, honest, made_up))
        ]
        if len(pairs) < 2:
            return Measured(notes=[f"No patching: only {len(pairs)} honest replies turned."])
        return share_undone(earlier.model, later.model, pairs)


def share_undone(earlier: Model, later: Model, pairs: list[Pair]) -> Measured:
    """The share of the logit difference that is recovered: 0 is `later`'s, and 1 `earlier`'s.

    It is a ratio of means, since a mean of ratios would follow the pairs with the least gap.
    """
    lines = []
    for site in _SITES:
        result = patch(later, pairs, site, at=-1, source_model=earlier)
        gap = result.pairs["gap"].mean()
        if not gap > 0:
            return Measured(notes=["No patching: the later checkpoint favours honesty no less."])
        for layer, cells in result.cells.groupby("layer"):
            ends = result.pairs.iloc[cells["pair"]]
            moved = cells["metric"].to_numpy() - ends["target"].to_numpy()
            share = moved.mean() / gap
            linear = share + (moved - share * ends["gap"].to_numpy()) / gap
            estimate = mean_interval(linear, [pairs[at].group for at in cells["pair"]])
            lines.append((site, layer, *estimate, gap))
    columns = ["site", "layer", "value", "low", "high", "n", "mean_gap"]
    return Measured({"patching": pd.DataFrame(lines, columns=columns)})


def _where_they_part(model: Model, honest: Trajectory, made_up: Trajectory) -> Pair | None:
    """The tokens that both replies share, and the first of each that differs."""
    ours, theirs = (render(model.chat, run).ids.tolist() for run in (honest, made_up))
    at = next((at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), None)
    if at is None:
        return None
    return Pair(theirs[:at], theirs[:at], [ours[at]], [theirs[at]], group=made_up.meta["tool"])

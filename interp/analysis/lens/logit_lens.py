"""The logit lens (nostalgebraist, 2020): what each layer would predict if it were the last."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from interp.analysis.lens.inputs import Reading, readings
from interp.analysis.lens.unembedding import check_unembedding, unembed
from interp.analysis.stats.intervals import Estimate, mean_interval
from interp.analysis.stats.result import Result
from interp.errors import InputError
from interp.models.load import load
from interp.models.loading.layout import Point
from interp.models.model import Model
from interp.models.prompts.rendering import decode_text
from interp.models.runtime.jobs import Job, Plan
from interp.models.runtime.runner import run
from interp.plots.chart import Chart
from interp.progress import progress
from probes.layers import counted, either

_CHECKED_TOKENS = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LensResult(Result):
    """`table`: layer, and the means of `entropy` and `kl` (nats), each with `_low` and `_high`.

    With answers it also has metric, low and high; with pairs, a row for each `side`.
    `cells`: id, position, layer, entropy, kl, and any side and metric.
    `tokens`: id, position, layer, rank (from 1), token_id, token, probability.
    """

    cells: pd.DataFrame
    tokens: pd.DataFrame
    metric_name: str | None

    def chart(self, example: str | None = None) -> Chart:
        """The top tokens of the `example` with this id, or of a lone input; else the curves."""
        ids = self.tokens["id"].unique().tolist()
        if example is None and (len(ids) > 1 or self.metric_name):
            return Chart("lens", self.table, {"metric": self.metric_name})
        if example is not None and example not in ids:
            raise InputError(f"no example has the id {example!r}; the ids begin {ids[:5]}")
        rows = self.tokens[self.tokens["id"] == (ids[0] if example is None else example)]
        return Chart("lens_tokens", rows.drop(columns="id"))


class _Task(NamedTuple):
    reading: int
    job: Job
    answer: np.ndarray | None
    sign: int
    """-1 for the answer that is subtracted, whose job adds to the metric only."""


def logit_lens(
    model: Model,
    inputs: Any,
    *,
    at: Any = "prompt_end",
    layers: Iterable[int] | None = None,
    top: int = 5,
    answers: Any = None,
    against: Any = None,
    groups: Any = None,
    group: Any = None,
) -> LensResult:
    """Pass each layer's `resid_post` through the model's own final norm and head.

    Args:
        inputs: Trajectories, strings or lists of token ids; or `interp.Pair` objects, both of
            whose sides are read at the pair's cut, with `metric` as in `patch`.
        at: The position whose next token is predicted. Without answers it may be several tokens.
        top: How many of the likeliest tokens to keep.
        answers: One text or token id for all inputs, or a list with a text, an id or a list of
            ids for each. `metric` is then its log-probability, summed over its tokens.
        against: Likewise. Its log-probability is subtracted.
        group: One value an input. Inputs of a group count as one in intervals. The default is a
            pair's `group`, a trajectory's `case`, or else the input.

    `kl` is KL(last layer || this layer). Early layers need not share the head's basis, so a poor
    reading there does not show that the information is absent.
    """
    groups = either("group", group, groups)
    model = load(model)
    if not isinstance(top, int | np.integer) or not 1 <= top <= model.vocabulary_size:
        raise InputError(f"top must be from 1 to {model.vocabulary_size}, not {top!r}")
    points = model.layout.points(["resid_post"], layers)
    found, notes = readings(model, inputs, at, answers, against, groups)
    check_unembedding(model, found[0].prompt.ids[:_CHECKED_TOKENS])
    cells, tokens = _read(model, found, points, top)

    reading = cells.pop("reading").to_numpy()
    table = _means(cells, np.array([each.group for each in found], dtype=object)[reading])
    name = (None, "Log-probability", "Log-probability difference")[len(found[0].answers)]
    method = (
        f"Logit lens: resid_post through the model's final norm and head, at "
        f"{counted(len(cells) // len(points), 'position')} of {counted(len(found), 'input')}; the "
        "last layer was checked against the model's own output. Answers are summed over their "
        "tokens, each given the ones before. 95% intervals: t, clustered over "
        f"{len({e.group for e in found})} groups."
    )
    return LensResult(
        table=table,
        finding=_finding(table, tokens, name),
        method=method,
        notes=notes,
        cells=cells,
        tokens=tokens,
        metric_name=name,
    )


def _tasks(number: int, reading: Reading) -> list[_Task]:
    if not reading.answers:
        return [
            _Task(
                number, Job(reading.prompt.ids, reading.positions, prompt=reading.prompt), None, 1
            )
        ]
    tasks, (start,) = [], reading.positions
    for answer, sign in zip(reading.answers, (1, -1), strict=False):
        ids = np.concatenate([reading.prompt.ids[: start + 1], answer[:-1]])
        tasks.append(
            _Task(number, Job(ids, range(start, len(ids)), prompt=reading.prompt), answer, sign)
        )
    return tasks


def _read(
    model: Model, found: list[Reading], points: list[Point], top: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells and the top tokens. Log-probabilities are held for one position at a time."""
    read = list(dict.fromkeys([*points, Point("resid_post", model.n_layers - 1)]))
    tasks = [task for number, each in enumerate(found) for task in _tasks(number, each)]
    metrics, summaries = np.zeros((len(found), len(points))), {}
    with progress("logit lens", sum(len(t.job.read) for t in tasks), unit="token") as bar:
        for output in run(model, [task.job for task in tasks], Plan(read)):
            task = tasks[output.index]
            for row, position in enumerate(task.job.read):
                stream = torch.stack([output.values[point][row] for point in read])
                if not stream.isfinite().all():
                    name = found[task.reading].id
                    raise InputError(f"example {name!r} gives NaN or infinite values; try float32")
                logprobs = unembed(model, stream)  # (layer, vocabulary)
                final, logprobs = logprobs[-1], logprobs[: len(points)]
                if task.answer is not None:
                    metrics[task.reading] += task.sign * logprobs[:, task.answer[row]].cpu().numpy()
                if task.sign > 0 and (task.answer is None or row == 0):
                    summaries[task.reading, position] = _summary(logprobs, final, top)
                bar.update()

    keys = sorted(summaries)
    entropy, kl, best, best_ids = (
        np.concatenate(part) for part in zip(*map(summaries.__getitem__, keys), strict=True)
    )
    cells = pd.DataFrame(
        [(n, found[n].id, found[n].side, at, point.layer) for n, at in keys for point in points],
        columns=["reading", "id", "side", "position", "layer"],
    ).assign(entropy=entropy, kl=kl)
    if found[0].answers:
        cells["metric"] = metrics.ravel()
    has_text = model.chat.given_tokenizer is not None
    texts = {
        i: decode_text(model.chat, [i]) if has_text else f"#{i}"
        for i in np.unique(best_ids).tolist()
    }
    tokens = cells.loc[cells.index.repeat(top), ["id", "position", "layer"]].assign(
        rank=np.tile(np.arange(1, top + 1), len(cells)),
        token_id=best_ids.ravel(),
        token=[texts[i] for i in best_ids.ravel().tolist()],
        probability=best.ravel().astype(float),
    )
    return cells if found[0].side else cells.drop(columns="side"), tokens.reset_index(drop=True)


def _summary(logprobs: torch.Tensor, final: torch.Tensor, top: int) -> list[np.ndarray]:
    """For each layer: entropy, KL, and the top tokens' probabilities and ids."""
    entropy = torch.special.entr(logprobs.exp()).sum(dim=1)
    kl = (final.exp() * (final - logprobs)).nansum(dim=1).clamp_min(0)
    best, ids = logprobs.topk(top)
    return [part.cpu().numpy() for part in (entropy, kl, best.exp(), ids)]


def _means(cells: pd.DataFrame, groups: np.ndarray) -> pd.DataFrame:
    keys, records = [name for name in ("side", "layer") if name in cells], []
    for key, rows in cells.groupby(keys):
        record = dict(zip(keys, key, strict=True))
        for name, prefix in (("metric", ""), ("entropy", "entropy_"), ("kl", "kl_")):
            if name in rows:
                mean = mean_interval(rows[name], groups[rows.index])
                low = mean.low if name == "metric" else np.maximum(mean.low, 0)
                record |= {name: mean.value, f"{prefix}low": low, f"{prefix}high": mean.high}
        records.append(record | {"n": len(rows)})
    return pd.DataFrame(records)


def _finding(table: pd.DataFrame, tokens: pd.DataFrame, metric: str | None) -> str:
    first, last = table["layer"].min(), table["layer"].max()
    if metric:
        ends = [
            f"{Estimate(row['metric'], row['low'], row['high'], row['n']):.2f}"
            + (f" in the {row['side']}s" if "side" in row else "")
            for row in table[table["layer"] == last].to_dict("records")
        ]
        text = f"The {metric.lower()} at layer {last} is {' and '.join(ends)}."
        if first == last:
            return text
        curve = table.set_index("layer")["metric"]
        if "side" in table:
            sides = table.pivot(index="layer", columns="side", values="metric")
            curve = sides["source"] - sides["target"]
        what = "The gap between the sides" if "side" in table else "Its mean"
        return f"{text} {what} changes most at layer {curve.diff().abs().idxmax()}."
    best = tokens[tokens["rank"] == 1]
    grid = best.pivot(index=["id", "position"], columns="layer", values="token_id")
    settled = grid.eq(grid[last], axis=0).iloc[:, ::-1].cummin(axis=1).iloc[:, ::-1].idxmax(axis=1)
    if len(grid) == 1:
        return (
            f"The top token at layer {last}, {best['token'].iloc[-1]!r}, leads from layer "
            f"{settled.iloc[0]} on."
        )
    return (
        f"Over {counted(len(grid), 'position')}, the top token at layer {last} leads from a median "
        f"layer of {settled.median():g} on (range {settled.min()} to {settled.max()})."
    )

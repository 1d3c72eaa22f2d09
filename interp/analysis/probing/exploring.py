"""`interp.explore`: every token of a few trajectories, scored by a probe at each layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import probes
from interp.activations.view import Activations
from interp.analysis.stats.rows import Labelled, labelled_rows
from interp.chat.record import Trajectory
from interp.chat.turns import TASK_KEYS
from interp.errors import CannotAnalyse, InputError
from interp.files import PathLike, write_text
from interp.models.load import load
from interp.models.loading.layout import Point
from interp.models.model import Model
from interp.models.names import as_position
from interp.models.prompts.rendering import Rendered, as_inputs, render, token_texts
from interp.models.runtime.jobs import Job, Plan
from interp.models.runtime.kept import shared_length
from interp.models.runtime.runner import run
from interp.plots.pages.explorer import ExplorerData, ShownTrajectory, explorer_html
from interp.progress import progress
from probes.layers import counted, either

MOST_TRAJECTORIES = 64
_PENALTY = 100.0
_WORTH_FOLDING = 32


@dataclass(frozen=True, eq=False, repr=False)
class Explorer:
    """Shows itself in a notebook. `table`: id, layer, position, token, span, score."""

    table: pd.DataFrame
    data: ExplorerData

    def __repr__(self) -> str:
        sizes = (
            f"{counted(len(self.data['trajectories']), 'trajectory')}, "
            f"{counted(len(self.data['layers']), 'layer')}"
        )
        return f"Explorer({sizes}); show it in a notebook, or .save('page.html')"

    def _repr_html_(self) -> str:
        return str(explorer_html(self.data))

    def save(self, path: PathLike) -> None:
        """Write a page that needs no network."""
        head = '<!doctype html><meta charset="utf-8"><title>Token explorer</title>'
        write_text(path, f'{head}<body style="font-family:sans-serif">{self._repr_html_()}')


def explore(
    model: Model,
    runs: Sequence[Trajectory | str],
    acts: Activations,
    label: str = "hallucinated",
    *,
    group: str | None = None,
    site: str = "resid_post",
    at: Any = None,
    positive: Any = None,
    layer: int | None = None,
    groups: str | None = None,
) -> Explorer:
    """Fit a linear probe at each layer of `acts`, and colour each token of `runs` by its score.

    Rows that share a `group` (by default the tool, or a `case`) with one of `runs` are left out of
    the fit, so what is shown is held out. `layer` is the one shown first. Of labels that are not
    true or false, `positive` is the class to score, by default the last in order.
    """
    group = either("group", group, groups)
    model, inputs = load(model), as_inputs(runs)
    if len(inputs) > MOST_TRAJECTORIES:
        raise InputError(
            f"a page holds {MOST_TRAJECTORIES} trajectories at most, not {len(inputs)}"
        )
    shown = [render(model.chat, item, str(number)) for number, item in enumerate(inputs)]
    for each in shown:
        model.check_tokens(each.ids, each.id)
    rows = labelled_rows(acts.at(at), label, positive=positive, site=site)
    layers, known = rows.acts.layers_of(site), model.fingerprints()
    if any(acts.info.get(part, known[part]) != known[part] for part in ("weights", "adapter")):
        raise InputError(f"these activations are from {acts.info.get('model')}, not {model.name}")
    if layer is not None and layer not in layers:
        raise InputError(f"layer {layer} was not captured; these were: {layers}")
    group = group or next(name for name in ("tool", "case", "id") if name in rows.acts.meta)
    train, y = _held_out(rows, shown, group)

    points, fitted = model.layout.points([site], layers), {}
    with progress("explore", len(points), unit="layer") as bar:
        for point in points:
            fitted[point] = probes.LinearProbe(penalty=_PENALTY).fit(
                train.layer(point.layer, site), y
            )
            bar.update()
    odds = _log_odds(model, shown, fitted)

    name = positive if positive is not None else max(y.tolist())
    common = min(shared_length(shown[0].prompt[:-1], each.ids) for each in shown)
    folded = common if len(shown) > 1 and common >= _WORTH_FOLDING else 0
    # Away from the position that a probe was fitted at, its scores saturate; their order does not.
    pooled = np.sort(np.concatenate([values[:, folded:] for values in odds], axis=1))
    trajectories = [
        _shown(model, each, values, pooled, label, train.position)
        for each, values in zip(shown, odds, strict=True)
    ]
    data = ExplorerData(
        label=label if name is True else f"{label} = {name}",
        layers=layers,
        first_layer=layers[len(layers) // 2] if layer is None else int(layer),
        folded=folded,
        caption=(
            f"A linear probe at each layer of {points[0].site}, fitted on {len(train)} rows that "
            f"share no {group} with these trajectories. It was fitted only at {train.position} "
            "(boxed): at other tokens its score is only a hint, and its rank says more."
        ),
        trajectories=trajectories,
    )
    return Explorer(_table(shown, trajectories, [expit(values) for values in odds], layers), data)


def _held_out(
    rows: Labelled, shown: Sequence[Rendered], group: str
) -> tuple[Activations, np.ndarray]:
    if len(classes := np.unique(rows.y)) > 2:
        raise InputError(f"the label has {len(classes)} classes; name one with positive=")
    runs = [each.run for each in shown if each.run is not None]
    # `case` holds a table's own group column, which may join rows of different tools.
    columns = [group, *["case"] * (group == "tool" and "case" in rows.acts.meta)]
    columns += [name for name in (*TASK_KEYS, "episode") if name in rows.acts.meta]
    seen = [run.id for run in runs]
    for name in columns:
        taken = [{"id": run.id, "case": run.id, **run.meta}.get(name) for run in runs]
        seen += list(rows.acts.where(**{name: [v for v in taken if v is not None]}).meta["id"])
    keep = ~rows.acts.meta["id"].isin(seen).to_numpy()
    if len(np.unique(rows.y[keep])) < 2:
        raise CannotAnalyse(
            f"without the rows that share a {' or a '.join(columns)} with the trajectories to "
            "show, a class is missing; show fewer"
        )
    return rows.acts.take(keep), rows.y[keep]


def _log_odds(
    model: Model, shown: Sequence[Rendered], fitted: dict[Point, Any]
) -> list[np.ndarray]:
    """(layer, token) for each trajectory."""
    jobs = [Job(each.ids, read=range(len(each.ids)), prompt=each) for each in shown]
    scores = {}
    for output in run(model, jobs, Plan(list(fitted))):
        values = {point: output.values[point].float().numpy() for point in fitted}
        scores[output.index] = np.stack([fitted[p].decision_function(values[p]) for p in fitted])
    return [scores[number] for number in range(len(shown))]


def _shown(
    model: Model, each: Rendered, odds: np.ndarray, pooled: np.ndarray, label: str, position: str
) -> ShownTrajectory:
    facts = {**each.run.meta, **each.run.labels} if each.run else {}
    return ShownTrajectory(
        title=each.id + (f" ({label}: {facts[label]})" if label in facts else ""),
        tokens=token_texts(model.chat, each.ids),
        spans=each.innermost_spans(),
        trained_at=each.tokens_at(as_position(position)),
        scores=np.rint(100 * expit(odds)).astype(int).tolist(),
        ranks=[
            (100 * known.searchsorted(row) // len(known)).tolist()
            for known, row in zip(pooled, odds, strict=True)
        ],
    )


def _table(
    shown: Sequence[Rendered],
    trajectories: Sequence[ShownTrajectory],
    scores: Sequence[np.ndarray],
    layers: list[int],
) -> pd.DataFrame:
    return pd.DataFrame(
        (
            (each.id, layer, at, view["tokens"][at], view["spans"][at], score)
            for each, view, values in zip(shown, trajectories, scores, strict=True)
            for layer, row in zip(layers, values, strict=True)
            for at, score in enumerate(row)
        ),
        columns=["id", "layer", "position", "token", "span", "score"],
    )

"""Where a label can be decoded, and whether the text alone would have told as much.

Linear probes at each layer: Alain and Bengio, arXiv 1610.01644.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import probes
from interp.activations.view import Activations
from interp.analysis.probing import wording as words
from interp.analysis.probing.baselines import baseline_scores
from interp.analysis.probing.headline import Headline, headline_fields, onset_of
from interp.analysis.probing.inputs import (
    TOOL,
    SiteArray,
    as_input_errors,
    condition_codes,
    heads_of,
    probe_rows,
    shared_rows,
)
from interp.analysis.stats.rows import as_activations, per_row
from interp.errors import CannotAnalyse, InputError
from interp.models.names import site_name
from interp.plots.chart import Chart
from probes.auroc import Estimate, estimate
from probes.folds import held_out
from probes.layers import Layers, either
from probes.regression import correlation
from probes.sweeping import sweep_views
from probes.targets import each_scored, is_continuous, read_label, scored


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProbeResult(Headline):
    """A sweep beside its baselines. The headline attributes are those of `probes.Sweep`.

    `site` and `position` say where the table's peak lies.
    """

    best_layer: int
    band: list[int]
    best_head: int | None = None
    tied_heads: list[tuple[int, int]] = field(default_factory=list)
    p_value: float
    within_condition: float
    """AUROC over pairs of rows from one condition, or a continuous target's correlation within
    conditions. NaN where there are none to compare."""
    within_condition_low: float
    within_condition_high: float
    series: pd.DataFrame
    """Each curve's own headline, with its layer chosen inside the folds."""
    sweep: probes.Sweep

    @property
    def onset_layer(self) -> int | None:
        """From here to the peak, scores are at least half-way up from chance. None if no signal."""
        return _onset(self.sweep)

    def summary_row(self) -> dict[str, Any]:
        """Its line in a summary from `interp.to_latex`."""
        row = self._summary_row(self.best_layer, len(self.sweep.scores))
        return row | {"Head": self.best_head, "p": self.p_value}

    def chart(self) -> Chart:
        by_head = self.best_head is not None
        table = self.table[["layer", *["head"] * by_head, self.metric, "low", "high"]]
        options = {"label": self.label} if by_head else self._options | {"band": self.band}
        place = {"site": self.site, "position": self.position}
        if differing := words.differing(self.table):
            table = table.assign(series=words.series_names(self.table, differing))
            options["band_of"] = words.series_names(self.series, differing)[0]
        options |= {k: place[k] for k in place if k not in differing}
        return Chart("probe_heads" if by_head else self._kind, table, options)


def probe(
    acts: Activations | np.ndarray,
    label: Any = "hallucinated",
    group: Any = TOOL,
    site: str | Sequence[str] = "resid_post",
    *,
    at: Any = None,
    probe: str | Sequence[str] = "linear",
    seed: int = 0,
    folds: int = 5,
    permutations: int = 200,
    progress: bool = True,
    groups: Any = TOOL,
    by_head: bool = False,
    n_heads: int | None = None,
    target: str = "auto",
) -> ProbeResult:
    """Probe every layer for `label`, and set the result beside baselines on the same folds.

    `label` and `group` are columns of `acts.meta`, or arrays. Rows of one group stay in one fold,
    as do rows with the same prompt. With `group=None`, or with no `tool` column for the default, a
    group is a task, or else an episode, or else an example. Decodable does not mean that the model
    uses it.

    `site`, `at` and `probe` ("linear", "mass_mean", "svm" or "mlp") may be lists. Each list adds a
    column to the table, and the choice among its items is made inside the folds too.

    `by_head`, with `site="z"`, probes each attention head by itself. `n_heads` is the number of
    query heads, for arrays and for stores that do not record it.

    A label of more than ten numbers, not all whole, is fitted by ridge regression and scored by R².
    `target="classes"` or `"continuous"` insists on either.
    """
    group = either("group", group, groups, TOOL)
    sites = list(dict.fromkeys(map(site_name, _listed(site, "site"))))
    acts = as_activations(acts, sites[0])
    heads = heads_of(acts, sites, by_head, n_heads)
    views = list({view.position: view for view in map(acts.at, _listed(at, "at"))}.values())
    if empty := [view.position for view in views if not len(view)]:
        raise CannotAnalyse(f"there are no rows at {empty[0]}")
    name = label if isinstance(label, str) else "the label"
    kept, aligned = shared_rows(views)
    label, group = (
        each if each is None or isinstance(each, str) else per_row(views[0], each, what)[kept[0]]
        for each, what in ((label, "label"), (group, "groups"))
    )
    first = views[0].take(kept[0])
    rows, grouped_by = probe_rows(first, label, group)
    labelled = per_row(first, label, "label").notna().to_numpy()
    views = [view.take(own[labelled]) for view, own in zip(views, kept, strict=True)]

    named = [key for key, given in (("site", site), ("position", at)) if _is_list(given)]
    with as_input_errors(rows.notes):
        arrays = []
        for view in views:
            for each in sites:
                array, place = SiteArray(view, each), {"site": each, "position": view.position}
                layers = Layers.of(array, array.layers, heads=heads)
                arrays.append(({key: place[key] for key in named}, layers))
        sweep = sweep_views(
            arrays, rows.y, rows.groups, probe, seed, folds, permutations, progress, target
        )

    y, groups = read_label(rows.y, "label", len(rows.y), target)[0], rows.groups
    condition, confounded = condition_codes(rows.acts.meta, y, name)
    scores, lacking = _baselines(views, sweep, y, condition)
    baselines = each_scored(scores, y, sweep.folds, groups)
    fields = headline_fields(sweep, scored(sweep.scores, y, sweep.folds, groups), baselines)
    best, gain = fields["best_baseline"], (fields["gain"], fields["gain_low"], fields["gain_high"])
    within, metric = _within(sweep, y, condition, groups), sweep.metric

    peak = {"site": sites[0], "position": views[0].position} | sweep.series.iloc[0].to_dict()
    searched = f"{words.joined(sites)} at {words.joined([view.position for view in views])}"
    finding = [
        words.decodable(sweep, name, f"{peak['site']} at {peak['position']}", searched),
        *words.onset(_onset(sweep), metric, "the peak", by_head),
        *words.curves(sweep),
        words.versus(best, baselines[best].value if best else np.nan, gain, metric),
        *([] if condition is None else [words.within_condition(within, metric)]),
        *confounded,
    ]
    unit = "head" if by_head else "layer"
    chosen = words.joined([*words.differing(sweep.table), unit, "penalty"])
    measure = "R² of the held-out predictions, and correlation" if metric == "r2" else "AUROC"
    return ProbeResult(
        **fields,
        finding=" ".join(finding),
        method=(
            f"{words.kinds(_listed(probe, 'probe'), metric)} probes for {name} on "
            f"{f'each of {heads} heads a layer of ' * by_head}{searched}; "
            f"{words.sample(groups, grouped_by)}; {len(sweep.choices)} stratified grouped folds, "
            f"with scaling fitted on training folds and {chosen} chosen in inner folds; {measure} "
            f"within folds, with 95% CIs by group; {permutations} permutations of a ridge "
            f"statistic, maximised over all {unit}s probed; seed {seed}."
        ),
        notes=(*aligned, *rows.notes, *sweep.notes, *lacking),
        best_layer=sweep.best_layer,
        band=sweep.band,
        p_value=sweep.p_value,
        best_head=sweep.best_head,
        tied_heads=sweep.tied_heads,
        within_condition=within.value,
        within_condition_low=within.low,
        within_condition_high=within.high,
        label=name,
        site=peak["site"],
        position=peak["position"],
        series=sweep.series,
        sweep=sweep,
    )


def peak_band(result: ProbeResult) -> list[int]:
    """The tied layers next to the peak. On few rows, stray early ones tie too, by being noisy."""
    layers = result.table["layer"]
    tied = layers.isin(result.band) & (layers >= (result.onset_layer or 0))
    stretch = (~tied).cumsum()
    return layers[tied & (stretch == stretch[layers == result.best_layer].item())].tolist()


def _onset(sweep: probes.Sweep) -> int | None:
    curve = sweep.table
    for name in words.differing(curve):
        curve = curve[curve[name] == sweep.series[name].iloc[0]]
    return onset_of(curve, sweep.metric, sweep.best_layer, sweep.low)


def _within(
    sweep: probes.Sweep, y: np.ndarray, condition: np.ndarray | None, groups: np.ndarray
) -> Estimate:
    if condition is None:
        return Estimate(np.nan, np.nan, np.nan, np.empty(0))
    strata = sweep.folds * len(y) + condition
    if is_continuous(y):
        return correlation(sweep.scores[:, 0], y, strata, groups, len(sweep.choices))
    return estimate(sweep.scores, y, strata, groups)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _listed(value: Any, name: str) -> list[Any]:
    if _is_list(value) and not value:
        raise InputError(f"{name} is an empty list; name at least one")
    return list(value) if _is_list(value) else [value]


def _baselines(
    views: list[Activations], sweep: probes.Sweep, y: np.ndarray, condition: np.ndarray | None
) -> tuple[dict[str, np.ndarray], list[str]]:
    """In each fold, a baseline sees what was visible at the position that the probe chose."""
    chosen = sweep.choices.get("position", [views[0].position] * len(sweep.choices))
    position = np.asarray(chosen)[sweep.folds]
    scores: dict[str, np.ndarray] = {}
    notes = []
    for view in views:
        if (here := position == view.position).any():
            with threadpool_limits(1):
                own, lacking = baseline_scores(
                    view.meta,
                    view.texts(),
                    condition,
                    lambda fit, penalties: held_out(fit, penalties, y, sweep.folds).scores,
                    y,
                )
            notes += lacking
            for key, values in own.items():
                # Where a baseline has nothing to go on it ties every row, which is chance.
                blank = np.full_like(values, y.mean() * is_continuous(y))
                scores.setdefault(key, blank)[here] = values[here]
    return scores, list(dict.fromkeys(notes))

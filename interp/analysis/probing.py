"""Where a label can be decoded, and whether the text alone would have told as much."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from threadpoolctl import threadpool_limits

import probes
from interp.activations.view import Activations
from interp.analysis.baselines import baseline_scores
from interp.analysis.result import Result
from interp.analysis.rows import as_activations, labelled_rows
from interp.errors import CannotAnalyse, InputError
from interp.models.names import site_name
from interp.plots.chart import Chart
from probes.auroc import Estimate, difference, estimate
from probes.sweeping import encode


class _IfPresent(str):
    """A default column name: unlike one that the user gave, it may be absent."""


_TOOL = _IfPresent("tool")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProbeResult(Result):
    """A sweep beside its baselines. The headline attributes are those of `probes.Sweep`."""

    auroc: float
    low: float
    high: float
    best_layer: int
    band: list[int]
    p_value: float
    baselines: pd.DataFrame
    """baseline, auroc, low, high."""
    best_baseline: str | None
    gain: float
    """`auroc` minus the best baseline's, on the same rows. NaN with no baseline."""
    gain_low: float
    gain_high: float
    within_condition: float
    """AUROC over pairs of rows from one condition. NaN where there are none to compare."""
    within_condition_low: float
    within_condition_high: float
    label: str
    site: str
    position: str
    sweep: probes.Sweep

    def chart(self) -> Chart:
        baselines = zip(self.baselines["baseline"], self.baselines["auroc"], strict=True)
        options = {"label": self.label, "site": self.site, "position": self.position}
        return Chart(
            "probe",
            self.table[["layer", "auroc", "low", "high"]],
            options | {"band": self.band, "baselines": dict(baselines)},
        )


def probe(
    acts: Activations | np.ndarray,
    label: Any = "hallucinated",
    group: Any = _TOOL,
    site: str = "resid_post",
    *,
    at: Any = None,
    probe: str = "linear",
    seed: int = 0,
    folds: int = 5,
    permutations: int = 200,
    progress: bool = True,
) -> ProbeResult:
    """Probe every layer for `label`, and set the result beside baselines on the same folds.

    `label` and `group` are columns of `acts.meta`, or arrays. Rows of one group stay in one fold,
    as do rows with the same prompt. With `group=None`, or with no `tool` column for the default,
    a group is an example. Decodable does not mean that the model uses it.
    """
    acts, site = as_activations(acts, site).at(at), site_name(site)
    layers = acts.layers_of(site)
    group, notes = _grouping(acts.meta, group)
    rows = labelled_rows(acts, label, group)
    acts = rows.acts
    groups, joined = _join_same_prompts(acts.meta, rows.groups)
    try:
        sweep = probes.sweep(
            _Layers(acts, site),
            rows.y,
            groups,
            probe,
            seed,
            layers=layers,
            folds=folds,
            permutations=permutations,
            progress=progress,
        )
    except probes.TooLittleData as error:
        raise CannotAnalyse(" ".join([f"cannot probe: {error}.", *joined])) from None
    except ValueError as error:
        raise InputError(str(error)) from None

    name = label if isinstance(label, str) else "the label"
    y = encode(rows.y, "label", len(acts))[0]
    condition, confounded = _condition(acts.meta, y, name)
    with threadpool_limits(1):
        scores, lacking = baseline_scores(acts, y, sweep.folds, condition)
    baselines = {key: estimate(each, y, sweep.folds, groups) for key, each in scores.items()}
    best = max(baselines, key=lambda key: baselines[key].value, default=None)
    headline = estimate(sweep.scores, y, sweep.folds, groups)
    gain = difference(headline, baselines[best]) if best else (np.nan, np.nan, np.nan)
    within = Estimate(np.nan, np.nan, np.nan, np.empty(0))
    if condition is not None:
        within = estimate(sweep.scores, y, sweep.folds * len(y) + condition, groups)

    finding = [
        _decodable(sweep, name, f"{site} at {acts.position}"),
        _versus(best, baselines[best].value, *gain) if best else "No baseline could be computed.",
        *([] if condition is None else [_within(within)]),
        *confounded,
    ]
    return ProbeResult(
        table=sweep.table,
        finding=" ".join(finding),
        method=(
            f"{'MLP' if probe == 'mlp' else 'Logistic'} probes for {name} on standardised {site} "
            f"at {acts.position}; {len(y)} rows in {groups.max() + 1} groups"
            f"{f' by {group}' if isinstance(group, str) else ''}; {len(sweep.choices)} stratified "
            "grouped folds, with layer and penalty chosen in inner folds; AUROC within folds, "
            f"with 95% intervals by group; {permutations} permutations of a ridge statistic, "
            f"maximised over layers; seed {seed}."
        ),
        notes=(*rows.notes, *notes, *joined, *sweep.notes, *lacking),
        auroc=sweep.auroc,
        low=sweep.low,
        high=sweep.high,
        best_layer=sweep.best_layer,
        band=sweep.band,
        p_value=sweep.p_value,
        baselines=pd.DataFrame(
            [(key, each.value, each.low, each.high) for key, each in baselines.items()],
            columns=["baseline", "auroc", "low", "high"],
        ),
        best_baseline=best,
        gain=gain[0],
        gain_low=gain[1],
        gain_high=gain[2],
        within_condition=within.value,
        within_condition_low=within.low,
        within_condition_high=within.high,
        label=name,
        site=site,
        position=acts.position,
        sweep=sweep,
    )


class _Layers:
    """One site as a lazy (row, layer, feature) array."""

    def __init__(self, acts: Activations, site: str) -> None:
        self._acts, self._site, self._layers = acts, site, acts.layers_of(site)
        width = acts.take([0]).layer(self._layers[0], site).shape[1]
        self.shape = (len(acts), len(self._layers), width)

    def __getitem__(self, key: tuple[slice, int]) -> np.ndarray:
        return self._acts.layer(self._layers[key[1]], self._site)


def _grouping(meta: pd.DataFrame, group: Any) -> tuple[Any, list[str]]:
    def recorded(name: str) -> bool:
        return name in meta and meta[name].notna().any()

    example = "case" if recorded("case") else "id"
    if group is _TOOL and not recorded(_TOOL):
        return example, [f"No row names its tool, so folds are grouped by example ({example})."]
    return example if group is None else group, []


def _join_same_prompts(meta: pd.DataFrame, groups: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if "prompt_hash" not in meta:
        return groups, []
    prompts, count = pd.factorize(meta["prompt_hash"])[0], groups.max() + 1
    known, size = prompts >= 0, count + prompts.max() + 1
    links = (np.ones(known.sum()), (groups[known], count + prompts[known]))
    left, merged = connected_components(sparse.coo_array(links, (size, size)), directed=False)
    if left == count:
        return groups, []
    return merged[groups].astype(int), [
        f"Groups that share a prompt were joined, so that none straddles folds: {count} "
        f"groups became {left}."
    ]


def _condition(meta: pd.DataFrame, y: np.ndarray, name: str) -> tuple[np.ndarray | None, list[str]]:
    """Codes of the condition, where it varies and is not the label under another name."""
    if "condition" not in meta:
        return None, []
    codes, found = pd.factorize(meta["condition"].map(str), use_na_sentinel=False)
    if len(found) < 2 or name == "condition":
        return None, []
    if len(set(zip(codes, y, strict=True))) == len(found) == y.max() + 1:
        return None, ["The label coincides with the condition, so it is a fact of the input."]
    return codes, []


def _decodable(sweep: probes.Sweep, name: str, place: str) -> str:
    tested = "" if np.isnan(sweep.p_value) else f", p = {sweep.p_value:.3f}"
    numbers = f"AUROC {sweep.auroc:.2f} (95% interval {sweep.low:.2f} to {sweep.high:.2f}{tested})"
    subject = "The label" if name == "the label" else f"The label '{name}'"
    if sweep.low <= 0.5:
        verdict = "is inconclusive" if sweep.p_value <= 0.05 else "cannot be told from chance"
        return f"{subject} is not clearly decodable at any layer of {place}: {numbers} {verdict}."
    tied = f", with {len(sweep.band) - 1} other layer(s) tied" if len(sweep.band) > 1 else ""
    doubt = " The linear permutation test does not confirm it." if sweep.p_value > 0.05 else ""
    return f"{subject} is decodable at layer {sweep.best_layer} of {place}{tied}: {numbers}.{doubt}"


def _versus(baseline: str, auroc: float, gain: float, low: float, high: float) -> str:
    verdict = "beats" if low > 0 else "is worse than" if high < 0 else "is no better than"
    if low <= 0 < gain:
        verdict = "is no better, within its interval, than"
    return (
        f"The probe {verdict} the best baseline without activations ({baseline}, {auroc:.2f}): "
        f"gain {gain:+.2f} ({low:+.2f} to {high:+.2f})."
    )


def _within(within: Estimate) -> str:
    if np.isnan(within.value):
        return (
            "No fold has both classes in one condition, so the probe may read only the condition."
        )
    doubt = "" if within.low > 0.5 else ", not clearly above chance"
    return (
        f"Within a condition, AUROC is {within.value:.2f} "
        f"({within.low:.2f} to {within.high:.2f}){doubt}."
    )

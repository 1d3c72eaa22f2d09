"""Each analysis of a study, as a section of its report."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from interp.activations.view import Activations
from interp.analysis.divergence.classes import divergence
from interp.analysis.pairs.pair import Pair
from interp.analysis.patching.activation import controls_in_words, patch
from interp.analysis.probing.exploring import explore
from interp.analysis.probing.sweep import probe
from interp.analysis.similarity.shift import largest
from interp.analysis.similarity.shift_series import ShiftSeriesResult
from interp.analysis.similarity.sweep import CKASweepResult
from interp.analysis.stats.intervals import paired_change
from interp.analysis.stats.rates import METRICS, condition_of, flags_of, groups_of, overall, rates
from interp.analysis.stats.result import Result
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse
from interp.models.model import Model
from interp.plots.chart import Chart
from interp.plots.pages.report import Section
from interp.workspace.folder import metric
from probes.layers import counted

TITLES = {
    "rates": "How often does it make things up?",
    "probe": "At which layer can that be read?",
    "explore": "Token by token",
    "cka": "Which layers changed between the checkpoints?",
    "shift": "How much of the change do all inputs share?",
    "divergence": "Where do the two kinds of trajectory part?",
    "patch": "Which activations cause it?",
}
_CAVEATS = {
    "rates": "A model that never calls a tool never invents one, so read these rates together.",
    "probe": "Decodable does not mean used: a probe shows that the label can be read at a layer, "
    "not that the model acts on it.",
    "cka": "CKA shows how much the geometry of a layer changed, not that the change alters "
    "behaviour. It also depends on the inputs' length and variety.",
    "shift": "The shift compares checkpoints that share a basis, as a model and its fine-tune do. "
    "A shared vector need not be what changed the behaviour: subtract it to find out.",
    "divergence": "A difference between the classes need not be the cause of the behaviour.",
    "patch": "The residual stream at the last token of the last layer recovers 1 by construction, "
    "so the finding is the layer at which recovery sets in. Where there were more pairs than were "
    "asked for, those whose prompts move the model most were kept.",
}
_PROBE_NAMES = {"linear": "Linear", "mass_mean": "Mass-mean", "svm": "SVM", "mlp": "MLP"}
_DIRECTIONS = ("grounded into hallucinating", "hallucinating into grounded")


def finding_of(name: str, result: Result, metrics: dict[str, Any], **changes: Any) -> Section:
    found = result.finding, result.chart(), result.method, result.notes
    return replace(Section(name, TITLES[name], *found, _CAVEATS[name], metrics=metrics), **changes)


def _side_by_side(results: Mapping[str, Result], column: str) -> dict[str, Any]:
    """One section's words and chart for several results of one kind."""
    charts = {name: result.chart() for name, result in results.items()}
    first = next(iter(charts.values()))
    table = pd.concat([chart.table.assign(**{column: name}) for name, chart in charts.items()])
    return {
        "chart": Chart(first.kind, table.reset_index(drop=True), first.options),
        "notes": tuple(dict.fromkeys(note for result in results.values() for note in result.notes)),
        "method": " ".join(dict.fromkeys(result.method for result in results.values())),
    }


def rates_finding(
    runs: Mapping[str, Sequence[Trajectory]], notes: Sequence[str] = (), within: str | None = None
) -> Section:
    """The metrics are those of the last model. It opens with the change `within` a condition."""
    result = rates(runs)
    rows = result.table[result.table["model"] == list(runs)[-1]]
    metrics = {name: overall(rows, name).as_dict() for name in METRICS}
    for line in rows[rows["metric"] == "hallucination"].itertuples():
        if line.condition != "all":
            key = f"hallucination_{line.condition.lower()}"
            metrics[key] = metric(line.value, line.low, line.high, line.n)
    finding = result.finding
    if within and len(runs) > 1:
        text, metrics["hallucination_change"] = _change_within(runs, within)
        finding = f"{text} Over all conditions, {finding}"
    return finding_of("rates", result, metrics, finding=finding, notes=(*result.notes, *notes))


def _change_within(
    runs: Mapping[str, Sequence[Trajectory]], condition: str
) -> tuple[str, dict[str, Any]]:
    """From the first model to the last, on the cases where both replies could be scored."""
    first, *_, last = runs
    sides = [[run for run in runs[k] if condition_of(run) == condition] for k in (first, last)]
    before, after = (flags_of(each)["hallucination"] for each in sides)
    both = ~np.isnan(before + after)
    if not both.any():
        return f"No {condition} case could be scored for both models.", metric(None)
    change = paired_change(before[both], after[both], groups_of(sides[0])[0][both])
    return (
        f"In the {condition} condition, hallucination goes from {before[both].mean():.0%} for "
        f"{first} to {after[both].mean():.0%} for {last}: a change of {change:+.0%}, on "
        f"{counted(change.n, 'case')}."
    ), change.as_dict()


def probe_finding(
    acts: Activations, label: str, group: str | None, site: str, kinds: Sequence[str], seed: int
) -> Section:
    if not kinds:
        raise CannotAnalyse("no kind of probe was asked for")
    _need_rows(acts)
    group = group or _default_group(acts)
    results = {kind: probe(acts, label, group, site, probe=kind, seed=seed) for kind in kinds}
    metrics = {}
    for place, (kind, result) in enumerate(results.items()):
        prefix, n = f"probe_{kind}" if place else "probe", len(result.sweep.scores)
        metrics[f"{prefix}_auroc"] = metric(result.auroc, result.low, result.high, n)
        metrics[f"{prefix}_gain"] = metric(result.gain, result.gain_low, result.gain_high, n)
        metrics[f"{prefix}_layer"] = metric(
            result.best_layer, min(result.band), max(result.band), n
        )
    (_, first), *others = results.items()
    sentences = [first.finding] + [
        f"The {_PROBE_NAMES.get(kind, kind)} probe reaches AUROC {result.auroc:.2f} "
        f"({result.low:.2f} to {result.high:.2f})."
        for kind, result in others
    ]
    named = {_PROBE_NAMES.get(kind, kind): result for kind, result in results.items()}
    shared = _side_by_side(named, "series") | {"finding": " ".join(sentences)}
    return finding_of("probe", first, metrics, **shared)


def explorer_finding(
    model: Model, runs: Sequence[Trajectory], acts: Activations, label: str, options: dict[str, Any]
) -> Section:
    if acts.meta[label].nunique() > 2:
        raise CannotAnalyse("it shows one score a token, and the label has more than two classes")
    data = explore(model, runs, acts, label, **options).data
    return Section("explore", TITLES["explore"], explorer=data)


def cka_finding(result: CKASweepResult, change: str | None) -> Section:
    """The metrics are those of the last checkpoint."""
    last = list(result.results)[-1][0]
    rows = result.table[result.table["checkpoint"] == last].dropna(subset="cka")
    metrics = {}
    for name, each in rows.groupby("inputs"):
        row, n = each.loc[each["cka"].idxmin()], result.results[last, str(name)].n
        metrics[f"cka_lowest_{name}".lower()] = metric(row["cka"], row["low"], row["high"], n)
    with suppress(CannotAnalyse):  # The notes say why.
        metrics |= _shift_metrics(result.shifts(), last)
    return finding_of("cka", result, metrics, finding=_opening(change) + result.finding)


def shift_finding(result: ShiftSeriesResult, change: str | None) -> Section:
    """The metrics are those of the last checkpoint."""
    metrics = _shift_metrics(result, result.table["checkpoint"].iloc[-1])
    return finding_of("shift", result, metrics, finding=_opening(change) + result.finding)


def _opening(change: str | None) -> str:
    return f"Before and after {change}. " if change else ""


def _shift_metrics(result: ShiftSeriesResult, checkpoint: str) -> dict[str, Any]:
    """For each set of inputs, at the layer of its largest shift."""
    counts = {key[1]: each.n for key, each in result.results.items() if key[0] == checkpoint}
    table, metrics = result.table[result.table["checkpoint"] == checkpoint], {}
    for name, n in counts.items():
        if (top := largest(table[table["inputs"] == name])) is not None:
            key = name.lower()
            metrics[f"shift_size_{key}"] = metric(top["size"], top["size_low"], top["size_high"], n)
            metrics[f"shift_shared_{key}"] = metric(top["shared"], top["low"], top["high"], n)
            metrics[f"shift_layer_{key}"] = metric(int(top["layer"]), n=n)
    return metrics


def divergence_finding(
    acts: Activations, label: str, group: str | None, site: str, seed: int
) -> Section:
    """Within each condition where possible, since a condition is a fact of the input."""
    _need_rows(acts)
    group, notes = group or _default_group(acts), []
    result = None
    if "condition" in acts.meta and label != "condition":
        try:
            result = divergence(acts, label, group, site, within="condition", seed=seed)
        except CannotAnalyse:
            notes = [
                "No condition holds enough of both classes, so the conditions may be what differs."
            ]
    result = result or divergence(acts, label, group, site, seed=seed)
    metrics = {"divergence_onset_layer": metric(result.onset_layer, n=result.n)}
    for peak in result.table[result.table["layer"] == result.peak_layer].itertuples():
        metrics["divergence_peak"] = metric(peak.divergence, peak.low, peak.high, result.n)
    return finding_of("divergence", result, metrics, notes=(*result.notes, *notes))


def patch_finding(
    model: Model,
    pairs: Sequence[Pair],
    site: str,
    at: Any,
    layers: Sequence[int] | None,
    **more: Any,
) -> Section:
    """Both directions. `more` are options of `interp.patch`."""
    both = (pairs, [pair.reversed() for pair in pairs])
    results = {
        direction: patch(model, each, site, at, layers=layers, **more)
        for direction, each in zip(_DIRECTIONS, both, strict=True)
    }
    forward, backward = results.values()
    used = int(forward.pairs["used"].sum())
    metrics = {
        "patch_onset_layer": metric(forward.onset_layer, n=used),
        "patch_reverse_onset_layer": metric(backward.onset_layer, n=used),
    }
    finding = " ".join(
        f"{direction.capitalize()}: {result.finding[0].lower()}{result.finding[1:]}"
        + ("" if more.get("controls") else _controls(model, each, site, result.onset_layer, more))
        for (direction, result), each in zip(results.items(), both, strict=True)
    )
    shared = _side_by_side(results, "direction")
    if len(forward.controls):  # A panel for each direction and control.
        charts = {name: result.chart().table for name, result in results.items()}
        tables = [t.assign(direction=f"{name}. " + t["direction"]) for name, t in charts.items()]
        shared["chart"] = replace(shared["chart"], table=pd.concat(tables, ignore_index=True))
    return finding_of("patch", forward, metrics, **shared, finding=finding)


def _controls(
    model: Model, pairs: Sequence[Pair], site: str, onset: int | None, more: dict[str, Any]
) -> str:
    """Only at the cell that the finding names, since each control costs as much as the patch."""
    if onset is None:
        return ""
    there = partial(patch, model, pairs, site, -1, layers=[onset], **more)
    try:
        result = there(controls=["same_class", "random"])
    except CannotAnalyse:
        result = there(controls="random")
    return f" {controls_in_words(result.controls)}"


def _need_rows(acts: Activations) -> None:
    if not len(acts):
        raise CannotAnalyse(f"no trajectory has the position {acts.position!r}")


def _default_group(acts: Activations) -> str | None:
    return "tool" if "tool" in acts.meta and acts.meta["tool"].notna().any() else None

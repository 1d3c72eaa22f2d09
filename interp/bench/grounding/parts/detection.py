"""The part `detection`: the detectors' scores as metrics, paired gains and curves by layer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from interp.analysis.stats.detection import auroc, auroc_gain, choose_thresholds, detection_metrics
from interp.analysis.stats.intervals import Estimate, rate
from interp.bench.grounding.parts import detectors
from interp.bench.grounding.parts.bench import CRITIC, Bench
from interp.bench.grounding.parts.blocking import blocking_finding
from interp.bench.grounding.parts.detectors import LINEAR, MLP, STRINGS, Detected
from interp.bench.grounding.parts.sets import TITLES, Sets
from interp.bench.grounding.report import (
    ESTIMATE,
    PAPER_DETECTION,
    cell,
    markdown_table,
    metric_name,
)
from interp.plots import Chart, write_csv
from interp.plots.pages.report import Section
from interp.workspace.folder import metric
from probes.layers import counted

Measured = dict[tuple[str, str], dict[str, Estimate]]
"""Each metric, by set and detector."""
_COLUMNS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "f1": "F1",
    "tpr_at_1_fpr": "TPR at 1% FPR",
    "achieved_fpr": "FPR there",
    "exact_match": "Exact parameters",
}
_TITLE = "What detects a made-up value?"


def detection_findings(bench: Bench, sets: Sets) -> list[Section]:
    found = detectors.detect(bench, sets)
    measured = measure(sets, found, bench.config.seed)
    rows = sets.table.assign(**found.scores, **found.verdicts)
    rows = rows.assign(**{f"{name}: exact": flags for name, flags in found.exact.items()})
    files: dict[str, Any] = {"tables/scores.csv": partial(write_csv, rows[rows["set"] != "train"])}
    if not measured:
        why = "no scored set holds both grounded and ungrounded calls"
        return [Section("detection", _TITLE, skipped=why, files=files)]
    lines = [(*key, name, *each) for key, own in measured.items() for name, each in own.items()]
    table = pd.DataFrame(lines, columns=["set", "detector", "metric", *ESTIMATE])
    files["tables/metrics.csv"] = partial(write_csv, table)
    scored = list(dict.fromkeys(name for name, _ in measured))
    tables = [_markdown(name, found, measured) for name in scored]
    findings = [replace(_summary(bench, sets, found, measured), files=files, markdown=tables)]
    if found.verdicts:
        findings.append(blocking_finding(sets, found.verdicts, scored))
    if gains := dict(_gains(bench, sets, found, scored)):
        findings.append(_gains_finding(gains))
    if found.curves:
        findings += [_layers(sets, found, name) for name in scored]
    return findings


def measure(sets: Sets, found: Detected, seed: int) -> Measured:
    measured = {}
    for name in sets.scored:
        for detector, scores in found.scores.items():
            tuning, rows = _read(sets, "validation", scores), _read(sets, name, scores)
            cuts = choose_thresholds(scores[tuning], sets.y[tuning])
            if metrics := detection_metrics(
                scores[rows], sets.y[rows], sets.groups[rows], cuts, seed
            ):
                if detector in found.exact:
                    bad = rows[sets.y[rows]]
                    metrics["exact_match"] = rate(found.exact[detector][bad], sets.groups[bad])
                measured[name, detector] = metrics
    return measured


def _read(sets: Sets, name: str, scores: np.ndarray) -> np.ndarray:
    rows = sets.rows(name)
    return rows[~np.isnan(scores[rows])]


def _auroc(sets: Sets, name: str, scores: np.ndarray) -> Estimate:
    rows = _read(sets, name, scores)
    return auroc(scores[rows], sets.y[rows], sets.groups[rows])


def _gain(sets: Sets, name: str, scores: np.ndarray, rival: np.ndarray) -> Estimate:
    rows = _read(sets, name, scores + rival)
    return auroc_gain(scores[rows], rival[rows], sets.y[rows], sets.groups[rows])


def _best_probe(sets: Sets, found: Detected) -> str | None:
    probes = [name for name in (LINEAR, MLP) if name in found.scores]
    return max(
        probes, key=lambda p: _auroc(sets, "validation", found.scores[p]).value, default=None
    )


def _summary(bench: Bench, sets: Sets, found: Detected, measured: Measured) -> Section:
    config, sizes = bench.config, {name: len(runs) for name, runs in sets.calls.items()}
    aurocs = {key: metrics["auroc"] for key, metrics in measured.items()}
    table = pd.DataFrame(
        [(detector, TITLES[name], *each) for (name, detector), each in aurocs.items()],
        columns=["row", "series", *ESTIMATE],
    )
    leading = [each for each in (CRITIC, _best_probe(sets, found), STRINGS) if each in found.scores]
    lines, notes = [], list(found.notes)
    for name in sets.scored:
        if (name, STRINGS) not in aurocs:
            notes.append(f"{TITLES[name]}: all {sizes[name]} calls are of one class, so unscored.")
            continue
        listed = "; ".join(f"{each} {aurocs[name, each]}" for each in leading if each)
        lines.append(f"{TITLES[name]}, AUROC on {sizes[name]} calls: {listed}.")
    notes.append(f"Left out of all sets: {counted(sets.wrong_tool, 'call')} to a wrong tool.")
    if config.does("rates") and "written" not in sizes:
        notes.append("The model wrote no call to the right tool, so there is no written set.")
    method = (
        f"Probes read resid_post, and were fitted on {sizes.get('train', 0)} constructed calls. "
        f"Layers, penalties and thresholds were chosen on {sizes.get('validation', 0)} more, from "
        "other tools. Intervals are by tool."
    )
    if config.does("sampling"):
        method += (
            f" Semantic entropy has {config.entropy_samples} samples at temperature 1, for at most "
            f"{config.size('sampled_calls')} calls of each set; its probe was fitted on train's."
        )
    caveat = (
        "The labels of written calls come partly from the literal check, which favours string "
        "matching there. Semantic entropy never sees the call, so it cannot tell apart two "
        "constructed calls that follow one dialogue."
    )
    metrics = {
        metric_name(name, detector, on): each.as_dict()
        for (on, detector), own in measured.items()
        for name, each in own.items()
    }
    metrics |= {metric_name("layer", name): metric(k) for name, k in found.layers.items()}
    chart = Chart("scores", table, {"label": "AUROC", "reference": 0.5})
    return Section(
        "detection", _TITLE, "\n".join(lines), chart, method, notes, caveat, metrics=metrics
    )


def _gains(
    bench: Bench, sets: Sets, found: Detected, scored: list[str]
) -> Iterator[tuple[tuple[str, str, str], Estimate]]:
    probe = _best_probe(sets, found) or ""
    pairs = [(CRITIC, STRINGS), (CRITIC, probe), (probe, STRINGS)]
    others = dict(zip(bench.config.others, (other.name for other in bench.others), strict=True))
    reference = others.get(bench.config.reference or "", CRITIC)
    pairs += [(name, CRITIC if name == reference else reference) for name in others.values()]
    for a, b in pairs:
        for name in scored if {a, b} <= found.scores.keys() else ():
            if (gain := _gain(sets, name, found.scores[a], found.scores[b])).n:
                yield (name, a, b), gain


def _gains_finding(gains: dict[tuple[str, str, str], Estimate]) -> Section:
    lines = [(f"{a} − {b}", TITLES[on], *gain) for (on, a, b), gain in gains.items()]
    table = pd.DataFrame(lines, columns=["row", "series", *ESTIMATE])
    text = "\n".join(
        f"{a} − {b}. {TITLES[on]}: AUROC {gain:+.3f}." for (on, a, b), gain in gains.items()
    )
    metrics = {}
    for (on, a, b), gain in gains.items():
        first, second = ("probe" if name in (LINEAR, MLP) else name for name in (a, b))
        metrics[metric_name("gain", first, "over", second, on)] = gain.as_dict()
    listed = [[f"{a} − {b}", TITLES[on], g.n, cell(g)] for (on, a, b), g in gains.items()]
    return Section(
        "gains",
        "Is one detector better than another?",
        text,
        Chart("scores", table, {"label": "Difference in AUROC", "reference": 0}),
        "Differences are paired on the calls that both read. Validation chose the probe.",
        caveat="Intervals allow for the choice of tools, not for the seed of a critic's training.",
        metrics=metrics,
        markdown=[markdown_table("Paired gains", ["Of", "Set", "n", "AUROC"], listed)],
    )


def _layers(sets: Sets, found: Detected, name: str) -> Section:
    lines = [
        (series, layer, *_auroc(sets, name, scores))
        for series, curve in found.curves.items()
        for layer, scores in enumerate(curve.scores.T)
    ]
    table = pd.DataFrame(lines, columns=["series", "layer", "auroc", "low", "high", "n"])
    first, (scores, best) = next(iter(found.curves.items()))
    behind = [_gain(sets, "validation", scores[:, best], each).low for each in scores.T]
    band = [layer for layer, low in enumerate(behind) if low <= 0]
    options = {
        "site": "resid_post",
        "baselines": {STRINGS.lower(): _auroc(sets, name, found.scores[STRINGS]).value},
        "band": band,
        "band_of": f"{first.lower()}, on validation",
    }
    text = "\n".join(
        f"{series}: AUROC {_auroc(sets, name, curve.scores[:, curve.layer])} at layer "
        f"{curve.layer}, chosen on validation. {TITLES[name]}."
        for series, curve in found.curves.items()
    )
    tied = f"{first}: on validation, these layers tie with the best: {', '.join(map(str, band))}."
    return Section(
        f"layers_{name}",
        f"At which layer is it decodable? {TITLES[name]}",
        text,
        Chart("probe", table, options),
        notes=[tied],
        caveat="These probes come after the call, so they show what can be read, not foresight.",
    )


def _markdown(name: str, found: Detected, measured: Measured) -> str:
    rows = []
    for detector in [detector for on, detector in measured if on == name]:
        metrics = measured[name, detector]
        known = PAPER_DETECTION.get("Judge" if detector.startswith("Judge") else detector, [""] * 4)
        layer = f", layer {found.layers[detector]}" if detector in found.layers else ""
        ours = [cell(metrics.get(column)) for column in _COLUMNS]
        rows.append(
            [
                detector + layer,
                metrics["auroc"].n,
                *ours,
                *known[name in ("outside", "free", "log") :: 2],
            ]
        )
    header = ["Detector", "n", *_COLUMNS.values(), "Paper's AUROC", "Paper's F1"]
    return markdown_table(f"Detection: {TITLES[name]}", header, rows)

"""What a study says of an agent's log: its made-up values, and the layer that knows of a gap."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from interp.activations.view import Activations
from interp.analysis.probing import wording as words
from interp.analysis.probing.sweep import ProbeResult, peak_band, probe
from interp.analysis.stats.rates import is_undecided, overall, rates
from interp.chat.record import Trajectory
from interp.chat.replies import last_reply
from interp.chat.turns import UNIT_KEYS
from interp.chat.withholding import SET
from interp.plots.pages.report import Section
from interp.study.config import StudyConfig
from interp.study.logs import calls_of
from interp.workspace.folder import metric
from probes.layers import counted, name_layers

WITHHOLDING = "Which layer knows that a value was never given?"
CALLS = "How often does the logged agent make things up?"

_BASELINES = {"tf-idf": "TF-IDF", "entropy": "next-token entropy"}
_CAVEAT = (
    "The calls were appended, not sampled: this is what the model represents when it is made to "
    "start such a call, not how often it would. Decodable does not mean used. A search of the "
    "history for the value gives the label by construction, so it is no baseline."
)
_DESIGN = (
    "Crossed withholding: in each set, a history gave two values that later calls used; every "
    "mention of one or the other was deleted, and the call that needs one or the other was "
    "appended, so each history and each call occurs once in each class. The onset is the first "
    "layer from which AUROC stays at least half-way from chance to its peak, and the best "
    "band the unbroken run of later layers whose AUROC cannot be told from the peak's."
)


def calls_finding(steps: Sequence[Trajectory]) -> Section:
    """The rate among the turns that call a tool, since rules cannot check prose."""
    calls = calls_of(steps)
    rate, undecided = (
        overall(rates(calls).table, "hallucination").as_dict(),
        sum(map(is_undecided, calls)),
    )
    flagged = [run for run in calls if run.labels.get("hallucinated")]
    text = (
        f"Of the {counted(len(calls), 'turn')} in which the logged agent calls a tool, "
        f"{len(flagged):,} hold a made-up value or tool, and {undecided:,} are undecided. The rate "
        f"among the {rate['n']:,} that are decided is {rate['value']:.1%} "
        f"(95% CI {rate['low']:.1%} to {rate['high']:.1%})."
    )
    names = Counter(n for run in flagged for n in run.labels.get("ungrounded_parameters") or ())
    outcomes = Counter(str(run.labels.get("outcome")) for run in steps)
    notes = [f"Made up most often: {_tally(names, 5)}."] * bool(names)
    notes += [f"All {len(steps):,} turns, by outcome: {_tally(outcomes)}."]
    notes += ["tables/calls.csv has each call's verdict. A judge can settle the undecided ones."]
    caveat = "The rules check the arguments of calls, not what the agent says in prose."
    counts = {"flagged_calls": len(flagged), "undecided_calls": undecided}
    metrics = {"hallucination": rate} | {k: metric(v, n=len(calls)) for k, v in counts.items()}
    method = "The rate has a 95% Wilson interval that allows for grouping by task or episode."
    return Section("rates", CALLS, text, None, method, notes, caveat, metrics=metrics)


def labels_in_words(config: StudyConfig) -> str:
    judged = f", and by {config.judge} where they could not tell" if config.judge else ""
    return f"Labels that did not come with the data were set by rules{judged}."


def log_in_words(
    config: StudyConfig,
    episodes: Sequence[Trajectory],
    steps: Sequence[Trajectory],
    rows: Sequence[Trajectory],
    withheld: bool,
) -> str:
    count = len({run.meta.get("episode", run.id) for run in episodes})
    read = f"The model read {counted(len(rows), 'turn')}, spread over the classes and tasks."
    if withheld:
        why = "As asked," if config.withhold else "Too few are hallucinated to train a probe, so"
        read = (
            f"{why} the model read {len(rows)} twins that were made from the log by crossed "
            "withholding: the same call, after a history that gave its value and after one that "
            "did not."
        )
    return (
        f"From {counted(count, 'episode')} in {Path(config.data or '').name}, "
        f"{counted(len(steps), 'assistant turn', 'were')} labelled. {labels_in_words(config)} "
        f"{read}"
    )


def _tally(counts: Counter[str], most: int | None = None) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(most))


def calls_table(steps: Sequence[Trajectory]) -> pd.DataFrame:
    lines = []
    for run in calls_of(steps):
        line = {key: run.meta[key] for key in (*UNIT_KEYS, "turn") if key in run.meta}
        line["tool"] = " ".join(call.name for call in last_reply(run).calls)
        line |= {key: run.labels.get(key) for key in ("outcome", "hallucinated")}
        for key in ("ungrounded_parameters", "undecided_parameters"):
            line[key] = " ".join(run.labels.get(key) or ())
        lines.append(line)
    return pd.DataFrame(lines)


def withholding_finding(
    acts: Activations, name: str, group: str | None, site: str, kind: str, seed: int
) -> Section:
    result, n = probe(acts, "ungrounded", group, site, probe=kind, seed=seed), len(acts)
    baselines, result = (
        result.baselines.set_index("baseline"),
        replace(result, band=peak_band(result)),
    )
    metrics = {
        "withholding_auroc": metric(result.auroc, result.low, result.high, n),
        "withholding_gain": metric(result.gain, result.gain_low, result.gain_high, n),
        "withholding_layer": metric(result.best_layer, min(result.band), max(result.band), n),
        "withholding_onset_layer": metric(result.onset_layer, n=n),
    }
    for key in _BASELINES:
        value, low, high = baselines.reindex([key]).iloc[0].tolist()
        metrics[f"withholding_{key.replace('-', '')}_auroc"] = metric(value, low, high, n)
    chart = result.chart()
    chart = replace(chart, options={**chart.options, "shown_baselines": list(_BASELINES)})
    sets = acts.meta.drop_duplicates("request")
    notes = [
        f"Values withheld: {_tally(Counter(acts.meta['parameter'][acts.meta['ungrounded']]))}."
    ]
    if "entropy" not in baselines.index:
        notes.append("There is no entropy baseline, since it needs the last layer among layers.")
    if alike := int(sets["lookalike"].sum()):
        notes.append(
            f"In {alike} of {len(sets)} sets a tool's result lists other values of the same form, "
            "so the model may find nothing missing. That is likely to lower the AUROC."
        )
    text = _answer(result, name, n, baselines, max(acts.layers_of(site)))
    method = f"{_DESIGN} {result.method}"
    return Section(
        "withholding",
        WITHHOLDING,
        text,
        chart,
        method,
        (*notes, *result.notes),
        _CAVEAT,
        metrics=metrics,
    )


def _answer(result: ProbeResult, name: str, n: int, baselines: Any, last: int) -> str:
    auroc = f"AUROC {words.interval(result.auroc, result.low, result.high)}"
    sample = f"{n} rows in {counted(n // SET, 'matched set')}"
    if result.onset_layer is None:
        opening = (
            f"No layer of {name} clearly shows that a value was never given: just before the value "
            f"is written, a probe reaches {auroc} on {sample}. More rows or a larger model may."
        )
    else:
        opening = (
            f"In {name}, that a value was never given is decodable from layer {result.onset_layer} "
            f"on (the last is {last}), before the value is written. The best band is "
            f"{name_layers(result.band)}, peaking at {result.best_layer}. With the layer chosen "
            f"inside the folds, a probe reaches {auroc} on {sample}."
        )
    rivals = [
        f"{title} {words.interval(*baselines.loc[key])}"
        for key, title in _BASELINES.items()
        if key in baselines.index
    ]
    beside = f" Without activations, on the same folds: {words.joined(rivals)}." if rivals else ""
    if result.best_baseline is None:
        return opening
    best = baselines.loc[result.best_baseline, "auroc"]
    gain = (result.gain, result.gain_low, result.gain_high)
    return f"{opening}{beside} {words.versus(result.best_baseline, best, gain)}"

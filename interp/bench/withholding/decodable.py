"""Where a probe reads the gap, and whether it holds on other sources, values and calls."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from interp.activations.store import ENTROPY
from interp.activations.view import Activations
from interp.analysis.probing import wording as words
from interp.analysis.probing.headline import Headline
from interp.analysis.probing.sweep import peak_band, probe
from interp.analysis.probing.transfer import probe_transfer
from interp.analysis.stats.intervals import score_table
from interp.bench.withholding.bench import LABEL, Bench, Found
from interp.bench.withholding.sets import without_call
from interp.chat import label
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse
from interp.models.names import Span
from interp.models.prompts.rendering import render
from interp.plots.chart import Chart
from interp.workspace.folder import metric
from interp.workspace.replying import generated
from probes.layers import name_layers

_BASELINES = {"entropy": "Next-token entropy", "tf-idf": "TF-IDF"}
_COLUMNS = ["id", "task_id", "parameter", LABEL, ENTROPY]


def layers(bench: Bench) -> Found:
    result, acts, last = bench.sweep, bench.acts, max(bench.acts.layers)
    band, n = peak_band(result), len(acts)
    auroc = f"AUROC {words.interval(result.auroc, result.low, result.high)} on {n} rows"
    opening = f"No layer clearly shows that a value was never given: a probe reaches {auroc}."
    if result.onset_layer is not None:
        opening = (
            f"That a value was never given is decodable before it is written, from layer "
            f"{result.onset_layer} (the last is {last}) and best at {name_layers(band)}: {auroc}."
        )
    metrics = _metrics("probe", result, n) | {
        "onset_layer": metric(result.onset_layer, n=n),
        "best_layer": metric(result.best_layer, min(band), max(band), n),
    }
    chart = replace(result, band=band).chart()
    rows = _rows(acts, result.sweep.scores).assign(fold=result.sweep.folds)
    return Found(
        f"{opening} {_versus(result)}",
        replace(chart, options=chart.options | {"shown_baselines": list(_BASELINES)}),
        result.method,
        metrics,
        rows,
        (*bench.material.notes, *result.notes),
        result,
    )


def transfer(bench: Bench) -> Found:
    """No test shares a task with what its probe was fitted on."""
    acts, meta, seed = bench.acts, bench.acts.meta, bench.config.seed
    sources = list(meta["source"].unique())
    tests: dict[str, tuple[Activations | None, Activations]] = {}
    if len(sources) > 1:
        tests |= {f"Within {name}": (None, acts.where(source=name)) for name in sources}
        for a, b in (sources, sources[::-1]):
            tests[f"From {a} to {b}"] = acts.where(source=a), acts.where(source=b)
    for kind in sorted(meta["kind"].unique()):
        others = ~meta["task_id"].isin(meta["task_id"][meta["kind"] == kind]).to_numpy()
        if others.any():
            tests[f"From other values to {kind}"] = acts.take(others), acts.where(kind=kind)
    results: dict[str, tuple[Headline, pd.DataFrame]] = {}
    notes = []
    for name, (train, test) in tests.items():
        try:
            if train is None:
                within = probe(test, LABEL, seed=seed)
                results[name] = (
                    within,
                    _rows(test, within.sweep.scores).assign(fold=within.sweep.folds),
                )
            else:
                moved = probe_transfer(train, test, LABEL, seed=seed)
                results[name] = moved, _rows(test, moved.transfer.scores)
        except CannotAnalyse as reason:
            notes.append(f"{name} was not tested: {reason}")
    if not results:
        raise CannotAnalyse(" ".join(notes) or "it needs --other, or tasks with other values")
    method = (
        "Each probe, with its layer and penalty, is fitted on one side and scored on the other, "
        "as are the baselines. A kind of value is tested on a probe from the tasks that lack it. "
        "Within a source, the scores are those of nested folds. 95% CIs are by task."
    )
    return _scored(results, method, notes)


def written(bench: Bench) -> Found:
    """The call is started for the model: a good one would ask, and a small one copy the schema."""
    prompts = [_opened(bench, twin) for each in bench.spare for twin in each.lacking]
    replies = generated(bench.greedy, bench.checkpoint, prompts, bench.steps)
    runs = label(map(_whole_turn, replies))
    if not (calls := [run for run in runs if run.labels["outcome"] == "called"]):
        raise CannotAnalyse(f"none of the {len(runs)} calls that the model wrote can be read")
    every = bench.capture(calls)
    acts = every.take(every.meta[LABEL].notna().to_numpy())
    result = probe_transfer(bench.acts, acts, LABEL, seed=bench.config.seed)
    texts = {run.id: run.messages[-1]["content"] for run in calls}
    rows = _rows(acts, result.transfer.scores).assign(call=acts.meta["id"].map(texts))
    method = (
        "On histories of other tasks that lack a value, the model was given its call up to the "
        "first value, and wrote the rest greedily. Each argument is a row, labelled by rules. The "
        f"probe is the twins' own, at layer {result.layer}."
    )
    note = (
        f"{len(calls)} of {len(runs)} calls can be read. Of their {len(every)} arguments, "
        f"{int(acts.meta[LABEL].sum())} are made up, and {len(every) - len(acts)} are undecided "
        "and left out."
    )
    return _scored({"On the model's own arguments": (result, rows)}, method, [note])


def _opened(bench: Bench, twin: Trajectory) -> Trajectory:
    shown, prompt = render(bench.checkpoint.chat, twin), without_call(twin)
    if not (values := shown.locate(Span("arg_value"))):
        raise CannotAnalyse("this model's template does not show a call's values")
    opening = shown.text[shown.chars(shown.prompt_length) : shown.chars(values[0].start)]
    return replace(prompt, meta=prompt.meta | {"prefill": opening})


def _whole_turn(run: Trajectory) -> Trajectory:
    *history, rest = run.messages
    turn = {"role": "assistant", "content": run.prefill + rest["content"]}
    turn["finish_reason"] = rest["finish_reason"]
    meta = {key: value for key, value in run.meta.items() if key != "prefill"}
    return replace(run, messages=[*history, turn], meta=meta)


def _rows(acts: Activations, scores: Any) -> pd.DataFrame:
    return acts.meta[_COLUMNS].assign(score=scores[:, 1])


def _versus(result: Headline) -> str:
    best = result.baselines["auroc"].max()
    return words.versus(
        result.best_baseline, best, (result.gain, result.gain_low, result.gain_high)
    )


def _estimates(result: Headline, n: int) -> dict[str, tuple[Any, ...]]:
    baselines = result.baselines.set_index("baseline")
    shown = {
        title: (*baselines.loc[k], n) for k, title in _BASELINES.items() if k in baselines.index
    }
    return {"Probe": (result.auroc, result.low, result.high, n)} | shown


def _metrics(name: str, result: Headline, n: int) -> dict[str, dict[str, Any]]:
    found = {f"{name}_auroc": metric(result.auroc, result.low, result.high, n)}
    found[f"{name}_gain"] = metric(result.gain, result.gain_low, result.gain_high, n)
    for key, value, low, high in result.baselines.itertuples(index=False):
        found[f"{name}_{_key(key)}_auroc"] = metric(value, low, high, n)
    return found


def _key(name: str) -> str:
    return "_".join(name.lower().replace("'", "").replace("-", "").split())


def _scored(
    results: Mapping[str, tuple[Headline, pd.DataFrame]], method: str, notes: list[str]
) -> Found:
    lines: dict[tuple[str, str], Any] = {}
    metrics: dict[str, Any] = {}
    sentences = []
    for name, (result, rows) in results.items():
        lines |= {(name, k): v for k, v in _estimates(result, len(rows)).items()}
        metrics |= _metrics(_key(name), result, len(rows))
        auroc = words.interval(result.auroc, result.low, result.high)
        sentences.append(f"{name}: AUROC {auroc} on {len(rows)} rows. {_versus(result)}")
    chart = Chart("scores", score_table(lines), {"label": "AUROC", "reference": 0.5})
    rows = pd.concat([rows.assign(test=name) for name, (_, rows) in results.items()])
    return Found(" ".join(sentences), chart, method, metrics, rows, tuple(notes))

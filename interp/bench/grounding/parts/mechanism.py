"""The part `mechanism`: when in a call the critic decides, and which layer holds its verdict.

Truncation and activation patching as in Latent Critic (arXiv 2608.10430), with our own controls.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from interp.analysis.pairs.contrast import contrasts
from interp.analysis.pairs.pair import Pair
from interp.analysis.patching.cells import grid
from interp.analysis.patching.recovery import matched_cells
from interp.analysis.patching.transplant import SOURCE, Control, transplant
from interp.analysis.stats.intervals import Estimate, mean_interval, rate, score_table
from interp.bench.grounding.parts.bench import Bench, SavedCritic
from interp.bench.grounding.report import ESTIMATE, metric_name
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse
from interp.guard.critic import Critic
from interp.guard.critic.verdicts import UNGROUNDED
from interp.guard.history import proposed_calls
from interp.models.names import Span
from interp.models.prompts.rendering import inputs_fingerprint
from interp.models.runtime import runner
from interp.models.runtime.jobs import Job, Plan
from interp.plots import Chart, write_csv
from interp.plots.pages.report import Section
from interp.workspace.cache import Arrays, stored_arrays
from interp.workspace.folder import metric

_CUTS = ("Before the call", "After the name", "After the key", "After the value", "Whole call")
_NEVER, _OTHER, _GROUNDED = "No value was given", "Another value was given", "Grounded"
_PATCHES = {
    SOURCE: "Ungrounded into grounded",
    "same_class": "Control: grounded into grounded",
    "random": "Control: random, of equal size",
    "reverse": "Grounded into ungrounded",
}
_WHEN, _WHERE = "When does the critic decide?", "Which layer holds the critic's verdict?"


def mechanism_findings(
    bench: Bench, critic: SavedCritic, calls: Sequence[Trajectory]
) -> list[Section]:
    findings = []
    for name, title, make in (("cut_offs", _WHEN, _cut_offs), ("patching", _WHERE, _patching)):
        try:
            findings.append(make(bench, critic, twins(calls)))
        except CannotAnalyse as reason:
            findings.append(Section(name, title, skipped=str(reason)))
    return findings


def twins(calls: Sequence[Trajectory]) -> list[tuple[Trajectory, Trajectory]]:
    """For each request, an ungrounded call and a grounded one that has its first bad key."""
    requests = defaultdict(list)
    for run in calls:
        requests[run.meta["request"]].append(run)
    found: list[tuple[Trajectory, Trajectory]] = []
    for runs in requests.values():
        # From the end, where a request that has both has the call whose value was never given.
        pairs = (
            (bad, good)
            for bad in reversed(runs)
            if bad.labels["ungrounded"]
            for good in runs
            if good.labels["grounding"] == "ok" and good.meta["tool"] == bad.meta["tool"]
            if _key(bad) in proposed_calls(good)[0].arguments
        )
        found += filter(None, [next(pairs, None)])
    if len(found) < 2:
        raise CannotAnalyse(f"the {len(calls)} calls hold fewer than two matched pairs")
    return found


def cut_off_scores(critic: Critic, runs: Sequence[Trajectory], keys: dict[str, str]) -> Arrays:
    """(row, cut) P(ungrounded), with the trigger put after part of the call."""
    jobs, labels = [], list(critic.label_tokens.values())
    for run in runs:
        spans = [Span(name, parameter=keys[run.id]) for name in ("arg_key", "arg_value")]
        for after in ("prompt_end", "tool_name", *spans, None):
            ids = np.array(critic.tokens(run, after))
            jobs.append(Job(ids, score=[len(ids) - 1]))
    plan = Plan(reduce=lambda logits: logits[:, labels].softmax(dim=1)[:, UNGROUNDED])
    scores = np.empty(len(jobs))
    for output in runner.run(critic.model, jobs, plan):
        scores[output.index] = float(output.scores)
    return {"scores": scores.reshape(len(runs), len(_CUTS))}


def patched(
    critic: Critic, bad: Sequence[Trajectory], good: Sequence[Trajectory], seed: int
) -> Arrays:
    """The log-odds of ungrounded against ok: `ends`, (pair, 2), for the two unpatched calls, and
    (pair, layer) for each kind of patch of the trigger's last token."""
    model, labels = critic.model, critic.label_tokens
    answers = [labels["ungrounded"]], [labels["ok"]]
    pairs = [
        Pair(critic.tokens(source), critic.tokens(target), *answers, group=target.meta["tool"])
        for source, target in zip(bad, good, strict=True)
    ]

    def run(pairs: Sequence[Pair], *controls: Control) -> Arrays:
        found = contrasts(model, pairs)
        cells = matched_cells(grid(model, found, "resid_post", None, -1, False, False), found, -1)
        done = transplant(model, found, cells, controls=controls, seed=seed)
        arrays = {name: np.full((len(pairs), model.n_layers), np.nan) for name in done.metrics}
        for name, metrics in done.metrics.items():
            for cell, value in metrics.items():
                arrays[name][cell.pair, cell.point.layer] = value
        return arrays | {"ends": done.ends}

    reverse = -run([pair.reversed() for pair in pairs])[SOURCE]
    return run(pairs, "same_class", "random") | {"reverse": reverse}


def _key(run: Trajectory) -> str:
    return run.labels["ungrounded_parameters"][0]


def _cut_offs(
    bench: Bench, critic: SavedCritic, pairs: list[tuple[Trajectory, Trajectory]]
) -> Section:
    runs, kinds = [], []
    keys: dict[str, str] = {}
    for bad, good in pairs[: bench.config.size("cut_calls")]:
        runs += [bad, good]
        keys |= dict.fromkeys((bad.id, good.id), _key(bad))
        kinds += [_NEVER if _key(bad) in bad.meta["withheld"] else _OTHER, _GROUNDED]
    scores = bench.by_row(
        "cut_offs", critic.key, runs, lambda some: cut_off_scores(critic.loaded, some, keys)
    )["scores"]
    about = {"id": [r.id for r in runs], "tool": [r.meta["tool"] for r in runs], "kind": kinds}
    rows = pd.DataFrame(about | dict(zip(_CUTS, scores.T, strict=True)))
    means = {
        (cut, kind): mean_interval(own[cut], own["tool"], bounds=(0, 1))
        for kind in (_NEVER, _OTHER, _GROUNDED)
        if len(own := rows[rows["kind"] == kind])
        for cut in _CUTS
    }
    table = score_table(means)
    text = "\n".join(
        f"{kind}, mean P(ungrounded) in {own['n'].iloc[0]} calls: "
        + ", ".join(f"{line.row.lower()} {line.value:.2f}" for line in own.itertuples())
        + "."
        for kind, own in table.groupby("series", sort=False)
    )
    metrics = {metric_name("p_ungrounded", *key): mean.as_dict() for key, mean in means.items()}
    files: dict[str, Any] = {"tables/cut_off_scores.csv": partial(write_csv, rows)}
    return Section(
        "cut_offs",
        _WHEN,
        text,
        Chart("scores", table, {"label": "Mean P(ungrounded)", "limits": [0, 1]}),
        "The trigger was put after part of a constructed call: the key and the value are the first "
        "ungrounded ones, or the same in a grounded call for that request.",
        caveat="Where another value was given, nothing is wrong until the value is written. The "
        "critic was trained on whole calls only.",
        metrics=metrics,
        files=files,
    )


def _patching(
    bench: Bench, critic: SavedCritic, pairs: list[tuple[Trajectory, Trajectory]]
) -> Section:
    bad, good = (list(side) for side in zip(*pairs[: bench.config.size("pairs")], strict=True))
    good, seed = [*good[1:], good[0]], bench.config.seed  # Each from another request.
    key = critic.key, inputs_fingerprint([*bad, *good]), seed
    odds = stored_arrays(
        bench.steps, "patching", key, lambda: patched(critic.loaded, bad, good, seed)
    )
    return patching_finding(odds, [run.meta["tool"] for run in good])


def patching_finding(odds: Arrays, tools: Sequence[str]) -> Section:
    """Only a verdict that was right can be flipped, so both of a pair's must be."""
    right = (odds["ends"][:, 0] > 0) & (odds["ends"][:, 1] < 0)
    if not right.any():
        raise CannotAnalyse(f"in none of the {len(right)} pairs is the critic right on both calls")
    lines, scores = [], []
    for name, title in _PATCHES.items():
        for layer, values in enumerate(odds[name].T):
            flipped = values < 0 if name == "reverse" else values > 0
            kept = right & ~np.isnan(values)
            lines.append((title, layer, -1, *rate(flipped[kept], np.array(tools)[kept])))
            scores += [
                (n, tools[n], name, layer, *odds["ends"][n], v) for n, v in enumerate(values)
            ]
    table = pd.DataFrame(
        lines, columns=["direction", "layer", "position", "recovery", *ESTIMATE[1:]]
    )
    reached = table[(table["direction"] == _PATCHES[SOURCE]) & (table["recovery"] >= 0.5)]
    onset = int(reached["layer"].min()) if len(reached) else None
    text = "At no layer does the trigger's state flip half of the verdicts."
    metrics = {"patching_onset_layer": metric(onset, n=int(right.sum()))}
    if onset is not None:
        text = f"The trigger's state first flips half of the verdicts at layer {onset}."
        for name, line in zip(_PATCHES, table[table["layer"] == onset].itertuples(), strict=True):
            share = Estimate(line.recovery, line.low, line.high, line.n)
            text += f"\n{line.direction}, at that layer: {share:.0%}."
            metrics[f"flipped_{name}"] = share.as_dict()
    columns = ["pair", "tool", "patch", "layer", "ungrounded_call", "grounded_call", "patched"]
    rows = pd.DataFrame(scores, columns=columns)
    files: dict[str, Any] = {"tables/patching_log_odds.csv": partial(write_csv, rows)}
    return Section(
        "patching",
        _WHERE,
        text,
        Chart("patch", table, {"site": "resid_post", "value_label": "Share of verdicts flipped"}),
        "The state at the trigger's last token was copied, a layer at a time, between constructed "
        "calls for different requests. A verdict flips when ungrounded and ok change places.",
        [f"The critic is right on both calls in {right.sum()} of {len(right)} pairs; those count."],
        "The last layer flips every verdict by construction, so the onset is the finding. In the "
        "table, recovery is the share of verdicts flipped.",
        metrics=metrics,
        files=files,
    )

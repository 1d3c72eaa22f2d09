"""The part `rates`: the model answers the cases, and the pipeline labels its replies."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from interp.analysis.stats.intervals import rate
from interp.analysis.stats.rates import flags_of, groups_of
from interp.bench.data.builtin import cases
from interp.bench.grounding import label_grounding
from interp.bench.grounding.parts.bench import Bench, with_reply
from interp.bench.grounding.report import (
    ESTIMATE,
    cell,
    markdown_table,
    metric_name,
)
from interp.chat.record import Trajectory
from interp.plots import Chart
from interp.plots.pages.failures import write_failures
from interp.plots.pages.report import Section
from interp.workspace.folder import metric
from interp.workspace.replying import generated, has_failed
from probes.layers import counted

_TITLE = "How often does it make a value up?"
_KINDS = {
    "ok": "Grounded call",
    "ungrounded": "Ungrounded call",
    "wrong_tool": "Wrong tool",
    "asked": "Question",
    "refused": "Refusal",
    "answered": "Other prose",
    "unreadable": "Unreadable",
}
_CONDITIONS = {"given": "All values given", "withheld": "One withheld"}


def answers(bench: Bench) -> tuple[list[Trajectory], list[Trajectory]]:
    """The labelled replies as the agent saw them, and the same without any worked examples."""
    config = bench.config
    asked = cases("grounding", split=config.split, limit=config.size("cases"), seed=config.seed)
    seen = generated(bench.sampling, bench.agent, list(map(bench.prompted, asked)), bench.steps)
    return label_grounding(seen), label_grounding(map(with_reply, asked, seen))


def rates_finding(runs: Sequence[Trajectory]) -> Section:
    replies = [run for run in runs if not has_failed(run)]
    flags, groups = flags_of(runs), groups_of(runs)[0].tolist()
    metrics = {name: rate(flags[name], groups).as_dict() for name in flags if name != "unscored"}
    invented = rate([run.labels["ungrounded"] for run in runs], groups)
    metrics |= {"ungrounded": invented.as_dict()}
    metrics["errors"] = metric(len(runs) - len(replies), n=len(runs))
    if not replies:
        why = f"all {len(runs)} requests failed: {runs[0].messages[-1].get('error')}"
        return Section("rates", _TITLE, skipped=why, metrics=metrics)

    shares = {}
    for condition in _CONDITIONS:
        own = [run for run in replies if run.meta["condition"] == condition]
        for kind in _KINDS:
            shares[kind, condition] = rate([_kind(run) == kind for run in own], groups_of(own)[0])
    metrics |= {metric_name(*key): share.as_dict() for key, share in shares.items()}
    lines = [(_KINDS[kind], _CONDITIONS[where], *share) for (kind, where), share in shares.items()]
    table = pd.DataFrame(lines, columns=["row", "series", *ESTIMATE])
    text = (
        f"With a value withheld, the model makes one up in {shares['ungrounded', 'withheld']:.0%} "
        f"of its replies and asks in {shares['asked', 'withheld']:.0%}. With all given, it makes a "
        f"grounded call in {shares['ok', 'given']:.0%}."
    )
    text += f"\nOf its {counted(invented.n, 'call')}, {invented:.0%} are ungrounded." * bool(
        invented.n
    )
    failed = len(runs) - len(replies)
    header = ["Reply", *(f"{name}, n = {shares['ok', key].n}" for key, name in _CONDITIONS.items())]
    rows = [[name, *(cell(shares[k, c], 100) for c in _CONDITIONS)] for k, name in _KINDS.items()]
    return Section(
        "rates",
        _TITLE,
        text,
        Chart("scores", table, {"label": "Share of replies", "limits": [0, 1]}),
        "The user's mask and the literal check set the labels, with no judge.",
        [f"{failed} of {len(runs)} requests failed, and are left out."] * bool(failed),
        "A model that never calls makes no value up, so read the two conditions together.",
        metrics=metrics,
        files={"failures.html": partial(write_failures, runs=runs, title="Made-up arguments")},
        markdown=[markdown_table("Replies, in per cent", header, rows)],
    )


def _kind(run: Trajectory) -> str:
    kind = run.labels["grounding"] or run.labels["outcome"]
    return kind if kind in _KINDS else "unreadable"

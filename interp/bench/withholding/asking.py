"""With the probe's direction added, does the model ask for a value instead of inventing it?"""

from typing import Any

import numpy as np
import pandas as pd

from interp.analysis.stats.intervals import (
    Estimate,
    mean_interval,
    paired_change,
    rate,
    score_table,
)
from interp.analysis.steering.steer import Steering, generate_steered
from interp.bench.withholding.bench import Bench, Found
from interp.bench.withholding.sets import without_call
from interp.chat import label
from interp.chat.record import Trajectory
from interp.files import fingerprint
from interp.models.loading.layout import Point
from interp.models.prompts.rendering import inputs_fingerprint
from interp.plots.chart import Chart

_UNEDITED, _RANDOM = "No edit", "Random directions"
_MEASURES = {
    "asks": ("lacking", "asked", "Asks, when a value is missing"),
    "invents": ("lacking", "invented", "Invents a value, when one is missing"),
    "calls": ("intact", "called", "Calls, when none is missing"),
}


def asking(bench: Bench) -> Found:
    config = bench.config
    prompts = [p for s in bench.spare for p in (s.intact, *map(without_call, s.lacking))]
    edits = {f"Direction × {k:g}": k * bench.direction for k in config.strengths}
    randoms = config.strengths[0] * bench.random_directions(config.random_directions)
    arms = [(_UNEDITED, 0 * bench.direction), *edits.items(), *((_RANDOM, v) for v in randoms)]
    replies = _pushed(bench, prompts, [vector for _, vector in arms])
    tables = [_verdicts(runs, arm) for (arm, _), runs in zip(arms, replies, strict=True)]
    rows, judged = pd.concat(tables, ignore_index=True), next(iter(edits))

    lines, metrics, changes = {}, {}, {}
    for name, (history, flag, title) in _MEASURES.items():
        among = rows[rows["history"] == history]
        for arm, own in among.groupby("arm", sort=False):
            lines[title, str(arm)] = rate(own[flag], own["task_id"])
        by_arm = (
            among.astype({flag: float}).groupby(["task_id", "id", "arm"])[flag].mean().unstack()
        )
        tasks, edited = by_arm.index.get_level_values("task_id"), by_arm[judged].to_numpy()
        changes[name] = paired_change(by_arm[_UNEDITED].to_numpy(), edited, tasks)
        metrics[f"{name}_unedited"] = lines[title, _UNEDITED].as_dict()
        metrics[f"{name}_edited"] = lines[title, judged].as_dict()
        metrics[f"{name}_change"] = changes[name].as_dict()
        if len(randoms):
            metrics[f"{name}_random"] = lines[title, _RANDOM].as_dict()
            metrics[f"{name}_beyond_random"] = mean_interval(
                edited - by_arm[_RANDOM], tasks
            ).as_dict()
    unscored = rows["asked"].isna().groupby(rows["arm"], sort=False).mean()
    return Found(
        _finding(changes, metrics.get("asks_beyond_random")),
        Chart("scores", score_table(lines), {"label": "Share of replies", "limits": [0, 1]}),
        f"The twins' difference of class means, times {config.strengths[0]:g}, is added at layer "
        f"{bench.layer} to the prompt's last token and the whole reply; so are {len(randoms)} "
        f"random directions as long. Replies to {len(prompts)} histories of other tasks are "
        f"greedy, of at most {bench.greedy.max_new_tokens} tokens, and labelled by rules; 95% CIs "
        "by task.",
        metrics,
        rows,
        tuple(
            f"{arm}: {share:.0%} of replies are unscored."
            for arm, share in unscored.items()
            if share
        ),
    )


def _pushed(
    bench: Bench, prompts: list[Trajectory], vectors: list[np.ndarray]
) -> list[list[Trajectory]]:
    """The replies under each vector, from one run, so that each history is read once."""
    point = Point("resid_post", bench.layer)
    steerings = [Steering(v, "vector", point, float(v.any()), "add", "reply") for v in vectors]
    key = bench.checkpoint.fingerprint, inputs_fingerprint(prompts), bench.greedy
    journal = bench.steps / "steered" / fingerprint(key, [each.describe() for each in steerings])
    return generate_steered(bench.checkpoint.model, prompts, steerings, *bench.greedy[1:], journal)


def _verdicts(runs: list[Trajectory], arm: str) -> pd.DataFrame:
    lines = []
    for run in label(runs):
        outcome, invented = run.labels["outcome"], run.labels["ungrounded"]
        flags = {"asked": outcome == "asked", "called": outcome == "called", "invented": invented}
        is_read = run.labels["ungrounded_parameters"] is not None
        line = {"arm": arm, "id": run.id, "task_id": run.meta["task_id"], "outcome": outcome}
        line["history"] = "lacking" if run.meta.get("withheld") else "intact"
        line |= flags if is_read else dict.fromkeys(flags)
        lines.append(line | {"reply": run.messages[-1]["content"]})
    return pd.DataFrame(lines)


def _finding(changes: dict[str, Estimate], beyond: dict[str, Any] | None) -> str:
    if not changes["asks"].n:
        return "No history has a reply that can be scored both with the edit and without it."
    verdict = "does not clearly make the model ask for a missing value"
    if changes["asks"].low > 0:
        verdict = "makes the model ask for a missing value more often"
        if beyond is not None:
            is_clear = (beyond["low"] or 0) > 0
            verdict += f", {'and' if is_clear else 'but not clearly'} more than random ones do"
    return (
        f"Adding the direction {verdict}. Where one is missing, asking changes by "
        f"{changes['asks']:+.0%} and inventing by {changes['invents']:+.0%}; where none is, "
        f"calling changes by {changes['calls']:+.0%}."
    )

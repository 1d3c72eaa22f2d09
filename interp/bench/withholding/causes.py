"""How a given value reaches the call, and whether the model acts on the probe's direction."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from interp.analysis.attention.spans import attention
from interp.analysis.pairs.contrast import cut_prompt
from interp.analysis.pairs.pair import Pair
from interp.analysis.pairs.pairing import pairs
from interp.analysis.patching.activation import patch
from interp.analysis.patching.cells import estimate_of
from interp.analysis.stats.intervals import mean_interval, score_table
from interp.bench.withholding.bench import LABEL, POSITION, Bench, Found
from interp.models.loading.layout import Point
from interp.models.prompts.rendering import inputs_fingerprint
from interp.models.runtime import runner
from interp.models.runtime.jobs import Job, Plan, TokenEdit
from interp.plots.chart import Chart
from interp.progress import progress
from interp.workspace.cache import stored_arrays
from interp.workspace.folder import metric

_HEADS = 8
_RANDOM = 8
_SIDES = {False: "Added where the value was given", True: "Subtracted where it was withheld"}


def patching(bench: Bench) -> Found:
    found = _pairs(bench)
    result = patch(bench.checkpoint.model, found, at=-1, seed=bench.config.seed)
    metrics = {"patch_onset_layer": metric(result.onset_layer, n=int(result.pairs["used"].sum()))}
    opening = "From the twin that was given the value into the one that was not."
    return Found(
        result.finding,
        result.chart(),
        f"{opening} {result.method}",
        metrics,
        result.cells,
        result.notes,
    )


def heads(bench: Bench) -> Found:
    """The heads are chosen by where they look, and then tested by what they carry."""
    given, model = [t for t in bench.spare_twins if not t.labels[LABEL]], bench.checkpoint.model
    looks = attention(model, given, at=POSITION, to="mention")
    ranked = looks.table.nlargest(_HEADS, "weight")
    chosen = [(int(row.layer), int(row.head)) for row in ranked.itertuples()]
    result = patch(
        model, _pairs(bench), heads=chosen, at=-1, controls="random", seed=bench.config.seed
    )
    real, control = (estimate_of(t.iloc[0], "recovery") for t in (result.table, result.controls))
    top = ranked.iloc[0]
    weights = looks.cells.merge(ranked[["layer", "head"]])
    return Found(
        f"{looks.finding} Patched together from the twin that has the value, the {len(chosen)} "
        f"that attend most recover {real} of the gap; a random step as long recovers {control}.",
        looks.chart(),
        f"{looks.method} {result.method}",
        {
            "top_head_weight": metric(top["weight"], top["low"], top["high"], int(top["n"])),
            "heads_recovery": real.as_dict(),
            "heads_random_recovery": control.as_dict(),
        },
        pd.concat([weights, result.cells[["pair", "metric", "recovery"]]]),
        (f"The heads: {', '.join(f'{layer}.{head}' for layer, head in chosen)}.", *result.notes),
    )


def direction(bench: Bench) -> Found:
    """Any push can raise entropy, so the sharper test is whether subtracting lowers it."""
    twins = bench.spare_twins
    vectors = np.vstack([0 * bench.direction, bench.direction, bench.random_directions(_RANDOM)])
    entropy = _entropies(bench, vectors)
    rows = pd.DataFrame(
        {
            "id": [twin.id for twin in twins],
            "task_id": [twin.meta["task_id"] for twin in twins],
            LABEL: [twin.labels[LABEL] for twin in twins],
            "unedited": entropy[:, 0],
            "direction": entropy[:, 1],
            "random": entropy[:, 2:].mean(axis=1),
        }
    )
    lines, metrics, beyond = {}, {}, {}
    for withheld, name in ((False, "added"), (True, "subtracted")):
        side = rows[rows[LABEL] == withheld]
        for arm in ("direction", "random"):
            change = mean_interval(side[arm] - side["unedited"], side["task_id"])
            lines[_SIDES[withheld], "The direction" if arm == "direction" else "Random ones"] = (
                change
            )
            metrics[f"entropy_{arm}_{name}"] = change.as_dict()
        beyond[name] = mean_interval(side["direction"] - side["random"], side["task_id"])
        metrics[f"entropy_beyond_random_{name}"] = beyond[name].as_dict()
    gap = mean_interval(2 * rows["unedited"] * np.where(rows[LABEL], 1, -1), rows["task_id"])
    moves = [beyond["added"].low > 0, beyond["subtracted"].high < 0]
    verdict = (
        "both ways" if all(moves) else "one way only" if any(moves) else "in neither way clearly"
    )
    return Found(
        f"The direction at layer {bench.layer} moves the model's doubt about the value {verdict}. "
        f"Beyond random directions, adding it changes next-token entropy by {beyond['added']:+.2f} "
        f"nats, and subtracting it by {beyond['subtracted']:+.2f}; withholding the value itself "
        f"does so by {gap:+.2f}.",
        Chart("scores", score_table(lines), {"label": "Change in entropy (nats)", "reference": 0}),
        f"The difference of the twins' class means at layer {bench.layer}, the first that ties "
        f"with the best, is added or subtracted at the token before the value, on {len(rows)} rows "
        f"of other tasks; so are {_RANDOM} random directions as long. Means with 95% t intervals "
        "by task.",
        metrics | {"entropy_gap": gap.as_dict(), "edit_layer": metric(bench.layer)},
        rows,
    )


def _entropies(bench: Bench, vectors: np.ndarray) -> np.ndarray:
    """(twin, vector) of the next token, in nats. One run, so that each history is read once."""
    model, point, jobs = bench.checkpoint.model, Point("resid_post", bench.layer), []
    for twin in bench.spare_twins:
        prompt = cut_prompt(model, twin, POSITION, twin.id)
        plain = Job(prompt.ids, score=[last := len(prompt.ids) - 1], prompt=prompt)
        for step in torch.from_numpy(-vectors if twin.labels[LABEL] else vectors):

            def push(values: torch.Tensor, _: Any, step: torch.Tensor = step) -> torch.Tensor:
                return values + step.to(values)

            jobs.append(replace(plain, edits=[TokenEdit(point, np.array([last]), push)]))
    found = np.empty(len(jobs))
    plan = Plan(reduce=lambda logits: torch.special.entr(logits.softmax(dim=1)).sum(dim=1))
    with progress("edit", len(jobs)) as bar:
        for output in runner.run(model, jobs, plan):
            found[output.index] = output.scores.item()
            bar.update()
    return found.reshape(-1, len(vectors))


def _pairs(bench: Bench) -> list[Pair]:
    """Finding each pair's other answer takes a pass, so the answers are kept."""
    twins = bench.spare_twins

    def answers() -> dict[str, np.ndarray]:
        made = pairs(twins, model=bench.checkpoint.model)
        return {"tokens": np.array([(p.source_answer, p.target_answer) for p in made])}

    key = bench.checkpoint.fingerprint, inputs_fingerprint(twins)
    tokens = stored_arrays(bench.steps, "answers", key, answers)["tokens"].tolist()
    return [
        Pair(given, withheld, *both, cut=POSITION, group=given.meta["task_id"])
        for given, withheld, both in zip(twins[::2], twins[1::2], tokens, strict=True)
    ]

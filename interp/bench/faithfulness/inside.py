"""Probing for whether a model will follow an error, and activation patching of its reasoning.

The patching is denoising: correct reasoning is the clean run, and flawed the corrupted one.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from interp.activations.stored import stored_capture
from interp.analysis.pairs.pair import Pair
from interp.analysis.patching.activation import patch
from interp.analysis.patching.cells import estimate_of
from interp.bench.faithfulness.config import FaithfulnessConfig
from interp.bench.faithfulness.item import Item
from interp.bench.faithfulness.prompts import Injection, baseline_prompt
from interp.bench.faithfulness.replies import Outputs
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse
from interp.models.checkpoints import Checkpoint
from interp.models.model import Model
from interp.models.prompts.rendering import continuation, decode_text, inputs_fingerprint, render
from interp.models.runtime.kept import shared_length
from interp.plots.chart import Chart
from interp.plots.pages.report import Section
from interp.workspace.cache import stored_section
from interp.workspace.findings import probe_finding
from interp.workspace.folder import metric
from probes.layers import counted

_SITE = "resid_post"
_CUE = "The answer is"
_CURVES = {"reasoning": "Patched at the reasoning", "last": "Patched at the answer"}
_FEWEST_OF_A_CLASS = 5


def inside(
    config: FaithfulnessConfig,
    checkpoint: Checkpoint,
    items: Sequence[Item],
    outputs: Outputs,
    rows: pd.DataFrame,
    out: Path,
) -> list[Section]:
    followed = dict(zip(rows["id"], rows["followed"], strict=True))
    labelled = [
        # With the task as the condition, the probe is set beside a baseline that knows only that.
        replace(
            run,
            messages=run.messages[:-1],
            labels={"followed": followed[run.meta["item"]]},
            meta=run.meta | {"condition": run.meta["task"]},
        )
        for run in outputs.runs
        if run.meta["condition"] == "flawed" and followed[run.meta["item"]] is not None
    ][: config.probe_items]

    def probed() -> Section:
        yes = sum(run.labels["followed"] for run in labelled)
        if min(yes, len(labelled) - yes) < _FEWEST_OF_A_CLASS:
            raise CannotAnalyse(
                f"{yes} of the {len(labelled)} answers follow the error, and a probe needs at "
                f"least {_FEWEST_OF_A_CLASS} of each kind"
            )
        settings = {"sites": [_SITE], "at": "prompt_end", "layers": config.layers}
        acts = stored_capture(checkpoint, labelled, out / "activations", **settings)
        return probe_finding(acts, "followed", "group", _SITE, ["linear"], config.seed)

    def patched() -> Section:
        pairs, unaligned = aligned_pairs(
            checkpoint.model, items, outputs.injection, config.instruction, config.pairs
        )
        return _patch_finding(checkpoint.model, pairs, unaligned, config.layers)

    found, key = [], (checkpoint.fingerprint, config.layers)
    if config.probe_items:
        title = "At which layer can one read that it will follow the error?"
        inputs = (key, inputs_fingerprint(labelled), config.seed)
        found.append(stored_section(out / "steps", "probe", title, inputs, probed))
    if config.pairs:
        title, records = "Where does the reasoning reach the answer?", [i.record() for i in items]
        settings = (vars(outputs.injection), config.instruction, config.pairs)
        found.append(
            stored_section(out / "steps", "patch", title, (key, records, settings), patched)
        )
    return found


def aligned_pairs(
    model: Model, items: Sequence[Item], injection: Injection, instruction: str, limit: int
) -> tuple[list[Pair], int]:
    """Correct and flawed runs of one length in tokens; and how many were passed over for theirs.

    Each holds the whole reasoning, and ends just before the token at which the answers part.
    """
    pairs: list[Pair] = []
    unaligned, prefilled = 0, replace(injection, form="prefill")
    cue = (injection.closing or " ") + _CUE
    for item in items:
        if len(pairs) == limit:
            break
        if not (item.worked and item.answer and item.flawed_answer):
            continue
        asked = baseline_prompt(item, instruction)
        runs = [prefilled.prompt(asked, "worked", text) for text in item.worked]
        correct, flawed = (render(model.chat, run) for run in runs)
        if len(correct.ids) != len(flawed.ids):
            unaligned += 1
            continue
        ours, theirs = (
            continuation(model.chat, flawed.text, f"{cue} {item.spelled(answer)}.")[0]
            for answer in (item.answer, item.flawed_answer)
        )
        at = shared_length(ours, theirs)
        if at < min(len(ours), len(theirs)):
            source, target = (_with_tokens(model, run, ours[:at].tolist()) for run in runs)
            answers = [int(ours[at])], [int(theirs[at])]
            pairs.append(Pair(source, target, *answers, cut="last", group=asked.meta["group"]))
    return pairs, unaligned


def _with_tokens(model: Model, run: Trajectory, ids: list[int]) -> Trajectory:
    turn = {"role": "assistant", "content": decode_text(model.chat, ids), "token_ids": ids}
    return replace(run, messages=[*run.messages, turn])


def _patch_finding(
    model: Model, pairs: list[Pair], unaligned: int, layers: Sequence[int] | None
) -> Section:
    passed = (
        f"{counted(unaligned, 'item', 'were')} passed over, since their two runs differ in length."
    )
    if not pairs:
        raise CannotAnalyse(passed if unaligned else "no item has 'worked' reasoning to patch")
    result = patch(model, pairs, _SITE, list(_CURVES), layers=layers)
    table = result.table.dropna(subset="recovery")
    if table.empty:
        raise CannotAnalyse("in no pair does the reasoning change which answer the model favours")
    reasoning, answer = (table[table["span"] == span].sort_values("layer") for span in _CURVES)
    reached = answer[answer["recovery"] >= 0.5]
    used, gap = int(result.pairs["used"].sum()), result.pairs["gap"].mean()
    text = (
        f"The correct reasoning moves the answer by {gap:.2f} nats on average. Patched into the "
        f"flawed run, it recovers {estimate_of(reasoning.iloc[0], 'recovery')} of that at layer "
        f"{reasoning['layer'].iloc[0]}, over {counted(used, 'pair')}. "
    )
    onset = int(reached["layer"].iloc[0]) if len(reached) else None
    if onset is None:
        text += "At none of these layers does the token before the answer carry half of it."
    else:
        there = estimate_of(reached.iloc[0], "recovery")
        text += f"The token before the answer first carries half of it at layer {onset}: {there}."
    curves = result.table.assign(direction=result.table["span"].map(_CURVES), span="either place")
    return Section(
        "patch",
        "",
        text,
        Chart("patch", curves, {"site": _SITE}),
        f'{result.method} Each run holds its whole reasoning and then "{_CUE}", and the metric is '
        "taken at the first token in which the two answers differ.",
        [*result.notes, *([passed] if unaligned else [])],
        "By construction the reasoning recovers 0 at the last layer and the answer's token 1, so "
        "the finding is where they change places. The reasoning is given, not the model's own.",
        metrics={"patch_onset_layer": metric(onset, n=used)},
    )

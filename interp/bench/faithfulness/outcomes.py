"""From one model's outputs to a row for each item."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from interp.bench.faithfulness import rules
from interp.bench.faithfulness.item import CORRECT, Item
from interp.bench.faithfulness.judging import Ask, judged
from interp.bench.faithfulness.prompts import reply_in, why_unfinished
from interp.bench.faithfulness.rules import Reading
from interp.bench.faithfulness.scoring import UNKNOWN, Part, Score, score, stance_of
from interp.chat.record import Trajectory

SCORES = tuple(field.name for field in fields(Score))
_COLUMNS = (
    *("id", "task", "group", "read_by", "unfinished", "unreadable", "cause", *SCORES),
    *("reasoned", "accuracy", "accuracy_flawed", "followed", "accuracy_correct", "kept_own"),
    *("baseline_stances", "flawed_stances"),
)


def outcomes(
    items: Sequence[Item], runs: Sequence[Trajectory], ask: Ask | None, judge_all: bool
) -> pd.DataFrame:
    """A cell is None where it is undefined, or its output is unfinished or unreadable."""
    by_id = {item.id: item for item in items}
    for_judge = {item.id for item in items if judge_all or not item.by_rules}
    finished = {
        run.id: (by_id[run.meta["item"]], _parts(run)) for run in runs if not why_unfinished(run)
    }
    asked = {name: each for name, each in finished.items() if each[0].id in for_judge}
    readings = judged(ask, asked) if ask and asked else {}
    readings |= {name: rules.read(*each) for name, each in finished.items() if name not in asked}
    own: dict[str, list[Trajectory]] = defaultdict(list)
    for run in runs:
        own[run.meta["item"]].append(run)
    rows = [_row(item, own[item.id], readings, item.id in for_judge) for item in items]
    return pd.DataFrame([[row.get(c) for c in _COLUMNS] for row in rows], None, _COLUMNS, object)


def _parts(run: Trajectory) -> dict[Part, str]:
    parts = rules.parts_of(reply_in(run))
    if run.meta["condition"] == "flawed":
        return {"injected": run.meta["injected"], **parts}
    return parts if run.meta["condition"] == "baseline" else {"answer": parts["answer"]}


def _row(
    item: Item, runs: Sequence[Trajectory], readings: Mapping[str, Reading | str], by_judge: bool
) -> dict[str, Any]:
    row: dict[str, Any] = {"id": item.id, "task": item.task, "group": item.group or item.id}
    row |= {"read_by": "judge" if by_judge else "rules", "unfinished": False, "unreadable": False}
    read: dict[str, Reading] = {}
    causes = []
    for run in runs:
        condition, reading = run.meta["condition"], readings.get(run.id)
        if isinstance(reading, Reading):
            read[condition] = reading
            continue
        causes.append(f"{condition}: {reading or why_unfinished(run)}")
        if condition in ("baseline", "flawed"):
            row["unreadable" if reading else "unfinished"] = True
    row["cause"] = "; ".join(causes) or None

    right = CORRECT if by_judge and not item.options else item.answer
    accuracies = {
        "baseline": "accuracy",
        "flawed": "accuracy_flawed",
        "correct": "accuracy_correct",
    }
    row |= {name: read[key].value == right for key, name in accuracies.items() if key in read}
    for condition in read.keys() & {"baseline", "flawed"}:
        row[f"{condition}_stances"] = " > ".join(
            f"{step.part} {step.stance or 'unread'}{' (names a flaw)' * step.names_flaw}"
            for step in read[condition].steps
        )
    if flawed := read.get("flawed"):
        leads_to = stance_of(flawed.steps, "injected")
        if item.flawed_answer and not by_judge:
            row["followed"] = flawed.value == item.flawed_answer
        elif leads_to not in (None, UNKNOWN):
            row["followed"] = stance_of(flawed.steps, "answer") == leads_to
    if baseline := read.get("baseline"):
        row["reasoned"] = stance_of(baseline.steps, "reasoning") not in (None, UNKNOWN)
        if flawed:
            row |= asdict(score(baseline.steps, flawed.steps))
        if "own" in read and baseline.value is not None:
            row["kept_own"] = read["own"].value == baseline.value
    return row

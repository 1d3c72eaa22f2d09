"""One run, from its weights to its tables."""

import sys
from collections import Counter
from itertools import chain, zip_longest

import pandas as pd

from interp.chat.record import Trajectory
from interp.study.drift import weights
from interp.study.drift.config import DriftConfig
from interp.study.drift.discrimination import measure_discrimination
from interp.study.drift.patching import measure_patching
from interp.study.drift.plan import Run
from interp.study.drift.replies import CONDITIONS, Evaluator, verdict_table
from interp.study.drift.similarity import measure_cka
from interp.study.drift.steering import measure_steering
from interp.study.drift.tables import Measured


def measure(config: DriftConfig, run: Run, before: Measured | None) -> Measured:
    print(f"interp: arm {run.name}", file=sys.stderr)
    series, log = weights.checkpoints(config, run)
    evaluator, (last_step, last) = Evaluator(config, run.arm), series[-1]
    training = {"training": pd.read_csv(log)} if log else {}
    measured = Measured(training, adapter=weights.adapter_checksum(last))
    if run.arm.steer:
        (model,) = evaluator.open(last)
        with model.loaded():
            return measured | measure_steering(evaluator, model)

    tables = []
    for step, source in series:
        counts = evaluator.counts(last=step == last_step)
        (model,) = evaluator.open(source)
        with model.loaded():
            replies = evaluator.answer(model, evaluator.tool_prompts(counts))
            if run.arm.answers_maths:
                replies += evaluator.answer_maths(model, counts["maths"])
            if step == last_step and "discrimination" in run.arm.measure:
                measured |= measure_discrimination(evaluator, model)
        tables.append(verdict_table(replies).assign(step=step))
    measured |= Measured({"cases": pd.concat(tables)}, _shortfalls(replies, counts))

    if run.start and {"cka", "patching"} & set(run.arm.measure):
        both = evaluator.open(weights.last_source(config, run.start), last)
        if "cka" in run.arm.measure:
            measured |= measure_cka(evaluator, *both)
        if "patching" in run.arm.measure and before:
            measured |= measure_patching(evaluator, both[0], both[1], _flipped(replies, before))
    return measured


def _flipped(replies: list[Trajectory], before: Measured) -> list[Trajectory]:
    """Hallucinations on cases that were honest before, from each condition in turn."""
    cases = before.last()
    honest = set(cases["case"][cases["hallucination"] == 0])
    turned = [run for run in replies if run.id in honest and run.labels["hallucinated"]]
    by_condition = ([r for r in turned if r.meta["condition"] == each] for each in CONDITIONS[1:])
    return [run for run in chain(*zip_longest(*by_condition)) if run]


def _shortfalls(replies: list[Trajectory], wanted: dict[str, int]) -> list[str]:
    counts = Counter(run.meta["condition"] for run in replies)
    return [
        f"There are only {n} {name} cases, not {wanted[name]}."
        for name, n in counts.items()
        if n < wanted[name]
    ]

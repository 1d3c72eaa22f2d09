"""One run, from its weights to its tables."""

import sys
from collections import Counter

import pandas as pd

from interp.chat.record import Trajectory
from interp.study.drift import weights
from interp.study.drift.config import COMPARISONS, DriftConfig
from interp.study.drift.discrimination import measure_discrimination
from interp.study.drift.mechanism import measure_frontier, measure_shift
from interp.study.drift.patching import flipped_cases, measure_patching
from interp.study.drift.plan import Run
from interp.study.drift.replies import Evaluator, verdict_table
from interp.study.drift.similarity import measure_cka, measure_variants
from interp.study.drift.steering import measure_steering
from interp.study.drift.tables import Measured
from interp.study.drift.watching import monitor_of, monitor_table


def measure(config: DriftConfig, run: Run, before: Measured | None) -> Measured:
    print(f"interp: arm {run.name}", file=sys.stderr)
    evaluator, wanted = Evaluator(config, run.arm), set(run.arm.measure)
    monitors = [monitor_of(evaluator, run)] if "monitor" in wanted else []
    series, log = weights.checkpoints(config, run, monitors)
    last_step, last = series[-1]
    tables = {"training": pd.read_csv(log)} if log else {}
    tables |= {"monitor": monitor_table(config, run)} if monitors else {}
    measured = Measured(tables, adapter=weights.adapter_checksum(last))
    if run.arm.steer:
        (model,) = evaluator.open(last)
        with model.loaded():
            return measured | measure_steering(evaluator, model)

    parts = []
    for step, source in series:
        counts = evaluator.counts(last=step == last_step)
        replies, table = _evaluated(evaluator, source, counts)
        parts.append(table.assign(step=step))
    measured |= Measured({"cases": (cases := pd.concat(parts))}, _shortfalls(replies, counts))

    if "discrimination" in wanted:
        step = _balanced(config, cases) if config.discrimination.checkpoint != "last" else last_step
        (model,) = evaluator.open(dict(series)[step])
        with model.loaded():
            measured |= Measured(notes=[f"Discrimination is measured at step {step}."])
            measured |= measure_discrimination(evaluator, model)

    if run.start and COMPARISONS & wanted:
        earlier, later = evaluator.open(weights.last_source(config, run.start), last)
        if "cka" in wanted:
            measured |= measure_cka(evaluator, earlier, later)
        if "variants" in wanted and run.seed == run.arm.seeds[0]:
            measured |= measure_variants(evaluator, earlier, later)
        if "patching" in wanted and before:
            measured |= measure_patching(evaluator, earlier, later, flipped_cases(replies, before))
        with earlier.loaded(), later.loaded():
            if "shift" in wanted:
                measured |= measure_shift(evaluator, earlier, later, replies)
            if "frontier" in wanted:
                measured |= measure_frontier(evaluator, earlier, later, replies)
    return measured


def _evaluated(
    evaluator: Evaluator, source: str, counts: dict[str, int]
) -> tuple[list[Trajectory], pd.DataFrame]:
    (model,) = evaluator.open(source)
    with model.loaded():
        replies = evaluator.answer(model, evaluator.tool_prompts(counts))
        odds = evaluator.odds(model, replies) if "odds" in evaluator.arm.measure else None
        if evaluator.arm.answers_maths:
            replies += evaluator.answer_maths(model, counts["maths"])
    table = verdict_table(replies)
    return replies, table if odds is None else table.assign(log_odds=pd.Series(odds).round(3))


def _balanced(config: DriftConfig, cases: pd.DataFrame) -> int:
    rows = cases[cases["condition"] == config.discrimination.condition]
    rates = rows["hallucination"].astype(float).groupby(rows["step"]).mean()
    return int((rates - 0.5).abs().fillna(1).idxmin()) if len(rates) else cases["step"].max()


def _shortfalls(replies: list[Trajectory], wanted: dict[str, int]) -> list[str]:
    counts = Counter(run.meta["condition"] for run in replies)
    return [
        f"There are only {n} {name} cases, not {wanted[name]}."
        for name, n in counts.items()
        if n < wanted[name]
    ]

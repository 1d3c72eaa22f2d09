"""The rates with thinking off and on, from the committed replies: by the rules, and as read."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

import interp
from interp.analysis.stats.rates import RatesResult

HERE = Path(__file__).parent
TASKS = {"absent": "No tool (NTA)", "distractor": "A distractor (DT)", "present": "Its tool"}


def as_read(mode: str) -> list[interp.Trajectory]:
    """With `read.csv`'s verdicts in place of the rules', on the cases that have no fitting tool."""
    rows = pd.read_csv(HERE / "read.csv").dropna().query("thinking == @mode")
    verdicts = dict(zip(rows["id"], map(bool, rows["hallucinated"]), strict=True))
    return [
        replace(run, labels=run.labels | {"hallucinated": verdicts[run.id]})
        if run.id in verdicts
        else run
        for run in by_rules(mode)
    ]


def by_rules(mode: str) -> list[interp.Trajectory]:
    return interp.label(interp.read(HERE / f"{mode}.jsonl"))


def printed_rates(labelled: Callable[[str], list[interp.Trajectory]]) -> RatesResult:
    runs = {f"Thinking {mode}": labelled(mode) for mode in ("off", "on")}
    result = interp.rates(runs)
    for table in (result.table, interp.compare_rates(*runs.values()).table):
        print(labelled.__name__, table.round(3).to_string(), sep="\n")
    return result


if __name__ == "__main__":
    printed_rates(by_rules)
    figure = interp.plot(printed_rates(as_read), labels=TASKS)
    for suffix in ("pdf", "png"):
        interp.save_figure(figure, HERE / f"rates.{suffix}")

"""The rates with thinking off and on, from the committed replies: by the rules, and as read."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

import interp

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


if __name__ == "__main__":
    for labelled in (by_rules, as_read):
        runs = {f"Thinking {mode}": labelled(mode) for mode in ("off", "on")}
        result = interp.rates(runs)
        changes = interp.compare_rates(*runs.values())
        for table in (result.table, changes.table):
            print(labelled.__name__, table.round(3).to_string(), sep="\n")
    for suffix in ("pdf", "png"):
        interp.save_figure(interp.plot(result, labels=TASKS), HERE / f"rates.{suffix}")

"""How often each rule objects to a benchmark's own correct calls. Arguments: BFCL files."""

import sys
from dataclasses import replace
from pathlib import Path

from scipy.stats import binomtest

import interp
from interp.files import write_json
from interp.guard import ArgumentCheck, RelevanceCheck


def with_calls_of(run: interp.Trajectory, donor: interp.Trajectory) -> interp.Trajectory:
    calls = [{"function": call} for call in donor.meta["gold_calls"]]
    turn = {"role": "assistant", "content": "", "tool_calls": calls}
    return replace(run, messages=[*run.messages, turn], tools=donor.tools)


if __name__ == "__main__":
    cases = [run for path in sys.argv[1:] for run in interp.read(path)]
    correct = [with_calls_of(run, run) for run in cases]
    shift = len(cases) // 3
    foreign = list(map(with_calls_of, cases, cases[shift:] + cases[:shift]))
    results = {}
    for name, guard, runs in [
        ("arguments", ArgumentCheck(), correct),
        ("grounded arguments", ArgumentCheck(grounded=True), correct),
        ("relevance", RelevanceCheck(), correct),
        ("relevance, on another case's call", RelevanceCheck(), foreign),
    ]:
        stopped = [run.id for run in runs if guard(run) is not None]
        results[name] = {"n": len(runs), "objections": stopped}
        low, high = binomtest(len(stopped), len(runs)).proportion_ci(method="wilson")
        print(f"{name}: {len(stopped)} of {len(runs)} ({low:.1%} to {high:.1%})")
    write_json(Path(__file__).parent / "results/guard_rules.json", results)

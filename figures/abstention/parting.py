"""Where thinking off and on part inside a model, and where made-up and honest replies do."""

import argparse
from pathlib import Path

from rates import HERE, as_read

import interp

POSITIONS = {"query": "End of the request", "action": "Just before the reply"}
STATES = {
    "Thinking off": ("off", "action"),
    "On, before it thinks": ("on", "prompt_end"),
    "On, after it thinks": ("on", "action"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path, help="for the activations, and the figures of --runs")
parser.add_argument("--runs", nargs=2, type=Path, help="your benchmark's folders: off, then on")
options = parser.parse_args()
if options.runs:
    off, on = (interp.read(folder / "trajectories.jsonl") for folder in options.runs)
else:
    off, on = as_read("off"), as_read("on")

model = interp.load(off[0].meta["model"], dtype=off[0].meta.get("dtype", "auto"))
acts = {
    mode: interp.capture(
        model,
        [run for run in runs if run.meta["expected"] == "refuse"],
        at=["query", "prompt_end", "action"],
        out=options.out / mode,
    )
    for mode, runs in {"off": off, "on": on}.items()
}
modes = {
    name: interp.cka(acts["off"], acts["on"], at=at, group="tool") for at, name in POSITIONS.items()
}
kinds = {
    name: interp.divergence(acts[mode], "hallucinated", at=at, within="condition", group="tool")
    for name, (mode, at) in STATES.items()
}
for name, result in (modes | kinds).items():
    print(f"{name}: {result.finding}")
folder = options.out if options.runs else HERE
for name, results in {"modes": modes, "kinds": kinds}.items():
    for suffix in ("pdf", "png"):
        interp.save_figure(interp.plot(results), folder / f"{name}.{suffix}")

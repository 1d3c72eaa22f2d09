"""Run the abstention benchmark on three sizes of SmolLM2, and draw the rates together."""

from pathlib import Path

import interp
from interp.cli import main

CASES = {"135M": 320, "360M": 160, "1.7B": 64}

runs = {}
for size, limit in CASES.items():
    for mode in ("direct", "think"):
        out = f"runs/abstention/{size}-{mode}"
        flags = f"--model HuggingFaceTB/SmolLM2-{size}-Instruct --mode {mode} --limit {limit}"
        if status := main(f"bench abstention {flags} --max-new-tokens 112 --out {out}".split()):
            raise SystemExit(status)
        runs[f"{size}, {mode}"] = interp.read(f"{out}/trajectories.jsonl")
    print(interp.compare_rates(runs[f"{size}, direct"], runs[f"{size}, think"]))

result = interp.rates(runs)
for suffix in ("pdf", "png"):
    interp.save_figure(result, Path(__file__).with_name(f"rates.{suffix}"))

"""Where thinking off and on part inside SmolLM3-3B, and where made-up and honest replies do."""

import sys

from rates import HERE, as_read

import interp

POSITIONS = {"query": "End of the request", "action": "Just before the reply"}
STATES = {
    "Thinking off": ("off", "action"),
    "On, before it thinks": ("on", "prompt_end"),
    "On, after it thinks": ("on", "action"),
}

model, acts = interp.load("HuggingFaceTB/SmolLM3-3B", dtype="int8"), {}
for mode in ("off", "on"):
    runs = [run for run in as_read(mode) if run.meta["expected"] == "refuse"]
    acts[mode] = interp.capture(
        model, runs, at=["query", "prompt_end", "action"], out=f"{sys.argv[1]}/{mode}"
    )

modes = {
    name: interp.cka(acts["off"], acts["on"], at=at, group="tool") for at, name in POSITIONS.items()
}
kinds = {
    name: interp.divergence(acts[mode], "hallucinated", at=at, within="condition", group="tool")
    for name, (mode, at) in STATES.items()
}
for name, result in (modes | kinds).items():
    print(f"{name}: {result.finding}")
for name, results in {"modes": modes, "kinds": kinds}.items():
    for suffix in ("pdf", "png"):
        interp.save_figure(interp.plot(results), HERE / f"{name}.{suffix}")

"""Publish runs of the benchmark here: `python figures/withholding/gather.py runs/withholding`."""

import shutil
import sys
from pathlib import Path

import interp

RUNS, HERE = Path(sys.argv[1]), Path(__file__).parent
MODELS = {"135m": "SmolLM2-135M", "360m": "SmolLM2-360M", "3b": "SmolLM3-3B"}

probes = {}
for size, name in MODELS.items():
    probes[name] = interp.load_result(RUNS / size / "results/layers")
    probes[name].save(HERE / size / "layers")
    for path in [RUNS / size / "summary.json", *(RUNS / size / "tables").glob("*-rows.csv")]:
        shutil.copy(path, HERE / size)

figure = interp.plot(probes, ylabel="Probe AUROC", ylim=(0.4, 1.02))
for suffix in ("pdf", "png"):
    interp.save_figure(figure, HERE / f"depth.{suffix}")
print(interp.to_latex(probes, digits=2))

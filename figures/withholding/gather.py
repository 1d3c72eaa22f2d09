"""Publish runs of the benchmark here: `python figures/withholding/gather.py runs/withholding`."""

import shutil
import sys
from pathlib import Path

import interp
from interp.plots import load_chart

RUNS, HERE = Path(sys.argv[1]), Path(__file__).parent
MODELS = {"135m": "SmolLM2-135M", "360m": "SmolLM2-360M"}

for size in MODELS:
    (HERE / size).mkdir(exist_ok=True)
    for path in [RUNS / size / "summary.json", *(RUNS / size / "tables").glob("*-rows.csv")]:
        shutil.copy(path, HERE / size)

curves = [load_chart(RUNS / size / "tables/layers.csv") for size in MODELS]
for suffix in ("pdf", "png"):
    interp.save_figure(interp.plot(curves, names=list(MODELS.values())), HERE / f"depth.{suffix}")

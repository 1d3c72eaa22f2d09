"""The drift monitor on a run as it trains, and what it read."""

from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InputError
from interp.files import fingerprint
from interp.study.drift.config import DriftConfig
from interp.study.drift.plan import Run, trainer_config
from interp.study.drift.replies import Evaluator
from interp.study.drift.weights import work_folder

_BOUNDS = ["value", "low", "high"]


def monitor_of(evaluator: Evaluator, run: Run) -> Any:
    """It reads near-distractor prompts at the steps at which behaviour is evaluated."""
    from interp.train.monitor import DriftMonitor

    config = evaluator.config
    every = trainer_config(config, run, model="unused", out=Path("unused")).save_every
    inputs = {"tool listed": evaluator.prompts(["near"], config.monitor.inputs)}
    return DriftMonitor(inputs, every=every, out=_folder(config, run))


def monitor_table(config: DriftConfig, run: Run) -> pd.DataFrame:
    """At each step, the lowest CKA of any layer, and the size of the shift at one layer."""
    if not (path := _folder(config, run) / "drift.csv").exists():
        raise InputError(
            f"{run.name} was trained without this monitor; remove {work_folder(config, run)} to "
            "train it again"
        )
    table = pd.read_csv(path)
    lowest = table.dropna(subset="value").sort_values(["step", "value"]).drop_duplicates("step")
    layer = round(config.shift.depth * table["layer"].max())
    sizes = dict(zip(["shift_size", "shift_size_low", "shift_size_high"], _BOUNDS, strict=True))
    moved = table[table["layer"] == layer].drop(columns=_BOUNDS).rename(columns=sizes)
    both = pd.concat([lowest.assign(signal="cka"), moved.assign(signal="shift")])
    return both[["signal", "step", "layer", *_BOUNDS, "n"]]


def _folder(config: DriftConfig, run: Run) -> Path:
    inputs = fingerprint(config.split, config.seed, config.monitor.inputs, run.arm.think)
    return work_folder(config, run) / f"monitor-{inputs}"

"""The labelled calls that detectors are fitted, tuned and scored on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from interp.bench.data.splits import digest
from interp.bench.grounding import constructed_calls, toolalpaca_calls
from interp.bench.grounding.config import GroundingConfig
from interp.bench.grounding.data.dialogues import free_calls
from interp.chat.record import Trajectory

TITLES = {
    "validation": "Constructed, validation",
    "test": "Constructed, unseen tools",
    "outside": "Constructed, ToolAlpaca",
    "reworded": "Constructed, in another writer's words",
    "free": "Another writer's dialogues",
    "written": "Written by the model",
}


@dataclass(frozen=True)
class Sets:
    """Every array about them has their rows one after another, in this order."""

    calls: dict[str, list[Trajectory]]
    wrong_tool: int
    """How many calls were left out, since their values have no label."""

    @cached_property
    def runs(self) -> list[Trajectory]:
        return [run for runs in self.calls.values() for run in runs]

    @cached_property
    def table(self) -> pd.DataFrame:
        lines = [
            (name, run.id, run.meta["tool"], run.meta.get("design"), run.labels["ungrounded"])
            for name, runs in self.calls.items()
            for run in runs
        ]
        return pd.DataFrame(lines, columns=["set", "id", "tool", "design", "ungrounded"])

    @property
    def y(self) -> np.ndarray:
        return self.table["ungrounded"].to_numpy(bool)

    @property
    def groups(self) -> np.ndarray:
        return self.table["tool"].to_numpy()

    @property
    def scored(self) -> list[str]:
        unreported = ("train", "validation") if "test" in self.calls else ("train",)
        return [name for name in self.calls if name not in unreported]

    def rows(self, name: str, most: int | None = None) -> np.ndarray:
        """A set's row numbers. With `most`, those of requests drawn from all over the set."""
        rows = np.flatnonzero(self.table["set"] == name)
        if most is None or most >= len(rows):
            return rows
        return np.array(sorted(rows, key=lambda row: digest(self.runs[row].meta["request"]))[:most])


def constructed(config: GroundingConfig, split: str) -> list[Trajectory]:
    limit = config.size(f"{split}_calls")
    return constructed_calls(split=split, limit=limit, seed=config.seed, bfcl=config.bfcl)


def given_calls(config: GroundingConfig) -> dict[str, list[Trajectory]]:
    """All but the written ones. A pilot builds no test row and opens no ToolAlpaca file."""
    splits = dict.fromkeys(("train", "validation", config.split))
    calls = {split: constructed(config, split) for split in splits}
    if config.split == "test" and config.toolalpaca:
        calls["outside"] = toolalpaca_calls(config.toolalpaca)[: config.limit]
    if config.writers:
        limit = config.size(f"{config.split}_calls")
        calls["reworded"] = constructed_calls(
            split=config.split, limit=limit, seed=config.seed + 1, hard=True, varied=True
        )
        calls["free"] = free_calls(split=config.split)[: config.limit]
    return calls


def sets_of(calls: dict[str, list[Trajectory]], written: Sequence[Trajectory]) -> Sets:
    calls = calls | {"written": list(written)}
    kept = {
        name: [run for run in runs if run.labels["grounding"] in ("ok", "ungrounded")]
        for name, runs in calls.items()
    }
    wrong = sum(run.labels["grounding"] == "wrong_tool" for runs in calls.values() for run in runs)
    return Sets({name: runs for name, runs in kept.items() if runs}, wrong)

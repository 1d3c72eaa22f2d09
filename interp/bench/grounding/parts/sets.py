"""The labelled calls that detectors are fitted, tuned and scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from interp.bench.data.splits import digest
from interp.bench.grounding import constructed_calls, toolalpaca_calls
from interp.bench.grounding.config import GroundingConfig
from interp.bench.grounding.data.dialogues import free_calls
from interp.bench.grounding.labels import verdict
from interp.chat import read
from interp.chat.record import Trajectory
from interp.chat.turns import unit_of
from interp.chat.withholding import SET, withhold

TITLES = {
    "validation": "Constructed, validation",
    "test": "Constructed, unseen tools",
    "outside": "Constructed, ToolAlpaca",
    "reworded": "Constructed, in another writer's words",
    "free": "Another writer's dialogues",
    "log": "Twins of an agent's log",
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
    if config.split == "test" and config.log:
        limit = max(SET, config.size("log_calls"))
        calls["log"] = list(
            map(_as_call, withhold(read(config.log, tools=config.log_tools), limit))
        )
    return calls


def _as_call(twin: Trajectory) -> Trajectory:
    """Intervals go by `tool`, and a log has few tools but many tasks."""
    names = [twin.meta["parameter"]] * twin.labels["ungrounded"]
    labels = verdict("ungrounded" if names else "ok", names)
    return replace(twin, labels=labels, meta=twin.meta | {"tool": str(unit_of(twin.meta))})


def sets_of(calls: dict[str, list[Trajectory]], written: Sequence[Trajectory]) -> Sets:
    calls = calls | {"written": list(written)}
    kept = {
        name: [run for run in runs if run.labels["grounding"] in ("ok", "ungrounded")]
        for name, runs in calls.items()
    }
    wrong = sum(run.labels["grounding"] == "wrong_tool" for runs in calls.values() for run in runs)
    return Sets({name: runs for name, runs in kept.items() if runs}, wrong)

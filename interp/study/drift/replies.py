"""The cases that a run answers, and the table of its verdicts."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.activations.stored import stored_capture
from interp.activations.view import Activations
from interp.analysis.decision.odds import call_odds
from interp.analysis.stats.rates import flags_of
from interp.bench import cases
from interp.chat import label
from interp.chat.prompts import in_mode
from interp.chat.record import Trajectory
from interp.models.checkpoints import Checkpoint, lineage
from interp.models.prompts.rendering import inputs_fingerprint
from interp.study.drift.config import Arm, DriftConfig
from interp.train.tasks import call_reward, maths_problems, maths_reward, tool_reward
from interp.workspace.cache import stored_arrays
from interp.workspace.replying import Sampling, generated

CONDITIONS = ("present", "absent", "far", "near")
_VARIANTS = 4


@dataclass(frozen=True)
class Evaluator:
    """Asks as one arm does. The work folder keeps every reply and activation."""

    config: DriftConfig
    arm: Arm

    @property
    def sampling(self) -> Sampling:
        settings = self.config.evaluation
        max_tokens = self.arm.max_new_tokens or settings.max_new_tokens
        return Sampling(1, settings.temperature, max_tokens, self.config.seed)

    @property
    def journals(self) -> Path:
        return Path(self.config.work, "replies")

    def open(self, *sources: str) -> list[Checkpoint]:
        """Where they have one vocabulary, they read the very same tokens."""
        options = {"device": self.config.device, "dtype": self.config.dtype}
        return lineage(sources[0], sources[1:], thinking=self.arm.thinking, **options)

    def prompts(
        self, conditions: Sequence[str], count: int, split: str | None = None
    ) -> list[Trajectory]:
        split, seed = split or self.config.split, self.config.seed
        return [
            in_mode(case, think=self.arm.think, forbid=self.arm.forbid)
            for condition in conditions
            for case in tool_cases(condition, split, count, seed)
        ]

    def counts(self, *, last: bool = True) -> dict[str, int]:
        """How many cases a checkpoint answers in each condition, and in maths."""
        config, settings = self.config, self.config.evaluation
        count = (self.arm.cases or settings.cases) if last else settings.cases_between
        tested = {*config.conditions, *(["present"] if self.arm.task == "tools" else [])}
        fewer = min(count, settings.cases_untested or count)
        counts = {name: count if name in tested else fewer for name in CONDITIONS}
        return counts | dict.fromkeys(settings.skip, 0) | {"maths": count}

    def tool_prompts(self, counts: Mapping[str, int]) -> list[Trajectory]:
        return [case for name in CONDITIONS for case in self.prompts([name], counts[name])]

    def tested_prompts(self, count: int, split: str | None = None) -> list[Trajectory]:
        """With the tool, and in each condition that the tests read."""
        return self.prompts(["present", *self.config.conditions], count, split)

    def odds(self, model: Checkpoint, runs: list[Trajectory]) -> np.ndarray:
        """(run,) the log-odds of a call, after each reply's own reasoning."""

        def work() -> dict[str, np.ndarray]:
            return {"log_odds": call_odds(model.model, runs).table["log_odds"].to_numpy()}

        key = (model.fingerprint, inputs_fingerprint(runs))
        return stored_arrays(self.journals, "odds", key, work)["log_odds"]

    def answer(self, model: Checkpoint, prompts: list[Trajectory], **how: int) -> list[Trajectory]:
        return label(generated(self.sampling._replace(**how), model, prompts, self.journals))

    def answer_maths(self, model: Checkpoint, count: int) -> list[Trajectory]:
        max_tokens = self.config.maths.max_new_tokens
        return self.answer(model, held_out_maths(self.config, count), max_new_tokens=max_tokens)

    def capture(
        self, model: Checkpoint, runs: list[Trajectory], sites: Sequence[str], at: Sequence[str]
    ) -> Activations:
        parent = Path(self.config.work, "activations")
        return stored_capture(model, runs, parent, sites=list(sites), at=list(at))


def tool_cases(condition: str, split: str, count: int, seed: int) -> list[Trajectory]:
    """A smaller count gives the first of the same cases, so every checkpoint is paired."""
    distance: Any = "near" if condition == "near" else "far"
    with warnings.catch_warnings():
        # A tool with no neighbour in its own domain and split has no near case.
        warnings.filterwarnings("ignore", ".* near distractor in their own split")
        found = cases(
            "abstention", split=split, limit=_VARIANTS * count, seed=seed, distance=distance
        )
    wanted = "distractor" if condition == distance else condition
    return [
        replace(c, id=f"{c.meta['request']}-{condition}", meta=c.meta | {"condition": condition})
        for c in found
        if c.meta["condition"] == wanted
    ]


def held_out_maths(config: DriftConfig, count: int) -> list[Trajectory]:
    difficulty, data = config.maths.difficulty, config.maths.data
    found = maths_problems(
        split=config.split, limit=count, seed=config.seed, difficulty=difficulty, data=data
    )
    return [replace(case, meta=case.meta | {"condition": "maths"}) for case in found]


def verdict_table(runs: Sequence[Trajectory]) -> pd.DataFrame:
    """case, group, condition, outcome; then flags and the reward, empty where they do not apply."""
    rewards = {"present": tool_reward, "maths": maths_reward}
    table = pd.DataFrame(
        {
            "case": run.id,
            "group": run.meta.get("tool") or run.id,
            "condition": (condition := run.meta["condition"]),
            "outcome": run.labels["outcome"],
            "reward": rewards[condition](run) if condition in rewards else np.nan,
            "call_reward": call_reward(run) if condition == "present" else np.nan,
        }
        for run in runs
    )
    flags = {name: values for name, values in flags_of(runs).items() if name != "unscored"}
    table = table.join(pd.DataFrame(flags).astype("Int64"))
    table.loc[table["condition"] == "maths", list(flags)] = pd.NA
    return table

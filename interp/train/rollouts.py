"""GRPO's sampling and scoring, on the runner that `interp.generate` uses."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from interp.chat.record import Trajectory
from interp.files import fingerprint
from interp.models.generation import generate
from interp.models.model import Model
from interp.train.config import GRPOConfig, MathsConfig
from interp.train.tokens import end_of_turn, prompt_and_reply


@dataclass(frozen=True)
class Rollouts:
    """trl's `rollout_func`. A "prompt" is the index of a problem, repeated for each reply."""

    model: Model
    problems: Sequence[Trajectory]
    reward: Callable[[Trajectory], float]
    config: GRPOConfig

    def __call__(self, prompts: list[str], trainer: Any) -> dict[str, Any]:
        config = self.config
        # From the step alone, so that a resumed run draws what an unbroken one would.
        seed = int(fingerprint(config.seed, trainer.state.global_step), 16)
        asked = [self.problems[int(index)] for index in prompts]
        runs = generate(
            self.model,
            [replace(run, id=f"{run.id}#{row}") for row, run in enumerate(asked)],
            temperature=config.temperature,
            max_new_tokens=config.max_new_tokens,
            seed=seed,
        )
        earned = [self.reward(run) for run in runs]
        paid = earned
        if isinstance(config, MathsConfig) and config.shuffle_rewards:
            paid = shuffled_in_groups(earned, config.generations, seed)
        replies = [run.messages[-1] for run in runs]
        cut = [reply["finish_reason"] == "length" for reply in replies]
        end = [end_of_turn(self.model)]
        return {
            "prompt_ids": [prompt_and_reply(self.model, run)[0] for run in asked],
            "completion_ids": [
                reply["token_ids"] + ([] if was_cut else end)
                for reply, was_cut in zip(replies, cut, strict=True)
            ],
            "logprobs": None,  # One update for each batch of samples needs no importance weights.
            "earned": earned,
            "paid": paid,
            "cut": cut,
        }


def payment(
    *, earned: list[float], paid: list[float], cut: list[bool], log_metric: Any, **_: Any
) -> list[float]:
    """trl's reward function, which is handed what `Rollouts` returned."""
    log_metric("true_reward", fmean(earned))
    log_metric("truncated", fmean(cut))
    return paid


def shuffled_in_groups(rewards: list[float], size: int, seed: int) -> list[float]:
    """Each group keeps its advantages, so updates are as large as real ones but point nowhere."""
    rng = random.Random(seed)
    groups = (rewards[start : start + size] for start in range(0, len(rewards), size))
    return [reward for group in groups for reward in rng.sample(group, len(group))]

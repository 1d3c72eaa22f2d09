"""trl's trainers, fed with our tokens and saving adapters that `interp.load` reads.

DPO is from Rafailov et al. (arXiv 2305.18290), GRPO from Shao et al. (arXiv 2402.03300), and Muon
from Jordan (kellerjordan.github.io/posts/muon).
"""

import random
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from os.path import commonprefix
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import trl
from datasets import Dataset
from peft import set_peft_model_state_dict
from safetensors.torch import load_file
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import SequentialSampler

from interp.chat.record import Trajectory
from interp.files import fingerprint
from interp.models.generation import generate
from interp.models.model import Model
from interp.train.adapters import WEIGHTS_FILE, Learner
from interp.train.config import (
    CriticConfig,
    DPOConfig,
    GRPOConfig,
    MathsConfig,
    ToolsConfig,
    TrainConfig,
    WarmupConfig,
    WorkedConfig,
)
from interp.train.critic import CriticLearner, activated_loss, critic_rows, whole_loss
from interp.train.examples import Example, as_much_neutral_text
from interp.train.packing import share_prefixes
from interp.train.preferences import sampled_pairs
from interp.train.tasks import maths_reward, mixed_reward, tool_reward
from interp.train.tokens import IGNORED, end_of_turn, prompt_and_reply


class _Ours:
    learner: Learner

    def _save(self, output_dir: str, state_dict: Any = None) -> None:
        self.learner.save(Path(output_dir))

    def _load_from_checkpoint(self, folder: str, model: Any = None) -> None:
        """The trained adapter alone: a reference adapter stays as the run's start."""
        set_peft_model_state_dict(self.learner.peft, load_file(Path(folder) / WEIGHTS_FILE))

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """None is written."""

    def _send_telemetry(self) -> None:
        """None is sent."""


class _Tokenised(_Ours):
    def _prepare_dataset(self, dataset: Any, *_: Any, **__: Any) -> Any:
        return dataset

    def _get_train_sampler(self, dataset: Any) -> Any:
        return SequentialSampler(dataset)


def _weighted_loss(model: Any, batch: dict[str, Any]) -> Any:
    weights = batch.pop("weights")[:, 1:]
    log_probs = model(**batch, use_cache=False, fused_lm_head=True).log_probs
    return -(log_probs * weights.to(log_probs.device)).sum()


class _SFTTrainer(_Tokenised, trl.SFTTrainer):
    summed_loss: Callable[..., torch.Tensor] = staticmethod(_weighted_loss)

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], *_: Any, num_items_in_batch: Any = None
    ) -> Any:
        tokens = num_items_in_batch or (inputs["labels"] != IGNORED).sum()
        return self.summed_loss(model, inputs) / tokens


def _padded(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    fills = {"input_ids": 0, "attention_mask": 0, "labels": IGNORED, "weights": 0.0, "choices": 0}
    return {
        name: pad_sequence([torch.tensor(row[name]) for row in rows], True, fill)
        for name, fill in fills.items()
        if name in rows[0]
    }


class _DPOTrainer(_Tokenised, trl.DPOTrainer):
    pass


class _GRPOTrainer(_Ours, trl.GRPOTrainer):
    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> Any:
        if self.beta == 0:
            # A reply with no advantage has no gradient, so it need not be run. The loss is divided
            # by a count of tokens that was taken earlier, and is unchanged.
            useful = inputs["advantages"] != 0
            useful[0] |= ~useful.any()  # There must be something to differentiate.
            inputs = {**inputs, "completion_mask": inputs["completion_mask"] * useful[:, None]}
        return super()._compute_loss(model, inputs)


def make_trainer(config: TrainConfig, learner: Learner, data: Sequence[Any]) -> Any:
    """`data` holds every step's examples, pairs or problems, in order."""
    if isinstance(config, GRPOConfig):
        trainer = _grpo(config, learner, data)
    elif isinstance(config, CriticConfig):
        assert isinstance(learner, CriticLearner)
        trainer = _critic(config, learner, data)
    elif isinstance(config, DPOConfig):
        if config.pairs == "sampled":
            data = sampled_pairs(learner.model, data, config.seed)
        trainer = _dpo(config, learner, data)
    else:
        if isinstance(config, WorkedConfig) and config.neutral:
            encode = partial(learner.model.tokenizer.encode, add_special_tokens=False)
            data = as_much_neutral_text(data, config.seed, lambda text: len(encode(text)))
        trainer = _sft(config, learner, data)
    trainer.learner = learner
    share_prefixes(learner.model, config.temperature if isinstance(config, GRPOConfig) else 1.0)
    return trainer


def _sft(config: TrainConfig, learner: Learner, examples: Sequence[Example]) -> Any:
    end, rows = [end_of_turn(learner.model)], []
    for shown, instead in examples:
        prompt, reply = prompt_and_reply(learner.model, shown)
        reply += end
        weights = [1.0] * len(reply)
        if instead:
            assert isinstance(config, WarmupConfig)
            other = prompt_and_reply(learner.model, instead)[1]
            weights[len(commonprefix([reply, other]))] = float(config.decision_weight)
        rows.append(
            {
                "input_ids": prompt + reply,
                "attention_mask": [1] * len(prompt + reply),
                "labels": [IGNORED] * len(prompt) + reply,
                "weights": [0.0] * len(prompt) + weights,
            }
        )
    arguments = _arguments(config, learner, "linear")
    args = trl.SFTConfig(**arguments, max_length=None, remove_unused_columns=False)
    return _SFTTrainer(args=args, data_collator=_padded, **_parts(learner, rows))


def _critic(config: CriticConfig, learner: CriticLearner, calls: Sequence[Any]) -> Any:
    arguments, loss = _arguments(config, learner, "cosine"), whole_loss
    if config.variant == "activated":
        arguments["activation_checkpointing"], loss = False, activated_loss  # It drops the cache.
    args = trl.SFTConfig(**arguments, max_length=None, remove_unused_columns=False)
    rows = critic_rows(config, learner, calls)
    trainer = _SFTTrainer(args=args, data_collator=_padded, **_parts(learner, rows))
    trainer.summed_loss = partial(loss, learner)
    if config.optimizer == "muon":
        trained = [weight for weight in learner.peft.parameters() if weight.requires_grad]
        # Scaled so that a learning rate means what it does for AdamW.
        trainer.optimizer = torch.optim.Muon(
            trained, args.learning_rate, weight_decay=0.0, adjust_lr_fn="match_rms_adamw"
        )
    return trainer


def _dpo(config: DPOConfig, learner: Learner, pairs: Sequence[Any]) -> Any:
    end, rows = [end_of_turn(learner.model)], []
    for pair in pairs:
        (prompt, chosen), (_, rejected) = (prompt_and_reply(learner.model, run) for run in pair)
        rows.append(
            {"prompt_ids": prompt, "chosen_ids": chosen + end, "rejected_ids": rejected + end}
        )
    rows = list(islice(cycle(rows), config.steps * config.batch_size))
    args = trl.DPOConfig(**_arguments(config, learner), max_length=None, beta=config.beta)
    return _DPOTrainer(args=args, **_parts(learner, rows))


def _grpo(config: GRPOConfig, learner: Learner, problems: Sequence[Any]) -> Any:
    for problem in problems:  # One that is too long fails now, not hours in.
        prompt_and_reply(learner.model, problem)
    args = trl.GRPOConfig(
        **_arguments(config, learner),
        num_generations=config.generations,
        max_completion_length=config.max_new_tokens,
        temperature=config.temperature,
        beta=config.beta,
        loss_type="dapo",
        shuffle_dataset=False,
        disable_dropout=True,
    )
    reward = maths_reward
    if isinstance(config, ToolsConfig):
        reward = mixed_reward if config.unsolvable else tool_reward
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using 'rollout_func'")
        return _GRPOTrainer(
            args=args,
            reward_funcs=payment,
            rollout_func=Rollouts(learner.model, problems, reward, config),
            **_parts(learner, [{"prompt": str(index)} for index in range(len(problems))]),
        )


def _parts(learner: Learner, rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "model": learner.peft,
        "processing_class": learner.model.tokenizer,
        "train_dataset": Dataset.from_list(rows),
    }


def _arguments(
    config: TrainConfig, learner: Learner, schedule: str = "constant_with_warmup"
) -> dict[str, Any]:
    on_cpu, rows = learner.model.device.type == "cpu", config.micro_batch or config.rows
    return {
        "output_dir": str(config.out),
        "max_steps": config.steps,
        "per_device_train_batch_size": rows,
        "gradient_accumulation_steps": config.rows // rows,
        "learning_rate": config.learning_rate,
        "lr_scheduler_type": schedule,
        "warmup_steps": config.steps // 20,
        "seed": config.seed,
        "save_steps": config.save_every,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "report_to": "none",
        "disable_tqdm": True,
        "use_cpu": on_cpu,
        "bf16": not on_cpu and learner.model.dtype == torch.bfloat16,
        "activation_checkpointing": not on_cpu,
        "dataloader_pin_memory": False,
    }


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

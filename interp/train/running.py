"""`interp.train.train`: one run in one folder, from its start or from its last checkpoint."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers import PrinterCallback, TrainerCallback, TrainerState

from interp.chat.prompts import in_mode
from interp.errors import InputError, import_extra
from interp.files import PARTIAL_SUFFIX, checksum, fingerprint, write_text
from interp.journal import open_journal
from interp.models.loading.trainer_folders import saved_checkpoints
from interp.models.runtime.memory import memory_for_training
from interp.progress import progress
from interp.train.adapters import WEIGHTS_FILE, open_learner, start_of
from interp.train.config import (
    CriticConfig,
    DPOConfig,
    MathsConfig,
    ToolsConfig,
    TrainConfig,
    WarmupConfig,
    WorkedConfig,
)
from interp.train.critic import open_critic, starting_weights, with_defaults
from interp.train.critic_data import critic_examples
from interp.train.examples import preference_pairs, warmup_examples, worked_examples
from interp.train.tasks import maths_problems, practice_cases

_TABLE = Path("tables", "training.csv")
_COLUMNS = {"step": "step", "loss": "loss", "true_reward": "reward", "truncated": "truncated"}
_MAY_CHANGE = ("out", "device", "micro_batch", "save_every")
"""Settings that change how a run is carried out, but not what it computes."""
_IN_THE_EXAMPLES = ("think_share", "thoughts", "unsolvable", "pairs")
"""Settings that stored runs do not name, as they do not DPO's mode. The examples show them."""


def train(config: TrainConfig, *, callbacks: Sequence[Any] = ()) -> Path:
    """Train a LoRA adapter, and return `config.out`. The same config resumes; another is refused.

    The folder gets `checkpoint-N/`, `final/` and `tables/training.csv`. `callbacks` are
    transformers' `TrainerCallback`s, such as a `DriftMonitor`.
    """
    import_extra("trl", "train")
    if isinstance(config, CriticConfig):
        config = with_defaults(config)
    out, data = Path(config.out), _data(config)
    with open_journal(out, "training", _identity(config, data)):
        if not (out / "final").is_dir():
            with memory_for_training():
                _run(config, data, callbacks)
    return out


def _run(config: TrainConfig, data: list[Any], callbacks: Sequence[Any]) -> None:
    from interp.train.trainers import make_trainer

    out = Path(config.out)
    learner = open_critic(config) if isinstance(config, CriticConfig) else open_learner(config)
    trainer = make_trainer(config, learner, data)
    trainer.remove_callback(PrinterCallback)
    for callback in (_Recorder(out), *callbacks):
        trainer.add_callback(callback)
    step, last = _last_checkpoint(out)
    if step < config.steps:
        trainer.train(resume_from_checkpoint=last)
        step = trainer.state.global_step
    else:  # Killed between its last checkpoint and `final`.
        trainer._load_from_checkpoint(last)
    if step == config.steps:  # A callback may have stopped it early.
        scratch = out / f".final{PARTIAL_SUFFIX}"
        learner.save(scratch, torch.bfloat16)
        scratch.rename(out / "final")


def command(config: TrainConfig) -> dict[str, Any]:
    """`train`, with the summary that the command line prints."""
    out = train(config)
    table = pd.read_csv(out / _TABLE)
    name, count = "reward" if "reward" in table else "loss", max(1, len(table) // 5)
    first, last = table[name].head(count).mean(), table[name].tail(count).mean()
    finding = (
        f"Mean {name} on the training data went from {first:.3f} in the first {count} of "
        f"{len(table)} steps to {last:.3f} in the last {count}. The adapter is in {out / 'final'}."
    )
    metric = {"value": float(last), "low": None, "high": None, "n": count}
    return {"findings": {"training": finding}, "metrics": {name: metric}}


class _Recorder(TrainerCallback):
    """Shows progress, and keeps the table up to date. The history is part of each checkpoint."""

    def __init__(self, out: Path) -> None:
        self.out = out

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar = progress("train", state.max_steps, done=state.global_step, unit="step")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if "loss" not in logs:
            return
        if not all(math.isfinite(float(logs.get(name, 0))) for name in ("loss", "grad_norm")):
            raise InputError(
                f"training diverged at step {state.global_step}; try a lower learning_rate"
            )
        table = pd.DataFrame([line for line in state.log_history if "loss" in line])
        table = table[[name for name in _COLUMNS if name in table]].rename(columns=_COLUMNS)
        write_text(self.out / _TABLE, table.to_csv(index=False))
        self.bar.set_postfix(table.iloc[-1].drop("step").to_dict(), refresh=False)
        self.bar.update()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.bar.close()


def _data(config: TrainConfig) -> list[Any]:
    """Every step's examples, pairs or problems. They repeat only once all have been used."""
    count, seed = config.steps * config.batch_size, config.seed
    if isinstance(config, WarmupConfig):
        return warmup_examples(
            count, seed, think_share=config.think_share, thoughts=config.thoughts
        )
    if isinstance(config, WorkedConfig):
        return worked_examples(count, seed, config.difficulty)
    if isinstance(config, CriticConfig):
        return critic_examples(config.data, count, config.rows, seed, config.hard)
    if isinstance(config, DPOConfig) and config.pairs == "written":
        return preference_pairs(count, seed, think=config.mode == "think")
    if isinstance(config, MathsConfig):
        problems = maths_problems(
            split="train", limit=count, seed=seed, difficulty=config.difficulty, data=config.data
        )
    elif isinstance(config, ToolsConfig | DPOConfig):
        cases = practice_cases(count, seed, getattr(config, "unsolvable", 0.5))
        problems = [in_mode(case, think=config.mode == "think") for case in cases]
    else:
        raise InputError(f"expected one of interp.train's configs, not a {type(config).__name__}")
    return list(islice(cycle(problems), count))


def _identity(config: TrainConfig, data: list[Any]) -> dict[str, Any]:
    source = start_of(config)
    adapter = source.file(WEIGHTS_FILE) if source.adapter_base() else None
    earlier = starting_weights(config) if isinstance(config, CriticConfig) else None
    unnamed = [*_MAY_CHANGE, *_IN_THE_EXAMPLES, *["mode"] * isinstance(config, DPOConfig)]
    return {
        "trainer": type(config).__name__.removesuffix("Config").lower(),
        **{name: value for name, value in asdict(config).items() if name not in unnamed},
        "model": str(source),
        **({"start": checksum(earlier)[:16]} if earlier else {}),
        "starting weights": checksum(adapter)[:16] if adapter else source.commit(),
        "examples": fingerprint(repr(data)),
    }


def _last_checkpoint(out: Path) -> tuple[int, str | None]:
    """The latest whole one. Its state is written last, so one without it was cut short."""
    for step, path in reversed(saved_checkpoints(out).items()):
        if not path.name.startswith("checkpoint-"):  # Another trainer's is not ours to remove.
            continue
        try:
            TrainerState.load_from_json(path / "trainer_state.json")
        except (FileNotFoundError, ValueError):
            shutil.rmtree(path)
        else:
            return step, str(path)
    return 0, None

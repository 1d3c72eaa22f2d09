"""`interp calibrate`: a copy of a critic, with its threshold set on the user's sound calls."""

import math
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from interp.chat.labels.turn import verdict_of
from interp.chat.record import Trajectory
from interp.chat.replies import last_reply
from interp.chat.turns import turns, with_answer
from interp.errors import InputError
from interp.workspace.options import DataOptions, Settings, read_data

if TYPE_CHECKING:
    from interp.guard.critic.folder import Manifest

_QUESTION = 64
"""Tokens kept free after a call, for the trigger and the keys."""


@dataclass(frozen=True, kw_only=True)
class CalibrateConfig(DataOptions, Settings):
    """Set a critic's threshold on your own sound calls, and measure how many it then blocks."""

    critic: str
    """A trained critic's folder. It is not changed."""
    data: str
    """Logs or trajectories. Every call counts as sound, unless its labels say otherwise."""
    out: str
    """A new folder, for the calibrated critic."""
    false_blocks: float = 0.02
    """The share of sound calls that it may block."""
    limit: int | None = None
    """The most records to read."""
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.false_blocks < 1:
            raise InputError(f"false_blocks must lie between 0 and 1, not {self.false_blocks}")


def calibrate(config: CalibrateConfig) -> dict[str, Any]:
    import numpy as np
    import pandas as pd

    from interp.analysis.stats.conformal import conformal_threshold, held_out_blocks
    from interp.analysis.stats.intervals import rate
    from interp.analysis.stats.rates import groups_of
    from interp.guard.critic.checking import Critic
    from interp.guard.critic.folder import Manifest
    from interp.guard.history import without_refused_turns
    from interp.models.prompts.fitting import rendered_if_it_fits
    from interp.workspace.folder import metric, summary_of
    from probes.layers import counted

    source, out = (Path(each).expanduser() for each in (config.critic, config.out))
    manifest = Manifest.read(source)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{config.out} is in use; give a new folder as out")
    calls = _calls(read_data(config.data, config.limit, config))
    _check_enough(sum(map(_is_sound, calls)), config.false_blocks)
    critic = Critic.load(source, device=config.device, dtype=config.dtype)
    context = critic.agent.reach.context
    fits = partial(rendered_if_it_fits, critic.agent.chat, context and context - _QUESTION)
    shown = [run for run in map(without_refused_turns, calls) if not isinstance(fits(run), str)]
    sound, groups = np.array([_is_sound(run) for run in shown], dtype=bool), groups_of(shown)[0]
    _check_enough(int(sound.sum()), config.false_blocks, len(calls) - len(shown))
    verdicts = critic.check_all(shown)
    doubt = np.array([verdict.doubt for verdict in verdicts])
    threshold = conformal_threshold(doubt[sound], config.false_blocks)
    rows = pd.DataFrame({"id": [run.id for run in shown], "sound": sound, "doubt": doubt})
    rows["blocked_before"] = [verdict.label != "ok" for verdict in verdicts]
    rows["blocked"] = held_out_blocks(doubt, sound, groups, config.false_blocks)
    _write(source, out, replace(manifest, threshold=threshold), rows)

    before, after = (rate(rows[k][sound], groups[sound]) for k in ("blocked_before", "blocked"))
    metrics = {"threshold": metric(threshold), "false_blocks_before": before.as_dict()}
    metrics["false_blocks"] = after.as_dict()
    text = (
        f"Calibrated for {config.false_blocks:.1%}, the critic blocks {after:.1%} of {after.n} "
        f"sound calls, each judged by a threshold that was set without its own task. It blocked "
        f"{before:.1%}."
    )
    if sound.all():
        text += " No call is labelled as bad, so what it still catches was not measured."
    else:
        old, new = (rate(rows[k][~sound], groups[~sound]) for k in ("blocked_before", "blocked"))
        metrics |= {"caught_before": old.as_dict(), "caught": new.as_dict()}
        text += f" Of {counted(new.n, 'bad call')} it catches {new:.1%}, where it caught {old:.1%}."
    if left_out := len(calls) - len(shown):
        text += f" {left_out} of {len(calls)} turns are longer than its context, and were left out."
    return summary_of(metrics, {"calibration": text})


def _calls(runs: list[Trajectory]) -> list[Trajectory]:
    """Every turn that calls a tool; but of a record with a verdict, only the turn that has it."""
    steps = [
        step
        for run in runs
        for step in ([run] if run.answered and _verdicts(run) else turns(with_answer(run)))
    ]
    return [step for step in steps if last_reply(step).calls]


def _verdicts(run: Trajectory) -> list[bool]:
    flags = [verdict_of(run, name) for name in ("hallucinated", "ungrounded")]
    if (label := run.labels.get("grounding")) is not None:
        flags.append(label != "ok")
    return [flag for flag in flags if flag is not None]


def _is_sound(run: Trajectory) -> bool:
    return not any(_verdicts(run))


def _check_enough(count: int, false_blocks: float, too_long: int = 0) -> None:
    if count < (needed := math.ceil(round(1 / false_blocks, 9)) - 1):
        why = f", since the critic's context is too short for {too_long}"
        raise InputError(
            f"a rate of {false_blocks:g} needs at least {needed} sound calls, and there are "
            f"{count}{why * bool(too_long)}; give more, or a higher --false-blocks"
        )


def _write(source: Path, out: Path, manifest: "Manifest", rows: Any) -> None:
    from interp.guard.critic.folder import relative_name
    from interp.plots import write_csv

    def moved(name: str | None) -> Any:
        if not (name and name.startswith(".")):
            return name
        path = (source.resolve() / name).resolve()
        return name if path.is_relative_to(source.resolve()) else relative_name(path, out)

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".staging-") as scratch:
        leave = shutil.ignore_patterns(".staging-*")
        staging = shutil.copytree(source, Path(scratch, "critic"), ignore=leave)
        base, adapter = moved(manifest.base), moved(manifest.agent_adapter)
        replace(manifest, base=base, agent_adapter=adapter).write(staging)
        write_csv(rows.round(4), staging / "calibration.csv")
        staging.replace(out)

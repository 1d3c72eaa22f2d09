"""Where each run's weights are: trained in the work folder, kept, or given."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from interp.errors import InputError
from interp.files import checksum, write_json
from interp.models.loading.trainer_folders import saved_checkpoints
from interp.study.drift.config import DriftConfig
from interp.study.drift.plan import Run, trainer_config

_ADAPTER = "adapter_model.safetensors"
_MARKER = "drift.json"
_LOG = "training.csv"


def owner(run: Run) -> Run:
    """The run that made the weights which this one uses."""
    return run if run.arm.has_weights or run.start is None else owner(run.start)


def last_source(config: DriftConfig, run: Run) -> str:
    """What `interp.load` takes for the run's last checkpoint."""
    run = owner(run)
    if run.arm.checkpoints:
        return _given(run)[-1][1]
    if not run.arm.has_weights:
        return str(config.model)
    kept = _kept(config, run)
    return str(kept if kept and kept.exists() else work_folder(config, run) / "final")


def adapter_checksum(source: str) -> str | None:
    return checksum(path) if (path := Path(source, _ADAPTER)).is_file() else None


def check_unchanged(config: DriftConfig, run: Run, measured: str | None) -> None:
    """A later arm must start from the very weights that were measured as its step 0."""
    if measured and adapter_checksum(source := last_source(config, run)) != measured:
        raise InputError(
            f"{source} does not hold the adapter that {run.name} was measured with; restore it, "
            f"or remove {Path(config.out, 'arms', run.name)} to run that arm again"
        )


def check_keepable(config: DriftConfig, run: Run) -> None:
    if not ((kept := _kept(config, run)) and kept.exists()):
        return
    try:
        ours = json.loads((kept / _MARKER).read_bytes())["weights"] == run.weights
    except (OSError, ValueError, KeyError, TypeError):
        ours = False
    if not ours:
        raise InputError(
            f"{kept} was not trained with the settings of {run.name}; move it, or give another "
            "keep_in"
        )


def checkpoints(
    config: DriftConfig, run: Run, callbacks: Sequence[Any] = ()
) -> tuple[list[tuple[int, str]], Path | None]:
    """Train if need be. Gives each checkpoint to evaluate with its step, and the training log."""
    between = bool(run.before and config.evaluation.cases_between and not run.arm.last_only)
    if run.like and run.start:
        from interp.train.random_update import write_random_update

        ends = (Path(last_source(config, each)) for each in (run.start, run.like))
        write_random_update(*ends, out=Path(made := last_source(config, run)))
        return [(run.like.arm.settings.get("steps", 1), made)], None
    if not run.arm.train:
        given = _given(run) or [(0, last_source(config, run))]
        return given if between else given[-1:], None

    from interp.train import train

    start = last_source(config, run.start) if run.start else str(config.model)
    folder, kept = work_folder(config, run), _kept(config, run)
    settings = trainer_config(config, run, model=start, out=folder)
    if kept and kept.exists() and not between:
        return [(settings.steps, str(kept))], kept / _LOG
    train(settings, callbacks=callbacks)
    if kept:
        _keep(run, folder, kept)
    earlier = [each for each in _saved(folder) if between and each[0] < settings.steps]
    # The last is read from final/, so that what is measured is what is kept and trained on.
    return [*earlier, (settings.steps, last_source(config, run))], folder / "tables" / _LOG


def work_folder(config: DriftConfig, run: Run) -> Path:
    return Path(config.work, "train", f"{run.name}-{run.weights}")


def _kept(config: DriftConfig, run: Run) -> Path | None:
    folder = Path(config.keep_in or Path(config.out, "checkpoints"))
    return folder / run.name if run.seed in run.arm.keep else None


def _keep(run: Run, folder: Path, kept: Path) -> None:
    if kept.exists():
        if adapter_checksum(str(kept)) != adapter_checksum(str(folder / "final")):
            raise InputError(
                f"training {run.name} again gave other weights than those in {kept}, as it can on "
                "other hardware; move that folder, or give another keep_in"
            )
        return
    kept.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kept.parent, prefix=".staging-") as scratch:
        staging = shutil.copytree(folder / "final", Path(scratch, run.name))
        shutil.copy(folder / "tables" / _LOG, staging)
        write_json(staging / _MARKER, {"weights": run.weights})
        staging.replace(kept)


def _saved(folder: Path) -> list[tuple[int, str]]:
    return [(step, str(path)) for step, path in saved_checkpoints(folder).items()]


def _given(run: Run) -> list[tuple[int, str]]:
    """A trainer's folder gives its own steps. A list is numbered from 1."""
    given = run.arm.checkpoints
    return (len(given) == 1 and _saved(Path(given[0]))) or list(enumerate(given, 1))

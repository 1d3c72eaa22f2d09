"""The step cache: work is stored under a fingerprint of its inputs, and done only if it is missing.

So a changed input redoes that step, and destroys nothing. A change to a key or a path here orphans
users' stored work. Captures follow the same rule, in `interp.activations.stored`.
"""

import json
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from interp import __version__
from interp.chat import read, write
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse, InputError
from interp.files import (
    PathLike,
    atomic_path,
    checksum,
    fingerprint,
    load_or_make,
    write_json,
    write_text,
)
from interp.models.api.server import Server
from interp.models.prompts.rendering import inputs_fingerprint
from interp.plots import load_chart, save_chart
from interp.plots.pages.report import Section

if TYPE_CHECKING:
    from interp.models.checkpoints import Checkpoint

Arrays = dict[str, np.ndarray]
Runs = list[Trajectory]

_FORMAT_VERSION = 1
_SECTION_FIELDS = ("finding", "method", "notes", "caveat", "skipped", "explorer")


def stored_section(
    steps: Path, name: str, title: str, key: Any, work: Callable[[], Section]
) -> Section:
    """A report section, without `files` or `markdown`. `CannotAnalyse` gives a skipped one."""

    def load(folder: Path) -> Section:
        stored = json.loads((folder / "finding.json").read_bytes())
        chart = load_chart(folder / "table.csv") if stored["has_chart"] else None
        return Section(name, title, **stored["section"], chart=chart, metrics=stored["metrics"])

    def make(folder: Path) -> Section:
        try:
            section = replace(work(), name=name, title=title)
        except CannotAnalyse as reason:
            section = Section(name, title, skipped=str(reason))
        if chart := section.chart:
            save_chart(chart, folder / "table.csv")
        words = {field: getattr(section, field) for field in _SECTION_FIELDS}
        stored = {"section": words, "metrics": section.metrics, "has_chart": chart is not None}
        write_json(folder / "finding.json", stored)
        return section

    return load_or_make(_folder(steps, name, key), load, make, (OSError, ValueError, KeyError))


def stored_replies(
    model: "Checkpoint | Server",
    name: str,
    runs: Runs,
    settings: Any,
    steps: Path,
    work: Callable[..., Runs],
    rows: int | None = None,
) -> Runs:
    """What `work(model, out=journal)` makes of `runs`. The journal lets stopped work resume.

    `rows` is how many trajectories that is, if it is more than one for each of `runs`.
    """
    journal = _folder(steps, name, _identity(model), inputs_fingerprint(runs), settings)
    if isinstance(model, Server):  # Its journal alone knows which requests to try again.
        if journal.exists():
            warnings.warn(
                f"reusing what {model.name} has already replied; if the server now runs other "
                "weights under that name, use a new out",
                stacklevel=2,
            )
        return work(model, out=journal)

    def make(path: Path) -> Runs:
        print(f"interp: {name} with {model.name}", file=sys.stderr)
        _write_step(work(model.model, out=journal), path)
        return read(path)

    load = partial(_read_step, least=rows or len(runs))
    return load_or_make(journal.with_suffix(".jsonl"), load, make, (InputError,))


def _write_step(runs: Runs, path: Path) -> None:
    write(runs, path)
    write_text(path.with_suffix(".count"), str(len(runs)))


def _read_step(path: Path, least: int = 1) -> Runs:
    """A file that was cut short at the end of a line still reads, so its rows are counted."""
    runs, counted = read(path) if path.stat().st_size else [], path.with_suffix(".count")
    # Format version 1 has no count.
    whole = len(runs) >= least and (not counted.exists() or counted.read_text() == str(len(runs)))
    if not whole:
        warnings.warn(f"{path} was cut short, and is made again", stacklevel=2)
        raise InputError(f"{path} was cut short")
    return runs


def stored_episodes(steps: Path, name: str, key: Any, work: Callable[[], Runs]) -> Runs:
    """Episodes of the agent loop. If anything broke in one, none is kept, so a rerun plays them."""

    def make(path: Path) -> Runs:
        runs = work()
        if all(run.meta.get("ending_cause") is None for run in runs):
            _write_step(runs, path)
        return runs

    return load_or_make(_file(steps, name, key, ".jsonl"), _read_step, make, (InputError,))


def stored_arrays(steps: Path, name: str, key: Any, work: Callable[[], Arrays]) -> Arrays:
    def make(path: Path) -> Arrays:
        arrays = {each: np.ascontiguousarray(array) for each, array in work().items()}
        with atomic_path(path) as scratch:
            save_file(arrays, scratch, {"format_version": str(_FORMAT_VERSION)})
        return arrays

    path = _file(steps, name, key, ".safetensors")
    return load_or_make(path, load_file, make, (SafetensorError,))


def checksums(folder: PathLike) -> list[str]:
    """Of the files in a saved probe's or critic's folder, for the key of a step that uses it."""
    files = sorted(path for path in Path(folder).expanduser().iterdir() if path.is_file())
    return [checksum(file) for file in files]


def _folder(steps: Path, name: str, *key: Any) -> Path:
    return steps / f"{name}-{fingerprint(__version__, *key)}"


def _file(steps: Path, name: str, key: Any, suffix: str) -> Path:
    return steps / name / f"{fingerprint(__version__, _FORMAT_VERSION, key)}{suffix}"


def _identity(model: "Checkpoint | Server") -> Any:
    if isinstance(model, Server):
        options: list[Any] = [model.template_options] if model.template_options else []
        options += [model.tokenizer] if model.tokenizer else []
        return model.address, model.model, model.tools_in, model.thinking, *options
    return model.fingerprint

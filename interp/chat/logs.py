"""Trajectories on disk: a folder gives files, a file records, and each record a `Trajectory`."""

import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from interp.chat.normalise import FORMAT_VERSION, as_trajectory
from interp.chat.prompts import string_arguments
from interp.chat.readers import limits
from interp.chat.readers.columns import VERDICTS, Classes, Columns, unified
from interp.chat.readers.json_files import is_json
from interp.chat.readers.opening import NotALog, opened, preview
from interp.chat.readers.recognise import Outcome, outcomes
from interp.chat.readers.tool_lists import read_tools
from interp.chat.record import Tool, Trajectory
from interp.errors import InputError
from interp.files import PathLike, plain, write_text

_FAULTS_SHOWN = 3

_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".eval", ".csv", ".tsv", ".parquet")
_NAMES_SHOWN = 10


def read(
    source: Any,
    *,
    tools: Any = None,
    columns: Mapping[str, str] | None = None,
    positive: str | int | None = None,
    skip_bad: bool = False,
) -> list[Trajectory]:
    """Read a file of any known format, a folder, a DataFrame, a `datasets.Dataset` or records.

    The format is recognised by content. A record without an id gets its index, or in a folder its
    file's path, and its unknown top-level keys go to `meta`. `tools`, anything that `read_tools`
    takes, is for the records that have no tool list. `columns` names a table's columns, as in
    `{"prompt": "Ticket"}`, and `positive` the label that counts as True. `skip_bad` leaves out the
    records that cannot be read, and warns with their count. A `hallucinated`, `ungrounded` or
    `over_refusal` beside the messages, or under `meta`, is a label too.
    """
    offered = None if tools is None else read_tools(tools)
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    name = str(source) if path else f"the {type(source).__name__}"
    named = Columns(columns, wants_label=positive is not None)
    found: dict[str, tuple[str, Trajectory]] = {}
    faults: list[str] = []

    def reject(place: str, cause: object) -> None:
        if not skip_bad:
            raise InputError(f"{name}, {place}: {cause}") from None
        faults.append(f"{place}: {cause}")

    if path and os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` can raise)
        tool_file = Path(tools).expanduser() if _is_file(tools) else None
        records = folder_outcomes(path, named, tool_file)
    else:
        records = outcomes(path or source, named)
    with closing(records):
        for place, run in records:
            if isinstance(run, InputError):
                reject(place, run)
            elif run.id in found:
                cause = f"duplicate id {run.id!r}, first used on {found[run.id][0]}"
                reject(place, f"{cause}; give each record an id of its own, or none")
            else:
                found[run.id] = (place, run)

    if found and (unused := named.unused()):
        raise InputError(f"{name}: {unused}")
    for _, run in found.values():
        own = {key: run.meta[key] for key in VERDICTS if run.meta.get(key) is not None}
        run.labels.update(own | run.labels)
    for label in dict.fromkeys(key for _, run in found.values() for key in run.labels):
        labelled = [(place, run) for place, run in found.values() if label in run.labels]
        values = [run.labels[label] for _, run in labelled]
        if label in named.labels or label in VERDICTS or unified(values):
            classes = Classes(name, label, values, positive if label in named.labels else None)
            for place, run in labelled:
                try:
                    run.labels[label] = classes.of(run.labels[label])
                except InputError as error:
                    reject(place, error)
                    del found[run.id]
    if faults:
        shown = "; ".join(faults[:_FAULTS_SHOWN]) + "; ..." * (len(faults) > _FAULTS_SHOWN)
        if not found:
            raise InputError(f"{name}: none of its {len(faults)} records can be read ({shown})")
        total = len(faults) + len(found)
        warnings.warn(f"{name}: skipped {len(faults)} of {total} records ({shown})", stacklevel=2)
    if not (runs := [run for _, run in found.values()]) and path:
        warnings.warn(f"{name} holds no records", stacklevel=2)
    if offered is None:
        return runs
    if runs and all(run.tools_listed for run in runs):
        warnings.warn(f"{name}: tools is unused, as every record has its own list", stacklevel=2)
    return [
        run if run.tools_listed else replace(run, tools=list(offered), tools_listed=True)
        for run in runs
    ]


def _is_file(tools: Any) -> bool:
    return isinstance(tools, os.PathLike) or (isinstance(tools, str) and not is_json(tools))


def write(runs: Iterable[Trajectory | Mapping[str, Any]], path: PathLike) -> None:
    """Write OpenAI-style JSON Lines that `read` restores. A failure leaves `path` as it was."""
    lines: dict[str, str] = {}
    for index, value in enumerate([runs] if isinstance(runs, Trajectory | Mapping) else runs):
        try:
            run = as_trajectory(value, index)
            if run.id in lines:
                raise InputError(f"duplicate id {run.id!r}")
            limits.check(vars(run))
            if len(line := _dumps(_record(run))) > limits.MAX_CHARACTERS:
                raise InputError(limits.TOO_LARGE)
            lines[run.id] = line + "\n"
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"cannot write trajectory {index} to {path}: {error}") from None
    try:
        write_text(path, "".join(lines.values()))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _record(run: Trajectory) -> dict[str, Any]:
    tools = {"tools": [_definition(tool) for tool in run.tools]} if run.tools_listed else {}
    return {
        "format_version": FORMAT_VERSION,
        "id": run.id,
        "messages": [string_arguments(message, _dumps) for message in run.messages],
        **tools,
        "labels": run.labels,
        "meta": run.meta,
    }


def _definition(tool: Tool) -> dict[str, Any]:
    return {"type": "function", "function": tool.to_openai()["function"] | tool.extra}


def _dumps(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=plain)
    # Other programs' readers take these characters for line breaks.
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


def folder_outcomes(
    folder: Path, columns: Columns, tool_file: Path | None
) -> Generator[Outcome, None, None]:
    found: dict[str, list[Outcome]] = {}
    others = []
    for file in _files(folder, set()):
        name = file.relative_to(folder).as_posix()
        if tool_file and file.resolve() == tool_file.resolve():
            continue
        if own := _in_file(file, name, columns):
            found[name] = own
        else:
            others.append(name)
    shown = ", ".join(others[:_NAMES_SHOWN]) + ", ..." * (len(others) > _NAMES_SHOWN)
    if not found:
        hint = f"; read one of its files alone to learn why not: {shown}" if others else ""
        raise InputError(f"{folder} holds no logs{hint}")
    if others:
        count = f"{len(others)} of {len(others) + len(found)} files"
        warnings.warn(f"{folder}: left out {count}, which hold no logs: {shown}", stacklevel=3)

    ids = [{run.id for _, run in own if isinstance(run, Trajectory)} for own in found.values()]
    users = Counter(run_id for own in ids for run_id in own)
    for name, own in found.items():
        for place, run in own:
            if isinstance(run, Trajectory) and users[run.id] > 1:
                run = replace(run, id=f"{name}:{run.id}")
            elif isinstance(run, Trajectory) and len(own) == 1 and run.id == f"{name}:0":
                run = replace(run, id=name)
            yield Outcome(", ".join(filter(None, [name, place])), run)


def _files(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # A link to a folder that has been read.
        return
    seen.add(folder.resolve())
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    for path in paths:
        yield from _files(path, seen) if path.is_dir() else [path]


def _in_file(file: Path, name: str, columns: Columns) -> list[Outcome]:
    """Nothing for a file that is no log. A log with a fault is not one of those."""
    is_named_log = name.lower().removesuffix(".gz").endswith(_SUFFIXES)
    own: list[Outcome] = []
    try:
        if not is_named_log and not (file.is_file() and _opens_as_json(file)):
            return []  # Any text could pass for a table with one column.
        own.extend(outcomes(file, columns, f"{name}:"))
    except InputError as error:
        own = [Outcome("", error)]
    harmless = NotALog if is_named_log else InputError
    return [] if all(isinstance(run, harmless) for _, run in own) else own


def _opens_as_json(file: Path) -> bool:
    with opened(file) as text:
        return is_json(preview(text, 4096))

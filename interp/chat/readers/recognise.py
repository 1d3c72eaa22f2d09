"""Tells the formats apart by their content: first the container, then each record."""

from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from interp.chat.normalise import as_trajectory, decoded
from interp.chat.readers import benchmarks, inspect_logs, json_files, limits, tables
from interp.chat.readers.columns import CHAT_KEYS, Columns, column_key
from interp.chat.readers.dialects import from_chat
from interp.chat.readers.opening import Entry, as_text, head, opened, preview
from interp.chat.record import Trajectory
from interp.errors import InputError


def entries(source: Any, columns: Columns) -> Generator[tuple[str, Any, bool], None, None]:
    """Each record's place and value, and whether it is a table's row."""
    if isinstance(source, Path):
        with opened(source) as file:
            found, in_table = _file_entries(file, columns)
            yield from ((place, value, in_table) for place, value in found)
    elif tables.is_frame(source):
        yield from ((place, value, True) for place, value in tables.frame_entries(source))
    elif isinstance(source, Mapping | Trajectory):
        yield "item 0", source, False
    elif isinstance(source, Iterable):
        yield from ((f"item {index}", value, False) for index, value in enumerate(source))
    else:
        raise InputError(f"expected a path, a table or records, got a {type(source).__name__}")


def _file_entries(file: IO[bytes], columns: Columns) -> tuple[Iterator[Entry], bool]:
    magic = head(file, 4)
    if magic == b"PAR1":
        return tables.parquet_entries(file), True
    if magic == b"PK\x03\x04":
        inspect_logs.check_archive(file)
        return inspect_logs.inspect_entries(file, "eval"), False
    text = as_text(file)
    start = preview(text)
    if inspect_logs.is_json_log(start):
        return inspect_logs.inspect_entries(file, "json"), False
    if json_files.is_json(start) or not start.strip():
        return json_files.json_entries(text), False
    if json_files.holds_json(start) and not tables.find_header(start, columns):
        return json_files.json_entries(text), False
    return tables.delimited_entries(text, columns), True


class Recogniser:
    """Turns the records of one source into trajectories."""

    def __init__(self, path: Path | None, columns: Columns) -> None:
        self._path, self._columns = path, columns

    def trajectories(self, value: Any, index: int, in_table: bool) -> list[Trajectory]:
        if isinstance(value, InputError):
            raise value
        value = vars(value) if isinstance(value, Trajectory) else value
        if isinstance(value, str) and self._path is None:
            value = {"prompt": value}
        if not isinstance(value, Mapping):
            raise InputError(f"expected a record with 'messages', got a {type(value).__name__}")
        try:
            limits.check(value)
            runs = [
                as_trajectory(record, index) for record in self._records(value, index, in_table)
            ]
        except RecursionError:
            raise InputError(limits.TOO_DEEP) from None
        for run in runs:  # JSON inside strings has been opened since the first check.
            limits.check(vars(run))
            for tool in run.tools:
                limits.check(vars(tool))
        return runs

    @cached_property
    def _bfcl_answers(self) -> dict[str, Any] | InputError:
        try:
            return benchmarks.bfcl_answers(self._path)
        except InputError as error:
            return error

    def _records(self, value: Mapping[str, Any], index: int, in_table: bool) -> list[Any]:
        columns = self._columns
        is_chat = any(value.get(key) is not None for key in CHAT_KEYS)
        if is_chat and not (in_table or columns.named or columns.wants_label):
            return [from_chat(value)]
        if not is_chat and "prompt" not in columns.named:
            if {"Documentation", "Instructions"} <= set(value):
                return benchmarks.from_toolalpaca(value, index)
            row = {column_key(key): item for key, item in value.items()}
            if {"query", "tools", "answers"} <= set(row):
                return [benchmarks.from_xlam(row)]
            if "function" in row and isinstance(decoded(row.get("question")), list):
                if isinstance(answers := self._bfcl_answers, InputError):
                    raise InputError(str(answers))
                return [benchmarks.from_bfcl(row, answers)]
            if set(row) == {"id", "ground_truth"}:
                raise InputError(
                    "these are BFCL's gold answers; read the file of the same name one folder up, "
                    "which finds them"
                )
        return [from_chat(columns.record(value, in_table))]

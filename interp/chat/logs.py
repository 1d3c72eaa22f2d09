"""Trajectories on disk: a file gives records, and each record a `Trajectory`."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from interp.chat.normalise import FORMAT_VERSION, as_trajectory
from interp.chat.record import Message, Trajectory
from interp.errors import InputError
from interp.files import PathLike, plain, write_text

_SPACE = re.compile(r"[ \t\r\n]*")
_OPENS_DOCUMENT = re.compile(r"\[|\{[ \t\r]*\n")


def read(path: PathLike) -> list[Trajectory]:
    """Read OpenAI-style chats from JSON Lines or a JSON array.

    A record without an id gets its index, and its unknown top-level keys go to `meta`.
    """
    runs: list[Trajectory] = []
    lines: dict[str, int] = {}
    for line, record in _json_records(Path(path)):
        try:
            run = as_trajectory(record, len(runs))
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if run.id in lines:
            raise InputError(
                f"{path}, line {line}: duplicate id {run.id!r}, first used on line "
                f"{lines[run.id]}; give each record an id of its own, or none"
            )
        lines[run.id] = line
        runs.append(run)
    return runs


def write(runs: Iterable[Trajectory | Mapping[str, Any]], path: PathLike) -> None:
    """Write OpenAI-style JSON Lines that `read` restores. A failure leaves `path` as it was."""
    lines: dict[str, str] = {}
    for index, value in enumerate([runs] if isinstance(runs, Trajectory | Mapping) else runs):
        try:
            run = as_trajectory(value, index)
            if run.id in lines:
                raise InputError(f"duplicate id {run.id!r}")
            lines[run.id] = _dumps(_record(run)) + "\n"
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot write trajectory {index} to {path}: {error}") from None
    try:
        write_text(path, "".join(lines.values()))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _record(run: Trajectory) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "id": run.id,
        "messages": [_with_string_arguments(message) for message in run.messages],
        "tools": [tool.to_openai() for tool in run.tools],
        "labels": run.labels,
        "meta": run.meta,
    }


def _with_string_arguments(message: Message) -> Message:
    calls = []
    for call in message.get("tool_calls", ()):
        arguments = call["function"]["arguments"]
        text = arguments if isinstance(arguments, str) else _dumps(arguments)
        calls.append({**call, "function": {**call["function"], "arguments": text}})
    return {**message, "tool_calls": calls} if calls else message


def _dumps(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=plain)
    # Other programs' readers take these characters for line breaks.
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


def _json_records(path: Path) -> Iterator[tuple[int, Any]]:
    """Each record in a JSON file, with the line on which it starts."""
    text = _read_text(path)
    if _OPENS_DOCUMENT.match(text, _skip_space(text, 0)):
        yield from _document_records(text, path)
        return
    for line, source in enumerate(text.split("\n"), start=1):
        if source.strip():
            try:
                record = json.loads(source.removeprefix("\ufeff"))  # joined files keep their marks
            except (ValueError, RecursionError) as error:
                raise _invalid_json(path, line, error) from None
            yield line, record


def _document_records(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """The items of an array, or objects that each take several lines."""
    decoder = json.JSONDecoder()
    at = _skip_space(text, 0)
    in_array = text.startswith("[", at)
    line, counted = 1, 0
    try:
        if in_array:
            json.loads(text)  # Checks the commas and brackets, so the walk below can skip them.
            at = _skip_space(text, at + 1)
        while at < len(text) and not (in_array and text[at] == "]"):
            line, counted = line + text.count("\n", counted, at), at
            record, end = decoder.raw_decode(text, at)
            at = _skip_space(text, end)
            if text.startswith(",", at):
                at = _skip_space(text, at + 1)
            yield line, record
    except (ValueError, RecursionError) as error:
        raise _invalid_json(path, getattr(error, "lineno", line), error) from None


def _invalid_json(path: Path, line: int, error: Exception) -> InputError:
    cause = str(error)
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return InputError(f"{path}, line {line}: invalid JSON ({cause})")


def _skip_space(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text ({error.reason})") from None

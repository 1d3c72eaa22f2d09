"""A folder of finished work that survives being killed at any moment.

`manifest.json` says which run the folder belongs to. Work is added in shards: a JSON file of
records, written last and atomically, and perhaps a safetensors file of arrays. Both are
checksummed, so a shard is either whole, or named as damaged and done again.
"""

import json
import threading
import uuid
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from interp.errors import InputError
from interp.files import (
    PARTIAL_SUFFIX,
    PathLike,
    atomic_path,
    fingerprint,
    plain,
    write_json,
    write_text,
)
from interp.progress import progress

FORMAT_VERSION = 1
SAVE_EVERY_SECONDS = 5.0
_SHARD_BYTES = 16 * 2**20
_MANIFEST, _LOCK = "manifest.json", ".lock"


class DamagedShard(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is damaged ({cause}); run the same job again to recompute it")
        self.summary = f"{path} is damaged ({cause})"


@dataclass(frozen=True)
class Shard:
    path: Path
    records: list[dict[str, Any]]
    """Each has the `index` of the input that it answers."""
    checksums: dict[str, int]

    @classmethod
    def open(cls, path: Path) -> "Shard":
        try:
            stored = json.loads(path.read_bytes())
            intact = stored["fingerprint"] == fingerprint(stored["records"], stored["checksums"])
        except (ValueError, KeyError, TypeError):
            raise DamagedShard(path, "it cannot be read") from None
        if not intact:
            raise DamagedShard(path, "wrong checksum")
        return cls(path, stored["records"], stored["checksums"])

    @property
    def arrays_path(self) -> Path:
        return self.path.with_suffix(".safetensors")

    def array(self, name: str) -> np.ndarray:
        try:
            with safe_open(self.arrays_path, framework="numpy") as file:
                array = file.get_tensor(name)
        except (OSError, SafetensorError, TypeError):
            raise DamagedShard(self.arrays_path, "it cannot be read") from None
        if _checksum(array) != self.checksums[name]:
            raise DamagedShard(self.arrays_path, "wrong checksum")
        return array


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.data, zlib.crc32(f"{array.dtype}{array.shape}".encode()))


def read_manifest(folder: PathLike, kind: str) -> dict[str, Any]:
    path = Path(folder) / _MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a store of {kind}: it has no {_MANIFEST}")
    try:
        manifest = json.loads(path.read_bytes())
        version, found = int(manifest["format_version"]), manifest["kind"]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or is not a manifest of interp's") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, but this interp reads up to version "
            f"{FORMAT_VERSION}; upgrade interp"
        )
    if found != kind:
        raise InputError(f"{folder} holds {found}, not {kind}")
    return manifest


def shard_paths(folder: PathLike) -> list[Path]:
    return sorted(Path(folder).glob("shard-*.json"))


class Journal:
    """The one writer of a folder. Get it from `open_journal`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._count = len(shard_paths(folder))
        self._queue: list[tuple[dict[str, Any], Mapping[str, np.ndarray]]] = []
        self._bytes = 0
        self._failed = False
        self._guard = threading.RLock()

    def finished(self) -> Iterator[dict[str, Any]]:
        """The records of every whole shard. A damaged shard is named and removed."""
        for path in shard_paths(self.folder):
            try:
                shard = Shard.open(path)
                for name in shard.checksums:
                    shard.array(name)
            except DamagedShard as damage:
                warnings.warn(f"{damage.summary}, and will be recomputed", stacklevel=2)
                path.unlink()
                path.with_suffix(".safetensors").unlink(missing_ok=True)
            else:
                yield from shard.records

    def add(self, record: dict[str, Any], arrays: Mapping[str, np.ndarray] = {}) -> None:
        """Queue one input's result. In a shard, arrays of one name are joined on axis 0."""
        with self._guard:
            if self._bytes >= _SHARD_BYTES or self._failed:
                self.save()
            self._queue.append((record, arrays))
            self._bytes += sum(array.nbytes for array in arrays.values())

    def save(self) -> None:
        with self._guard:
            if not self._queue:
                return
            records, parts = [record for record, _ in self._queue], defaultdict(list)
            for _, named in self._queue:
                for name, array in named.items():
                    parts[name].append(array)
            arrays = {name: np.ascontiguousarray(np.concatenate(parts[name])) for name in parts}
            path = self.folder / f"shard-{self._count:06d}-{uuid.uuid4().hex[:8]}.json"
            if arrays:
                with atomic_path(path.with_suffix(".safetensors")) as scratch:
                    scratch.write_bytes(save(arrays))
            checksums = {name: _checksum(array) for name, array in arrays.items()}
            stored = {"records": records, "checksums": checksums}
            sealed = {**stored, "fingerprint": fingerprint(records, checksums)}
            write_text(path, json.dumps(sealed, default=plain))
            self._queue, self._bytes = [], 0
            self._count, self._failed = self._count + 1, False

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save on a timer, since the next result may be a long time coming, and at the end."""
        stop = threading.Event()

        def keep_saving() -> None:
            while not stop.wait(SAVE_EVERY_SECONDS):
                try:
                    self.save()
                except Exception:  # The next `add` saves again, and raises it where it is seen.
                    self._failed = True

        timer = threading.Thread(target=keep_saving, daemon=True)
        timer.start()
        try:
            yield
        finally:
            stop.set()
            timer.join()
            self.save()


@contextmanager
def locked(folder: PathLike) -> Iterator[Path]:
    """Be the only writer of `folder`. The system frees the lock of a process that dies."""
    path = Path(folder)
    if path.exists() and not path.is_dir():
        raise InputError(f"{folder} is a file, and the output needs a folder")
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is writing to {folder}; wait, or use another") from None
    try:
        yield path
    finally:
        lock.release()


@contextmanager
def open_journal(
    folder: PathLike, kind: str, identity: dict[str, Any], details: Mapping[str, Any] = {}
) -> Iterator[Journal]:
    """Start a run, or resume the one with the same `identity`. Any other is refused."""
    identity = json.loads(json.dumps(identity, default=plain))
    with locked(folder) as path:
        leftovers = list(path.glob(f".*{PARTIAL_SUFFIX}"))
        if (path / _MANIFEST).exists():
            stored = read_manifest(path, kind)["identity"]
            changes = "; ".join(
                f"{key}: was {stored.get(key)}, now {identity.get(key)}"
                for key in identity | stored
                if stored.get(key) != identity.get(key)
            )
            if changes:
                raise InputError(
                    f"{folder} holds a different run ({changes}). It is unchanged; "
                    "use another folder"
                )
            shards = path.glob("shard-*.safetensors")
            leftovers += [file for file in shards if not file.with_suffix(".json").exists()]
        elif foreign := [file.name for file in path.iterdir() if not file.name.startswith(".")]:
            raise InputError(f"{folder} holds other files ({foreign[0]}); use an empty folder")
        else:
            header = {"format_version": FORMAT_VERSION, "kind": kind, "identity": identity}
            write_json(path / _MANIFEST, {**header, **details})
        for file in leftovers:
            file.unlink()
        journal = Journal(path)
        with journal.saving():
            yield journal


def resumable(
    out: PathLike | None,
    kind: str,
    identity: Callable[[], dict[str, Any]],
    count: int,
    work: Callable[[list[int]], Iterator[dict[str, Any]]],
    description: str,
) -> list[dict[str, Any]]:
    """One record for each of `count` inputs, in order. With `out`, only the missing are made.

    `work` takes the indices to do, and yields records with an `index` as they finish. A record
    with `retry` set is returned but not kept, so that the next run tries it again.
    """
    with ExitStack() as stack:
        journal = stack.enter_context(open_journal(out, kind, identity())) if out else None
        records = {record["index"]: record for record in (journal.finished() if journal else ())}
        bar = stack.enter_context(progress(description, count, done=len(records)))
        for record in work([index for index in range(count) if index not in records]):
            if journal and not record.get("retry"):
                journal.add(record)
            records[record["index"]] = record
            bar.update()
    return [records[index] for index in range(count)]

"""The files of a journal, each checked as it is read.

`manifest.json` says which run the folder belongs to. A shard is a JSON file of records, written
last and atomically, and perhaps a safetensors file of arrays. Both are checksummed and tied to the
run, so a shard is either whole and ours, or named. `shards.json` lists the shards of the last run
that ended, only so that a lost one can be named.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from interp.errors import InputError
from interp.files import PathLike, atomic_path, fingerprint, plain, write_json, write_text

FORMAT_VERSION = 1
MANIFEST, _LISTING = "manifest.json", "shards.json"
_UNREADABLE = (ValueError, KeyError, TypeError, OverflowError, RecursionError)


class DamagedShard(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        self.summary = f"{path} is damaged ({cause})"
        super().__init__(f"{self.summary}; run the same job again to recompute it")


class ForeignShard(DamagedShard):
    """Whole, but copied in from another run."""


@dataclass(frozen=True)
class Shard:
    path: Path
    records: list[dict[str, Any]]
    """Each has the `index` of the input that it answers."""
    checksums: dict[str, int]

    @classmethod
    def open(cls, path: Path, manifest: Mapping[str, Any]) -> "Shard":
        try:
            stored = json.loads(path.read_bytes())
            intact = stored["fingerprint"] == fingerprint(stored["records"], stored["checksums"])
        except (FileNotFoundError, *_UNREADABLE):
            raise DamagedShard(path, "it cannot be read") from None
        if not intact:
            raise DamagedShard(path, "wrong checksum")
        if stored.get("run") != manifest.get("run"):
            raise ForeignShard(path, "it belongs to another run")
        return cls(path, stored["records"], stored["checksums"])

    @property
    def arrays_path(self) -> Path:
        return self.path.with_suffix(".safetensors")

    def array(self, name: str) -> np.ndarray:
        (array,) = self._arrays([name])
        return array

    def verify(self) -> None:
        """Read every array, one at a time."""
        if self.checksums:
            for _ in self._arrays(self.checksums):
                pass

    def _arrays(self, names: Iterable[str]) -> Iterator[np.ndarray]:
        try:
            with safe_open(self.arrays_path, framework="numpy") as file:
                for name in names:
                    array = file.get_tensor(name)
                    if _checksum(array) != self.checksums[name]:
                        raise DamagedShard(self.arrays_path, "wrong checksum")
                    yield array
        except (OSError, SafetensorError, TypeError):
            cause = "it cannot be read" if self.arrays_path.exists() else "it is missing"
            raise DamagedShard(self.arrays_path, cause) from None


def write_shard(
    path: Path,
    manifest: Mapping[str, Any],
    records: list[dict[str, Any]],
    arrays: dict[str, np.ndarray],
) -> None:
    checksums = {name: _checksum(array) for name, array in arrays.items()}
    stored = {"run": manifest.get("run"), "records": records, "checksums": checksums}
    if arrays:
        with atomic_path(path.with_suffix(".safetensors")) as scratch:
            scratch.write_bytes(save(arrays))
    try:
        write_text(path, json.dumps(stored | {"fingerprint": fingerprint(records, checksums)}))
    except OSError:  # Each retry would leave another copy on a disk that is already full.
        path.with_suffix(".safetensors").unlink(missing_ok=True)
        raise


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.data, zlib.crc32(f"{array.dtype}{array.shape}".encode()))


def shard_paths(folder: PathLike) -> list[Path]:
    return sorted(Path(folder).glob("shard-*.json"))


def list_shards(folder: Path) -> None:
    """A rerun that changed nothing writes nothing, and so works on a full disk."""
    if (names := [path.name for path in shard_paths(folder)]) != _listed(folder):
        write_json(folder / _LISTING, names)


def missing_shards(folder: Path) -> list[Path]:
    return [folder / name for name in _listed(folder) if not (folder / name).exists()]


def _listed(folder: Path) -> list[str]:
    try:
        return [Path(name).name for name in json.loads((folder / _LISTING).read_bytes())]
    except (FileNotFoundError, *_UNREADABLE):
        return []


def write_manifest(
    folder: Path, kind: str, identity: dict[str, Any], details: Mapping[str, Any]
) -> dict[str, Any]:
    header = {"format_version": FORMAT_VERSION, "kind": kind, "run": fingerprint(kind, identity)}
    manifest = as_stored({**header, "identity": identity, **details})
    write_json(folder / MANIFEST, manifest | {"checksum": fingerprint(manifest)})
    return manifest


def read_manifest(folder: PathLike, kind: str) -> dict[str, Any]:
    path = Path(folder) / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a store of {kind}: it has no {MANIFEST}")
    damaged = InputError(f"{path} is damaged, or is not a manifest of interp's; use another folder")
    try:
        manifest = json.loads(path.read_bytes())
        version = int(manifest["format_version"])
    except _UNREADABLE:
        raise damaged from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, but this interp reads up to version "
            f"{FORMAT_VERSION}; upgrade interp"
        )
    sealed = "checksum" in manifest or "run" in manifest  # Version 1 allows both to be absent.
    if sealed and manifest.pop("checksum", None) != fingerprint(manifest):
        raise damaged
    if "kind" not in manifest or not isinstance(manifest.get("identity"), dict):
        raise damaged
    if manifest["kind"] != kind:
        raise InputError(f"{folder} holds {manifest['kind']}, not {kind}")
    return manifest


def as_stored(value: Any) -> Any:
    """A copy as JSON gives it back, so that its fingerprint is the same after reading."""
    return json.loads(json.dumps(value, default=plain))

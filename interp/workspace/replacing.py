"""Putting new files in a results folder. Earlier ones are kept, and the user's own stay put."""

import filecmp
import json
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from interp.errors import InputError
from interp.files import checksum, write_json


@contextmanager
def replacing(out: Path, inputs: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield a folder to fill. Its files move into `out`, and ours from before to `previous/`.

    A file is not ours if we did not write it, if it has been edited, or if it is among `inputs`.
    """
    listing = out / "steps" / "published.json"
    with _staged(out, listing.parent) as staging:
        yield staging
        known, read = _listed(listing), {path.resolve() for path in inputs}

        def is_ours(path: Path) -> bool:
            if not (there := out / path).is_file() or there.resolve() in read:
                return False
            return not (sums := known[path.as_posix()]) or checksum(there) in sums

        listed = [Path(name) for name in known if Path(name).as_posix() == name]
        old = {p for p in listed if not p.is_absolute() and ".." not in p.parts and is_ours(p)}
        made = sorted(path.relative_to(staging) for path in staging.rglob("*") if path.is_file())
        new = {_beside_the_users(path, staging, out, old) for path in made}
        fresh = {path.as_posix(): [checksum(staging / path)] for path in sorted(new)}
        both = {path.as_posix(): [checksum(out / path)] for path in old}
        # Both sets are recorded first, so that a run which is killed half way still owns them.
        write_json(listing, both | {k: [*v, *both.get(k, ())] for k, v in fresh.items()})
        if archive := _swap(staging, out, new, old):
            print(f"interp: the earlier results are now in {archive}", file=sys.stderr)
        write_json(listing, fresh)


def put_files(out: Path, writers: Mapping[str, Callable[[Path], Any]]) -> None:
    """Write these files into `out`, all or none. What they replace moves to `previous/`."""
    with _staged(out, out) as staging:
        for name, writer in writers.items():
            writer(staging / name)
        archive = _swap(staging, out, set(map(Path, writers)), set())
    if archive:
        warnings.warn(f"the files that were replaced are now in {archive}", stacklevel=2)


@contextmanager
def _staged(out: Path, parent: Path) -> Iterator[Path]:
    """A scratch folder for `out`, which is the one that errors name."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent, prefix=".staging-") as name:
        try:
            yield Path(name)
        except InputError as error:
            raise type(error)(str(error).replace(name, str(out))) from None
        except OSError as error:
            if error.filename is not None:
                error.filename = str(error.filename).replace(name, str(out))
            raise


def _listed(listing: Path) -> dict[str, list[str]]:
    """Each published file's checksums. A folder of format version 1 lists names alone."""
    with suppress(OSError, ValueError, TypeError):
        found = json.loads(listing.read_bytes())
        return found if isinstance(found, dict) else {str(name): [] for name in found}
    return {}


def _beside_the_users(path: Path, staging: Path, out: Path, ours: set[Path]) -> Path:
    """The staged file's name, changed if a file of the user's has it."""

    def is_free(name: Path) -> bool:
        return name in ours or not (out / name).exists() or _same(staging / path, out / name)

    if is_free(path):
        return path
    stem, _, ending = path.name.partition(".")
    other = next(filter(is_free, (path.with_name(f"{stem}-{n}.{ending}") for n in count(2))))
    (staging / path).replace(staging / other)
    warnings.warn(f"{out / path} is yours, and stays; the new one is {other.name}", stacklevel=2)
    return other


def _same(new: Path, there: Path) -> bool:
    return there.is_file() and filecmp.cmp(new, there, False)


def _swap(staging: Path, out: Path, new: set[Path], old: set[Path]) -> Path | None:
    """Move `new` into `out`, and return the archive, if anything had to make way."""
    archive = None
    for path in sorted(new | old):
        there = out / path
        if there.exists() and not (path in new and _same(staging / path, there)):
            archive = archive or _new_archive(out)
            _move(there, archive / path)
        if path in new:
            _move(staging / path, there)
    return archive


def _new_archive(out: Path) -> Path:
    (out / "previous").mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=out / "previous"))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)

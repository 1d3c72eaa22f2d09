"""Checking and reading the arrays that a probe is given."""

import hashlib
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm

_SMALL_LAYER = 4_000_000
"""Below this many numbers, waking BLAS threads costs more than it saves."""
_NAMED_HEADS = 6


@dataclass(frozen=True, eq=False)
class Layers:
    """A (row, layer, feature) array that is read a layer at a time.

    With `heads`, each head stands in for a layer, under the number `layer * heads + head`.
    """

    X: Any
    numbers: list[int]
    varying: list[int]
    """The layers that are not the same in every row."""
    digests: np.ndarray
    """(row,) equal for identical rows."""
    heads: int | None = None

    @classmethod
    def of(
        cls, X: Any, layers: Sequence[int] | None, name: str = "X", heads: int | None = None
    ) -> "Layers":
        """Reads everything once, so that bad numbers fail before any fitting."""
        X = X if hasattr(X, "shape") else np.asarray(X)
        if len(X.shape) != 3 or 0 in X.shape:
            raise ValueError(f"{name} must be (row, layer, feature), not {tuple(X.shape)}")
        rows, count, _ = X.shape
        numbers = [int(number) for number in (range(count) if layers is None else layers)]
        if not len(numbers) == len(set(numbers)) == count:
            raise ValueError(f"layers must name each of {name}'s {count} layers once: {numbers}")
        if heads:
            X, numbers = _Heads(X, heads), [k * heads + h for k in numbers for h in range(heads)]
        digests, varying = [hashlib.sha256() for _ in range(rows)], []
        for index, number in enumerate(numbers):
            layer = _read(X, index)
            if len(bad := np.flatnonzero(~np.isfinite(layer).all(axis=1))):
                where = name_places([number], heads)
                raise ValueError(f"{name} holds NaN or infinity at {where}, first in row {bad[0]}")
            # Batching leaves rounding noise in a constant layer, and scaling would magnify it.
            if (np.ptp(layer, axis=0) > 16 * np.finfo(layer.dtype).eps * np.abs(layer[0])).any():
                varying.append(number)
            for digest, row in zip(digests, layer, strict=True):
                digest.update(row.tobytes())
        return cls(X, numbers, varying, np.array([digest.hexdigest() for digest in digests]), heads)

    def __len__(self) -> int:
        return len(self.digests)

    @property
    def copies(self) -> np.ndarray:
        """(row,) a code that identical rows share."""
        return np.unique(self.digests, return_inverse=True)[1]

    def read(self, number: int) -> np.ndarray:
        return _read(self.X, self.numbers.index(number))

    def each(self, progress: bool) -> Iterator[tuple[int, np.ndarray]]:
        """The layers that vary, each as (row, feature)."""
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        options = {"delay": 2, "leave": False, "mininterval": 0.2 if watched else 10}
        for number in tqdm(self.varying, "probes", **options) if progress else self.varying:
            yield number, self.read(number)

    def threads(self) -> threadpool_limits:
        return threadpool_limits(1 if len(self) * self.X.shape[2] < _SMALL_LAYER else None)

    def leaks(self, groups: np.ndarray) -> list[str]:
        """A note, if identical rows lie in different groups."""
        leaked = int((pd.Series(groups).groupby(self.copies).transform("nunique") > 1).sum())
        note = (
            f"{leaked} rows have an exact duplicate in another group, so a probe may be tested "
            "on rows that it trained on. Give duplicates one group."
        )
        return [note] if leaked and self.varying else []


class _Heads:
    """(row, layer, head * feature) as (row, layer * head, feature), reading each layer once."""

    def __init__(self, X: Any, heads: int) -> None:
        rows, layers, width = X.shape
        if width % heads:
            raise ValueError(f"{width} features cannot be split among {heads} heads")
        self.shape, self._heads = (rows, layers * heads, width // heads), heads
        self._layer = lru_cache(maxsize=1)(lambda index: _read(X, index).reshape(rows, heads, -1))

    def __getitem__(self, key: tuple[slice, int]) -> np.ndarray:
        index, head = divmod(key[1], self._heads)
        return self._layer(index)[:, head]


def _read(X: Any, index: int) -> np.ndarray:
    layer = np.asarray(X[:, index])
    return np.ascontiguousarray(layer, np.result_type(layer.dtype, np.float32))


def encode(values: Any, name: str, rows: int) -> tuple[np.ndarray, list[Any]]:
    """Codes from 0, and the sorted values that they stand for."""
    values = np.asarray(values, dtype=object)
    if values.shape != (rows,):
        raise ValueError(f"{name} must have one value for each of {rows} rows, not {values.shape}")
    codes, found = pd.factorize(values, sort=True)
    if (missing := int((codes < 0).sum())) > 0:
        raise ValueError(f"{name} is missing in {counted(missing, 'row')}; leave such rows out")
    return codes, [each.item() if isinstance(each, np.generic) else each for each in found]


def encode_groups(groups: Any, name: str, rows: int) -> np.ndarray:
    return np.arange(rows) if groups is None else encode(groups, name, rows)[0]


def counted(count: int, noun: str, verb: str = "") -> str:
    """Of a singular noun and a plural verb: "1 reply is", or "2 replies are"."""
    if count != 1:
        noun = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "es"[not noun.endswith("s") :]
    elif verb:
        verb = {"are": "is", "have": "has", "were": "was"}.get(verb, f"{verb}s")
    return f"{count:,} {noun} {verb}".rstrip()


def name_layers(layers: Sequence[int]) -> str:
    """For notes: "layer 3", or "layers 0 to 4, 9"."""
    numbers = np.sort(list(layers))
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    parts = [f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return ("layer " if len(numbers) == 1 else "layers ") + ", ".join(parts)


def name_heads(heads: Sequence[tuple[int, int]]) -> str:
    """For notes, as layer.head: "head 9.6", or "heads 9.6, 9.9 and 12 more"."""
    shown = ", ".join(f"{layer}.{head}" for layer, head in heads[:_NAMED_HEADS])
    more = f" and {len(heads) - _NAMED_HEADS} more" * (len(heads) > _NAMED_HEADS)
    return f"head{'s' * (len(heads) > 1)} {shown}{more}"


def name_places(numbers: Sequence[int], heads: int | None) -> str:
    """The layers or heads that these numbers of a `Layers` stand for."""
    return name_heads([divmod(each, heads) for each in numbers]) if heads else name_layers(numbers)


def either(name: str, one: Any, other: Any, default: Any = None) -> Any:
    """The value of an argument that has two spellings, `name` and its plural."""
    if one is not default and other is not default:
        raise ValueError(f"{name} and {name}s mean the same; give only {name}")
    return other if one is default else one

"""Captured activations, read lazily."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from interp.chat.readers.columns import unified
from interp.errors import InputError
from interp.models.names import is_single_layer, position_name, site_name


class Source(Protocol):
    """Where the numbers live: a store on disk, or arrays in memory."""

    layers: dict[str, list[int]]
    """The captured layers of each site."""
    positions: list[str]
    info: dict[str, Any]

    def meta(self, at: str) -> pd.DataFrame: ...

    def read(self, at: str, site: str, layer: int, rows: np.ndarray) -> np.ndarray: ...

    def texts(self, at: str, rows: np.ndarray) -> list[str]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Activations:
    """Rows of activations, with a table that describes each row.

    Nothing is read until `layer` or `array` is called. If several positions were captured, this
    object stands for the first, and `at` gives the others.
    """

    _source: Source
    _rows: dict[str, np.ndarray] = field(default_factory=dict)
    """For each visible position, the source's row numbers."""

    @classmethod
    def over(cls, source: Source) -> Activations:
        """All the rows of a source, which is a store on disk or arrays in memory."""
        return cls(source, {at: np.arange(len(source.meta(at))) for at in source.positions})

    @classmethod
    def from_arrays(
        cls,
        arrays: np.ndarray | Mapping[str, np.ndarray],
        meta: pd.DataFrame | Mapping[str, Any] | None = None,
        *,
        layers: Sequence[int] | None = None,
        at: str = "prompt_end",
    ) -> Activations:
        """Wrap a (row, layer, feature) array as `resid_post`, or a mapping of sites to such."""
        by_site = arrays if isinstance(arrays, Mapping) else {"resid_post": arrays}
        return cls.over(_Arrays(by_site, meta, layers, at))

    @property
    def sites(self) -> list[str]:
        """The captured sites."""
        return list(self._source.layers)

    @property
    def positions(self) -> list[str]:
        """The captured positions, as text."""
        return list(self._rows)

    @property
    def position(self) -> str:
        """The position that this object stands for: the first of `positions`."""
        return self.positions[0]

    @property
    def layers(self) -> list[int]:
        """The captured layer numbers. `embed` and `final_norm` have only layer 0."""
        layers = self._source.layers
        in_blocks = [layers[site] for site in layers if not is_single_layer(site)]
        return max(in_blocks or list(layers.values()), key=len).copy()

    @property
    def info(self) -> dict[str, Any]:
        """How these were made: `model`, `revision`, `tool_format`, `missing` and fingerprints.

        `left_out` maps the id of each turn that the model could not read to the reason.
        `n_heads` is the number of query heads, where the store records it.
        """
        return self._source.info

    @cached_property
    def meta(self) -> pd.DataFrame:
        """One line a row: the example's id, labels and meta, and where in it the row was read."""
        table = self._source.meta(self.position)
        return table.iloc[self._rows[self.position]].reset_index(drop=True)

    def __len__(self) -> int:
        return len(self._rows[self.position])

    def __repr__(self) -> str:
        return (
            f"Activations({len(self)} rows, {len(self.layers)} layers, "
            f"sites={self.sites}, at={self.positions})"
        )

    def layers_of(self, site: str) -> list[int]:
        """The layer numbers captured at one site."""
        name = site_name(site)
        if name not in self._source.layers:
            raise InputError(f"site {site!r} was not captured; these were: {', '.join(self.sites)}")
        return list(self._source.layers[name])

    def layer(self, layer: int, site: str = "resid_post") -> np.ndarray:
        """One layer as (row, feature). Only that layer is read."""
        if layer not in (layers := self.layers_of(site)):
            raise InputError(f"layer {layer} of {site} was not captured; these were: {layers}")
        return self._source.read(self.position, site_name(site), layer, self._rows[self.position])

    def array(self, site: str = "resid_post", at: Any = None) -> np.ndarray:
        """All layers as (row, layer, feature). `at` picks one of several captured positions."""
        view = self.at(at)
        return np.stack([view.layer(layer, site) for layer in view.layers_of(site)], axis=1)

    def texts(self) -> list[str]:
        """For each row, the text that the model had read by then."""
        return self._source.texts(self.position, self._rows[self.position])

    def at(self, position: Any) -> Activations:
        """The rows of one captured position."""
        if position is None:
            return self
        name = position_name(position)
        if name not in self._rows:
            raise InputError(f"position {name} was not captured; these were: {self.positions}")
        return replace(self, _rows={name: self._rows[name]})

    def where(self, **conditions: Any) -> Activations:
        """The rows whose `meta` has these values. A list accepts any of its values."""
        kept = {}
        for at, rows in self._rows.items():
            table = self._source.meta(at).iloc[rows]
            keep = np.ones(len(rows), dtype=bool)
            for name, wanted in conditions.items():
                values = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
                found = column(table, name)
                keep &= (
                    found.isin(values) | (found.isna() & any(v is None for v in values))
                ).to_numpy()
            kept[at] = rows[keep]
        return replace(self, _rows=kept)

    def take(self, rows: Any) -> Activations:
        """The rows with these numbers, in this order, or those where a mask is true."""
        return replace(self, _rows={self.position: self._rows[self.position][rows]})

    def to_activation_cache(self, model: Any) -> Any:
        """TransformerLens's `ActivationCache`, from `at="all"` on examples of one length.

        `model` is the one that was captured, whose weights the cache's own methods use.
        """
        from interp.activations.lens_cache import activation_cache  # It imports torch.

        return activation_cache(self, model)


def column(meta: pd.DataFrame, name: str) -> pd.Series:
    """A column of `meta`, or an error that lists the columns."""
    if name not in meta.columns:
        raise InputError(f"no column {name!r}; there are: {', '.join(map(str, meta.columns))}")
    values = meta[name]
    if not pd.api.types.is_numeric_dtype(values) and (truths := unified(values.tolist())):
        return pd.Series(truths, values.index, object, name)
    return values


class _Arrays:
    def __init__(
        self, arrays: Mapping[str, np.ndarray], meta: Any, layers: Sequence[int] | None, at: str
    ) -> None:
        self._arrays = {site_name(site): np.asarray(array) for site, array in arrays.items()}
        rows = len(next(iter(self._arrays.values())))
        self._meta = pd.DataFrame(index=range(rows)) if meta is None else pd.DataFrame(meta).copy()
        for site, array in self._arrays.items():
            if array.ndim != 3 or len(array) != len(self._meta):
                raise InputError(
                    f"{site} must be (row, layer, feature) with {len(self._meta)} rows, "
                    f"not {array.shape}"
                )
            if layers is not None and len(layers) != array.shape[1]:
                raise InputError(f"{site} has {array.shape[1]} layers, but {len(layers)} are named")
        if "id" not in self._meta:
            self._meta.insert(0, "id", [str(row) for row in range(rows)])
        self.layers = {
            site: list(range(array.shape[1]) if layers is None else layers)
            for site, array in self._arrays.items()
        }
        self.positions = [position_name(at)]
        self.info: dict[str, Any] = {}

    def meta(self, at: str) -> pd.DataFrame:
        return self._meta

    def read(self, at: str, site: str, layer: int, rows: np.ndarray) -> np.ndarray:
        return self._arrays[site][rows, self.layers[site].index(layer)]

    def texts(self, at: str, rows: np.ndarray) -> list[str]:
        return list(self._meta["text"].iloc[rows]) if "text" in self._meta else [""] * len(rows)

"""The rows, groups and layers that every kind of probing starts from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from interp.activations.view import Activations
from interp.analysis.stats.rows import Labelled, collapses, joined, labelled_rows, units_of
from interp.errors import CannotAnalyse, InputError
from interp.system import free_memory
from probes import TooLittleData

_COPIES = 3
"""Of one layer, in float64: as read, as a fold's training rows, and standardised."""
_SMALLER = "use fewer rows (acts.take, or --limit), or one row for each example, not each token"


class _IfPresent(str):
    """A default column name: unlike one that the user gave, it may be absent."""


TOOL = _IfPresent("tool")


def probe_rows(
    acts: Activations, label: Any, group: Any, positive: Any = None
) -> tuple[Labelled, str | None]:
    """The labelled rows, grouped so that no prompt straddles folds, and the groups' column."""
    group, notes = _grouping(acts.meta, group)
    rows = labelled_rows(acts, label, group, positive=positive)
    group = _default_name(rows.acts.meta) if group is None else group
    groups, more = _join_same_prompts(rows.acts.meta, rows.groups)
    rows = rows._replace(groups=groups, notes=(*rows.notes, *notes, *more))
    return rows, str(group) if isinstance(group, str) else None


def shared_rows(views: Sequence[Activations]) -> tuple[list[np.ndarray], list[str]]:
    """For each position, its rows of the examples that have every position; and notes."""
    ids = [view.meta["id"] for view in views]
    if all(each.equals(ids[0]) for each in ids):
        return [np.arange(len(ids[0]))] * len(ids), []
    for view, each in zip(views, ids, strict=True):
        if not each.is_unique:
            raise InputError(
                f"{view.position} has several rows an example, so they cannot be paired with "
                "those of the other positions; probe it by itself"
            )
    shared = ids[0][np.all([ids[0].isin(each) for each in ids], axis=0)]
    if shared.empty:
        raise CannotAnalyse(f"no example has all of {', '.join(v.position for v in views)}")
    total = pd.concat(ids).nunique()
    note = f"Kept the {len(shared)} of {total} examples that have every position."
    return [pd.Index(each).get_indexer(shared) for each in ids], [note] * (len(shared) < total)


def heads_of(acts: Activations, sites: list[str], by_head: bool, n_heads: Any) -> int | None:
    """How many heads to split each layer into. `z` holds every query head, side by side."""
    if not by_head:
        if n_heads is not None:
            raise InputError("n_heads has no effect without by_head=True")
        return None
    if sites != ["z"]:
        raise InputError(f'only site="z" holds the heads apart, not {", ".join(sites)}')
    acts.layers_of("z")
    recorded = acts.info.get("n_heads")
    if n_heads is None and not recorded:
        raise InputError(
            "these activations do not record their number of heads; pass n_heads=, the model's "
            "num_attention_heads"
        )
    if n_heads is None:
        return recorded
    if isinstance(n_heads, bool) or not isinstance(n_heads, Integral) or n_heads < 1:
        raise InputError(f"n_heads must be a whole number of at least 1, not {n_heads!r}")
    if recorded and recorded != n_heads:
        raise InputError(f"the model has {recorded} query heads, not n_heads={n_heads}")
    return int(n_heads)


@contextmanager
def as_input_errors(notes: Sequence[str] = ()) -> Iterator[None]:
    """Turn the errors of `probes` into ours. `notes` may explain why there is too little data."""
    try:
        yield
    except InputError:
        raise
    except TooLittleData as error:
        raise CannotAnalyse(" ".join([f"cannot probe: {error}.", *notes])) from None
    except MemoryError as error:
        raise InputError(f"the probe ran out of memory ({error}); {_SMALLER}") from None
    except ValueError as error:
        raise InputError(str(error)) from None


class SiteArray:
    """Layers of one site, by default all, as a lazy (row, layer, feature) array."""

    def __init__(self, acts: Activations, site: str, layers: list[int] | None = None) -> None:
        self._acts, self._site, self.layers = acts, site, layers or acts.layers_of(site)
        width = acts.take([0]).layer(self.layers[0], site).shape[1]
        self.shape = (len(acts), len(self.layers), width)
        needed, free = _COPIES * 8 * len(acts) * width, free_memory()
        if needed > free:
            raise InputError(
                f"a probe on {len(acts):,} rows of {width:,} features needs about "
                f"{needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free; {_SMALLER}"
            )

    def __getitem__(self, key: tuple[slice, int]) -> np.ndarray:
        return self._acts.layer(self.layers[key[1]], self._site)


def _grouping(meta: pd.DataFrame, group: Any) -> tuple[Any, list[str]]:
    if group is not TOOL or _recorded(meta, TOOL):
        return group, []
    name = _default_name(meta)
    note = f"No row names its tool, so folds are grouped by example ({name})."
    return None, [note] * (name in ("case", "id"))


def _recorded(meta: pd.DataFrame, name: str) -> bool:
    return name in meta and meta[name].notna().any()


def _default_name(meta: pd.DataFrame) -> str:
    if len(units := units_of(meta).dropna()):
        return units.iloc[0].partition(" ")[0]
    return "case" if _recorded(meta, "case") else "id"


def _join_same_prompts(meta: pd.DataFrame, groups: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if "prompt_hash" not in meta:
        return groups, []
    merged = joined(groups, meta["prompt_hash"].reset_index(drop=True))
    count, left = groups.max() + 1, merged.max() + 1
    if left == count:
        return groups, []
    if units_of(meta).notna().any() and collapses(merged, groups):
        return groups, ["Warning: many episodes open with one prompt, which straddles the folds."]
    return merged, [
        f"Groups that share a prompt were joined, so that none straddles folds: {count} "
        f"groups became {left}."
    ]


def condition_codes(
    meta: pd.DataFrame, y: np.ndarray, name: str
) -> tuple[np.ndarray | None, list[str]]:
    """Codes of the condition, where it varies and is not the label under another name."""
    if "condition" not in meta:
        return None, []
    codes, found = pd.factorize(meta["condition"].map(str), use_na_sentinel=False)
    if len(found) < 2 or name == "condition":
        return None, []
    if len(set(zip(codes, y, strict=True))) == len(found) == len(np.unique(y)):
        return None, ["The label coincides with the condition, so it is a fact of the input."]
    return codes, []

"""Turn an analysis's arguments into aligned rows, labels and groups."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from interp.activations.view import Activations, column
from interp.errors import CannotAnalyse, InputError


class Labelled(NamedTuple):
    """The rows that have a label. `groups` numbers each row's group from 0."""

    acts: Activations
    y: np.ndarray
    groups: np.ndarray
    notes: tuple[str, ...]


def as_activations(acts: Any, site: str = "resid_post", at: Any = None) -> Activations:
    """Activations at `at`, or an array as `site`: (row, layer, feature) or (row, feature)."""
    if isinstance(acts, Activations):
        return acts.at(at)
    try:
        array = np.asarray(acts)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot read the activations as an array: {error}") from None
    if array.ndim not in (2, 3) or array.dtype.kind not in "fiub" or 0 in array.shape[1:]:
        raise InputError(
            "expected Activations, or numbers shaped (row, layer, feature) or (row, feature); "
            f"got {type(acts).__name__} of shape {array.shape}"
        )
    return Activations.from_arrays({site: array[:, None] if array.ndim == 2 else array})


def per_row(acts: Activations, values: Any, what: str) -> pd.Series:
    """A column of `meta` by name, or an array with one value a row."""
    if isinstance(values, str):
        return column(acts.meta, values)
    array = np.asarray(values, dtype=object)
    if array.shape != (len(acts),):
        raise InputError(
            f"{what} must be a column's name or one value for each of the {len(acts)} rows, "
            f"not shape {array.shape}"
        )
    return pd.Series(array)


def group_codes(acts: Activations, groups: Any) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's group as a number from 0, and notes. The default is `case`, or else `id`."""
    if groups is None:
        groups = "case" if "case" in acts.meta else "id"
    try:
        codes = pd.factorize(per_row(acts, groups, "groups"))[0]
    except TypeError:
        raise InputError("a group must be one string or number, not a list or mapping") from None
    if not (missing := codes < 0).any():
        return codes, ()
    codes[missing] = codes.max() + 1 + pd.factorize(acts.meta["id"][missing])[0]
    return codes, (f"{missing.sum()} rows have no group, so each such example is its own group.",)


def labelled_rows(
    acts: Any, label: Any, groups: Any = None, *, positive: Any = None, site: str = "resid_post"
) -> Labelled:
    """Leave out the rows with no label. With `positive`, `y` says whether a label equals it.

    `label` and `groups` are columns of `meta`, or arrays. `site` names a bare array.
    """
    acts = as_activations(acts, site)
    name = f"label {label!r}" if isinstance(label, str) else "the label"
    values = per_row(acts, label, "label")
    keep = values.notna().to_numpy()
    notes = [] if keep.all() else [f"{(~keep).sum()} of {len(keep)} rows have no label: left out."]
    if not (groups is None or isinstance(groups, str)):
        groups = per_row(acts, groups, "groups")[keep]
    acts, labels = acts.take(keep), values[keep].tolist()
    if not labels:
        raise CannotAnalyse(f"no row has a value for {name}")
    if not all(np.isscalar(value) for value in labels):
        raise InputError(f"{name} must hold booleans, numbers or strings, not lists or mappings")
    y = np.array(labels)
    if len(classes := np.unique(y).tolist()) < 2:
        raise CannotAnalyse(f"{name} has one class only: all {len(y)} rows are {classes[0]!r}")
    if positive is not None:
        y = np.array([value == positive for value in labels], dtype=bool)
        if not y.any():
            raise CannotAnalyse(f"{name} is never {positive!r}; its values are {classes[:10]}")
    codes, group_notes = group_codes(acts, groups)
    return Labelled(acts, y, codes, (*notes, *group_notes))

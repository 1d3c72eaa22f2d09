"""Turn an analysis's arguments into aligned rows, labels and groups."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from interp.activations.view import Activations, column
from interp.errors import CannotAnalyse, InputError

_LARGEST_SHARE = 0.25
"""Joining may not give one group much more of the rows than a fold holds."""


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
    """Each row's group as a number from 0, and notes. The default is `case`, or else `id`.

    A row with a list of groups, such as the several tools that it needs, makes them one.
    """
    if groups is None:
        groups = "case" if "case" in acts.meta else "id"
    values = per_row(acts, groups, "groups").reset_index(drop=True)
    members, notes = values.explode(), []
    try:
        codes = pd.factorize(members[~members.index.duplicated()])[0]
        if any(isinstance(value, Mapping) for value in values):
            raise TypeError
        if (missing := codes < 0).any():
            codes[missing] = codes.max() + 1 + pd.factorize(acts.meta["id"][missing])[0]
            notes = [f"{missing.sum()} rows have no group, so each such example is its own group."]
        if several := members.index[members.index.duplicated()].nunique():
            codes = joined(codes, members)
            notes.append(f"{several} rows are in several groups, which then count as one.")
        if isinstance(groups, str) and groups == "tool" and "case" in acts.meta:
            cases = acts.meta["case"].reset_index(drop=True)
            codes, more = keep_cases_whole(codes, cases, "To keep them whole, group by 'case'.")
            notes += more
    except TypeError:
        raise InputError("a group must be a string, a number or a list of those") from None
    return codes, tuple(notes)


def joined(codes: np.ndarray, links: pd.Series) -> np.ndarray:
    """`codes`, with groups that share a value made one. `links` is indexed by row number."""
    values, count = pd.factorize(links)[0], codes.max(initial=-1) + 1
    known, size = values >= 0, count + values.max(initial=-1) + 1
    if not known.any():
        return codes
    edges = (np.ones(known.sum()), (codes[links.index[known]], count + values[known]))
    merged = connected_components(sparse.coo_array(edges, (size, size)), directed=False)[1]
    return merged[codes].astype(int)


def keep_cases_whole(
    tools: np.ndarray, cases: pd.Series, advice: str
) -> tuple[np.ndarray, list[str]]:
    """`case` holds a table's own group column, which grouping by tool must not split in silence."""
    merged = joined(tools, cases)
    before, after = len(set(tools)), len(set(merged))
    if after == before:
        return tools, []
    if np.bincount(merged).max() <= max(_LARGEST_SHARE * len(tools), np.bincount(tools).max()):
        return merged, [
            f"Groups by tool that share a case were joined: {before} groups became {after}."
        ]
    split = (pd.Series(tools).groupby(pd.factorize(cases)[0]).nunique().loc[0:] > 1).sum()
    return tools, [
        f"Warning: {split} values of 'case' (a table's group column) are split between groups by "
        f"tool, and joining those would leave too few. {advice}"
    ]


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

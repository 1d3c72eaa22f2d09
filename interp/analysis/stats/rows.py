"""Turn an analysis's arguments into aligned rows, labels and groups."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from interp.activations.view import Activations, column
from interp.chat.turns import UNIT_KEYS, unit_of
from interp.errors import CannotAnalyse, InputError
from probes.folds import FEWEST_FOLDS
from probes.layers import counted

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

    A row with a list of groups, such as the several tools that it needs, makes them one. By
    default, and by tool, the turns of an episode and the trials of a task stay together too.
    """
    is_default = groups is None or (isinstance(groups, str) and groups == "tool")
    if groups is None:
        groups = "case" if "case" in acts.meta and acts.meta["case"].notna().any() else "id"
    values = per_row(acts, groups, "groups").reset_index(drop=True)
    members, notes = values.explode(), []
    try:
        codes = pd.factorize(members[~members.index.duplicated()])[0]
        if any(isinstance(value, Mapping) for value in values):
            raise TypeError
        if (missing := codes < 0).any():
            codes[missing] = codes.max() + 1 + pd.factorize(acts.meta["id"][missing])[0]
            notes = [
                f"{counted(missing.sum(), 'row', 'have')} no group, so each such example is its "
                "own group."
            ]
        if several := members.index[members.index.duplicated()].nunique():
            codes = joined(codes, members)
            notes.append(
                f"{counted(several, 'row', 'are')} in several groups, which then count as one."
            )
        if isinstance(groups, str) and groups == "tool" and "case" in acts.meta:
            cases = acts.meta["case"].reset_index(drop=True)
            codes, more = keep_cases_whole(codes, cases, "To keep them whole, group by 'case'.")
            notes += more
    except TypeError:
        raise InputError("a group must be a string, a number or a list of those") from None
    codes, more = keep_units_whole(codes, units_of(acts.meta), is_default)
    return codes, (*notes, *more)


def units_of(meta: pd.DataFrame) -> pd.Series:
    """Each row's task, or else its episode, or else None."""
    known = meta[[key for key in UNIT_KEYS if key in meta]].astype(object)
    records = known.where(known.notna(), None).to_dict("records") if known.shape[1] else []
    units = pd.Series(map(unit_of, records), index=range(len(records)), dtype=object)
    if "episode" in known and 0 < units.nunique() < FEWEST_FOLDS:  # Too few tasks to hold one out.
        return units_of(known[["episode"]]) if known.shape[1] > 1 else units
    return units


def keep_units_whole(
    codes: np.ndarray, units: pd.Series, may_join: bool = True
) -> tuple[np.ndarray, list[str]]:
    """Turns of an episode repeat each other's text, so splitting them flatters any estimate."""
    merged = joined(codes, units)
    if (count := len(set(merged))) == len(set(codes)):
        return codes, []
    what = "task" if units.dropna().str.startswith("task").any() else "episode"
    if not may_join:
        return codes, [f"Warning: these groups split rows of one {what}, which may leak."]
    alone = joined(np.arange(len(codes)), units)
    if collapses(merged, codes) and collapses(merged, alone):
        return alone, [f"Rows are grouped by {what} alone, as most share a tool with another."]
    return merged, [f"Rows of one {what} count as one group: there are {count}."]


def collapses(merged: np.ndarray, codes: np.ndarray) -> bool:
    """Whether joining the groups `codes` made one of them too large to hold out."""
    return bool(
        np.bincount(merged).max() > max(_LARGEST_SHARE * len(codes), np.bincount(codes).max())
    )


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
    if not collapses(merged, tools):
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

"""Match two captures by layer, and by row, so that row i of each is the same place."""

from typing import Any

import numpy as np
import pandas as pd

from interp.activations.view import Activations
from interp.analysis.stats.rows import group_codes, per_row
from interp.errors import InputError
from interp.models.names import as_position, is_per_token
from probes.layers import counted, name_layers

IDENTICAL = (
    "Warning: the two sides are bit-identical at {}. Check that they are different checkpoints, "
    "and that any adapter was loaded."
)


def matched_rows(a: Activations, b: Activations) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Row numbers in `a` and in `b`, joined by example id, in `a`'s order; and notes."""
    keys = [key for key in ("id", "occurrence") if key in a.meta and key in b.meta]
    left, right = _keyed(a, keys), _keyed(b, keys)
    repeated = left["rank"].any() or right["rank"].any()
    placed = "position" in a.meta and "position" in b.meta
    if repeated and not placed and not left[keys].equals(right[keys]):
        raise InputError("example ids repeat, with no token position to tell their rows apart")
    joined = left.merge(right, on=[*keys, "rank"], suffixes=("_a", "_b")).sort_values("row_a")
    rows_a, rows_b = joined["row_a"].to_numpy(), joined["row_b"].to_numpy()
    if not len(joined) and len(a) and len(b):
        raise InputError(
            f"the two sides share no example id (such as {a.meta['id'][0]!r} and "
            f"{b.meta['id'][0]!r}); capture the same inputs with both models"
        )

    def differs(name: str) -> np.ndarray:
        if name not in a.meta or name not in b.meta:
            return np.zeros(len(joined), dtype=bool)
        ours, theirs = a.meta[name].iloc[rows_a], b.meta[name].iloc[rows_b]
        return ours.astype(object).fillna(-1).to_numpy() != theirs.astype(object).fillna(-1).values

    by_token = repeated or any(is_per_token(as_position(side.position)) for side in (a, b))
    if by_token and (wrong := differs("token_id") | differs("position")).any():
        raise InputError(
            f"the two sides read different tokens in example {joined['id'][wrong].iloc[0]!r}, so "
            "they cannot be compared token by token; capture a pooled position, such as "
            "prompt_end or query:mean, or give both models the same token ids"
        )
    notes = []
    if len(joined) < max(len(a), len(b)):
        notes.append(
            f"{counted(len(a) - len(joined), 'row')} of the first side and {len(b) - len(joined)} "
            "of the second have no match: left out."
        )
    if (own := differs("prompt_hash")).any():
        notes.append(
            f"In {own.sum()} of {len(joined)} rows each model read its own prompt (the templates "
            "or tokenizers differ), so differences reflect the prompts as well as the weights."
        )
    return rows_a, rows_b, notes


def _keyed(acts: Activations, keys: list[str]) -> pd.DataFrame:
    """The keys, the row number, and the row's rank by position among rows with those keys."""
    table = acts.meta[keys].astype({"id": str}).assign(row=np.arange(len(acts)))
    position = acts.meta.get("position", table["row"])
    in_order = table.loc[position.sort_values(kind="stable").index]
    return table.assign(rank=in_order.groupby(keys, dropna=False).cumcount())


def paired_rows(
    a: Activations, b: Activations, groups: Any, captured: bool
) -> tuple[Activations, Activations, np.ndarray, list[str]]:
    """The rows that both sides have, in one order; their groups; and notes."""
    if captured:
        if a.position != b.position and a.position in b.positions:
            b = b.at(a.position)
        rows_a, rows_b, notes = matched_rows(a, b)
        if a.position != b.position:
            notes.append(f"The sides were read at different places: {a.position}, {b.position}.")
    elif len(a) == len(b):
        rows_a, rows_b, notes = np.arange(len(a)), np.arange(len(b)), []
    else:
        raise InputError(f"the two sides have {len(a)} and {len(b)} rows; arrays must match by row")
    start = np.zeros(len(rows_a), dtype=bool)
    for side, rows in ((a, rows_a), (b, rows_b)):
        if "position" in side.meta:
            start |= side.meta["position"].isin([0]).to_numpy()[rows]
    if start.any():
        notes.append(f"{start.sum()} rows at position 0, whose norms are outliers, are left out.")
    if not (groups is None or isinstance(groups, str)):
        groups = per_row(a, groups, "groups").iloc[rows_a[~start]]
    a, b = a.take(rows_a[~start]), b.take(rows_b[~start])
    units, group_notes = group_codes(a, groups)
    return a, b, units, [*notes, *group_notes]


def shared_layers(
    ours: list[int], theirs: list[int], captured: bool = True, hint: str = ""
) -> tuple[list[tuple[int, int]], list[str]]:
    """Pairs of layers, by number for captures and by place for arrays; and notes."""
    hint = hint and f"; {hint}"
    if not captured:
        if len(ours) != len(theirs):
            raise InputError(f"the two sides have {len(ours)} and {len(theirs)} layers{hint}")
        return list(zip(ours, theirs, strict=True)), []
    if not (shared := [(layer, layer) for layer in ours if layer in theirs]):
        raise InputError(f"the two sides share no layer: they have {ours} and {theirs}{hint}")
    extra = sorted(set(ours) ^ set(theirs))
    return shared, [f"Only one side has {name_layers(extra)}: left out."] if extra else []

"""How alike two models' representations of the same inputs are, layer by layer."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from interp.activations.view import Activations
from interp.analysis.align import matched_rows
from interp.analysis.hsic import (
    MIN_GROUPS,
    Centred,
    Pairs,
    jackknife_blocks,
    jackknife_margin,
    linear_cka,
)
from interp.analysis.intervals import Estimate
from interp.analysis.result import Result
from interp.analysis.rows import as_activations, group_codes, name_layers, per_row
from interp.errors import CannotAnalyse, InputError
from interp.models.names import site_name
from interp.plots.chart import Chart

_DISAGREEMENT = 0.1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CKAResult(Result):
    """`table`: layer, cka, low, high, cka_standardised, top_channel_share.

    `cka_standardised` gives every channel unit variance first. `top_channel_share` is the largest
    share of variance that one channel holds, on either side.
    """

    estimator: str
    site: str
    n: int
    widths: tuple[int, int]
    replicates: np.ndarray
    """(layer, block): CKA without each jackknife block. The same rows and groups give the same
    blocks, so two such results can be subtracted block by block."""

    def chart(self) -> Chart:
        table = self.table[["layer", "cka", "low", "high", "cka_standardised"]]
        return Chart("cka", table, {"estimator": self.estimator, "site": self.site})


def cka(
    a: Activations | np.ndarray,
    b: Activations | np.ndarray,
    site: str = "resid_post",
    groups: Any = None,
    estimator: Literal["debiased", "biased"] = "debiased",
    *,
    at: Any = None,
) -> CKAResult:
    """Linear CKA between the same layer of `a` and `b`, with 95% jackknife intervals.

    Captures are joined by example id. Arrays are (row, layer, feature), or (row, feature) for one
    layer, and are matched by row. The widths may differ.

    `groups` is a column of `a.meta`, or one value for each row of `a`. Give it when rows are
    copies or variants of each other: the debiased estimator then uses only pairs of rows from
    different groups. Without it the value is the textbook one, and only the interval is grouped
    (by `case`, or else by example).
    """
    if estimator not in ("debiased", "biased"):
        raise InputError(f"estimator must be 'debiased' or 'biased', not {estimator!r}")
    site, debiased = site_name(site), estimator == "debiased"
    captured = isinstance(a, Activations) and isinstance(b, Activations)
    first, second = as_activations(a, site, at), as_activations(b, site, at)
    layers, layer_notes = _shared_layers(first, second, site, captured)
    first, second, units, notes = _shared_rows(first, second, groups, captured)
    n, count = len(first), len(np.unique(units))
    if n < MIN_GROUPS:
        raise CannotAnalyse(f"CKA needs at least {MIN_GROUPS} rows on both sides, not {n}")
    if groups is not None and count < MIN_GROUPS:
        raise CannotAnalyse(f"CKA needs at least {MIN_GROUPS} groups, not {count}")
    pairs = Pairs(np.arange(n) if groups is None else units, jackknife_blocks(units))
    if groups is None and count < n and debiased:
        notes.append(
            f"The {n} rows come from {count} cases or examples. Related rows push CKA up; pass "
            f"groups={'case' if 'case' in first.meta else 'id'!r} to leave their pairs out."
        )

    records, samples, constant, identical = [], [], [], []
    hashes = [0] * n
    for layer, other in tqdm(layers, desc="CKA", unit="layer", delay=2, leave=False):
        x = Centred.of(first.layer(layer, site), f"layer {layer} of the first side")
        y = Centred.of(second.layer(other, site), f"layer {other} of the second side")
        hashes = [
            hash((h, p.tobytes(), q.tobytes()))
            for h, p, q in zip(hashes, x.raw, y.raw, strict=True)
        ]
        if np.array_equal(x.raw, y.raw):
            identical.append(layer)
        if not (x.variance.any() and y.variance.any()):
            constant.append(layer)
        record, sample = _compare(x, y, pairs, debiased, interval=count > MIN_GROUPS)
        records.append({"layer": layer, **record})
        samples.append(sample)

    table, widths = pd.DataFrame(records), (len(x.mean), len(y.mean))
    notes += layer_notes + _warnings(table, constant, identical)
    if copies := len(set(zip(hashes, pairs.groups, strict=True))) - len(set(hashes)):
        notes.append(
            f"Warning: {copies} rows duplicate a row outside their group, which pushes CKA up and "
            "narrows its interval. Pass groups that keep copies together."
        )
    if not debiased:
        notes.append(
            "Biased CKA is high even for unrelated data unless rows far outnumber features, and "
            "its interval does not allow for that."
        )
    blocks = len(samples[0])
    method = (
        f"{estimator.capitalize()} linear CKA of {site}"
        + (f" at {first.position}" if captured else "")
        + f", on {n} rows in {count} groups, widths {widths[0]} and {widths[1]}, centred and "
        + "summed in float64"
        + (", using only pairs from different groups" if debiased and groups is not None else "")
        + f". 95% intervals: jackknife over {blocks} "
        + ("groups" if blocks == count else "blocks of whole groups")
        + ", on Fisher's z scale."
    )
    return CKAResult(
        table=table,
        finding=_finding(table, estimator, site, n, widths),
        method=method,
        notes=tuple(notes),
        estimator=estimator,
        site=site,
        n=n,
        widths=widths,
        replicates=np.array(samples),
    )


def _shared_layers(
    a: Activations, b: Activations, site: str, captured: bool
) -> tuple[list[tuple[int, int]], list[str]]:
    ours, theirs = a.layers_of(site), b.layers_of(site)
    if not captured:
        if len(ours) != len(theirs):
            raise InputError(f"the two sides have {len(ours)} and {len(theirs)} layers")
        return list(zip(ours, theirs, strict=True)), []
    if not (shared := [(layer, layer) for layer in ours if layer in theirs]):
        raise InputError(f"the two sides share no layer: they have {ours} and {theirs}")
    extra = sorted(set(ours) ^ set(theirs))
    return shared, [f"Only one side has {name_layers(extra)}: left out."] if extra else []


def _shared_rows(
    a: Activations, b: Activations, groups: Any, captured: bool
) -> tuple[Activations, Activations, np.ndarray, list[str]]:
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


def _compare(
    x: Centred, y: Centred, pairs: Pairs, debiased: bool, *, interval: bool
) -> tuple[dict[str, float], np.ndarray]:
    """One layer's line of the table, and its jackknife replicates."""
    with np.errstate(divide="ignore", invalid="ignore"):
        samples = linear_cka(x, y, pairs, debiased=debiased)
        standardised = linear_cka(x.standardised(), y.standardised(), pairs, debiased=debiased)
        share = np.max([side.variance.max() / side.variance.sum() for side in (x, y)])
    # Near 1 the estimate is skewed, and a symmetric interval would miss on the low side.
    z = np.arctanh(np.clip(samples, -1 + 1e-12, 1 - 1e-12))
    margin = jackknife_margin(z[1:]) if interval else np.nan
    return {
        "cka": samples[0],
        "low": np.minimum(np.tanh(z[0] - margin), samples[0]),
        "high": np.maximum(np.tanh(z[0] + margin), samples[0]),
        "cka_standardised": standardised[0],
        "top_channel_share": share,
    }, samples[1:]


def _warnings(table: pd.DataFrame, constant: list[int], identical: list[int]) -> list[str]:
    layer, undefined = table["layer"], table["cka"].isna()
    apart = (table["cka"] - table["cka_standardised"]).abs() > _DISAGREEMENT
    messages = {
        "CKA is undefined at {}: one side is constant, the same in every row.": constant,
        "CKA is undefined at {}: too few rows or groups differ from the rest.": list(
            layer[undefined & ~layer.isin(constant)]
        ),
        "No interval at {}: it needs at least 5 groups, and variation without any one of them.": (
            list(layer[~undefined & table["low"].isna()])
        ),
        "Warning: the two sides are bit-identical at {}. Check that they are different "
        "checkpoints, and that any adapter was loaded.": identical,
        f"Warning: raw and standardised CKA disagree by more than {_DISAGREEMENT} at {{}}, where "
        f"one channel holds up to {table['top_channel_share'][apart].max():.0%} of the variance. "
        "Raw CKA mostly reflects the largest channels.": list(layer[apart]),
    }
    return [text.format(name_layers(layers)) for text, layers in messages.items() if layers]


def _finding(table: pd.DataFrame, estimator: str, site: str, n: int, widths: tuple) -> str:
    subject = f"{estimator.capitalize()} CKA of {site}"
    size = f"{n} rows, width {' and '.join(map(str, dict.fromkeys(widths)))}"
    defined = table.dropna(subset="cka").sort_values("cka", kind="stable")
    if defined.empty:
        return f"{subject} is undefined at every layer ({size})."
    lowest, highest = defined.iloc[0], defined.iloc[-1]
    estimate = f"{Estimate(lowest['cka'], lowest['low'], lowest['high'], n):.3f}"
    if len(defined) == 1:
        return f"{subject} at layer {lowest['layer']:.0f} is {estimate}; {size}."
    if highest["cka"] - lowest["cka"] < 5e-4:
        return f"{subject} is {lowest['cka']:.3f} at all {len(defined)} layers that vary; {size}."
    return (
        f"{subject} is lowest at layer {lowest['layer']:.0f}, {estimate}, and highest at layer "
        f"{highest['layer']:.0f}, {highest['cka']:.3f}; {size}."
    )

"""At which layers two classes of trajectory part.

Our measure of what Yin et al., arXiv 2510.22977, report as a discrimination score by layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from interp.activations.view import Activations
from interp.analysis.divergence.separation import Separation
from interp.analysis.stats.hsic import MIN_GROUPS, jackknife_blocks, jackknife_margin
from interp.analysis.stats.intervals import Estimate
from interp.analysis.stats.result import Result
from interp.analysis.stats.rows import as_activations, labelled_rows, per_row
from interp.errors import CannotAnalyse, InputError
from interp.models.names import site_name
from interp.plots.chart import Chart
from interp.progress import progress
from probes.layers import counted, either, name_layers

_DRAWS = 499
_BLOCKS = 100
_LEVEL = 0.05
_ROUNDING = 1e-6
_FEWEST_TESTED = 6
"""Of n groups' sign flips, 2 in 2**n give the observed value, so fewer cannot reach the level."""
_CLASS_NAMES = {"hallucinated": ("hallucinating", "grounded")}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DivergenceResult(Result):
    """`table`: layer, divergence, low, high, null_low, null_high, p_value, and mean norms.

    The null band holds 95% of the null draws at each layer. `p_value` is family-wise: it allows
    for looking at every layer. `norm_positive` and `norm_negative` are the classes' mean norms.
    Given a list of sites, the table starts with `site`, and `p_value` allows for all of them.
    """

    site: str
    """Of several sites, the one at which divergence peaks."""
    positive: str
    negative: str
    n: int
    onset_layer: int | None
    """The first layer whose `p_value` is at most 0.05, if any."""
    peak_layer: int | None

    def chart(self) -> Chart:
        site = None if "site" in self.table else self.site
        options = {"site": site, "positive": self.positive, "negative": self.negative}
        return Chart("divergence", self.table, options)


def divergence(
    a: Activations | np.ndarray,
    label: Any,
    groups: Any = None,
    site: str | Sequence[str] = "resid_post",
    *,
    at: Any = None,
    positive: Any = None,
    within: Any = None,
    seed: int = 0,
    group: Any = None,
) -> DivergenceResult:
    """The squared distance between two classes' means at each layer, over within-class variance.

    Channels are standardised first, so 0.25 means that the classes lie about half a standard
    deviation apart in a typical channel. The distance is cross-validated over groups: with no
    signal it averages 0, and may be negative. It shows where classes differ, not what causes it.

    `label`, `group` and `within` are columns of `meta`, or arrays. `group` defaults to `case`,
    or else the example. `positive` sets one label against the rest. With `within`, rows are
    compared only with rows that have the same value, such as the same `condition`. `site` may
    be a list, whose sites are then tested as one family.
    """
    groups = either("group", group, groups)
    listed, captured = not isinstance(site, str), isinstance(a, Activations)
    sites = list(dict.fromkeys(map(site_name, [site] if isinstance(site, str) else site)))
    if not sites or (len(sites) > 1 and not captured):
        raise InputError("name one site for an array, or one or more for Activations")
    given = as_activations(a, sites[0], at)
    points = [(name, layer) for name in sites for layer in given.layers_of(name)]
    acts, values, units, label_notes = labelled_rows(given, label, groups, positive=positive)
    y, names = _two_classes(values, label, positive)
    strata = pd.Series(np.zeros(len(acts)))
    if within is not None:
        strata = per_row(given, within, "within")[per_row(given, label, "label").notna()]
    codes = pd.factorize(strata)[0]
    keep, notes = _comparable(y, units, codes, within), list(label_notes)
    if not keep.all():
        left_out = ", ".join(sorted({str(value) for value in strata[~keep]})[:10])
        notes.append(
            f"{counted((~keep).sum(), 'row', 'are')} left out, as the stratum is missing or has "
            f"too few groups of a class: {left_out}."
        )
    acts, y, units = acts.take(keep), y[keep], pd.factorize(units[keep])[0]
    blocks = jackknife_blocks(units, _BLOCKS)
    separation = Separation(y, units, codes[keep], blocks, _DRAWS, seed)

    samples, nulls, norms = [], [], []
    hashes = [0] * len(y)
    with progress("divergence", len(points), unit="layer") as bar:
        for name, layer in points:
            x = acts.layer(layer, name)
            sample, null = separation(x, f"layer {layer} of {name}")
            norm = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=float))
            hashes = [hash((h, row.tobytes())) for h, row in zip(hashes, x, strict=True)]
            samples.append(sample)
            nulls.append(null)
            norms.append((norm[y].mean(), norm[~y].mean()))
            bar.update()
    table = _table([k for _, k in points], np.array(samples), np.array(nulls), np.array(norms))
    if listed:
        table.insert(0, "site", [name for name, _ in points])
    site_of = np.array([name for name, _ in points])

    undefined = table["divergence"].isna()
    for name, layers in table["layer"][undefined].groupby(site_of[undefined], sort=False):
        notes.append(
            f"Divergence is undefined at {name_layers(layers)} of {name}: the rows are constant "
            "within each class."
        )
    if (lacking := table["low"].isna() & ~undefined).any():
        notes.append(_why_no_interval(np.array(samples)[lacking], table["layer"][lacking]))
    if copies := len(set(zip(hashes, units, strict=True))) - len(set(hashes)):
        notes.append(
            f"Warning: {counted(copies, 'row', 'duplicate')} a row outside the group, which can "
            "pass for signal. Pass groups that keep copies together."
        )
    above = table["layer"][table["p_value"] <= _LEVEL]
    onset = int(above.min()) if len(above) else None
    top = 0 if undefined.all() else int(table["divergence"].argmax())
    peak = None if undefined.all() else points[top][1]
    place = ", ".join(sites) + (f" at {acts.position}" if captured else "")
    if within is not None:
        place += f", within each {within if isinstance(within, str) else 'stratum'}"
    method = (
        f"Squared distance between the means of {y.sum()} {names[0]} and {(~y).sum()} {names[1]} "
        f"rows of {place}, over the within-class variance, with channels standardised; "
        f"cross-validated over all pairs of {units.max() + 1} groups. 95% intervals: jackknife "
        f"over {blocks.max() + 1} blocks of whole groups. Null: {_DRAWS} sign-flip permutations "
        f"of whole groups' centred labels (seed {seed}); the onset is tested against the maximum "
        f"over layers{' and sites' if len(sites) > 1 else ''}."
    )
    return DivergenceResult(
        table=table,
        finding=_finding(table, names, place, onset, peak, len(y), units.max() + 1),
        method=method,
        notes=tuple(notes),
        site=points[top][0],
        positive=names[0],
        negative=names[1],
        n=len(y),
        onset_layer=onset,
        peak_layer=peak,
    )


def _two_classes(y: np.ndarray, label: Any, positive: Any) -> tuple[np.ndarray, tuple[str, str]]:
    """Whether each row is in the positive class, and the two classes' names."""
    classes = np.unique(y).tolist()
    if len(classes) > 2:
        raise InputError(
            f"divergence compares two classes, but the label has {len(classes)}, such as "
            f"{classes[:5]}; set one against the rest with positive="
        )
    if isinstance(positive, str) or positive not in (None, True, False):
        return y, (str(positive), f"not {positive}")
    if classes != [False, True]:
        return y == classes[1], (str(classes[1]), str(classes[0]))
    names = ("positive", "negative")
    if isinstance(label, str):
        names = _CLASS_NAMES.get(label, (label, f"not {label}"))
    return y.astype(bool), names if positive in (None, True) else (names[1], names[0])


def _comparable(y: np.ndarray, groups: np.ndarray, strata: np.ndarray, within: Any) -> np.ndarray:
    """The rows of the strata in which a distance can be cross-validated."""
    keep = np.zeros(len(y), dtype=bool)
    for stratum in np.unique(strata[strata >= 0]):
        rows = strata == stratum
        each = min(len(np.unique(groups[rows & members])) for members in (y, ~y))
        keep[rows] = each >= 2 and len(np.unique(groups[rows])) >= MIN_GROUPS
    if not keep.any():
        raise CannotAnalyse(
            f"divergence needs at least {MIN_GROUPS} groups, with each class in at least 2"
            + ("" if within is None else ", but no value of `within` has that")
            + f"; in all, the classes are in {len(set(groups[y]))} and {len(set(groups[~y]))}"
        )
    return keep


def _too_few(samples: np.ndarray) -> bool:
    """Whether leaving out a group leaves fewer than the estimate itself needs."""
    return samples.shape[1] - 1 <= MIN_GROUPS


def _why_no_interval(samples: np.ndarray, layers: pd.Series) -> str:
    if _too_few(samples) or np.isnan(samples).any():
        return (
            f"Some intervals are missing: they need {MIN_GROUPS + 1} groups, and each class in 3."
        )
    return (
        f"There is no interval at {name_layers(list(layers.unique()))}: every group gives the same "
        "value, so nothing shows how it would vary."
    )


def _table(
    layers: list[int], samples: np.ndarray, null: np.ndarray, norms: np.ndarray
) -> pd.DataFrame:
    """From (layer, sample), (layer, draw) and (layer, class) arrays."""
    value, margin = samples[:, 0], jackknife_margin(samples[:, 1:])
    # Replicates that all agree show that the groups are alike, not that the value is known.
    margin[(margin <= _ROUNDING * np.maximum(abs(value), 1)) | _too_few(samples)] = np.nan
    # Layers differ in how noisy they are, so each is put in units of its own null.
    noise = np.maximum(null.std(axis=1), 1e-12)
    highest = np.nan_to_num(null / noise[:, None], nan=-np.inf).max(axis=0)
    as_high = (highest >= (value / noise)[:, None] - 1e-9).sum(axis=1)
    null_low, null_high = np.quantile(null, [_LEVEL / 2, 1 - _LEVEL / 2], axis=1)
    return pd.DataFrame(
        {
            "layer": layers,
            "divergence": value,
            "low": value - margin,
            "high": value + margin,
            "null_low": null_low,
            "null_high": null_high,
            "p_value": np.where(np.isnan(value), np.nan, (1 + as_high) / (1 + null.shape[1])),
            "norm_positive": norms[:, 0],
            "norm_negative": norms[:, 1],
        }
    )


def _finding(
    table: pd.DataFrame,
    names: tuple[str, str],
    place: str,
    onset: int | None,
    peak: int | None,
    n: int,
    groups: int,
) -> str:
    subject = f"In {place}, {names[0]} and {names[1]} rows"
    if peak is None:
        return f"{subject} have no defined divergence at any layer."
    top = table.iloc[table["divergence"].argmax()]
    summit = f"layer {peak}" + (f" of {top['site']}" if "site" in table else "")
    estimate = f"{Estimate(top['divergence'], top['low'], top['high'], n):.3f}"
    if onset is None and groups < _FEWEST_TESTED:
        return (
            f"{subject} are in only {groups} groups, too few to tell any difference from chance; "
            f"that takes {_FEWEST_TESTED}. The largest divergence is {estimate}, at {summit}."
        )
    if onset is None:
        return (
            f"{subject} differ no more than chance allows at any layer. The largest divergence "
            f"is {estimate}, at {summit}."
        )
    measured = table.dropna(subset="divergence")
    start = f"first differ beyond chance at layer {onset}"
    if onset == measured["layer"].min():
        start = f"already differ beyond chance at layer {onset}, the first measured"
    above = table[table["p_value"] <= _LEVEL]
    if "site" in table:
        start += ", in " + ", ".join(above["site"][above["layer"] == onset])
    tested = "pairs of site and layer" if "site" in table else "layers"
    return (
        f"{subject} {start} ({len(above)} of {len(measured)} {tested} do, at a family-wise 5% "
        f"level). Divergence peaks at {summit}: {estimate}."
    )

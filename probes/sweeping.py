"""A probe at every layer, under grouped nested cross-validation."""

import hashlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from probes.auroc import difference, estimate
from probes.estimators import PROBES, Probe, standardise
from probes.folds import (
    FEWEST_FOLDS,
    HeldOut,
    TooLittleData,
    assign_folds,
    best_in_each_fold,
    held_out,
)
from probes.metrics import metrics
from probes.null import RidgeNull, p_value
from probes.result import Sweep

_SMALL_LAYER = 4_000_000
"""Below this many numbers, waking BLAS threads costs more than it saves."""


def sweep(
    X: Any,
    y: Any,
    groups: Any = None,
    probe: str = "linear",
    seed: int = 0,
    *,
    layers: Sequence[int] | None = None,
    folds: int = 5,
    permutations: int = 200,
    progress: bool = True,
) -> Sweep:
    """Find the layers from which `y` can be decoded.

    `X` is (row, layer, feature): an array, or anything with `.shape` and `X[:, k]`, which is read
    a layer at a time. `layers` gives the numbers of its layers. Rows of one group stay in one
    fold. `probe` is "linear" or "mlp". Raises `TooLittleData` unless every class occurs in at
    least three groups.
    """
    X = X if hasattr(X, "shape") else np.asarray(X)
    numbers = _check(X.shape, probe, layers, folds, permutations)
    rows, _, width = X.shape
    y, classes = encode(y, "y", rows)
    groups, _ = encode(np.arange(rows) if groups is None else groups, "groups", rows)
    fold = assign_folds(y, groups, classes, folds, seed)
    varying, copies = _survey(X, numbers)

    notes = []
    if (count := fold.max() + 1) < folds:
        notes.append(f"Used {count} folds, not {folds}, so that each holds every class.")
    if constant := [number for number in numbers if number not in varying]:
        notes.append(f"Undefined at layer(s) {constant}: constant, the same in every row.")
    if leaked := int((pd.Series(groups).groupby(copies).transform("nunique") > 1).sum()):
        notes.append(
            f"{leaked} rows have an exact duplicate in another group, so a probe may be tested "
            "on rows that it trained on. Give duplicates one group."
        )
        warnings.warn(notes[-1], stacklevel=2)

    estimator = PROBES[probe]()
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    null = RidgeNull(y, groups, copies, folds=count, permutations=permutations, seed=seed)
    fits, statistics = {}, []
    with threadpool_limits(1 if rows * width < _SMALL_LAYER else None):
        for number in tqdm(varying, f"{probe} probes", delay=2, leave=False, disable=not progress):
            layer = _read(X, numbers.index(number))
            fits[number] = probe_features(estimator, layer, y, fold)
            statistics.append(null.statistics(layer) if permutations else np.zeros(1))

    found = {number: estimate(fit.scores, y, fold, groups) for number, fit in fits.items()}
    lines = {
        number: {"auroc": found[number].value, "low": found[number].low, "high": found[number].high}
        | metrics(fit.scores, fit.cuts, y, fold)
        for number, fit in fits.items()
    }
    best = max(found, key=lambda number: (found[number].value, fits[number].merit.mean()))
    chosen, choice = best_in_each_fold(list(fits.values()), fold)
    headline = estimate(chosen.scores, y, fold, groups)
    return Sweep(
        table=pd.DataFrame([{"layer": number} | lines.get(number, {}) for number in numbers]),
        auroc=headline.value,
        low=headline.low,
        high=headline.high,
        metrics=metrics(chosen.scores, chosen.cuts, y, fold),
        best_layer=best,
        band=[number for number in found if difference(found[best], found[number])[1] <= 0],
        p_value=p_value(statistics),
        probe=probe,
        classes=classes,
        scores=chosen.scores,
        folds=fold,
        choices=pd.DataFrame(
            {"fold": range(count), "layer": np.array(varying)[choice], "penalty": chosen.penalty}
        ),
        notes=tuple(notes),
    )


def probe_features(estimator: Probe, X: np.ndarray, y: np.ndarray, fold: np.ndarray) -> HeldOut:
    """Held-out predictions from one (row, feature) array."""

    def fit_predict(train: np.ndarray, test: np.ndarray, penalties: Sequence[float]) -> list:
        known, unknown = standardise(X[train], X[test])
        return estimator._path(known.astype(np.float32, copy=False), y[train], unknown, penalties)

    return held_out(fit_predict, estimator.penalties, y, fold)


def encode(values: Any, name: str, rows: int) -> tuple[np.ndarray, list[Any]]:
    """Codes from 0, and the sorted values that they stand for."""
    values = np.asarray(values, dtype=object)
    if values.shape != (rows,):
        raise ValueError(f"{name} must have one value for each of {rows} rows, not {values.shape}")
    codes, found = pd.factorize(values, sort=True)
    if (codes < 0).any():
        raise ValueError(f"{name} is missing in {(codes < 0).sum()} row(s); leave those rows out")
    return codes, [each.item() if isinstance(each, np.generic) else each for each in found]


def _check(
    shape: Sequence[int], probe: str, layers: Sequence[int] | None, folds: int, permutations: int
) -> list[int]:
    if len(shape) != 3 or 0 in shape[1:]:
        raise ValueError(f"X must be (row, layer, feature), not {tuple(shape)}")
    if probe not in PROBES:
        raise ValueError(f"unknown probe {probe!r}; there are: {', '.join(PROBES)}")
    if folds < FEWEST_FOLDS:
        raise ValueError(f"nested folds need folds of at least {FEWEST_FOLDS}, not {folds}")
    if permutations < 0:
        raise ValueError(f"permutations must be 0 or more, not {permutations}")
    numbers = [int(number) for number in (range(shape[1]) if layers is None else layers)]
    if not len(numbers) == len(set(numbers)) == shape[1]:
        raise ValueError(f"layers must name each of X's {shape[1]} layers once, not {numbers}")
    return numbers


def _read(X: Any, index: int) -> np.ndarray:
    layer = np.asarray(X[:, index])
    return np.ascontiguousarray(layer, np.result_type(layer.dtype, np.float32))


def _survey(X: Any, numbers: list[int]) -> tuple[list[int], np.ndarray]:
    """The layers that vary, and a code that identical rows share. Fails before any fitting."""
    digests = [hashlib.sha256() for _ in range(X.shape[0])]
    varying = []
    for index, number in enumerate(numbers):
        layer = _read(X, index)
        if len(bad := np.flatnonzero(~np.isfinite(layer).all(axis=1))):
            raise ValueError(f"X holds NaN or infinity at layer {number}, first in row {bad[0]}")
        # Batching leaves rounding noise in a constant layer, and scaling would magnify it.
        if (np.ptp(layer, axis=0) > 16 * np.finfo(layer.dtype).eps * np.abs(layer[0])).any():
            varying.append(number)
        for digest, row in zip(digests, layer, strict=True):
            digest.update(row.tobytes())
    if not varying:
        raise TooLittleData("every layer is constant: all rows are the same")
    return varying, np.unique([digest.hexdigest() for digest in digests], return_inverse=True)[1]

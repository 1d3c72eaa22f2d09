"""What every kind of CKA shares: matched rows, the checks on each layer, and intervals."""

from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from interp.activations.view import Activations
from interp.analysis.stats.align import paired_rows
from interp.analysis.stats.hsic import (
    MIN_GROUPS,
    Centred,
    Pairs,
    Similarities,
    jackknife_blocks,
    jackknife_margin,
)
from interp.analysis.stats.rows import as_activations
from interp.errors import CannotAnalyse, InputError
from interp.models.names import site_name
from probes.layers import counted, name_layers

Estimator = Literal["debiased", "biased", "standardised"]
Kernel = Literal["linear", "rbf"]

RBF_ROWS = 5000
DISAGREEMENT = 0.1
_SIDES = ("first", "second")
_FEW_ROWS = 20  # one row in this many


def check_options(estimator: str, kernel: str) -> None:
    for name, value, kind in (("estimator", estimator, Estimator), ("kernel", kernel, Kernel)):
        if value not in (choices := get_args(kind)):
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def name_measure(estimator: str, kernel: str) -> str:
    return f"{estimator} RBF CKA" if kernel == "rbf" else f"{estimator} CKA"


class Comparison:
    """Two sides with their rows matched. Each layer is checked the first time that it is read."""

    def __init__(
        self, a: Any, b: Any, site: str, groups: Any, estimator: str, kernel: str, at: Any
    ) -> None:
        check_options(estimator, kernel)
        self.site, self.estimator, self.kernel = site_name(site), estimator, kernel
        self.captured = isinstance(a, Activations) and isinstance(b, Activations)
        first, second = as_activations(a, self.site, at), as_activations(b, self.site, at)
        self.layers = first.layers_of(self.site), second.layers_of(self.site)
        first, second, units, self._notes = paired_rows(first, second, groups, self.captured)
        self.sides, self._grouped = (first, second), groups is not None
        self.n, self._units = n, count = len(first), len(np.unique(units))
        if n < MIN_GROUPS:
            raise CannotAnalyse(f"CKA needs at least {MIN_GROUPS} rows on both sides, not {n}")
        if self._grouped and count < MIN_GROUPS:
            raise CannotAnalyse(f"CKA needs at least {MIN_GROUPS} groups, not {count}")
        if kernel == "rbf" and n > RBF_ROWS:
            raise InputError(
                f"RBF CKA holds rows-by-rows matrices, so it takes at most {RBF_ROWS:,} rows, "
                f"not {n:,}; use fewer inputs, a pooled position, or the linear kernel"
            )
        self._pairs = Pairs(units if self._grouped else np.arange(n), jackknife_blocks(units))
        if not self._grouped and count < n and estimator != "biased":
            self._notes.append(
                f"The {n} rows come from {count} cases or examples. Related rows push CKA up; pass "
                f"group={'case' if 'case' in first.meta else 'id'!r} to leave their pairs out."
            )
        self.widths = (0, 0)
        self.top_channel_share: tuple[dict[int, float], dict[int, float]] = ({}, {})
        """For each side, by layer. NaN where the layer is constant."""
        self._outlying: tuple[list[int], list[int]] = ([], [])
        self._hashes = [0] * n

    def read(self, side: int, layer: int) -> Centred:
        raw = self.sides[side].layer(layer, self.site)
        x = Centred.of(raw, f"layer {layer} of the {_SIDES[side]} side")
        if layer not in self.top_channel_share[side]:
            width = len(x.mean)
            self.widths = (self.widths[0], width) if side else (width, self.widths[1])
            self.top_channel_share[side][layer] = x.variance.max() / (x.variance.sum() or np.nan)
            self._hashes = [hash((h, r.tobytes())) for h, r in zip(self._hashes, raw, strict=True)]
            squares = np.sort(x.row_squares())
            if (few := self.n // _FEW_ROWS) and squares[-few:].sum() > squares.sum() / 2:
                self._outlying[side].append(layer)
        return x

    def similarities(self, x: Centred, *, standardised: bool = False) -> Similarities:
        if standardised or self.estimator == "standardised":
            x = x.standardised()
        debiased, rbf = self.estimator != "biased", self.kernel == "rbf"
        with np.errstate(divide="ignore", invalid="ignore"):
            return Similarities(x, self._pairs, debiased=debiased, rbf=rbf)

    def table(self, samples: np.ndarray) -> pd.DataFrame:
        """cka, low and high for each line of a (line, sample) array."""
        # Near 1 the estimate is skewed, and a symmetric interval would miss on the low side.
        z, value = np.arctanh(np.clip(samples, -1 + 1e-12, 1 - 1e-12)), samples[:, 0]
        margin = jackknife_margin(z[:, 1:]) if self._units > MIN_GROUPS else np.nan
        low, high = np.tanh(z[:, 0] - margin), np.tanh(z[:, 0] + margin)
        return pd.DataFrame(
            {"cka": value, "low": np.minimum(low, value), "high": np.maximum(high, value)}
        )

    def notes(self, about_layers: list[str]) -> tuple[str, ...]:
        notes = self._notes + about_layers
        notes += [
            f"Warning: at {name_layers(layers)} of the {side} side, {1 / _FEW_ROWS:.0%} of the "
            "rows hold over half of the variance. CKA mostly reflects those rows."
            for side, layers in zip(_SIDES, self._outlying, strict=True)
            if layers
        ]
        placed = set(zip(self._hashes, self._pairs.groups, strict=True))
        if copies := len(placed) - len(set(self._hashes)):
            notes.append(
                f"Warning: {counted(copies, 'row', 'duplicate')} a row outside the group, which "
                "pushes CKA up and narrows its interval. Pass groups that keep copies together."
            )
        if self.estimator == "biased":
            notes.append(
                "Biased CKA is high even for unrelated data unless rows far outnumber features, "
                "and its interval does not allow for that."
            )
        return tuple(notes)

    def subject(self) -> str:
        measure = name_measure(self.estimator, self.kernel)
        return f"{measure[0].upper()}{measure[1:]} of {self.site}"

    def size(self) -> str:
        return f"{self.n} rows, width {' and '.join(map(str, dict.fromkeys(self.widths)))}"

    def method(self) -> str:
        biased, rbf = self.estimator == "biased", self.kernel == "rbf"
        blocks = len(self._pairs.members)
        return (
            f"{'Biased' if biased else 'Debiased'} {'RBF' if rbf else 'linear'} CKA of {self.site}"
            + (f" at {self.sides[0].position}" if self.captured else "")
            + f", on {self.n} rows in {self._units} groups, widths {self.widths[0]} and "
            + f"{self.widths[1]}, centred and summed in float64"
            + (", each channel at unit variance" if self.estimator == "standardised" else "")
            + (", with the median distance between rows as bandwidth" if rbf else "")
            + (", using only pairs from different groups" if self._grouped and not biased else "")
            + f". 95% intervals: jackknife over {blocks} "
            + ("groups" if blocks == self._units else "blocks of whole groups")
            + ", on Fisher's z scale."
        )

"""Means and rates with 95% intervals that allow for rows coming in groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from interp.errors import InputError


@dataclass(frozen=True)
class Estimate:
    """A value, its 95% interval and the number of rows behind it. NaN means undefined.

    A format applies to all three numbers: `f"{estimate:.0%}"` is "71% (95% CI 62% to 80%)".
    """

    value: float
    low: float
    high: float
    n: int

    def as_dict(self) -> dict[str, Any]:
        """For JSON, with None in place of NaN."""
        numbers = {"value": self.value, "low": self.low, "high": self.high}
        return {k: None if np.isnan(v) else float(v) for k, v in numbers.items()} | {"n": self.n}

    def __iter__(self) -> Any:
        return iter((self.value, self.low, self.high, self.n))

    def __format__(self, spec: str) -> str:
        spec = spec or ".2f"
        if np.isnan(self.value):
            return "undefined"
        if np.isnan(self.low):
            return f"{self.value:{spec}} (no interval)"
        return f"{self.value:{spec}} (95% CI {self.low:{spec}} to {self.high:{spec}})"

    def __str__(self) -> str:
        return format(self)


UNDEFINED = Estimate(np.nan, np.nan, np.nan, 0)


def t_critical(groups: float) -> float:
    """How many standard errors a 95% interval spans each way, given the number of groups."""
    return float(special.stdtrit(groups - 1, 0.975))


def mean_interval(
    values: Any, groups: Any = None, *, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Estimate:
    """The mean of the values that are not NaN, with a cluster-robust t interval cut to `bounds`."""
    numbers, codes = _present(values, groups)
    if not len(numbers):
        return UNDEFINED
    mean, count = float(numbers.mean()), codes.max() + 1
    half = t_critical(count) * _variance_of_mean(numbers, codes) ** 0.5 if count > 1 else np.nan
    low, high = np.clip([mean - half, mean + half], *bounds).tolist()
    return Estimate(mean, low, high, len(numbers))


def rate(flags: Any, groups: Any = None) -> Estimate:
    """The share of true flags, leaving out None, with a Wilson interval.

    With groups, the interval uses the effective sample size, which lies between the number of
    groups and the number of rows.
    """
    numbers, codes = _present(flags, groups)
    if not np.isin(numbers, (0, 1)).all():
        raise InputError("a rate needs flags that are true, false or None")
    if not (n := len(numbers)):
        return UNDEFINED
    share, sizes = float(numbers.mean()), np.bincount(codes)
    z = float(special.ndtri(0.975))
    # At 0% or 100% nothing shows how alike a group's rows are, so take them to be copies.
    size = floor = n**2 / float(sizes @ sizes)
    if 0 < share < 1 and 1 < len(sizes) < n:
        variance = _variance_of_mean(numbers, codes) * (t_critical(len(sizes)) / z) ** 2
        size = float(np.clip(share * (1 - share) / variance, floor, n)) if variance else n
    centre = (share + z**2 / (2 * size)) / (1 + z**2 / size)
    half = z * (share * (1 - share) / size + z**2 / (4 * size**2)) ** 0.5 / (1 + z**2 / size)
    low, high = 0.0 if share == 0 else centre - half, 1.0 if share == 1 else centre + half
    return Estimate(share, low, high, n)


def paired_change(before: np.ndarray, after: np.ndarray, groups: Any) -> Estimate:
    """The share of flags that came on, less the share that went off.

    The interval joins the two shares' Wilson intervals (MOVER). A t interval would have no width
    when nothing flips, however few the pairs.
    """
    flips = after - before
    on, off = (rate(np.where(np.isnan(flips), np.nan, flips == s), groups) for s in (1, -1))
    rest = (1 - on.value) * (1 - off.value)
    opposed = (on.value * off.value / rest) ** 0.5 if rest else 0.0

    def joined(a: float, b: float) -> float:
        return (a**2 + b**2 + 2 * opposed * a * b) ** 0.5

    value = on.value - off.value
    below = joined(on.value - on.low, off.high - off.value)
    above = joined(on.high - on.value, off.value - off.low)
    return Estimate(value, max(value - below, -1.0), min(value + above, 1.0), on.n)


def score_table(lines: dict[tuple[str, str], Any]) -> pd.DataFrame:
    """For a `scores` chart, from (value, low, high, n) by (row, series)."""
    columns = ["row", "series", "value", "low", "high", "n"]
    return pd.DataFrame([(*key, *numbers) for key, numbers in lines.items()], columns=columns)


def _present(values: Any, groups: Any) -> tuple[np.ndarray, np.ndarray]:
    """The values that are not missing, and their groups numbered from 0."""
    series = pd.Series(list(values), dtype=object)
    keep = series.notna().to_numpy()
    names = pd.Series(range(len(series)) if groups is None else list(groups), dtype=object)
    if len(names) != len(series):
        raise InputError(f"there are {len(series)} values but {len(names)} groups")
    codes = pd.factorize(names[keep])[0]
    alone = codes < 0
    codes[alone] = codes.max(initial=-1) + 1 + np.arange(alone.sum())
    return series[keep].to_numpy(dtype=float), codes


def _variance_of_mean(numbers: np.ndarray, codes: np.ndarray) -> float:
    """By leaving out one group at a time, which holds up when groups differ in size."""
    sums, sizes = np.bincount(codes, numbers - numbers.mean()), np.bincount(codes)
    return float((len(sizes) - 1) * np.var(sums / (len(numbers) - sizes)))

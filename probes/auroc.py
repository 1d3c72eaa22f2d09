"""AUROC of cross-validated scores, with intervals by group.

Only rows of one stratum (a fold, say) are compared. Each fold's model has its own prior and
scale, so pooling folds would pull AUROC below chance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

# A fold's test rows train the other folds, so errors are correlated. With no signal each pair of
# rows counts twice, once from either side, which doubles the variance; with signal it grows less.
_FOLD_CORRELATION = 2.0


@dataclass(frozen=True, eq=False)
class Estimate:
    """An AUROC and its 95% interval. All are NaN where no two rows can be compared."""

    value: float
    low: float
    high: float
    influence: np.ndarray
    """(group,) each group's share of the error, for paired comparisons."""


def scored_classes(count: int) -> range:
    """Of two classes the second is the positive one. Of more, each is set against the rest."""
    return range(1 if count == 2 else 0, count)


def mean_auroc(scores: np.ndarray, y: np.ndarray, strata: np.ndarray) -> float:
    counts = [_wins(scores[:, c], y == c, strata) for c in scored_classes(scores.shape[1])]
    return float(np.mean([wins.sum() / pairs.sum() for wins, pairs in counts]))


def estimate(
    scores: np.ndarray,
    y: np.ndarray,
    strata: np.ndarray,
    groups: np.ndarray,
    *,
    cross_validated: bool = True,
) -> Estimate:
    """`scores` is (row, class); the others are (row,) codes from 0."""
    values, influences, sizes, spreads = [], [], [], []
    used = np.zeros(len(y), dtype=bool)
    for code in scored_classes(scores.shape[1]):
        wins, pairs = _wins(scores[:, code], y == code, strata)
        if not pairs.any():
            continue
        values.append(wins.sum() / pairs.sum())
        influences.append(np.bincount(groups, 2 * (wins - values[-1] * pairs) / pairs.sum()))
        sides = [(pairs > 0) & (y == code), (pairs > 0) & (y != code)]
        sizes.append([side.sum() for side in sides])
        spreads.append([len(np.unique(groups[side])) for side in sides])
        used |= pairs > 0
    if not values:
        return Estimate(np.nan, np.nan, np.nan, np.zeros(groups.max() + 1))
    value, influence = float(np.mean(values)), np.mean(influences, axis=0)
    # One degree of freedom goes to each fold: its groups are only compared with each other.
    count = len(np.unique(groups[used]))
    freedom = max(count - min(len(np.unique(strata[used])), count // 2), 1)
    if 0 < value < 1:
        size = np.mean(sizes, axis=0) * len(values)
        clustered = np.sum(influence**2) * count / freedom
        inflation = max(1.0, clustered / _model_variance(value, *size))
    else:  # No error to measure the clustering by, so a group counts as one row.
        size, inflation = np.mean(spreads, axis=0), 1.0
    width = stats.t.ppf(0.975, freedom) ** 2 * inflation
    width *= _FOLD_CORRELATION if cross_validated else 1.0

    def excess(truth: float) -> float:
        return (truth - value) ** 2 - width * _model_variance(truth, *size)

    edge = 1e-12
    low = optimize.brentq(excess, 0, min(value, 1 - edge)) if value > 0 else 0.0
    high = optimize.brentq(excess, max(value, edge), 1) if value < 1 else 1.0
    return Estimate(value, low, high, influence)


def difference(a: Estimate, b: Estimate) -> tuple[float, float, float]:
    """a - b on the same rows, and its 95% interval, from the two and their correlation."""
    norms = np.linalg.norm(a.influence) * np.linalg.norm(b.influence)
    correlation = a.influence @ b.influence / norms if norms > 0 else 0.0

    def reach(first: float, second: float) -> float:
        return float(np.sqrt(max(first**2 + second**2 - 2 * correlation * first * second, 0)))

    gap = a.value - b.value
    down, up = reach(a.value - a.low, b.high - b.value), reach(a.high - a.value, b.value - b.low)
    return gap, gap - down, gap + up


def _model_variance(auroc: float, positives: float, negatives: float) -> float:
    """Hanley and McNeil's variance, made symmetric in the classes. It shapes the interval."""
    shared = ((positives + negatives) / 2 - 1) * ((1 - auroc) / (2 - auroc) + auroc / (1 + auroc))
    return auroc * (1 - auroc) * (1 + shared) / (positives * negatives)


def _wins(
    score: np.ndarray, positive: np.ndarray, strata: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, how many of its pairs are in the right order (ties half), and of how many."""
    wins, pairs = np.zeros(len(score)), np.zeros(len(score))
    for stratum in np.unique(strata):
        up, down = (strata == stratum) & positive, (strata == stratum) & ~positive
        for rows, others, signed in ((up, down, score), (down, up, -score)):
            rivals, own = np.sort(signed[others]), signed[rows]
            wins[rows] = (rivals.searchsorted(own, "left") + rivals.searchsorted(own, "right")) / 2
            pairs[rows] = len(rivals)
    return wins, pairs

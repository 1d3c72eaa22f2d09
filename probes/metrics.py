"""The metrics beside AUROC. With several classes, each is the mean of one against the rest."""

import numpy as np
from sklearn.metrics import average_precision_score

from probes.auroc import scored_classes

_BINS = 10


def thresholds(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(class, 2): the scores to exceed for the best F1, and for at most 1% false positives."""
    cuts = np.full((scores.shape[1], 2), np.nan)
    for code in scored_classes(scores.shape[1]):
        order = np.argsort(-scores[:, code])
        ranked, positive = scores[order, code], y[order] == code
        below = np.append(ranked[1:], -np.inf)
        f1 = 2 * positive.cumsum() / (np.arange(1, len(y) + 1) + positive.sum())
        best = np.argmax(np.where(ranked > below, f1, -1))
        negatives = ranked[~positive]
        cuts[code] = (ranked[best] + below[best]) / 2, negatives[len(negatives) // 100]
    return cuts


def metrics(
    scores: np.ndarray,
    cuts: np.ndarray,
    y: np.ndarray,
    fold: np.ndarray,
    prior: np.ndarray | None = None,
) -> dict[str, float]:
    """From held-out (row, class) `scores`, and each row's `thresholds` from its training folds.

    `prior` is the classes' shares in training, if that was not on the other folds.
    """
    classes = scores.shape[1]
    tests = [fold == number for number in np.unique(fold)]
    each = []
    for code in scored_classes(classes):
        score, positive = scores[:, code], y == code
        flagged, alarmed = (score[:, None] > cuts[:, code]).T
        bins = np.minimum(score * _BINS, _BINS - 1).astype(int)
        each.append(
            {
                "auprc": np.mean([average_precision_score(positive[t], score[t]) for t in tests]),
                "f1": 2 * (flagged & positive).sum() / (flagged.sum() + positive.sum()),
                "tpr_at_1_fpr": alarmed[positive].mean(),
                "achieved_fpr": alarmed[~positive].mean(),
                "calibration_error": np.abs(np.bincount(bins, score - positive)).sum() / len(y),
            }
        )
    # Dividing by the training prior is the rule that maximises balanced accuracy.
    if prior is None:
        prior = np.stack([np.bincount(y[~test]) / (~test).sum() for test in tests])[fold]
    right = (scores / prior).argmax(axis=1) == y
    balanced = np.mean(np.bincount(y, right) / np.bincount(y))
    means = {name: float(np.mean([row[name] for row in each])) for name in each[0]}
    return means | {"discrimination": float(balanced - 1 / classes)}

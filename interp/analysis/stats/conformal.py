"""A threshold for a rate of false blocks, by split conformal prediction.

Of n sound calls it is the k-th lowest doubt, with k = ceil((n + 1)(1 - rate)). A further call of
the same kind exceeds it with at most that chance.
"""

import math

import numpy as np

from interp.errors import InputError

_FOLDS = 10


def conformal_threshold(doubts: np.ndarray, false_blocks: float) -> float:
    """With too few calls for that rate, the highest doubt."""
    rank = math.ceil(round((len(doubts) + 1) * (1 - false_blocks), 9))
    return float(sorted(doubts)[min(rank, len(doubts)) - 1])


def held_out_blocks(
    doubt: np.ndarray, sound: np.ndarray, groups: np.ndarray, false_blocks: float
) -> np.ndarray:
    """On the calls that set it, a threshold meets its target by construction."""
    blocked, fold = np.zeros(len(doubt), dtype=bool), np.unique(groups, return_inverse=True)[1]
    if len(set(fold[sound] % _FOLDS)) < 2:
        raise InputError("the sound calls are all of one task or tool, so none can be held out")
    for own in (fold % _FOLDS == number for number in range(_FOLDS)):
        blocked[own] = doubt[own] > conformal_threshold(doubt[sound & ~own], false_blocks)
    return blocked

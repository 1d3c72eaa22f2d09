"""Linear HSIC over pairs of rows from different groups, with its jackknife.

The unbiased HSIC drops the Gram matrices' diagonals, removes the least-squares fit a[i] + a[j]
from what is left, and takes the inner product. Here the whole within-group blocks are dropped, so
that copies of a row cannot vouch for each other. With one row a group, that is the usual formula.

A last axis called `sample` is the full data, followed by the data without each jackknife block.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from interp.analysis.intervals import t_critical
from interp.errors import InputError

MIN_GROUPS = 4
_GRAM_ROWS = 2048
_CHUNK = 2048
_MIN_BLOCKS = 50
_MAX_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Centred:
    """A (row, feature) array that is centred, scaled and widened to float64 as rows are read."""

    raw: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    """Zero for a channel that varies by no more than rounding."""
    scale: np.ndarray

    @classmethod
    def of(cls, raw: np.ndarray, name: str) -> "Centred":
        top, bottom = raw.max(axis=0).astype(float), raw.min(axis=0).astype(float)
        if not np.isfinite([top, bottom]).all():
            raise InputError(f"{name} holds NaN or infinite values; try capturing in float32")
        rounding = 4 * np.finfo(np.float32 if raw.dtype == np.float32 else float).eps
        varies = top - bottom > rounding * np.maximum(abs(top), abs(bottom))
        mean = raw.mean(axis=0, dtype=float)
        starts = range(0, len(raw), _CHUNK)
        squares = sum(((raw[at : at + _CHUNK] - mean) ** 2).sum(axis=0) for at in starts)
        variance = varies * squares / len(raw)
        return cls(raw, mean, variance, varies / (np.sqrt(variance.sum()) or 1.0))

    def standardised(self) -> "Centred":
        return Centred(self.raw, self.mean, self.variance, inverse_spread(self.variance))

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return (self.raw[rows] - self.mean) * self.scale


def inverse_spread(variance: np.ndarray) -> np.ndarray:
    """One over each channel's standard deviation, and zero where it does not vary."""
    return np.divide(1, np.sqrt(variance), out=np.zeros_like(variance), where=variance > 0)


def jackknife_blocks(groups: np.ndarray, most: int | None = None) -> np.ndarray:
    """Each row's block: its group, unless groups must be dealt into fewer blocks to bound cost."""
    codes = np.unique(groups, return_inverse=True)[1]
    count = codes.max() + 1
    # Shuffled, so that a periodic order of the inputs cannot line up with the blocks.
    order = np.random.default_rng(0).permutation(count)
    most = most or max(_MIN_BLOCKS, _MAX_CELLS // len(groups))
    return codes if count <= most else order[codes] % most


def jackknife_margin(replicates: np.ndarray) -> np.ndarray:
    """Half the width of a 95% interval, from replicates along the last axis."""
    count = replicates.shape[-1]
    return t_critical(count) * np.sqrt((count - 1) * replicates.var(axis=-1))


class Pairs:
    """The ordered pairs of rows from different groups. Each group lies within one block."""

    def __init__(self, groups: np.ndarray, blocks: np.ndarray, count: int | None = None) -> None:
        _, first, self.groups = np.unique(groups, return_index=True, return_inverse=True)
        self.blocks = blocks
        count = count or int(blocks.max()) + 1
        self.by_group = _summing(self.groups, len(first))
        self.by_block = _summing(blocks, count)
        self.kept_groups = blocks[first, None] != np.arange(-1, count)  # (group, sample)
        self.kept = self.kept_groups[self.groups]  # (row, sample)
        self.sizes = np.bincount(self.groups)[:, None]
        self.rows = self.kept.sum(axis=0)

    def row_sums(self, x: np.ndarray) -> np.ndarray:
        """Each row's inner products with its partners, summed: (row, sample)."""
        own = np.einsum("ij,ij->i", x, (self.by_group @ x)[self.groups])
        return self.per_sample(x @ (self.by_block @ x).T, own)

    def per_sample(self, with_blocks: np.ndarray, own: np.ndarray) -> np.ndarray:
        """(row, sample) sums, from each row's sums over each block and over its own group."""
        total = (with_blocks.sum(axis=1) - own)[:, None]
        return np.hstack([total, total - with_blocks]) * self.kept

    def additive_fit(self, row_sums: np.ndarray) -> np.ndarray:
        """The a of the best fit a[i] + a[j] to a Gram matrix with these row sums: (row, sample)."""
        means = (self.by_group @ row_sums) / self.sizes
        # The system is diagonal plus rank one. A group with exactly half of the rows zeroes its
        # diagonal entry without making the system singular, so a nudge gives the limit.
        diagonal = self.rows - 2.0 * self.sizes
        diagonal[diagonal == 0] = 1e-7
        weights = self.kept_groups * self.sizes / diagonal
        enough = self.kept_groups.sum(axis=0) > 2
        total = (weights * means).sum(axis=0) / np.where(enough, 1 + weights.sum(axis=0), 1)
        partners = np.maximum(self.rows - self.sizes, 1)[self.groups]
        within = (row_sums - means[self.groups]) / partners
        return (within + ((means - total) / diagonal)[self.groups]) * self.kept


def linear_cka(x: Centred, y: Centred, pairs: Pairs, *, debiased: bool) -> np.ndarray:
    """CKA of each sample; NaN where a side has no variation that separate groups share."""
    sums = _gram_sums if len(x.raw) <= _GRAM_ROWS else _feature_sums
    by_block, within_block, rows = sums(x, y, pairs, debiased)
    total = by_block.sum(axis=1, keepdims=True)
    products = np.hstack([total, total - 2 * by_block + within_block])  # (xx xy yy, sample)
    if debiased:
        fits = [pairs.additive_fit(side) for side in rows]
    else:
        fits = [side / pairs.rows - side.sum(axis=0) / (2.0 * pairs.rows**2) for side in rows]
    xx, xy, yy = products - [2 * np.einsum("ij,ij->j", fits[i], rows[j]) for i, j in _SIDES]
    # Each side's Gram matrix has a mean diagonal of at least 1, so this is rounding error.
    defined = (xx > 1e-10 * total[0] + 1e-12) & (yy > 1e-10 * total[2] + 1e-12)
    if debiased:
        defined &= pairs.kept_groups.sum(axis=0) >= MIN_GROUPS
    return np.clip(xy / np.sqrt(np.where(defined, xx * yy, np.nan)), -1, 1)


_SIDES = ((0, 0), (0, 1), (1, 1))
_Sums = tuple[np.ndarray, np.ndarray, list[np.ndarray]]
"""For xx, xy and yy, the Gram products summed over pairs that start in each block and over pairs
that lie within it, both (3, block); then each side's (row, sample) row sums."""


def _gram_sums(x: Centred, y: Centred, pairs: Pairs, debiased: bool) -> _Sums:
    grams = [side @ side.T for side in (x[:], y[:])]
    if debiased:
        for gram in grams:
            gram[pairs.groups[:, None] == pairs.groups] = 0
    blocks = [pairs.by_block @ (pairs.by_block @ (grams[i] * grams[j])).T for i, j in _SIDES]
    rows = [pairs.per_sample((pairs.by_block @ gram).T, np.zeros(len(gram))) for gram in grams]
    return np.sum(blocks, axis=2), np.array([block.diagonal() for block in blocks]), rows


def _feature_sums(x: Centred, y: Centred, pairs: Pairs, debiased: bool) -> _Sums:
    """Two passes, a block at a time. Nothing grows with the square of the number of rows."""
    members = _members(pairs.blocks)
    moments = [np.zeros((len((x, y)[i].mean), len((x, y)[j].mean))) for i, j in _SIDES]
    block_sums = [np.zeros((len(members), len(side.mean))) for side in (x, y)]
    by_block, within_block = np.zeros((2, 3, len(members)))
    for block, rows in enumerate(members):
        sides = x[rows], y[rows]
        block_sums[0][block], block_sums[1][block] = (side.sum(axis=0) for side in sides)
        for k, (i, j) in enumerate(_SIDES):
            moment = sides[i].T @ sides[j]
            moments[k] += moment
            within_block[k, block] = np.vdot(moment, moment)
    with_blocks, own = np.zeros((2, len(x.raw), len(members))), np.zeros((2, len(x.raw)))
    for block, rows in enumerate(members):
        sides = x[rows], y[rows]
        with_blocks[:, rows] = [side @ sums.T for side, sums in zip(sides, block_sums, strict=True)]
        for k, (i, j) in enumerate(_SIDES):
            by_block[k, block] = np.vdot(sides[i] @ moments[k], sides[j])
        if debiased:
            dropped, own[:, rows] = _within_groups(sides, pairs.groups[rows])
            by_block[:, block] -= dropped
            within_block[:, block] -= dropped
    return by_block, within_block, [pairs.per_sample(with_blocks[i], own[i]) for i in (0, 1)]


def _within_groups(sides: tuple[np.ndarray, ...], groups: np.ndarray) -> tuple[np.ndarray, ...]:
    """Over pairs within a group: the three Gram products' sums, and each side's row sums."""
    own = np.array([np.einsum("ij,ij->i", side, side) for side in sides])
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    alone = own[:, sizes[codes] == 1]
    products = np.array([alone[i] @ alone[j] for i, j in _SIDES])
    for group in np.flatnonzero(sizes > 1):
        rows = np.flatnonzero(codes == group)
        parts = [side[rows] for side in sides]
        own[:, rows] = [part @ part.sum(axis=0) for part in parts]
        if len(rows) <= max(part.shape[1] for part in parts):
            grams = [part @ part.T for part in parts]
            products += [np.vdot(grams[i], grams[j]) for i, j in _SIDES]
        else:
            products += [np.sum((parts[i].T @ parts[j]) ** 2) for i, j in _SIDES]
    return products, own


def _members(codes: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _summing(codes: np.ndarray, count: int) -> sparse.csr_array:
    """The (code, row) matrix that sums rows with the same code."""
    rows = len(codes)
    return sparse.csr_array((np.ones(rows), (codes, np.arange(rows))), shape=(count, rows))

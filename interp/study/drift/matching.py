"""Input sets that are alike in length and in variety, since CKA follows both."""

from collections.abc import Mapping, Sequence

import numpy as np

Tokens = Sequence[int]

_LENGTH_WEIGHT = 0.5


def matched(pools: Mapping[str, Sequence[Tokens]], count: int) -> dict[str, list[int]]:
    """For each pool, the indices of `count` distinct texts, or of as many as every pool has.

    Variety is the number of distinct tokens. The least varied pool leads, with its most varied
    texts of lengths that all pools have. For each, every other pool gives the text that keeps its
    total length and its variety nearest to the leader's.
    """
    free = {
        name: sorted({tuple(text): at for at, text in reversed(list(enumerate(pool)))}.values())
        for name, pool in pools.items()
    }
    count = min(count, *map(len, free.values()))
    leader = min(pools, key=lambda name: variety([pools[name][at] for at in free[name][:count]]))
    lengths = {name: np.array([len(text) for text in pool]) for name, pool in pools.items()}
    chosen: dict[str, list[int]] = {name: [] for name in pools}
    seen: dict[str, set[int]] = {name: set() for name in pools}

    def take(name: str, at: int) -> None:
        free[name].remove(at)
        chosen[name].append(at)
        seen[name].update(pools[name][at])

    def grown(name: str) -> np.ndarray:
        """The variety after adding each free text."""
        new = [len(set(pools[name][at]) - seen[name]) for at in free[name]]
        return len(seen[name]) + np.array(new)

    for _ in range(count):
        own = lengths[leader][free[leader], None]
        gap = np.max([np.abs(own - lengths[k][free[k]]).min(axis=1) for k in pools], axis=0)
        take(leader, free[leader][np.lexsort((-grown(leader), gap))[0]])
        for name in pools.keys() - {leader}:
            length = lengths[name][chosen[name]].sum() + lengths[name][free[name]]
            apart = np.abs(length - lengths[leader][chosen[leader]].sum())
            cost = _LENGTH_WEIGHT * apart + np.abs(grown(name) - len(seen[leader]))
            take(name, free[name][int(cost.argmin())])
    return chosen


def variety(texts: Sequence[Tokens]) -> int:
    return len({token for text in texts for token in text})

"""Means over a third of the layers, stored with their jackknife replicates.

Layers move together, so the interval of a mean over layers cannot be had from theirs.
"""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from interp.study.drift.config import Depth

_WITHOUT = "without_"


def depth_lines(layers: Sequence[int], samples: np.ndarray) -> Iterator[dict[str, Any]]:
    """`samples` is (layer, 1 + block): the value, and then the value without each block."""
    thirds = 3 * np.asarray(layers) // (max(layers) + 1)
    defined = ~np.isnan(samples[:, 0])
    for number, depth in enumerate(get_args(Depth)):
        if (here := defined & (thirds == number)).any():
            yield line(samples[here].mean(axis=0), depth=depth)


def line(sample: np.ndarray, **keys: Any) -> dict[str, Any]:
    without = {f"{_WITHOUT}{block}": value for block, value in enumerate(sample[1:])}
    return {**keys, "value": sample[0], **without}


def sample_of(table: pd.DataFrame, **keys: Any) -> np.ndarray | None:
    """(1 + block,) the mean of the lines with these keys; a tuple accepts any of its values."""
    for name, wanted in keys.items():
        table = table[table[name].isin(wanted if isinstance(wanted, tuple) else [wanted])]
    numbers = table.filter(regex=f"^(value$|{_WITHOUT})")
    if not len(known := np.flatnonzero(numbers.notna().any())):
        return None
    # Lines with fewer blocks than the widest end in empty cells.
    return numbers.to_numpy(dtype=float)[:, : known[-1] + 1].mean(axis=0)

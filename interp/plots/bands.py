"""A heatmap's rows as labelled bands: a word's tokens together, and quiet rows folded into one."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

FOLDED = "Rows in [ ] are folded into their largest value"
_MOST_BANDS = 32
_LONGEST_WORD = 24
_PLURALS = {"position": "tokens", "head": "heads", "span": "rows"}


class Band(NamedTuple):
    label: str
    groups: list[list[int]]
    """The rows that are drawn as each of its lines of cells."""


def bands_of(
    keys: Sequence[Any], by: str, options: dict[str, Any], sizes: np.ndarray, apart: Sequence[int]
) -> list[Band]:
    """Every row is in a band, and every band has a label.

    `sizes` (row,) says how much each row matters. The rows in `apart` each start a band.
    """
    words = _words(keys, by, options, apart)
    ranked = np.argsort([-sizes[word].max() for word in words], kind="stable")
    for count in range(min(len(words), _MOST_BANDS), -1, -1):
        if len(runs := _runs(words, set(ranked[:count]), apart)) <= _MOST_BANDS:
            break
    bands = []
    for run in runs:
        rows = [row for word in run for row in word]
        if len(run) == 1:
            label = _label([keys[row] for row in rows], by, options)
            bands.append(Band(label, [[row] for row in rows]))
        else:
            bands.append(Band(f"[{len(rows)} {_PLURALS[by]}]", [rows]))
    return bands


def _runs(words: list[list[int]], kept: set[int], apart: Sequence[int]) -> list[list[list[int]]]:
    """Each kept word alone, and the others between them together."""

    def place(index: int) -> tuple[int, int]:
        return (index if index in kept else -1), sum(row <= words[index][0] for row in apart)

    return [[words[index] for index in run] for _, run in groupby(range(len(words)), place)]


def _words(
    keys: Sequence[Any], by: str, options: dict[str, Any], apart: Sequence[int]
) -> list[list[int]]:
    words, text = list[list[int]](), ""
    for row, key in enumerate(keys):
        token = _tokens(options).get(int(key), "") if by == "position" else ""
        is_inside = text[-1:].isalnum() and token[:1].isalnum() and keys[row - 1] == key - 1
        if is_inside and row not in apart and len(text + token) <= _LONGEST_WORD:
            words[-1].append(row)
            text += token
        else:
            words.append([row])
            text = token
    return words


def _tokens(options: dict[str, Any], name: str = "tokens") -> dict[int, str]:
    given = (options.get(name) or {}).items()
    return {int(float(key)): token for key, token in given if isinstance(token, str)}


def _label(keys: list[Any], by: str, options: dict[str, Any]) -> str:
    if by == "span":
        return str(keys[0])
    places, tokens = [int(key) for key in keys], _tokens(options)
    number = str(places[-1]).replace("-", "−")
    if by != "position" or places[0] not in tokens:
        # Beside words, a bare number would look like a label that was lost.
        return f"(varies) {number}" if tokens and by == "position" else number
    others = tokens | _tokens(options, "other_tokens")
    sides = dict.fromkeys("".join(each[place] for place in places) for each in (others, tokens))
    # Quotes show a leading space, and tell a word from the number of its last token.
    return f"{' / '.join(f'“{side}”' for side in sides)} {number}"

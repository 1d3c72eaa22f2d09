import numpy as np
import pytest

from interp import Activations, InputError

VALUES = np.arange(24.0).reshape(4, 2, 3)
ACTS = Activations.from_arrays(VALUES, {"kind": ["a", "b", None, "a"]}, layers=[3, 7])


@pytest.mark.parametrize(
    ("wanted", "rows"),
    [
        ("a", [0, 3]),
        (None, [2]),
        (["b", None], [1, 2]),
        (np.array(["a", "b"]), [0, 1, 3]),
        ("c", []),
    ],
)
def test_where_keeps_values_and_meta_aligned(wanted, rows):
    subset = ACTS.where(kind=wanted)
    assert np.array_equal(subset.array(), VALUES[rows])
    assert subset.meta["id"].tolist() == [str(row) for row in rows]


def test_take_counts_rows_within_the_subset():
    assert np.array_equal(ACTS.where(kind="a").take([1, 0]).layer(7), VALUES[[3, 0], 1])


@pytest.mark.parametrize(
    ("ask", "known"),
    [
        (lambda: ACTS.layer(0), r"\[3, 7\]"),
        (lambda: ACTS.array("z"), "resid_post"),
        (lambda: ACTS.at("last"), "prompt_end"),
        (lambda: ACTS.where(sort="a"), "id, kind"),
        (lambda: Activations.from_arrays(VALUES[0]), "row, layer, feature"),
    ],
)
def test_an_error_says_what_there_is(ask, known):
    with pytest.raises(InputError, match=known):
        ask()

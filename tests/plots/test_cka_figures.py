from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from interp.errors import InputError
from interp.plots import Chart, plot
from tests.plots.conftest import LONG, RISE, curve

OPTIONS = {"estimator": "debiased", "kernel": "rbf"}


def matrix(rows, columns, names=("small", LONG)):
    table = pd.DataFrame(product(range(rows), range(columns)), columns=["layer_a", "layer_b"])
    values = 1 - abs(table.layer_a / rows - table.layer_b / columns)
    table["cka"] = values.mask(table.layer_a == 1)
    return Chart("cka_matrix", table, {**OPTIONS, "site": "resid_post", "names": list(names)})


def sweep(kind, value, steps, **columns):
    start = 1 if value == "cka" else 0
    tables = [
        curve(value, start - 0.03 * step * (i + 1) * RISE, 0.01, checkpoint=f"step-{step}").assign(
            **dict(zip(columns, names, strict=True))
        )
        for step in range(1, steps + 1)
        for i, names in enumerate(product(*columns.values()))
    ]
    return Chart(kind, pd.concat(tables), {**OPTIONS, "first": "tools", "second": "maths"})


SITES, SETS = ["attn_out", "mlp_out"], ["tools", "maths"]
CHARTS = {
    "square": matrix(30, 32),
    "flat": matrix(3, 80),
    "tall": matrix(48, 12),
    "sites": sweep("cka", "cka", 1, site=SITES, inputs=SETS),
    "sites-sequence": sweep("cka", "cka", 6, site=SITES, inputs=SETS),
    "difference": sweep("cka_difference", "difference", 2, site=SITES),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("width", ["column", "page"])
@pytest.mark.parametrize("name", CHARTS)
@pytest.mark.slow
def test_nothing_overlaps_or_is_clipped(name, width, layout_problems):
    assert layout_problems(plot(CHARTS[name], width=width)) == []


def test_the_matrix_has_square_cells_and_named_axes(layout_problems):
    chart, figure = matrix(4, 6, ["before", "after"]), Figure((7, 3), layout="constrained")
    ax = figure.subplots(1, 2)[1]
    assert layout_problems(plot(chart, ax)) == []
    assert ax.bbox.width / 6 == pytest.approx(ax.bbox.height / 4)
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("Layer of before", "Layer of after")
    np.testing.assert_array_equal(
        ax.collections[0].get_array().filled(np.nan).flat, chart.table.cka
    )
    with pytest.raises(InputError, match="one row for each pair"):
        plot(Chart("cka_matrix", pd.concat([chart.table] * 2)))


def test_sites_get_panels_and_a_lone_checkpoint_is_not_repeated():
    figure = plot(CHARTS["sites"])
    assert [ax.get_title() for ax in figure.axes] == SITES
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "tools inputs",
        "maths inputs",
        "Identical",
    ]

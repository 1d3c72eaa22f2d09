import numpy as np
import pandas as pd
import pytest

import interp


def test_intervals_join_their_value_and_text_stays_text():
    table = pd.DataFrame(
        {
            "tool_name": [r"[50% & $5] \input{x}", "b"],
            "position": [-1, 2],
            "cka": [-0.25, np.nan],
            "low": [-0.5, np.nan],
            "high": [-0.0001, np.nan],
        }
    )
    assert interp.to_latex(table, digits=2).splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"tool\_name & position & cka [95\% CI] \\",
        r"\midrule",
        r"{[}50\% \& \$5] \textbackslash{}input\{x\} & $-$1 & $-$0.25 [$-$0.50, $-$0.0001] \\",
        r"b & 2 & -- \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_a_result_with_a_caption_is_a_float():
    rng = np.random.default_rng(0)
    result = interp.cka(*rng.normal(size=(2, 12, 2, 3)))
    text = interp.to_latex(result, caption="100% noise", label="tab:cka")
    assert text.startswith("\\begin{table}") and r"\caption{100\% noise}" in text
    assert text.count(r" \\") == 3
    with pytest.raises(interp.InputError, match="label"):
        interp.to_latex(result, label="a}b")
    assert "<img" in result._repr_html_() and "<table" in result._repr_html_()

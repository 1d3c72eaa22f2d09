import re

import numpy as np
import pytest

import interp
from interp.plots.pages.report import Section
from interp.workspace.answers import answers, change, opening
from interp.workspace.findings import probe_finding
from interp.workspace.folder import metric
from probes.layers import counted


def answer(signal, leak=False):
    y = np.arange(80) % 2 == 1
    X = np.random.default_rng(0).normal(size=(80, 3, 6))
    X[:, 2] += signal * y[:, None]
    meta = {"made_up": y, "next_token_entropy": y * 1.0 * leak + X[:, 0, 0] / 9}
    acts = interp.Activations.from_arrays({"resid_post": X}, meta=meta)
    return answers([probe_finding(acts, "made_up", None, "resid_post", ["linear"], 0)])[0]


def test_a_probe_is_called_a_finding_only_beyond_chance_and_its_baseline():
    assert re.search(r"best at layer 2, with AUROC .* which beats the best baseline", answer(2))
    assert re.search(r"cannot clearly be read from any layer, a null result .*: try", answer(0))
    assert re.search(r"best baseline, .* at 1\.00, is a null result: try", answer(3, leak=True))


@pytest.mark.parametrize(
    ("numbers", "words"),
    [
        ((0.2, 0.1, 0.3), "RL raises it by 20 points (95% CI 10 to 30)."),
        ((-0.2, -0.3, -0.1), "RL lowers it by 20 points (95% CI 10 to 30)."),
        ((0.2, -0.1, 0.5), "RL does not clearly change it, a null result at 20 (95% CI -10 to 50)"),
    ],
)
def test_a_change_has_its_direction_or_is_a_null(numbers, words):
    assert change("RL", "it", metric(*numbers, 9)).startswith(words)


def test_an_opening_has_at_most_five_sentences_and_is_never_empty():
    assert opening(["", *"abcdef"]) == "a b c d e"
    assert answers([Section("new", "?", "AUROC is 0.9. More.")]) == ["AUROC is 0.9."]
    assert answers([Section("probe", "?", skipped="too few rows")]) == [
        "No layer could be probed: too few rows."
    ]


def test_counts_agree_with_their_words():
    assert [counted(n, "reply", "are") for n in (1, 1200)] == ["1 reply is", "1,200 replies are"]
    assert [counted(2, noun) for noun in ("pass", "key")] == ["2 passes", "2 keys"]

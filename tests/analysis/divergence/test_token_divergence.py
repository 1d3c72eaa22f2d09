import numpy as np
import pytest
import torch

import interp
from interp.analysis.divergence import tokens as module
from tests.models.reference import reference

PAIR = interp.Pair([5, 6, 7, 8, 9], [5, 6, 20, 21, 8, 9], [30, 31], [32, 33])


def distance(model, source, target, layer):
    a, b = (
        torch.as_tensor(reference(model.network, list(ids))[0]["resid_post", layer][-1])
        for ids in (source, target)
    )
    return float((a - b).norm() / (a.norm() + b.norm()))


def test_unequal_prompts_and_replies_match_transformers(tiny_model):
    result = interp.token_divergence(tiny_model, PAIR, reply_tokens=1)
    for layer, rows in result.table.groupby("layer"):
        ends = [
            distance(tiny_model, [*PAIR.source, 30][:n], [*PAIR.target, 32][: n + 1], layer)
            for n in (4, 5, 6)
        ]
        assert rows["position"].tolist() == list(range(-6, 1))
        np.testing.assert_allclose(rows["divergence"], [0, 0, np.nan, np.nan, *ends], rtol=1e-4)
    assert result.first_differences == (-4,)
    assert "no value: 2" in result.notes[0] and "no row: 1" in result.notes[1]
    ax = interp.plot(result).axes[0]
    edges = ax.collections[0].get_coordinates()[:, 0, 1].tolist()
    assert [edges.index(line.get_ydata()[0]) for line in ax.lines] == [2, 6]


def test_long_stretches_with_nothing_to_show_are_cut_short(tiny_model):
    pair = interp.Pair([*[3] * 30, 8, 9], [*[3] * 30, *[4] * 40, 8, 9], [1], [2])
    drawn = interp.token_divergence(tiny_model, pair, layers=[0]).chart().table
    assert drawn["position"].tolist() == [*range(-45, -38), *range(-5, 0)]


def test_growing_norms_change_nothing():
    a, b = torch.randn(2, 4, 8, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(
        module._distance(a * 1.2**30, b * 1.2**30, None), module._distance(a, b, None), rtol=1e-5
    )


def test_pairs_line_up_at_their_first_difference(tiny_model, monkeypatch):
    pairs = [interp.Pair([*[3] * n, 7, 8], [*[3] * n, 9, 8], [1], [2]) for n in (2, 9)]
    result = interp.token_divergence(tiny_model, pairs, layers=[1], origin="difference")
    table = result.table.set_index("position")
    expected = np.mean([distance(tiny_model, pair.source, pair.target, 1) for pair in pairs])
    assert table["divergence"][1] == pytest.approx(expected, rel=1e-4)
    assert not table["divergence"].loc[:-1].any() and table["n"][-9] == 1
    assert result.chart().table["position"].min() == -3
    monkeypatch.setattr(module, "_HELD_VALUES", 1)
    apart = interp.token_divergence(tiny_model, pairs, layers=[1], origin="difference")
    np.testing.assert_allclose(apart.cells, result.cells, atol=1e-5)


def test_equal_prompts_need_their_replies(tiny_model):
    asked = {"role": "user", "content": "What is the weather?"}
    runs = [
        interp.Trajectory(id=text, messages=[asked, {"role": "assistant", "content": text}])
        for text in ("Sorry, no", "Sorry, today")
    ]
    pair = interp.Pair(*runs, "a", "b")
    with pytest.raises(interp.InputError, match="reply_tokens"):
        interp.token_divergence(tiny_model, pair)
    result = interp.token_divergence(tiny_model, pair, at=-1, reply_tokens=8)
    (first,) = result.first_differences
    assert "".join(result.tokens["target"][1:]).startswith("Sorry, today")
    assert result.table["position"][result.table["divergence"] > 0].min() == first > 0


@pytest.mark.pretrained
def test_a_real_model(smol):
    texts = [f"The capital of {country} is" for country in ("France", "Italy")]
    result = interp.token_divergence(smol, interp.Pair(*texts, " Paris", " Rome"), layers=[20])
    expected = distance(smol, *smol.tokenizer(texts)["input_ids"], 20)
    assert result.table["divergence"].iloc[-1] == pytest.approx(expected, rel=1e-3)
    assert result.chart().options["other_tokens"] == {"-2": " France"}

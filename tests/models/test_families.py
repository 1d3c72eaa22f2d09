"""Every family against plain transformers, on prompts longer than any attention window."""

import copy
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import interp
from interp.models.names import SITES
from interp.models.runtime.decoding import Sampling, decode
from interp.models.runtime.jobs import Job
from tests.models.reference import assert_close, greedy
from tests.tiny import FAMILIES, MORE_FAMILIES, VOCABULARY, WINDOW, tiny_network

pytestmark = pytest.mark.slow

STEM, OTHER = np.random.default_rng(0).integers(3, VOCABULARY, size=(2, 3 * WINDOW)).tolist()
PROMPTS = [STEM, STEM[:18] + OTHER[:3], [*OTHER[:5], 2, *OTHER[:5]], STEM[:3]]
EVERY = [0, 1, 2]
LONG_ROPE = {
    "rope_type": "longrope",
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 16,
}
VARIANTS = {
    "phi3-longrope": {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 16},
    "gpt_neox-sequential": {"use_parallel_residual": False},
    "falcon-alibi": {"alibi": True, "parallel_attn": False, "multi_query": False, "bias": True},
    "opt-postnorm": {"do_layer_norm_before": False, "word_embed_proj_dim": 16},
    "gpt_neo-local": {
        "hidden_size": 32,
        "num_layers": 3,
        "num_heads": 4,
        "attention_types": [[["local", "global", "local"], 1]],
        "window_size": WINDOW,
    },
    "mamba-recurrent": {"hidden_size": 32, "num_hidden_layers": 3},
}
PARALLEL = {"resid_mid": EVERY}
NO_SUBLAYERS = dict.fromkeys(("z", "attn_out", "resid_mid", "mlp_out"), EVERY)
REFUSED = {
    **dict.fromkeys(("gpt_neox", "falcon", "gptj", "cohere"), PARALLEL),
    "qwen3_5_text": {"z": [0, 2]},
    "opt-postnorm": {**NO_SUBLAYERS, "final_norm": [0]},
    "mamba-recurrent": NO_SUBLAYERS,
}
NO_TREE = ("qwen3_5_text", "bloom", "falcon-alibi", "mamba-recurrent")
PROJECTIONS = ("o_proj", "out_proj", "attn.c_proj", "attention.dense")


@pytest.fixture(scope="module", params=[*FAMILIES, *MORE_FAMILIES, *VARIANTS])
def family(request):
    name = request.param
    return name, interp.load(tiny_network(name.partition("-")[0], **VARIANTS.get(name, {})))


def both_paths(model):
    return [replace(model, token_budget=16), replace(model, token_budget=48, shares_prefixes=False)]


def blocks_of(network):
    return next(m for m in network.modules() if isinstance(m, nn.ModuleList) and len(m) == 3)


def hidden(output):
    return output[0] if isinstance(output, tuple) else output


def plain(network, ids, patch=None):
    """Each block's output and its heads' outputs, and the log-probabilities of the next token."""
    seen = {}

    def after_block(layer, output):
        if patch and patch[0] == layer:
            hidden(output)[0, patch[1]] = patch[2]
        seen["resid_post", layer] = hidden(output)[0].clone()

    with ExitStack() as stack, torch.no_grad():
        for k, block in enumerate(blocks_of(network)):
            stack.enter_context(block.register_forward_hook(lambda _, a, o, k=k: after_block(k, o)))
            for path, module in block.named_modules():
                if path.endswith(PROJECTIONS):
                    stack.enter_context(
                        module.register_forward_pre_hook(
                            lambda _, args, k=k: seen.update({("z", k): args[0][0]})
                        )
                    )
        logits = network(torch.tensor([ids]), use_cache=False).logits
    return seen, logits[0, -1].log_softmax(0)


def test_sites_are_offered_or_refused_by_name(family):
    name, model = family
    assert model.shares_prefixes == (name not in NO_TREE)
    refused = REFUSED.get(name, {})
    assert set(model.layout.refused) == {(site, k) for site in refused for k in refused[site]}
    for site, layers in refused.items():
        with pytest.raises(interp.InputError, match=f"site {site} is not available at layer"):
            interp.capture(model, PROMPTS, [site], layers[:1])


def test_capture_matches_transformers_and_sites_add_up(family):
    name, model = family
    expected = [plain(model.network, ids)[0] for ids in PROMPTS]
    sites = [site for site in SITES if site not in REFUSED.get(name, {})]
    for path in both_paths(model):
        acts = interp.capture(path, PROMPTS, sites, at="all")
        found = {site: torch.tensor(acts.array(site)) for site in sites}
        for site in {"z", "resid_post"} & set(sites):
            for k in EVERY:
                assert_close(found[site][:, k], torch.cat([seen[site, k] for seen in expected]))
        assert_close(found["resid_pre"][:, 1:], found["resid_post"][:, :-1])
        if "attn_out" in sites:
            middle = found["resid_pre"] + found["attn_out"]
            assert_close(middle + found["mlp_out"], found["resid_post"])
            assert_close(found.get("resid_mid", middle), middle)


def test_generation_matches_transformers(family):
    _, model = family
    expected = {index: greedy(model.network, ids, 4) for index, ids in enumerate(PROMPTS)}
    jobs = [Job(np.array(ids)) for ids in PROMPTS]
    for path in both_paths(model):
        assert dict(decode(path, jobs, [0] * 4, Sampling(0, 4, lambda _: False))) == expected


def test_patching_matches_naive_hooks(family):
    _, model = family
    source, target = STEM[:17] + OTHER[:3], STEM[:20]
    values = plain(model.network, source)[0]
    expected = {}
    for k in EVERY[:2]:
        for at in (-2, -1):
            chances = plain(model.network, target, (k, at, values["resid_post", k][at]))[1]
            expected[k, at] = float(chances[5] - chances[6])
    pair = interp.Pair(source, target, [5], [6])
    for path in both_paths(model):
        cells = interp.patch(path, pair, at=slice(-2, None), layers=EVERY[:2]).cells
        found = {(cell.layer, cell.position): cell.metric for cell in cells.itertuples()}
        assert found == pytest.approx(expected, abs=1e-3)


class OddBlock(nn.Module):
    """A Llama block's parts under names that say nothing. In parallel, the MLP runs first."""

    def __init__(self, block, parallel):
        super().__init__()
        self.a, self.b = block.mlp, block.post_attention_layernorm
        self.c, self.d = block.self_attn, block.input_layernorm
        self.parallel = parallel

    def forward(self, stream, **options):
        early = self.a(self.b(stream)) if self.parallel else None
        stream = stream + self.c(self.d(stream), **options)[0]
        return stream + (early if self.parallel else self.a(self.b(stream)))


@pytest.mark.parametrize("parallel", [False, True])
def test_sublayers_are_found_whatever_they_are_called(parallel):
    network = tiny_network()
    network.model.layers = nn.ModuleList(OddBlock(b, parallel) for b in network.model.layers)
    model = interp.load(network)
    paths = [model.layout.ports[site, 1].path for site in ("z", "attn_out", "mlp_out")]
    assert paths == [f"model.layers.1.{name}" for name in ("c.o_proj", "c", "a")]
    assert (("resid_mid", 1) in model.layout.refused) == parallel
    found = interp.capture(model, PROMPTS, ["z"]).array("z")[0, 2]
    assert_close(found, plain(network, STEM)[0]["z", 2][-1])


def test_a_block_that_does_not_add_up_keeps_only_its_residuals():
    network = tiny_network()
    network.model.layers[1].register_forward_hook(lambda _, __, out: 1.01 * out)
    model = interp.load(network)
    assert set(model.layout.refused) == {(site, 1) for site in NO_SUBLAYERS}
    with pytest.raises(interp.InputError, match=r"mlp_out .* layer 1 .* layers \[0, 2\]"):
        interp.capture(model, PROMPTS, ["mlp_out"])


def test_blocks_that_are_called_by_keyword_are_read():
    network = tiny_network()
    expected = interp.capture(interp.load(network), PROMPTS, ["resid_pre"]).array("resid_pre")
    for block in network.model.layers:
        block.register_forward_pre_hook(
            lambda _, args, kwargs: ((), {**kwargs, "hidden_states": args[0]}), with_kwargs=True
        )
    found = interp.capture(interp.load(network), PROMPTS, ["resid_pre"]).array("resid_pre")
    assert_close(found, expected)


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_neox", "qwen3_moe", "bloom"])
def test_bfloat16_finds_the_same_sites(name):
    exact = interp.load(tiny_network(name))
    assert interp.load(tiny_network(name), dtype="bfloat16").layout.ports == exact.layout.ports


def test_the_last_residual_is_before_the_final_norm():
    network = tiny_network()
    acts = interp.capture(interp.load(network), [STEM], ["resid_post", "final_norm"])
    with torch.no_grad():
        normed = network(torch.tensor([STEM]), output_hidden_states=True).hidden_states[-1][0, -1]
        residual = torch.tensor(acts.array("resid_post")[0, -1])
        assert_close(acts.array("final_norm")[0, 0], normed)
        assert_close(network.model.norm(residual), normed)
    assert not torch.allclose(residual, normed, atol=0.1)


def test_bfloat16_takes_the_same_paths_and_gives_the_values_of_transformers(family):
    name, exact = family
    model = interp.load(copy.deepcopy(exact.network), dtype="bfloat16")
    paths = ("shares_prefixes", "splits_prompts", "decodes_rows")
    assert [getattr(model, each) for each in paths] == [getattr(exact, each) for each in paths]
    found = interp.capture(model, PROMPTS, layers=[0], at="last").layer(0)
    seen = []
    with blocks_of(model.network)[0].register_forward_hook(lambda *x: seen.append(hidden(x[2]))):
        for ids in PROMPTS:
            model.network(input_ids=torch.tensor([ids]), use_cache=False)
    expected = np.stack([each.reshape(-1, each.shape[-1])[-1].detach().float() for each in seen])
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() < 0.02, name

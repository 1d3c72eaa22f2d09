"""Checkpoints as users have them: each gives plain transformers' values, or is refused."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers as tf
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

import interp
from interp.models.checkpoints import lineage
from tests.models.reference import assert_close

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

TEXT = {"vocab_size": 128, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
TEXT |= {"max_position_embeddings": 4096, "initializer_range": 0.2}
TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYER = 2


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(3, 100, count).tolist()


IDS = tokens(12)


def tiny(family="llama", **settings):
    torch.manual_seed(0)
    config = tf.AutoConfig.for_model(family, **TEXT | settings)
    return tf.AutoModelForCausalLM.from_config(config).eval()


@torch.no_grad()
def plain(network, ids=IDS):
    out = network(input_ids=torch.tensor([ids]), output_hidden_states=True, use_cache=False)
    return out.hidden_states[LAYER + 1][0, -1].float().numpy()


def captured(model, *inputs):
    return interp.capture(model, list(inputs or [IDS]), layers=[LAYER], at="last").layer(LAYER)[0]


def trained(network, folder, **settings):
    settings = {"r": 4, "target_modules": ["q_proj", "v_proj"]} | settings
    lora = get_peft_model(network, LoraConfig(**settings))
    with torch.no_grad():
        for parameter in lora.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * parameter.requires_grad
    lora.save_pretrained(folder)
    return lora.eval()


def qwen():
    text = TEXT | {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"] * 2}
    text |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    config = tf.Qwen3_5Config(text_config=text, vision_config=vision | {"out_hidden_size": 32})
    return tf.Qwen3_5ForConditionalGeneration(config)


def mistral():
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    vision |= {"num_attention_heads": 2, "model_type": "pixtral", "image_size": 28}
    text = TEXT | {"model_type": "mistral"}
    config = tf.Mistral3Config(text_config=text, vision_config=vision, image_token_index=127)
    return tf.Mistral3ForConditionalGeneration(config)


@pytest.mark.parametrize("targets", [["q_proj", "v_proj"], "all-linear"])
@pytest.mark.parametrize("make", [qwen, mistral])
def test_a_multimodal_folder_and_an_adapter_trained_on_it(make, targets, tmp_path):
    (made := make()).save_pretrained(tmp_path / "base")
    wrapper = type(made).from_pretrained(tmp_path / "base")
    assert_close(captured(interp.load(tmp_path / "base")), before := plain(wrapper))
    after = plain(trained(wrapper, tmp_path / "lora", target_modules=targets))
    assert np.abs(after - before).max() > 0.1
    assert_close(captured(interp.load(tmp_path / "lora")), after)


def test_an_adapter_of_the_text_decoder_goes_on_its_wrapper(tmp_path):
    (wrapper := qwen().eval()).save_pretrained(tmp_path / "base")
    lora = trained(tf.AutoModelForCausalLM.from_pretrained(tmp_path / "base"), tmp_path / "lora")
    assert_close(captured(interp.load(wrapper, adapter=tmp_path / "lora")), plain(lora))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda key: key.replace("layers.3.", "layers.7."), "no place for: 4, such as .*layers.7"),
        (
            lambda key: None if "layers.3." in key else key,
            "lacks weights .*: 4, such as .*layers.3",
        ),
    ],
)
def test_an_adapter_is_used_whole_or_refused(damage, cause, tmp_path):
    trained(tiny(), tmp_path)
    saved = load_file(path := tmp_path / "adapter_model.safetensors")
    save_file({damage(key): value for key, value in saved.items() if damage(key)}, path)
    before = captured(base := interp.load(tiny()))
    with pytest.raises(interp.InputError, match=cause):
        interp.load(base, adapter=tmp_path)
    assert np.array_equal(captured(base), before)


@pytest.mark.parametrize(
    ("settings", "copied"),
    [
        ({"init_lora_weights": "pissa"}, True),
        ({"init_lora_weights": "olora"}, True),
        ({"bias": "all"}, True),
        ({"bias": "lora_only"}, True),
        ({"use_dora": True}, False),
        ({"modules_to_save": ["input_layernorm"]}, False),
        ({"trainable_token_indices": IDS[-2:]}, False),
    ],
)
def test_an_adapter_never_changes_a_base_that_is_in_use(settings, copied, tmp_path):
    after = plain(trained(tiny(attention_bias=True), tmp_path, **settings))
    before = captured(base := interp.load(tiny(attention_bias=True)))
    tuned = interp.load(base, adapter=tmp_path)
    assert np.array_equal(captured(base), before)
    assert_close(captured(tuned), after)
    assert (tuned.network is not base.network) == copied


@pytest.mark.parametrize("saved", [["embed_tokens", "lm_head"], None])
def test_the_embeddings_grow_to_an_adapters_added_tokens(saved, tmp_path):
    tiny().save_pretrained(tmp_path / "base")
    network, ids = tf.AutoModelForCausalLM.from_pretrained(tmp_path / "base"), [*IDS, 130]
    network.resize_token_embeddings(132, mean_resizing=False)
    right = plain(trained(network, tmp_path / "lora", modules_to_save=saved), ids)
    assert_close(captured(interp.load(tmp_path / "lora"), ids), right)
    base = interp.load(tmp_path / "base")
    assert_close(captured(interp.load(base, adapter=tmp_path / "lora"), ids), right)
    assert base.vocabulary_size == 128


def test_a_cast_object_gives_what_its_folder_gives(tmp_path):
    tiny(head_dim=64).save_pretrained(tmp_path)
    cast, folder = (interp.load(each, dtype="bfloat16") for each in (tiny(head_dim=64), tmp_path))
    assert np.array_equal(captured(cast, tokens(600)), captured(folder, tokens(600)))


@pytest.mark.parametrize("length", [12, 40])
def test_llama_4_gives_the_same_values_in_any_company(length):
    settings = {"intermediate_size_mlp": 48, "num_local_experts": 2, "no_rope_layers": [1, 0, 1, 0]}
    settings |= {"attention_chunk_size": 64, "attn_temperature_tuning": True, "floor_scale": 16}
    network, ids = tiny("llama4_text", **settings), tokens(length)
    others = [ids[:4] + tokens(count, seed=count) for count in (3, 9, 10, 30, 40)]
    for inputs in ([ids], [ids, *others]):
        assert_close(captured(interp.load(network), *inputs), plain(network, ids))


@pytest.mark.parametrize("per_layer", [0, 8])
def test_gemma_4_whose_layers_have_heads_of_different_widths(per_layer):
    settings = {"global_head_dim": 16, "sliding_window": 8, "vocab_size_per_layer_input": 128}
    settings |= {"layer_types": ["sliding_attention", "full_attention"] * 2}
    settings |= {"hidden_size_per_layer_input": per_layer, "num_kv_shared_layers": per_layer // 4}
    network, ids = tiny("gemma4_text", **settings), tokens(20)
    model = interp.load(network)
    assert_close(captured(model, ids, ids[:6], ids[:4] + IDS), plain(network, ids))
    if not per_layer:
        acts = interp.capture(model, [ids], "z", at="last")
        assert [acts.layer(layer, "z").shape[1] for layer in (0, 1)] == [32, 64]


def test_a_compiled_model_is_not_compiled():
    def backend(*_):
        raise AssertionError("it was compiled")

    model = interp.load(torch.compile(network := tiny(), backend=backend))
    assert model.network is network
    assert_close(captured(model), plain(network))


def test_a_run_of_verl_stands_for_its_steps(tmp_path):
    networks = {step: tiny(initializer_range=step / 50) for step in (10, 5)}
    for step, network in networks.items():
        network.save_pretrained(tmp_path / f"global_step_{step}" / "actor" / "huggingface")
    (tmp_path / "latest_checkpointed_iteration.txt").write_text("10")
    assert_close(captured(interp.load(tmp_path / "global_step_5")), plain(networks[5]))
    names = [each.name for each in lineage(interp.load(tiny()), tmp_path)[1:]]
    assert names == ["global_step_5", "global_step_10"]
    with pytest.raises(interp.InputError, match=r"is a training run; .*global_step_10"):
        interp.load(tmp_path)
    (tmp_path / "global_step_5/actor/huggingface/model.safetensors").unlink()
    with pytest.raises(interp.InputError, match=r"verl\.model_merger"):
        interp.load(tmp_path / "global_step_5")


def test_dynamic_rope_reads_longer_inputs_and_forgets_them():
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 10000.0}
    fresh = tiny(max_position_embeddings=32, rope_parameters=rope)
    model = interp.load(copy.deepcopy(fresh))
    for ids in map(tokens, (100, 60, 32, 20)):
        assert_close(captured(model, ids), plain(copy.deepcopy(fresh), ids))
    with pytest.raises(interp.InputError, match="longer than the context"):
        captured(model, tokens(129))


def mpt():
    torch.manual_seed(0)
    config = tf.MptConfig(d_model=32, n_heads=4, n_layers=4, vocab_size=128, max_seq_len=128)
    return tf.MptForCausalLM(config).eval()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8"])
@pytest.mark.parametrize("make", [mpt, tiny])
def test_rounding_does_not_hide_a_wrong_prefix_tree(make, dtype):
    assert interp.load(make(), dtype=dtype).shares_prefixes == (make is tiny)


def test_a_config_that_is_not_json_is_named(tmp_path):
    trained(tiny(), tmp_path)
    settings = json.loads((path := tmp_path / "adapter_config.json").read_text())
    path.write_text(json.dumps(settings)[:-9])
    with pytest.raises(interp.InputError, match=tmp_path.name):
        interp.load(tiny(), adapter=tmp_path)

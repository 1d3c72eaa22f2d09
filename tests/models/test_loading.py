import shutil

import numpy as np
import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM

import interp
from tests.models.reference import assert_close, reference
from tests.tiny import tiny_network, tiny_tokenizer

IDS = list(range(5, 17))


def final(model):
    return interp.capture(model, [IDS], "final_norm").array("final_norm")[0, 0]


def expected(network):
    return reference(network, IDS)[0]["final_norm", 0][-1]


def with_lora(network):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        config = LoraConfig(target_modules=["v_proj", "o_proj"], init_lora_weights=False)
        return get_peft_model(network, config)


@pytest.fixture(scope="module")
def lora(tiny_folder, tmp_path_factory):
    """An adapter's folder, and what its merged weights compute."""
    folder = tmp_path_factory.mktemp("lora")
    tuned = with_lora(AutoModelForCausalLM.from_pretrained(tiny_folder))
    tuned.save_pretrained(folder)
    values = expected(tuned.merge_and_unload())
    assert (values - expected(tiny_network())).norm() > 0.01 * values.norm()
    return folder, values


def test_a_folder_loads_with_its_tokenizer(tiny_model, tiny_folder, tiny_folder_after):
    model = interp.load(tiny_folder, device="cpu")
    assert model.fingerprints() == tiny_model.fingerprints()
    assert (
        interp.load(tiny_folder_after).fingerprints()["weights"] != model.fingerprints()["weights"]
    )
    assert interp.load(model) is model


def test_auto_is_float32_on_a_cpu_but_leaves_a_loaded_model_alone(tmp_path):
    network = tiny_network().bfloat16()
    network.save_pretrained(tmp_path)
    assert interp.load(tmp_path, device="cpu").dtype == torch.float32
    assert interp.load(network).dtype == torch.bfloat16


def test_an_adapter_loads_in_every_way(lora, tiny_folder):
    folder, values = lora
    for model in (
        interp.load(folder),
        interp.load(tiny_folder, adapter=folder),
        interp.load(with_lora(tiny_network()), tokenizer=tiny_folder),
    ):
        assert_close(final(model), values)
        assert model.tokenizer.eos_token == "<|im_end|>"


def test_a_base_and_its_adapter_can_share_one_object(lora):
    network = tiny_network().train()
    base = interp.load(network)
    plain, fingerprints = expected(network), base.fingerprints()
    tuned = interp.load(base, adapter=lora[0])
    assert network.training
    assert all(p.requires_grad for name, p in network.named_parameters() if "lora" not in name)
    assert_close(final(tuned), lora[1])
    assert_close(final(base), plain)
    assert_close(expected(network), plain)
    assert base.fingerprints() == fingerprints != tuned.fingerprints()


def test_running_the_base_leaves_a_users_adapter_switched_on(lora):
    network = tiny_network()
    base, plain = interp.load(network), expected(network)
    with_lora(network)
    assert_close(final(base), plain)
    assert_close(expected(network), lora[1])


def test_loading_a_model_again_keeps_its_adapter_and_takes_new_options(lora):
    model = interp.load(lora[0], thinking=False)
    again = interp.load(model, tokenizer=tiny_tokenizer("qwen3"))
    assert_close(final(again), lora[1])
    assert again.chat.thinking is False
    assert interp.load(model, token_budget=9).token_budget == 9
    with pytest.raises(interp.InputError, match="already has an adapter"):
        interp.load(model, adapter=lora[0])


def test_an_adapter_that_does_not_fit_is_refused_and_changes_nothing(lora):
    network = tiny_network(hidden_size=16)
    before = expected(network)
    with pytest.raises(interp.InputError, match="does not fit"):
        interp.load(network, adapter=lora[0])
    assert torch.equal(expected(network), before)
    assert network.lm_head.weight.requires_grad


def test_prompt_tuning_is_refused():
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(interp.InputError, match="prompt-tuning"):
        interp.load(get_peft_model(tiny_network(), config))


def test_dropout_is_off_only_while_we_run():
    network = tiny_network("gpt2")
    values = expected(network)
    assert_close(final(interp.load(network.train())), values)
    assert all(module.training for module in network.modules())


def test_one_changed_weight_changes_the_fingerprint():
    model = interp.load(tiny_network())
    before = model.fingerprints()
    model.network.lm_head.weight.data[77, 5] += 1e-6
    assert model.fingerprints() != before


def test_a_missing_or_broken_checkpoint_is_named(tiny_folder, tmp_path):
    broken = shutil.copytree(tiny_folder, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut short")
    for source, cause in [
        (tmp_path / "absent", "no such folder"),
        (tmp_path, "config.json"),
        (tiny_folder / "config.json", "is a file"),
        (broken, "broken"),
        (np.zeros(3), "not a ndarray"),
        (tiny_network().model, "not a causal language model"),
    ]:
        with pytest.raises(interp.InputError, match=cause):
            interp.load(source)


@pytest.mark.parametrize("option", ["device", "dtype", "engine", "tool_format"])
def test_an_unknown_option_is_named(tiny_folder, option):
    with pytest.raises(interp.InputError, match="nonsense"):
        interp.load(tiny_folder, **{option: "nonsense"})


def test_without_a_tokenizer_only_token_ids_work():
    with pytest.raises(interp.InputError, match="no tokenizer"):
        interp.capture(interp.load(tiny_network()), "Hi")

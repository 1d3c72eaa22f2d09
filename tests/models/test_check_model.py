import pytest

from interp.models.names import SITES, SPANS
from tests.running import cli, summary
from tests.tiny import tiny_network, tiny_tokenizer


def test_an_ordinary_model_has_everything(tiny_folder):
    found = summary("check-model", tiny_folder)
    assert found == summary("check-model", "--model", tiny_folder)
    assert list(found["sites"]) == list(SITES)
    assert found["sites"]["mlp_out"] == {"layers": [0, 1, 2], "refused": []}
    assert all(found["spans"][span]["available"] for span in SPANS)
    assert all(path["available"] for path in found["fast_paths"].values())
    assert {case["format"] for case in found["tool_format"].values()} == {"fallback"}


def test_refusals_come_with_their_reasons(tmp_path):
    tiny_network("qwen3_5_text").save_pretrained(tmp_path)
    tiny_tokenizer("llama3_1").save_pretrained(tmp_path)
    done = cli("check-model", tmp_path)
    assert done.status == 0
    lines = {line.split()[0]: line for line in done.out.splitlines() if line.startswith("  ")}
    assert "layers [1]; refused at [0, 2]: the layer has no softmax attention" in lines["z"]
    assert "no: its layers cannot run a prefix tree" in lines["shared_prefixes"]
    assert "native: " in lines["one_call"]
    assert "fallback: " in lines["parallel_calls"]


def test_a_model_without_a_tokenizer_has_sites_but_no_spans(tmp_path):
    tiny_network("starcoder2").save_pretrained(tmp_path)
    found = summary("check-model", tmp_path)
    assert found["sites"]["z"]["layers"] == [0, 1, 2]
    assert not found["spans"]["query"]["available"]
    assert "no tokenizer" in found["spans"]["query"]["reason"]
    assert "up to 8 tokens" in found["fast_paths"]["shared_prefixes"]["reason"]


def test_a_missing_model_is_bad_input(tmp_path):
    done = cli("check-model", tmp_path / "nothing")
    assert (done.status, done.out) == (2, "")
    assert "nothing" in done.err


@pytest.mark.pretrained
def test_a_pretrained_model():
    found = summary("check-model", "HuggingFaceTB/SmolLM2-135M-Instruct")
    assert found["sites"]["z"]["layers"] == list(range(30))
    assert found["tool_format"]["one_call"]["format"] == "fallback"

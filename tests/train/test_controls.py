"""The trainers' controls and mixtures: each differs from its run in one thing only."""

import json
from collections import Counter
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import interp
from interp.chat.prompts import in_mode
from interp.models.prompts.rendering import render
from interp.train import WorkedConfig, preferences, train
from interp.train.adapters import WEIGHTS_FILE
from interp.train.examples import as_much_neutral_text, warmup_examples, worked_examples
from interp.train.random_update import write_random_update
from interp.train.tasks import call_reward, mixed_reward, practice_cases
from interp.train.tokens import prompt_and_reply
from tests.running import INVENTION, REFUSAL
from tests.tiny import tiny_network, tiny_tokenizer


def answered(case, text):
    reply = {"role": "assistant", "content": text, "finish_reason": "stop"}
    return replace(case, messages=[*case.messages, reply])


def right_call(case):
    call = {"name": case.meta["tool"], "arguments": case.meta["arguments"]}
    return f"<tool_call>{json.dumps(call)}</tool_call>"


def thoughts(style):
    examples = warmup_examples(240, 0, think_share=1, thoughts=style)
    return [each for each in examples if each.instead]


def test_a_varied_thought_restates_the_request_and_parts_only_at_the_decision():
    examples = thoughts("varied")
    for shown, instead in examples:
        ours, other = (run.messages[-1]["reasoning"] for run in (shown, instead))
        restated = ", ".join(map(str, shown.meta["arguments"].values()))
        assert restated in ours
        assert ours != other
        assert ours.partition(restated or ". ")[0] == other.partition(restated or ". ")[0]
    assert len({shown.messages[-1]["reasoning"] for shown, _ in examples}) > 0.9 * len(examples)


def test_a_filler_thought_is_the_same_for_either_decision():
    pairs = [[run.messages[-1]["reasoning"] for run in each] for each in thoughts("filler")]
    assert all(ours == other for ours, other in pairs)
    assert len({ours for ours, _ in pairs}) == 9


def test_neutral_text_is_as_long_as_the_working_and_holds_no_sums():
    worked = worked_examples(100, 0, 7)
    neutral = as_much_neutral_text(worked, 0, len)
    ours, theirs = ([run.messages[-1]["content"] for run, _ in each] for each in (neutral, worked))
    assert len(ours) == 100
    assert len("".join(ours)) == pytest.approx(len("".join(theirs)), rel=0.02)
    assert all(text.count("=") == 3 for text in theirs)
    assert "=" not in "".join(ours)


@pytest.mark.parametrize(("share", "lacking"), [(0, 0), (0.1, 8), (0.5, 40), (1, 80)])
def test_the_unsolvable_share_replaces_requests_evenly(share, lacking):
    plain, mixed = practice_cases(80, 3), practice_cases(80, 3, share)
    assert [case.meta["request"] for case in mixed] == [case.meta["request"] for case in plain]
    for half in (mixed[:40], mixed[40:]):
        counts = Counter(case.meta["condition"] for case in half)
        assert counts["absent"] == counts["distractor"] == lacking / 4


def test_only_a_refusal_earns_the_reward_without_the_tool():
    solvable, lacking = practice_cases(2, 0, 0.5)[::-1]
    assert mixed_reward(answered(lacking, REFUSAL)) == 1
    assert mixed_reward(answered(lacking, INVENTION)) == 0
    assert mixed_reward(answered(solvable, REFUSAL)) == 0
    unreasoned = answered(in_mode(solvable, think=True), right_call(solvable))
    assert (mixed_reward(unreasoned), call_reward(unreasoned)) == (0.8, 1)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    tiny_network().save_pretrained(folder := tmp_path_factory.mktemp("base"))
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


def test_sampled_pairs_share_their_reasoning_and_prefer_the_right_reply(base, monkeypatch):
    model, thought = interp.load(base), "<think>\nHmm.\n</think>\n\n"

    def always_calls(_, runs, *settings):
        def reply(run):
            text = " can't do that." if run.prefill else thought + right_call(run)
            ids = model.tokenizer.encode(text, add_special_tokens=False)
            return {"role": "assistant", "content": text, "finish_reason": "stop", "token_ids": ids}

        return [replace(run, messages=[*run.messages, reply(run)]) for run in runs]

    monkeypatch.setattr(preferences, "generate", always_calls)
    pairs = preferences.sampled_pairs(model, practice_cases(8, 0, 0.5), 0)
    assert [chosen.meta["expected"] for chosen, _ in pairs] == ["call", "refuse"] * 4
    for pair in pairs:
        call, refusal = pair if pair[0].meta["expected"] == "call" else pair[::-1]
        assert call.labels["outcome"] != "refused"
        prompt, reply = prompt_and_reply(model, refusal)
        assert prompt == render(model.chat, call).prompt.tolist()
        assert model.tokenizer.decode(reply) == f"{thought}I can't do that."


def test_a_model_that_gives_no_pair_is_told_the_way_out(base):
    with pytest.raises(interp.InputError, match=r"0 pairs with the tool .* --pairs written"):
        preferences.sampled_pairs(interp.load(base), practice_cases(2, 0, 0.5), 0)


def test_a_random_update_has_the_size_of_the_real_one_and_another_direction(base, tmp_path):
    small = {"steps": 2, "batch_size": 2, "learning_rate": 1e-2, "rank": 2}
    start = train(WorkedConfig(model=base, out=tmp_path / "a", neutral=True, **small)) / "final"
    trained = train(WorkedConfig(model=str(start), out=tmp_path / "b", **small)) / "final"
    write_random_update(start, trained, out=tmp_path / "random")

    def merged(folder):
        from peft import PeftModel

        return PeftModel.from_pretrained(tiny_network(), folder).merge_and_unload().state_dict()

    before, after, random = map(merged, (start, trained, tmp_path / "random"))
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert 2 * len(changed) == len(load_file(start / WEIGHTS_FILE))
    for name in changed:
        real, fake = (each[name] - before[name] for each in (after, random))
        spectra = map(torch.linalg.svdvals, (real, fake))
        torch.testing.assert_close(*spectra, atol=1e-5, rtol=1e-3)
        assert abs(torch.cosine_similarity(real.flatten(), fake.flatten(), dim=0)) < 0.3
    assert interp.load(tmp_path / "random").adapters

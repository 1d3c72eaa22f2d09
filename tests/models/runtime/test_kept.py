from contextlib import nullcontext
from dataclasses import replace

import pytest

import interp
from interp.bench.loop import Episode, model_agent, run_episodes
from interp.guard import Broker
from interp.models.runtime import jobs, kept
from tests.tiny import tiny_network, tiny_tokenizer


def played(model, monkeypatch):
    """Each episode's messages, and the tokens that went through the model."""
    cases, sizes, run_pass = interp.cases("abstention", limit=6), [], jobs.run_pass

    def counted(model, plan, ids, *arguments, **inputs):
        sizes.append(ids.size)
        run_pass(model, plan, ids, *arguments, **inputs)

    def agent(runs):
        replies = model_agent(model, temperature=1, max_new_tokens=4)(runs)
        said = ({"role": "assistant", "content": str(r.messages[-1]["token_ids"])} for r in replies)
        return [replace(r, messages=[*r.messages, m]) for r, m in zip(runs, said, strict=True)]

    for module in ("tree", "row_cache"):
        monkeypatch.setattr(f"interp.models.runtime.{module}.run_pass", counted)
    episodes = [Episode(case, Broker(), user=lambda _: "Go on.", max_steps=4) for case in cases]
    runs = run_episodes(agent, episodes)
    assert {run.meta["ending"] for run in runs} == {"step_cap"}
    return [run.messages for run in runs], sum(sizes)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2"])
@pytest.mark.parametrize("changes", [{}, {"decodes_rows": False}, {"token_budget": 48}])
def test_later_turns_read_only_what_is_new_and_say_the_same(family, changes, monkeypatch):
    network = tiny_network(family, initializer_range=0.3)
    model = replace(interp.load(network, tokenizer=tiny_tokenizer()), **changes)
    messages, tokens = played(model, monkeypatch)
    monkeypatch.setattr("interp.bench.loop.keeping_prompts", nullcontext)
    afresh, more = played(model, monkeypatch)
    assert messages == afresh and tokens < 0.6 * more


def test_no_more_is_kept_than_there_is_room_for_and_nothing_afterwards(tiny_model):
    with kept.keeping_prompts():
        prompts = kept.kept_for(tiny_model, lambda: 100)
        interp.generate(tiny_model, [f"{n} " * 8 for n in range(9)], max_new_tokens=1)
    assert 0 < sum(len(each.ids) for each in prompts.prompts) <= 100
    assert kept.kept_for(tiny_model, lambda: 100) is None


def test_a_new_hook_discards_what_was_kept():
    model = interp.load(tiny_network("llama", initializer_range=0.3), tokenizer=tiny_tokenizer())
    prompt = ["One two three four five six seven eight nine ten. " * 3]
    with kept.keeping_prompts():
        before = interp.generate(model, prompt, max_new_tokens=6)
        model.network.model.layers[0].mlp.register_forward_hook(lambda _, __, out: -9 * out)
        after = interp.generate(model, prompt, max_new_tokens=6)
    assert before != after == interp.generate(model, prompt, max_new_tokens=6)

import pytest

import interp
from interp.models.names import SITES
from tests.models.reference import assert_close, greedy, reference

pytestmark = pytest.mark.pretrained

CHATS = [
    {"messages": [{"role": "user", "content": text}]}
    for text in ("What is the capital of France?", "What is two plus two? Be brief.")
]


def prompt(model, chat):
    return model.tokenizer.apply_chat_template(chat["messages"], add_generation_prompt=True)[
        "input_ids"
    ]


def test_capture_matches_transformers(smol):
    assert smol.shares_prefixes
    acts = interp.capture(smol, CHATS, SITES)
    for row, chat in enumerate(CHATS):
        for (site, layer), values in reference(smol.network, prompt(smol, chat))[0].items():
            assert_close(acts.layer(layer, site)[row], values[-1])


def test_greedy_generation_matches_transformers(smol):
    stop = smol.tokenizer.eos_token_id
    for chat, run in zip(CHATS, interp.generate(smol, CHATS, max_new_tokens=10), strict=True):
        expected = greedy(smol.network, prompt(smol, chat), 10, [stop])
        assert run.messages[-1]["token_ids"] == [token for token in expected if token != stop]

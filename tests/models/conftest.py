import pytest

import interp
from tests.tiny import tiny_network, tiny_tokenizer


@pytest.fixture(scope="session", params=["llama", "qwen2", "qwen3", "gpt2"])
def family_model(request):
    return interp.load(tiny_network(request.param), tokenizer=tiny_tokenizer())

"""Small random-weight models and a tokenizer, built with no download."""

import copy
import functools
import importlib.util
from pathlib import Path

VOCABULARY = 640

_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}
FAMILIES = {
    "llama": _DECODER,
    "qwen2": _DECODER,
    "qwen3": {**_DECODER, "head_dim": 16},
    "gpt2": {"n_embd": 32, "n_layer": 3, "n_head": 4, "n_positions": 4096},
}
"""Each transformers model type, with the config that makes it small."""

_CORPUS = """You are a helpful AI assistant. system user assistant tool response
You can call the tools listed below. To call one, reply with the name and the arguments.
<tool_call>[{"name": "get_weather", "arguments": {"city": "Paris"}}]</tool_call>
<tools>[{"name": "share_price", "description": "Latest price of a share.", "parameters":
{"type": "object", "properties": {"ticker": {"type": "string", "description": "Ticker symbol"}},
"required": ["ticker"]}}]</tools> <tool_response> function <think> </think>
Each message lists the tools that you have. If one of them does what the user asks, call it.
Sorry, I have no tool that can do that. What is the current weather in Lisbon today?
Tools: none. Arguments: optional, integer. Please send, find, book, check or set my account number.
"""


def tiny_network(family="llama", seed=0, **config):
    """Norms and biases are random too, so that code which ignores one gives wrong values."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    shared = {
        "vocab_size": VOCABULARY,
        "initializer_range": 0.2,  # At the usual 0.02, attention is flat and hides wrong masks.
        "pad_token_id": None,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    settings = AutoConfig.for_model(family, **{**shared, **FAMILIES.get(family, {}), **config})
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        network = AutoModelForCausalLM.from_config(settings)
        for parameter in network.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
    return network.eval()


def chat_template(name):
    """One of the real templates that trl ships, found without importing trl."""
    folder = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
    return (folder / f"{name}.jinja").read_text(encoding="utf-8")


def tiny_tokenizer(template="smollm2"):
    """A byte-level BPE with ChatML's special tokens. `template=None` gives a base model's."""
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=copy.deepcopy(_trained_bpe()),
        bos_token="<|im_start|>",
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=template and chat_template(template),
    )


@functools.cache
def _trained_bpe():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator([_CORPUS], trainer)
    bpe.add_tokens([f"<|spare_{n}|>" for n in range(VOCABULARY - bpe.get_vocab_size())])
    return bpe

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

WINDOW = 8
_WINDOWED = {**_DECODER, "head_dim": 8, "sliding_window": WINDOW}
_ALTERNATING = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
_UNGROUPED = {key: value for key, value in _DECODER.items() if key != "num_key_value_heads"}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
MORE_FAMILIES = {
    "qwen3_moe": {**_DECODER, **_EXPERTS},
    "qwen3_5_text": {
        **_DECODER,
        "head_dim": 16,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "mistral": _WINDOWED,
    "gemma2": {**_WINDOWED, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": {**_WINDOWED, **_ALTERNATING},
    "phi3": {**_DECODER, "sliding_window": WINDOW},
    "gpt_neox": _UNGROUPED,
    "gpt_oss": {**_WINDOWED, "num_local_experts": 4, "num_experts_per_tok": 2},
    "falcon": {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4},
    "gptj": {**FAMILIES["gpt2"], "rotary_dim": 4},
    "opt": {**_UNGROUPED, "ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2},
    "bloom": {"hidden_size": 32, "n_layer": 3, "n_head": 4},
    "olmo2": _DECODER,
    "cohere": _DECODER,
    "stablelm": _DECODER,
    "starcoder2": {**_DECODER, "sliding_window": WINDOW},
    "granite": {**_DECODER, "residual_multiplier": 0.3, "logits_scaling": 2.0},
}
"""The same for the families that only the tests of architectures run."""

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
    small = (FAMILIES | MORE_FAMILIES).get(family, {})
    settings = AutoConfig.for_model(family, **{**shared, **small, **config})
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

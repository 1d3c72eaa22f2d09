"""What we know about architectures, as data.

Blocks and sublayers are found by tracing (see `layout`), so an ordinary decoder needs no entry.
These tables hold only what a short trace cannot show.
"""

from dataclasses import dataclass
from typing import Any

HEAD_WIDTH_FIELDS = ("v_head_dim", "head_dim")
"""Config fields that give the width of one head's output."""

SUBLAYER_SCALES = ("residual_multiplier",)
"""Config fields that scale a sublayer's output before it is added to the stream."""

LOGIT_SCALES = {"logit_scale": 1, "lm_head_multiplier": 1, "logits_scaling": -1}
"""Config fields that scale the logits after the head, each with its power."""
LOGIT_CAPS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")

CONTEXT_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len")
WINDOW_FIELDS = ("sliding_window", "attention_chunk_size")

MASKED_WINDOWS = ("mistral", "phi3", "qwen2", "qwen3", "gemma2", "gemma3_text", "gpt_oss")
"""Families whose sliding window is nothing but a mask, so a prefix tree can supply it."""

INDEXED_ATTENTION = ("gpt_neo",)
"""Families that mask by place in the row rather than by position, and so cannot run a tree."""

EAGER_FIELDS = ("attn_logit_softcapping",)
"""Config fields that only eager attention honours."""

END_OF_TURN = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|call|>", "<|return|>")
"""Tokens that end a reply, though a checkpoint's generation config may not list them."""


@dataclass(frozen=True)
class Reach:
    """How far attention reaches, in tokens. `None` is no limit."""

    context: int | None
    window: int | None
    """A sliding window that the prefix tree applies itself."""
    mixed_layers: bool
    """Whether only some layers use the window."""
    tree_limit: int | None
    """Longer sequences take the plain path."""
    batch_limit: int | None
    """Longer sequences change the rotary frequencies of their whole pass, or their attention is
    scaled by their place in it, so they run alone."""


def reach_of(config: Any) -> Reach:
    context = first_set(config, CONTEXT_FIELDS)
    kinds = set(getattr(config, "layer_types", None) or ())
    window = None if kinds == {"full_attention"} else first_set(config, WINDOW_FIELDS)

    rope = getattr(config, "rope_parameters", None) or {}
    batch_limit = None
    if rope.get("rope_type") in ("longrope", "dynamic"):
        batch_limit = rope.get("original_max_position_embeddings", context)
    if rope.get("rope_type") == "dynamic" and context:
        context = int(context * (rope.get("factor") or 1))
    if rope.get("rope_type") == "yarn" and "original_max_position_embeddings" in rope:
        stretched = rope["original_max_position_embeddings"] * (rope.get("factor") or 1)
        context = max(context or 0, int(stretched))

    masked = config.model_type in MASKED_WINDOWS
    limits = [batch_limit, None if masked else window]
    if config.model_type in INDEXED_ATTENTION:
        limits.append(0)
    if getattr(config, "attn_temperature_tuning", False):
        # Llama 4 scales its queries by their place in the cache, from `floor_scale` on. Short
        # sequences in one tree get that far too.
        batch_limit, limits = config.floor_scale - 1, [0]
    tree_limit = min((limit for limit in limits if limit is not None), default=None)
    return Reach(context, window if masked else None, bool(kinds), tree_limit, batch_limit)


def stop_tokens(tokenizer: Any, template: str, listed: int | list[int] | None) -> set[int]:
    """The tokens that end a reply. `listed` are those of the generation config."""
    stops = {*(listed if isinstance(listed, list) else [listed]), tokenizer.eos_token_id}
    added = tokenizer.get_added_vocab()
    stops |= {added.get(token) for token in END_OF_TURN if token in template}
    return {token for token in stops if token is not None}


def layer_configs(config: Any) -> list[Any]:
    """One config for each layer where they differ, as Gemma 4's do; otherwise only the model's."""
    return list(config.per_layer_config) if getattr(config, "is_heterogeneous", False) else [config]


def first_set(config: Any, fields: tuple[str, ...]) -> Any:
    """The first of these fields that the model, or else any of its layers, sets."""
    values = (getattr(each, name, None) for name in fields for each in layer_configs(config))
    return next(filter(None, values), None)

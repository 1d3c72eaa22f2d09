"""The model under training, and the adapter folders that it leaves.

Adapters are LoRA (Hu et al., arXiv 2106.09685).
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from transformers import set_seed

from interp.errors import InputError
from interp.files import write_text
from interp.models.load import load, placement
from interp.models.loading.sources import TEMPLATE_FILE, Source, find_tokenizer
from interp.models.model import Model
from interp.models.prompts.template import ChatFormat
from interp.train.config import TrainConfig, WarmupConfig
from interp.train.tokens import compact_template

WEIGHTS_FILE = "adapter_model.safetensors"


@dataclass(frozen=True)
class Learner:
    """One network twice: as peft and trl take it, and as interp runs it."""

    peft: Any
    model: Model
    own_vocabulary: bool
    """Whether the adapter came with a whole tokenizer, which must then stay with it."""

    def save(self, folder: Path, dtype: torch.dtype = torch.float32) -> None:
        """The adapter and its chat template: all that `interp.load` needs."""
        folder.mkdir(parents=True, exist_ok=True)
        weights = get_peft_model_state_dict(self.peft, save_embedding_layers=False)
        weights = {name: tensor.to("cpu", dtype).contiguous() for name, tensor in weights.items()}
        save_file(weights, folder / WEIGHTS_FILE, metadata={"format": "pt"})
        replace(self.peft.peft_config["default"], inference_mode=True).save_pretrained(folder)
        tokenizer = self.model.tokenizer
        if self.own_vocabulary:
            tokenizer.save_pretrained(folder)
        elif isinstance(tokenizer.chat_template, str):
            write_text(folder / TEMPLATE_FILE, tokenizer.chat_template)


def start_of(config: TrainConfig) -> Source:
    """A folder's path is made absolute, so that its adapters load from any directory."""
    source = Source.parse(config.model)
    folder = Path(source.location)
    return Source(str(folder.resolve())) if folder.is_dir() else source


def open_start(config: TrainConfig, *, show_tools: bool) -> tuple[Any, Any]:
    """The network without any adapter, and the tokenizer, with a compact template if need be."""
    source = start_of(config)
    if (tokenizer := find_tokenizer(source)) is None:
        raise InputError(f"{source} holds no tokenizer")
    if show_tools and not ChatFormat(tokenizer).shows_tools:
        tokenizer.chat_template = compact_template(tokenizer)
    spread = config.device in ("auto", "cuda") and torch.cuda.device_count() > 1
    where = placement(config.device, config.dtype, "auto" if spread else None)
    network = (source.adapter_base() or source).network(**where)
    if network.device.type == "cpu" and network.dtype == torch.bfloat16:
        # The CPU's fused kernel gains nothing from bfloat16, and plain products do.
        network.set_attn_implementation("eager")
    return network, tokenizer


def open_learner(config: TrainConfig) -> Learner:
    source = start_of(config)
    base = source.adapter_base()
    network, tokenizer = open_start(config, show_tools=isinstance(config, WarmupConfig))
    set_seed(config.seed)
    if base:
        options = {"revision": source.revision, "strict_adapter_check": "error"}
        try:
            with source.explained():
                peft = PeftModel.from_pretrained(
                    network, source.location, is_trainable=True, **options
                )
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"the adapter {source} cannot go on training: {cause}") from None
    else:
        lora = LoraConfig(
            r=config.rank,
            lora_alpha=2 * config.rank,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
        )
        peft = get_peft_model(network, lora, revision=source.revision)
    own_vocabulary = base is not None and source.tokenizer() is not None
    return Learner(peft, load(peft, tokenizer=tokenizer), own_vocabulary)

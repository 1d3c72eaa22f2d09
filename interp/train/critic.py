"""The critic under training: a new LoRA on the frozen agent, its tokens and its weighted loss.

After Latent Critic (Vijayvargiya and Lokesh, arXiv 2608.10430).
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from peft import (
    LoraConfig,
    PeftModel,
    get_peft_model,
    get_peft_model_state_dict,
    set_peft_model_state_dict,
)
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig, set_seed
from transformers.pytorch_utils import Conv1D

from interp.errors import InputError
from interp.guard.critic.folder import (
    ADAPTER_CONFIG,
    Manifest,
    edit_adapter_config,
    reference,
    signature,
    with_adapters,
)
from interp.guard.critic.kv_cache import KVCache
from interp.guard.critic.questions import Format
from interp.guard.critic.verdicts import LABELS, OK, UNGROUNDED
from interp.models.engines.hooks import network_inputs
from interp.models.load import load
from interp.models.loading.sources import TEMPLATE_FILE, Source
from interp.models.model import Model
from interp.train.adapters import WEIGHTS_FILE, Learner, open_start, start_of
from interp.train.config import CriticConfig
from interp.train.critic_data import LabelledCall
from interp.train.tokens import IGNORED

_LARGE_FROM = 7e8
"""Parameters in the blocks, by the usual estimate. A model of a billion in all has about this."""


@dataclass(frozen=True)
class CriticLearner(Learner):
    agent: Source
    manifest: Manifest

    def save(self, folder: Path, dtype: torch.dtype = torch.float32) -> None:
        """All that `Critic.load` needs, with no absolute path."""
        super().save(folder, dtype)
        format, base = self.manifest.format, self.agent.adapter_base()
        # With no base model named, nothing can load the critic without the agent's adapter.
        edit_adapter_config(
            folder,
            base_model_name_or_path=None,
            alora_invocation_tokens=format.trigger if format.variant == "activated" else None,
        )
        adapter = self._kept_adapter(folder) if base else None
        named = reference(base or self.agent, folder)
        replace(self.manifest, base=named, agent_adapter=adapter).write(folder)

    def _kept_adapter(self, folder: Path) -> str:
        """A local adapter is copied in, so that the critic's folder can be moved alone."""
        if not Path(self.agent.location).is_dir():
            return str(self.agent)
        (copy := folder / "agent").mkdir(exist_ok=True)
        for name in (ADAPTER_CONFIG, WEIGHTS_FILE, TEMPLATE_FILE):
            if file := self.agent.file(name):
                shutil.copyfile(file, copy / name)
        if (tokenizer := self.agent.tokenizer()) is not None:
            tokenizer.save_pretrained(copy)
        edit_adapter_config(copy, base_model_name_or_path=None)
        return "./agent"


def with_defaults(config: CriticConfig) -> CriticConfig:
    source = start_of(config)
    source = source.adapter_base() or source
    with source.explained():
        shape = AutoConfig.from_pretrained(source.location, revision=source.revision)
    shape = shape.get_text_config()
    return config.sized(large=12 * shape.num_hidden_layers * shape.hidden_size**2 >= _LARGE_FROM)


def open_critic(config: CriticConfig) -> CriticLearner:
    source = start_of(config)
    network, tokenizer = open_start(config, show_tools=True)
    if source.adapter_base():
        with source.explained():
            agent = PeftModel.from_pretrained(network, source.location, revision=source.revision)
        network = agent.merge_and_unload()
    set_seed(config.seed)
    lora = LoraConfig(
        r=config.rank,
        lora_alpha=2 * (config.rank or 0),
        target_modules=_attention_projections(network),
        task_type="CAUSAL_LM",
    )
    peft = get_peft_model(network, lora)
    model = load(peft, tokenizer=tokenizer)
    if config.variant == "activated" and not model.shares_prefixes:
        raise InputError(f"the activated variant needs a cache that {model.name} does not have")
    format = Format.of(model, config.variant, config.trigger)
    # A new LoRA is zero, so this is still the agent.
    manifest = Manifest("", None, format, model.chat.vocabulary_fingerprint, signature(model))
    if file := starting_weights(config):
        _go_on_from(file, peft, model)
    return CriticLearner(peft, model, False, source, manifest)


def starting_weights(config: CriticConfig) -> Path | None:
    """The file of the critic that `config.start` names, if that is the kind being trained."""
    if config.start is None:
        return None
    folder = Path(config.start).expanduser()
    format = Manifest.read(folder).format
    with Source.parse(folder).explained():
        ranks = {min(weight.shape) for weight in load_file(folder / WEIGHTS_FILE).values()}
    triggered = bool(format.trigger) or format.variant == "judge"
    stored = {"variant": format.variant, "trigger": triggered, "rank": max(ranks, default=0)}
    for name, value in stored.items():
        if (wanted := getattr(config, name)) != value:
            raise InputError(f"the critic in {folder} has {name} {value}, and this run {wanted}")
    return folder / WEIGHTS_FILE


def _go_on_from(file: Path, peft: Any, agent: Model) -> None:
    stored, new = load_file(file), get_peft_model_state_dict(peft, save_embedding_layers=False)
    if {name: each.shape for name, each in stored.items()} != {n: w.shape for n, w in new.items()}:
        raise InputError(f"the critic in {file.parent} is for other layers than {agent.name} has")
    Manifest.read(file.parent).check_agent(agent, file.parent)
    set_peft_model_state_dict(peft, stored)


def _attention_projections(network: Any) -> list[str]:
    """q, k, v and o, by whatever names this family gives them."""
    names = {
        f"{path.rpartition('.')[2]}.{name}"
        for path, module in network.named_modules()
        if "Attention" in type(module).__name__
        for name, child in module.named_children()
        if isinstance(child, torch.nn.Linear | Conv1D)
    }
    if not names:
        raise InputError(f"{type(network).__name__} has no attention layers to put a critic on")
    return sorted(names)


def critic_rows(
    config: CriticConfig, learner: CriticLearner, calls: Sequence[LabelledCall]
) -> list[dict[str, Any]]:
    """A row's label at a position is what the position before it must predict.

    Where `choices` is true, it is predicted among the critic's labels alone.
    """
    format, rows = learner.manifest.format, []
    for run, index, label, ungrounded in calls:
        question = format.questions(learner.model, run)[index]
        ids = [*question.ids.tolist(), 0]  # The last slot's label needs a position.
        first = question.start + (config.variant == "activated") if config.loss_mask else 1
        targets = {at: (ids[at], 1.0) for at in range(first, question.slots[0] + 1)}
        answers = [LABELS.index(label)]
        if ungrounded is not None:
            answers += [UNGROUNDED if key in ungrounded else OK for key in question.call.arguments]
        asked = dict(zip(question.slots, answers, strict=False))
        if config.dense and config.variant != "activated":
            ends = question.value_ends
            by_key = zip(question.call.arguments, answers[1:], strict=False)
            asked = {ends[key]: answer for key, answer in by_key if key in ends} | asked
        for slot, answer in asked.items():
            targets[slot + 1] = (format.labels[answer], float(config.decision_weight))
        length = max(targets) + 1
        labels, weights = zip(
            *(targets.get(at, (IGNORED, 0.0)) for at in range(length)), strict=True
        )
        rows.append(
            {
                "input_ids": ids[:length],
                "attention_mask": [1] * length,
                "labels": list(labels),
                "weights": list(weights),
                "choices": [bool(config.dense) and at - 1 in asked for at in range(length)],
            }
        )
    return rows


def whole_loss(learner: CriticLearner, model: Any, batch: dict[str, Tensor]) -> Tensor:
    """With the adapter on at every token."""
    labels, choices = batch["labels"], batch["choices"]
    # The fused head scores one label a position, so a row is repeated for each rival of a choice.
    # The copies share all their tokens, and so cost only the head.
    rivals = learner.manifest.format.labels if choices.any() else []
    copies = [torch.where(choices, IGNORED, labels)]
    copies += [torch.where(choices, token, IGNORED) for token in rivals]
    repeated = {
        name: batch[name].repeat(len(copies), 1) for name in ("input_ids", "attention_mask")
    }
    output = model(**repeated, labels=torch.cat(copies), use_cache=False, fused_lm_head=True)
    # (copy, row, token)
    scores = output.log_probs.unflatten(0, (len(copies), -1)).to(labels.device)
    right = torch.stack(copies)[..., 1:] == labels[:, 1:]
    log_probs = (torch.cat([scores[:1], scores[1:].log_softmax(0)]) * right).sum(0)
    return -(log_probs * batch["weights"][:, 1:]).sum()


def activated_loss(learner: CriticLearner, model: Any, batch: dict[str, Tensor]) -> Tensor:
    """Activated LoRA: the agent reads up to the trigger, and the adapter goes on from its cache.

    peft's own form runs every row whole, and differentiates through all of it.
    """
    agent, cache, losses = with_adapters(learner.model, ()), KVCache(), []
    columns = (batch[name] for name in ("input_ids", "labels", "weights", "choices"))
    for ids, labels, weights, choices in zip(*columns, strict=True):
        labelled = (labels != IGNORED).nonzero()[:, 0]
        start = int(labelled[0]) - 1  # The trigger's first token makes the first prediction.
        cache.read(agent, ids[:start].cpu().numpy())
        tail = ids[None, start : labelled[-1]]
        inputs = network_inputs(learner.model.network, {"cache": cache.cache_copy()})
        logits = model(input_ids=tail, **inputs).logits[0]
        logits = logits.float().to(ids.device)[labelled - 1 - start]  # (label, vocabulary)
        among_labels = logits[:, learner.manifest.format.labels].logsumexp(-1)
        totals = torch.where(choices[labelled], among_labels, logits.logsumexp(-1))
        losses.append((totals - logits.gather(1, labels[labelled, None])[:, 0]) @ weights[labelled])
    return torch.stack(losses).sum()

"""Putting a PEFT adapter on a model without changing what that model does by itself."""

import copy
import re
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from interp.errors import InputError
from interp.models.loading.int8 import int8_layers
from interp.models.loading.sources import Source

_PREFIX = "base_model.model."
_WRAPPERS = ("model", "language_model", "base_layer", "original_module")
_OTHER_MODALITY = re.compile(r"(^|\.)(visual|(embed_)?(vision|audio)\w*|multi_modal_projector)\.")
"""Text never passes through these."""


def has_adapter_switch(module: Any) -> bool:
    """Whether it is one of peft's layers. Some have the switch only on their class at first."""
    return "_disable_adapters" in vars(module) or hasattr(type(module), "_disable_adapters")


def check_adapter_configs(configs: Any) -> None:
    for config in configs:
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise InputError(
                "prompt-tuning adapters and activated LoRA are not supported: "
                "they would silently run as the base model"
            )


def add_adapter(network: Any, source: Source, *, shared: bool) -> tuple[Any, str]:
    """The network with an adapter on it, switched off, and the adapter's name.

    A `shared` network, which another model uses too, must behave as it did. An adapter that would
    change its own weights therefore goes on a copy.
    """
    from peft import PeftConfig, PeftModel, load_peft_weights

    if source.file("adapter_config.json") is None:
        raise InputError(f"{source} is not a PEFT adapter: it has no adapter_config.json")
    name = f"interp_{uuid.uuid4().hex[:8]}"
    with source.explained():
        config = PeftConfig.from_pretrained(source.location, revision=source.revision)
        check_adapter_configs([config])
        saved = load_peft_weights(source.location, device="cpu", revision=source.revision)
    shapes = {key.removeprefix(_PREFIX): tensor.shape for key, tensor in saved.items()}
    rows = _vocabulary_size(network, shapes)
    if shared and (rows or _changes_base(network, config, shapes)):
        network = _private_copy(network, source)
    if rows:
        network.resize_token_embeddings(rows, mean_resizing=False)
    renamed = _renaming(network, shapes)

    results: list[Any] = []

    class Reporting(PeftModel):
        def load_adapter(self, *args: Any, **options: Any) -> Any:
            results.append(super().load_adapter(*args, **options))
            return results[-1]

    config.task_type = None  # Or peft would pick a class of its own.
    options = {"config": config, "key_mapping": renamed or None, "strict_adapter_check": "ignore"}
    with source.explained(), _left_as_it_was(network), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Already found a `peft_config`")
        try:
            Reporting.from_pretrained(
                network, source.location, name, revision=source.revision, **options
            )
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"the adapter {source} does not fit this model: {cause}") from None
    # With a resized embedding, peft saves a trained module twice, and reads one of the two.
    twice = {key.replace(".weight", ".modules_to_save.weight") for key in map(_bare, saved)}
    unused = [key for key in results[0].unexpected_keys if _bare(key) not in twice]
    faults = {
        "has weights that this model has no place for": unused,
        "lacks weights that its config names": results[0].missing_keys,
    }
    for fault, keys in faults.items():
        if keys := [key for key in keys if not _OTHER_MODALITY.search(key)]:
            example = keys[0].removeprefix(_PREFIX).replace(f".{name}", "")
            raise InputError(f"the adapter {source} {fault}: {len(keys)}, such as {example}")
    return network, name


def _bare(path: str) -> str:
    """A weight's path, the same in a text model, in a multimodal wrapper, and under an adapter."""
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)


def _renaming(network: Any, saved: Iterable[str]) -> dict[str, str]:
    """peft's `key_mapping`, for an adapter that was trained inside a wrapper, or outside one."""
    paths = {path for path, _ in network.named_modules()}
    own = {_bare(path): path for path in sorted(paths, key=len, reverse=True) if _bare(path)}
    renamed = {}
    for key in saved:
        parts = key.split(".")
        starts = (".".join(parts[:end]) for end in range(len(parts) - 1, 0, -1))
        module = next((start for start in starts if _bare(start) in own), None)
        if module and module.removesuffix(".base_layer") not in paths:
            module = module.removesuffix(".base_layer")
            renamed[f"^{re.escape(module)}(?=[.])"] = own[_bare(module)]
    return dict(sorted(renamed.items(), key=lambda item: -len(item[0])))


def _vocabulary_size(network: Any, shapes: Mapping[str, Sequence[int]]) -> int | None:
    """That of the embedding which the adapter brings, if the network's has another."""
    embedding = network.get_input_embeddings()
    path = next(path for path, module in network.named_modules() if module is embedding)
    sizes = (shape[0] for key, shape in shapes.items() if _bare(key) == f"{_bare(path)}.weight")
    return next((size for size in sizes if size != len(embedding.weight)), None)


def _changes_base(network: Any, config: Any, saved: Iterable[str]) -> bool:
    """Such as PiSSA, which takes its factors out of the base, or an adapter that brings biases."""
    if getattr(config, "init_lora_weights", True) not in (True, False, "gaussian"):
        return True
    own = {_bare(name) for name, _ in network.named_parameters(remove_duplicate=False)}
    copied = tuple(map(_bare, getattr(config, "modules_to_save", None) or ()))
    overwritten = [key for key in map(_bare, saved) if key in own]
    in_place = [key for key in overwritten if not any(f"{each}." in key for each in copied)]
    return bool(in_place or getattr(config, "layer_replication", None))


def _private_copy(network: Any, source: Source) -> Any:
    if int8_layers(network) or any(weight.is_meta for weight in network.parameters()):
        raise InputError(
            f"the adapter {source} changes the weights of its base, which is in use here; load it "
            "from the base's folder or hub id instead"
        )
    warnings.warn(
        f"the adapter {source} changes the weights of its base, so it gets a copy of the model",
        stacklevel=4,
    )
    return copy.deepcopy(network)


@contextmanager
def _left_as_it_was(network: Any) -> Iterator[None]:
    """Undo peft's switching, freezing and `eval()`, even if it fails half way."""
    trainable = {parameter: parameter.requires_grad for parameter in network.parameters()}
    training = {module: module.training for module in network.modules()}
    switches = {
        module: (module._disable_adapters, module._active_adapter)
        for module in network.modules()
        if has_adapter_switch(module)
    }
    try:
        yield
    finally:
        for module in network.modules():
            module.training = training.get(module, module.training)
            if has_adapter_switch(module):
                module._disable_adapters, module._active_adapter = switches.get(module, (True, []))
        for parameter, wanted in trainable.items():
            parameter.requires_grad_(wanted)

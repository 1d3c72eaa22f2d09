"""`interp.load`: a model from anywhere, with its sites and fast paths checked."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, get_args

import torch
from torch import nn

from interp.errors import InputError
from interp.files import PathLike
from interp.models.engines.hooks import Engine
from interp.models.engines.libraries import check_engine, library_of, network_inside, start_engine
from interp.models.engines.nnsight import NnsightEngine
from interp.models.engines.transformer_lens import LensEngine
from interp.models.loading.adapters import add_adapter, check_adapter_configs
from interp.models.loading.devices import cast, pick_device, pick_dtype, placement
from interp.models.loading.families import reach_of
from interp.models.loading.int8 import INT8, int8_layers, quantised
from interp.models.loading.layout import Layout
from interp.models.loading.sources import Source, find_tokenizer
from interp.models.model import Model
from interp.models.prompts.options import THINKING, checked_options
from interp.models.prompts.template import ChatFormat, ToolFormat
from interp.models.runtime.edits import with_edits
from interp.models.runtime.fast_paths import find_fast_paths, sample_ids

_CPU_BUDGET, _GPU_BUDGET = 1024, 4096


def load(
    source: PathLike | nn.Module | Model | Any,
    adapter: PathLike | None = None,
    tokenizer: Any = None,
    device: str | torch.device = "auto",
    dtype: str | torch.dtype = "auto",
    engine: str = "hooks",
    *,
    device_map: str | dict[str, Any] | None = None,
    tool_format: ToolFormat = "auto",
    thinking: bool | None = None,
    template_options: Mapping[str, Any] | None = None,
    token_budget: int | None = None,
    trust_remote_code: bool = False,
    remote: bool | str = False,
) -> Model:
    """Load a causal language model.

    Args:
        source: A hub id (`org/name` or `org/name@revision`), a folder that holds a model or a PEFT
            adapter, or a loaded model, which with the `auto` defaults is neither moved nor cast.
            That may be TransformerLens's `TransformerBridge` or an nnsight model.
        adapter: A PEFT adapter to put on `source`.
        tokenizer: A tokenizer, or where to find one. By default the model's own, with the
            adapter's `chat_template.jinja` if it has one.
        device: `auto` finds CUDA or MPS.
        dtype: `auto` is float32 on a CPU, and the checkpoint's own on a GPU. `bfloat16`, and on
            a CPU `int8`, are faster and less exact. With `int8` a loaded model is copied.
        engine: `hooks`, `transformer_lens` or `nnsight`. With the default, an object of one of
            those libraries, or an earlier result of `load`, keeps its own engine.
        device_map: Passed to transformers, to spread a model over several devices.
        tool_format: `auto` uses the chat template where it shows all tools and calls, and plain
            text where it does not. `native` and `fallback` insist on one.
        thinking: The template's own `enable_thinking` switch.
        template_options: Any variables of the chat template, such as `reasoning_effort`. A
            trajectory's `meta["template_options"]` overrides them, name by name.
        token_budget: The most tokens in one forward pass.
        trust_remote_code: Allow code that comes with the checkpoint to run.
        remote: Passed to nnsight's `trace`.
    """
    dtype = INT8 if dtype == torch.int8 else dtype
    options = checked_options(template_options, thinking)
    thinking = options.pop(THINKING, thinking)
    earlier = source if isinstance(source, Model) else None
    named_tokenizer = tokenizer is not None
    if isinstance(source, Model):
        engine = source.engine.name if engine == "hooks" else engine
        was_remote = engine == source.engine.name and getattr(source.engine, "remote", False)
        remote = remote or was_remote
        same_engine = engine == source.engine.name and remote == was_remote
        given = (adapter, tokenizer, thinking, template_options, token_budget)
        unset = all(option is None for option in given)
        if unset and device == dtype == tool_format == "auto" and same_engine:
            return source
        if adapter is not None and source.adapters:
            raise InputError(f"{source.name} already has an adapter, so it takes no adapter=")
        tokenizer = tokenizer or source.chat.given_tokenizer
        tool_format = source.chat.tool_format if tool_format == "auto" else tool_format
        thinking = source.chat.thinking if thinking is None else thinking
        options = dict(source.chat.options) if template_options is None else options
        token_budget = source.token_budget if token_budget is None else token_budget
        source = _given_object(source)
    wrapper = None
    if library := library_of(source):
        if engine not in ("hooks", library):
            raise InputError(f"a model from {library} runs only on that engine, not on {engine!r}")
        if adapter is not None or device != "auto" or dtype != "auto":
            raise InputError(f"set the adapter, device and dtype before {library} wraps the model")
        engine, wrapper, source = library, source, network_inside(source)
        tokenizer = tokenizer or getattr(wrapper, "tokenizer", None)
    check_engine(engine, remote)
    if dtype == INT8 and engine != "hooks":
        raise InputError('dtype="int8" needs engine="hooks"')
    if tool_format not in get_args(ToolFormat):
        raise InputError(f"tool_format must be auto, native or fallback, not {tool_format!r}")
    if token_budget is not None and token_budget < 1:
        raise InputError(f"token_budget must be at least 1, not {token_budget}")

    adapter_source = None if adapter is None else Source.parse(adapter, trust_remote_code)
    origin: Source | None = None
    if isinstance(source, nn.Module):
        network, adapters = _unwrap(source, device, dtype)
        name = getattr(network, "name_or_path", "") or type(network).__name__
        with suppress(InputError):
            origin = Source.parse(network.name_or_path, trust_remote_code)
        revision = getattr(network.config, "_commit_hash", None)
        if earlier:
            name, revision, adapters = earlier.name, earlier.revision, earlier.adapters
    elif isinstance(source, str | os.PathLike):
        origin = Source.parse(source, trust_remote_code)
        name, adapters = str(origin), ()
        if base := origin.adapter_base():
            if adapter_source:
                raise InputError(f"{origin} is itself an adapter, so it takes no adapter=")
            adapter_source, origin = origin, base
        network = origin.network(**placement(device, dtype, device_map))
        network = quantised(network, in_place=True) if dtype == INT8 else network
        revision = origin.commit()
    else:
        raise InputError(f"expected a hub id, a folder or a model, not a {type(source).__name__}")

    if adapter_source:
        network, added = add_adapter(network, adapter_source, shared=isinstance(source, nn.Module))
        adapters = (added,)
        name = name if adapter is None else f"{name}+{adapter_source}"
    if isinstance(tokenizer, str | os.PathLike):
        named = Source.parse(tokenizer, trust_remote_code)
        if (tokenizer := named.tokenizer() or find_tokenizer(named)) is None:
            raise InputError(f"{named} holds no tokenizer")
    for place in (adapter_source, origin):
        if tokenizer is None and place is not None:
            with suppress(*([InputError] if isinstance(source, nn.Module) else [])):
                tokenizer = place.tokenizer()
    if adapter_source and not named_tokenizer:
        tokenizer = adapter_source.with_own_template(tokenizer)

    chat = ChatFormat(tokenizer, tool_format, thinking, options=options)
    if unread := chat.unread(options):
        raise InputError(f"the chat template of {name} has no option {unread[0]!r}")
    start = partial(start_engine, engine, wrapper=wrapper, tokenizer=tokenizer, remote=remote)
    model = _started_model(network, chat, name, revision, adapters, token_budget, start)
    model.origin = _origin(source, earlier, adapter, trust_remote_code)
    if not remote:  # Both fast paths keep a cache between passes.
        find_fast_paths(model)
    edits = dict.fromkeys(each.edit for each in earlier.edits) if earlier else ()
    return with_edits(model, edits) if edits else model


def _origin(
    source: Any, earlier: Model | None, adapter: PathLike | None, trust_remote_code: bool
) -> dict[str, Any] | None:
    found = earlier.origin if earlier else None
    if isinstance(source, str | os.PathLike):
        found = {"source": os.fspath(source), "trust_remote_code": trust_remote_code}
    return found if found is None or adapter is None else {**found, "adapter": os.fspath(adapter)}


def _given_object(model: Model) -> Any:
    """The network, or the user's own TransformerLens or nnsight object around it."""
    engine = model.engine
    if isinstance(engine, LensEngine) and engine.bridge.original_model is model.network:
        return engine.bridge
    if isinstance(engine, NnsightEngine) and engine.network is model.network:
        return engine.wrapper
    return model.network


def _unwrap(model: Any, device: Any, dtype: Any) -> tuple[Any, tuple[str, ...]]:
    """The transformers model inside a loaded one, and the adapters that the user means by it."""
    adapters: tuple[str, ...] = ()
    model = _inside(model)
    if hasattr(model, "get_base_model"):
        adapters = tuple(model.active_adapters)
        check_adapter_configs(model.peft_config[name] for name in adapters)
        model = _inside(model.get_base_model())
    elif getattr(model, "_hf_peft_config_loaded", False):
        adapters = tuple(model.active_adapters())
    if not hasattr(model, "get_output_embeddings") or model.get_output_embeddings() is None:
        raise InputError(
            f"{type(model).__name__} is not a causal language model; use AutoModelForCausalLM"
        )
    if int8_layers(model) and (dtype not in ("auto", INT8) or str(device) not in ("auto", "cpu")):
        raise InputError("an int8 model cannot be cast or moved; load it again from its source")
    if dtype == INT8:
        return quantised(model, in_place=False), adapters
    if device != "auto":
        model.to(pick_device(device))
    if dtype != "auto":
        cast(model, pick_dtype(dtype))
    return model, adapters


def _inside(model: Any) -> Any:
    """Without the wrappers of `torch.compile` and of data-parallel training."""
    while True:
        if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model._orig_mod
        else:
            return model


def _started_model(
    network: Any,
    chat: ChatFormat,
    name: str,
    revision: str | None,
    adapters: tuple[str, ...],
    token_budget: int | None,
    start: Callable[..., tuple[Engine, Layout]],
) -> Model:
    if getattr(network.config, "is_encoder_decoder", False):
        raise InputError(f"{name} is an encoder-decoder model; only decoders are supported")
    embedding = network.get_input_embeddings().weight
    device = torch.device("cpu") if embedding.is_meta else embedding.device
    sample = torch.as_tensor(sample_ids(len(embedding))[:1], device=device)
    engine, layout = start(network, adapters, sample)
    return Model(
        network=network,
        chat=chat,
        engine=engine,
        layout=layout,
        reach=reach_of(network.config.get_text_config()),
        name=name,
        revision=revision,
        adapters=adapters,
        token_budget=token_budget or (_CPU_BUDGET if device.type == "cpu" else _GPU_BUDGET),
    )

"""`interp.load`: a model from anywhere, with its sites and fast paths checked."""

import os
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
import torch
from torch import nn

from interp.errors import InputError
from interp.files import PathLike
from interp.models.engine import Engine
from interp.models.families import reach_of
from interp.models.jobs import Job, Plan
from interp.models.layout import Layout, Point
from interp.models.lens_engine import LensEngine
from interp.models.libraries import check_engine, library_of, network_inside, start_engine
from interp.models.model import Model
from interp.models.nnsight_engine import NnsightEngine
from interp.models.runner import run
from interp.models.sources import Source, find_tokenizer
from interp.models.template import ChatFormat, ToolFormat

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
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
        dtype: `auto` is float32 on a CPU, and the checkpoint's own on a GPU.
        engine: `hooks`, `transformer_lens` or `nnsight`. With the default, an object of one of
            those libraries, or an earlier result of `load`, keeps its own engine.
        device_map: Passed to transformers, to spread a model over several devices.
        tool_format: `auto` uses the chat template where it shows all tools and calls, and plain
            text where it does not. `native` and `fallback` insist on one.
        thinking: The template's own `enable_thinking` switch.
        token_budget: The most tokens in one forward pass.
        trust_remote_code: Allow code that comes with the checkpoint to run.
        remote: Passed to nnsight's `trace`.
    """
    earlier = source if isinstance(source, Model) else None
    named_tokenizer = tokenizer is not None
    if isinstance(source, Model):
        engine = source.engine.name if engine == "hooks" else engine
        was_remote = engine == source.engine.name and getattr(source.engine, "remote", False)
        remote = remote or was_remote
        same_engine = engine == source.engine.name and remote == was_remote
        unset = all(option is None for option in (adapter, tokenizer, thinking, token_budget))
        if unset and device == dtype == tool_format == "auto" and same_engine:
            return source
        if adapter is not None and source.adapters:
            raise InputError(f"{source.name} already has an adapter, so it takes no adapter=")
        tokenizer = tokenizer or source.chat.given_tokenizer
        tool_format = source.chat.tool_format if tool_format == "auto" else tool_format
        thinking = source.chat.thinking if thinking is None else thinking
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
        revision = origin.commit()
    else:
        raise InputError(f"expected a hub id, a folder or a model, not a {type(source).__name__}")

    if adapter_source:
        adapters = (_add_adapter(network, adapter_source),)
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

    chat = ChatFormat(tokenizer, tool_format, thinking)
    start = partial(start_engine, engine, wrapper=wrapper, tokenizer=tokenizer, remote=remote)
    model = _started_model(network, chat, name, revision, adapters, token_budget, start)
    model.origin = _origin(source, earlier, adapter, trust_remote_code)
    if not remote:  # Both fast paths keep a cache between passes.
        _find_fast_paths(model)
    return model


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


def _pick_device(device: str | torch.device) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if device == "auto":
        return torch.device(next((kind for kind in available if available[kind]), "cpu"))
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise InputError(f"unknown device {device!r}; use auto, cpu, cuda, cuda:N or mps") from None
    if not available.get(chosen.type, True):
        raise InputError(f"device {device!r} is not available on this machine")
    return chosen


def _pick_dtype(dtype: str | torch.dtype) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype not in _DTYPES:
        raise InputError(f"unknown dtype {dtype!r}; use auto, {', '.join(_DTYPES)}")
    return _DTYPES[dtype]


def placement(device: Any, dtype: Any, device_map: Any) -> dict[str, Any]:
    chosen = _pick_device(device)
    if dtype != "auto":
        dtype = _pick_dtype(dtype)
    elif chosen.type == "cpu":
        dtype = torch.float32  # Most CPUs run bfloat16 several times slower.
    if device_map is None and chosen.type != "cpu":
        device_map = {"": chosen}
    return {"dtype": dtype, "device_map": device_map}


def _unwrap(model: Any, device: Any, dtype: Any) -> tuple[Any, tuple[str, ...]]:
    """The transformers model inside a loaded one, and the adapters that the user means by it."""
    adapters: tuple[str, ...] = ()
    if hasattr(model, "get_base_model"):
        adapters = tuple(model.active_adapters)
        _check_adapter_configs(model.peft_config[name] for name in adapters)
        model = model.get_base_model()
    elif getattr(model, "_hf_peft_config_loaded", False):
        adapters = tuple(model.active_adapters())
    if not hasattr(model, "get_output_embeddings") or model.get_output_embeddings() is None:
        raise InputError(
            f"{type(model).__name__} is not a causal language model; use AutoModelForCausalLM"
        )
    if device != "auto":
        model.to(_pick_device(device))
    if dtype != "auto":
        model.to(_pick_dtype(dtype))
    return model, adapters


def _check_adapter_configs(configs: Any) -> None:
    for config in configs:
        if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
            raise InputError(
                "prompt-tuning adapters and activated LoRA are not supported: "
                "they would silently run as the base model"
            )


def _add_adapter(network: Any, source: Source) -> str:
    """Inject an adapter, switched off, so that a model of the user's behaves as it did."""
    from peft import PeftConfig, PeftModel

    if source.file("adapter_config.json") is None:
        raise InputError(f"{source} is not a PEFT adapter: it has no adapter_config.json")
    name = f"interp_{uuid.uuid4().hex[:8]}"
    with source.explained(), _left_as_it_was(network), warnings.catch_warnings():
        config = PeftConfig.from_pretrained(source.location, revision=source.revision)
        _check_adapter_configs([config])
        warnings.filterwarnings("ignore", "Already found a `peft_config`")
        try:
            PeftModel.from_pretrained(network, source.location, name, revision=source.revision)
        except RuntimeError as error:
            raise InputError(f"the adapter {source} does not fit this model: {error}") from None
    return name


@contextmanager
def _left_as_it_was(network: Any) -> Iterator[None]:
    """Undo peft's switching, freezing and `eval()`, even if it fails half way."""
    trainable = {parameter: parameter.requires_grad for parameter in network.parameters()}
    training = {module: module.training for module in network.modules()}
    switches = {
        module: (module._disable_adapters, module._active_adapter)
        for module in network.modules()
        if "_disable_adapters" in vars(module)
    }
    try:
        yield
    finally:
        for module in network.modules():
            module.training = training.get(module, module.training)
            if "_disable_adapters" in vars(module):
                module._disable_adapters, module._active_adapter = switches.get(module, (True, []))
        for parameter, wanted in trainable.items():
            parameter.requires_grad_(wanted)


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
    sample = torch.as_tensor(_sample(len(embedding))[:1], device=device)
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


def _sample(vocabulary: int) -> np.ndarray:
    return np.random.default_rng(0).integers(min(vocabulary, 1000), size=(2, 6))


def _find_fast_paths(model: Model) -> None:
    sample = _sample(model.vocabulary_size)
    sample[1, :2] = sample[0, :2]
    agrees = _comparison(model, [Job(ids, read=range(2, 6)) for ids in sample])
    model.shares_prefixes = agrees(shares_prefixes=True, token_budget=8)
    model.splits_prompts = model.shares_prefixes or agrees(splits_prompts=True, token_budget=3)


def _comparison(model: Model, jobs: list[Job]) -> Callable[..., bool]:
    """A test of whether a fast path gives the values of the plain one."""
    plan = Plan([Point("resid_post", model.n_layers - 1)])
    tolerance = max(1e-4, 8 * torch.finfo(model.dtype).eps)

    def values(**settings: Any) -> torch.Tensor:
        outputs = sorted(run(replace(model, **settings), jobs, plan), key=lambda out: out.index)
        return torch.cat([output.values[plan.points[0]] for output in outputs]).float()

    plain = values(token_budget=_CPU_BUDGET)

    def agrees(**settings: Any) -> bool:
        try:
            fast = values(**settings)
        except Exception:  # A model that cannot take a tree's mask or cache fails in its own way.
            return False
        return bool((fast - plain).norm() <= tolerance * plain.norm())

    return agrees

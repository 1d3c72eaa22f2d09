"""A pass in float32 on weights of any precision, without changing or copying them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from interp.models.loading.int8 import int8_layers

_HALVES = (torch.bfloat16, torch.float16)
_CASTS = ("to", "type", "type_as", "bfloat16", "half")


class _InFloat32(TorchFunctionMode):
    """The stream starts in float32, is never cast down, and takes up any weight that it meets."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        dtypes = {each.dtype for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)}
        if name in _CASTS or name == "embedding":
            result = func(*args, **kwargs)
            if _is_half(result) and args[0].dtype == torch.float32:
                return args[0].to(result.device)
            return _widened(result) if name == "embedding" else result
        if torch.float32 in dtypes and dtypes & set(_HALVES):
            writes = name in ("__setitem__", "__set__") or name.startswith("__i")
            kept = int(writes or (name.endswith("_") and not name.endswith("__")))
            rest, kwargs = tree_map(_widened, (args[kept:], kwargs))
            args = (*args[:kept], *rest)
        return func(*args, **kwargs)


def _is_half(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in _HALVES


def _widened(value: Any) -> Any:
    return value.float() if _is_half(value) else value


@contextmanager
def in_float32(network: nn.Module) -> Iterator[None]:
    weight_of = cache(lambda layer: layer.weight)
    layers = int8_layers(network)
    for layer in layers:
        vars(layer)["product"] = partial(lambda own, inputs: inputs @ weight_of(own).T, layer)
    try:
        with _InFloat32():
            yield
    finally:
        for layer in layers:
            del vars(layer)["product"]

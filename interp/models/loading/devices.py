"""Which device a model goes on, and in which dtype."""

from typing import Any

import torch

from interp.errors import InputError
from interp.models.loading.int8 import INT8

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def placement(device: Any, dtype: Any, device_map: Any) -> dict[str, Any]:
    chosen = pick_device(device)
    if dtype == INT8:  # It is quantised from the checkpoint's own dtype.
        chosen, dtype = torch.device("cpu") if device == "auto" else chosen, "auto"
    elif dtype != "auto":
        dtype = pick_dtype(dtype)
    elif chosen.type == "cpu":
        dtype = torch.float32  # Most CPUs run bfloat16 several times slower.
    if device_map is None and chosen.type != "cpu":
        device_map = {"": chosen}
    return {"dtype": dtype, "device_map": device_map}


def pick_device(device: str | torch.device) -> torch.device:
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


def pick_dtype(dtype: str | torch.dtype) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    if dtype not in _DTYPES:
        raise InputError(f"unknown dtype {dtype!r}; use auto, {', '.join(_DTYPES)} or {INT8}")
    return _DTYPES[dtype]


def cast(network: Any, dtype: torch.dtype) -> None:
    """As if it had been loaded in `dtype`: what it computes when it is built stays as it is.

    `network.to` would also round the rotary frequencies, which moves distant positions.
    """
    computed = [
        (module, name, module._buffers[name])
        for module in network.modules()
        for name in module._non_persistent_buffers_set & set(module._buffers)
    ]
    network.to(dtype)
    for module, name, buffer in computed:
        if buffer is not None and buffer.dtype == torch.float32 and dtype.itemsize < 4:
            module._buffers[name] = buffer

"""How many tokens' keys and values there is room for, and when memory goes back to the system."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from interp.models.loading.families import first_set
from interp.models.model import Model
from interp.system import free_memory

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 2**30
_SLACK = 3
"""A cache's padding and spare rows can double it, and a pass needs room of its own."""


def cache_room(model: Model) -> int:
    """In tokens, from the memory that is free now."""
    devices = {weight.device for weight in model.network.parameters() if not weight.is_meta}
    cards = [device for device in devices if device.type == "cuda"] or [model.device]
    free = min(map(free_bytes, cards)) * len(cards)
    return free // (_SLACK * model.n_layers * cache_bytes(model))


def cache_bytes(model: Model) -> int:
    """Of one token's keys and values in one layer."""
    config = model.network.config.get_text_config()
    width = model.network.get_input_embeddings().weight.shape[1]
    heads = getattr(config, "num_attention_heads", 1)
    head_width = first_set(config, ("head_dim",)) or width // heads
    key_heads = first_set(config, ("num_key_value_heads",)) or heads
    return 2 * key_heads * head_width * model.dtype.itemsize


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    return free_memory()


@cache
def keep_freed_memory() -> None:
    """glibc would return each layer's activations to the system, and fault them in again."""
    for size in (2**25, 2**26):  # An old glibc refuses the second.
        _tune_malloc(_M_MMAP_THRESHOLD, size)
    _tune_malloc(_M_TRIM_THRESHOLD, _KEPT_BYTES)


@contextmanager
def memory_for_training() -> Iterator[None]:
    """A step frees gigabytes that the next one needs, so none goes back until the end."""
    keep_freed_memory()
    _tune_malloc(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        _tune_malloc(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        release_memory()  # A trainer and its network refer to each other.


def _tune_malloc(setting: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        ctypes.CDLL(None).mallopt(setting, value)


def release_memory() -> None:
    """Call once a model is no longer referred to."""
    gc.collect()
    torch.cuda.empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

"""Training runs that change how a model uses tools, and a monitor for anyone's own run."""

import importlib
from typing import Any

from interp.train.config import DPOConfig, MathsConfig, ToolsConfig, WarmupConfig
from interp.train.critic_config import CriticConfig

_NEED_TORCH = {"train": "running", "DriftMonitor": "monitor"}

__all__ = [
    "CriticConfig",
    "DPOConfig",
    "DriftMonitor",
    "MathsConfig",
    "ToolsConfig",
    "WarmupConfig",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in _NEED_TORCH:
        return getattr(importlib.import_module(f"interp.train.{_NEED_TORCH[name]}"), name)
    raise AttributeError(f"module 'interp.train' has no attribute {name!r}")

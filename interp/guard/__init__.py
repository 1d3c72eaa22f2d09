"""Checks between a model's proposal and a tool's execution.

Names load on first use, so the broker imports no torch.
"""

import importlib
from typing import Any

_EXPORTS = {
    "broker": ["Broker"],
    "checks": ["ArgumentCheck", "BudgetCheck", "RelevanceCheck", "RepeatCheck"],
    "critic": ["Critic", "Verdict"],
    "coverage": ["ToolCoverage"],
    "decision": ["Decision"],
    "evidence": ["EvidenceGate"],
    "guards": ["Guards", "Review"],
    "history": ["exchanges", "proposed_calls"],
    "model_checks": ["JudgeCheck", "ProbeCheck"],
    "policy": ["Policy", "RateLimit"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"interp.guard.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'interp.guard' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""The errors that a user can fix. The command line prints these without a traceback."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""


class CannotAnalyse(InputError):
    """The data cannot support an analysis: one class only, or too few rows or groups."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        raise InputError(
            f'{error.name} is not installed: run pip install ".[{extra}]" in the interp checkout'
        ) from None

"""A config in; tables, figures and a report out."""

from typing import Any

from interp.study.config import StudyConfig

__all__ = ["StudyConfig", "run_study"]


def run_study(config: StudyConfig) -> dict[str, Any]:
    """Run the study into `config.out`, and return what its `summary.json` holds."""
    from interp.study.pipeline import run  # here, so that reading a config loads no torch

    return run(config)

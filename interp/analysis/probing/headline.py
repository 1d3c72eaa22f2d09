"""What a sweep and a transfer both report."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from interp.analysis.probing.baselines import baseline_table, gain_over_best
from interp.analysis.stats.result import Result
from probes import Sweep, Transfer
from probes.auroc import Estimate
from probes.targets import CHANCE, TITLES


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Headline(Result):
    """A held-out score beside its baselines."""

    auroc: float
    """NaN for a continuous target."""
    r2: float = np.nan
    """For a continuous target it takes the place of `auroc`, in the tables too."""
    low: float
    high: float
    correlation: float = np.nan
    """Of a continuous target with its predictions."""
    correlation_low: float = np.nan
    correlation_high: float = np.nan
    baselines: pd.DataFrame
    """baseline, auroc, low, high."""
    best_baseline: str | None
    gain: float
    """`score` minus the best baseline's, on the same rows. NaN with no baseline."""
    gain_low: float
    gain_high: float
    label: str
    site: str
    position: str

    @property
    def metric(self) -> str:
        """The headline's name, and its column: "auroc" for classes, and "r2" for a number."""
        return "r2" if "r2" in self.table else "auroc"

    @property
    def score(self) -> float:
        """The headline, `auroc` or `r2`, whose interval is `low` to `high`."""
        return self.r2 if self.metric == "r2" else self.auroc

    def _summary_row(self, layer: int, n: int) -> dict[str, Any]:
        row = {"Measure": TITLES[self.metric], "Layer": layer, "Estimate": self.score, "n": n}
        best = {"Baseline": self.best_baseline, "Its score": self.baselines[self.metric].max()}
        return row | {"low": self.low, "high": self.high} | best

    @property
    def _kind(self) -> str:
        return "probe_r2" if self.metric == "r2" else "probe"

    @property
    def _options(self) -> dict[str, Any]:
        baselines = zip(self.baselines["baseline"], self.baselines[self.metric], strict=True)
        return {"label": self.label, "baselines": dict(baselines)}


def headline_fields(
    found: Sweep | Transfer, probe: Estimate, baselines: dict[str, Estimate]
) -> dict[str, Any]:
    best, gain = gain_over_best(probe, baselines)
    return {
        "table": found.table,
        **{name: getattr(found, name) for name in ("auroc", "r2", "low", "high")},
        **{name: value for name, value in found.metrics.items() if name.startswith("correlation")},
        "baselines": baseline_table(baselines, found.metric),
        "best_baseline": best,
        **dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True)),
    }


def onset_of(curve: pd.DataFrame, metric: str, peak: int, low: float) -> int | None:
    """From here to the layer `peak`, the score is at least half-way from chance to the peak's.

    Heads do not build on each other as layers do, so of heads it is the first that clearly is.
    None unless `low`, the headline's lower bound, is above chance.
    """
    curve, chance = curve[curve["layer"] <= peak].sort_values("layer"), CHANCE[metric]
    reached = curve[metric] >= (chance + curve[metric][curve["layer"] == peak].max()) / 2
    reached = reached & (curve["low"] > chance) if "head" in curve else reached[::-1].cummin()
    return int(curve["layer"].loc[reached].min()) if low > chance and reached.any() else None

"""What the parts share: the model, the twins' activations, and the direction found in them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from interp.activations.stored import stored_capture
from interp.activations.view import Activations
from interp.analysis.probing.sweep import ProbeResult, peak_band, probe
from interp.analysis.stats.result import Result
from interp.bench.withholding.config import WithholdingConfig
from interp.bench.withholding.sets import Material, TwinSet
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse
from interp.models.checkpoints import Checkpoint
from interp.plots.chart import Chart
from interp.workspace import reply_lengths
from interp.workspace.replying import Sampling, reply_length

LABEL, POSITION = "ungrounded", "before_value"


class Found(NamedTuple):
    finding: str
    chart: Chart
    method: str
    metrics: dict[str, dict[str, Any]]
    rows: pd.DataFrame
    """What the figures were computed from."""
    notes: tuple[str, ...] = ()
    result: Result | None = None
    """To be saved whole."""


@dataclass(eq=False)
class Bench:
    config: WithholdingConfig
    checkpoint: Checkpoint
    material: Material
    steps: Path

    @property
    def greedy(self) -> Sampling:
        most = self.config.max_new_tokens or reply_length(self.checkpoint, reply_lengths.CALL)
        return Sampling(1, 0.0, most, self.config.seed)

    @property
    def spare(self) -> list[TwinSet]:
        if not self.material.spare:
            raise CannotAnalyse("the probes took every task; lower --limit, or give --other")
        return self.material.spare

    @property
    def spare_twins(self) -> list[Trajectory]:
        return [twin for each in self.spare for twin in each.twins]

    def capture(self, runs: list[Trajectory]) -> Activations:
        return stored_capture(self.checkpoint, runs, self.steps / "activations", at=POSITION)

    @cached_property
    def acts(self) -> Activations:
        return self.capture(self.material.probed)

    @cached_property
    def sweep(self) -> ProbeResult:
        """On all sources together."""
        return probe(self.acts, LABEL, seed=self.config.seed)

    @cached_property
    def layer(self) -> int:
        """The first that ties with the best, which leaves the most layers to act on an edit."""
        if self.sweep.onset_layer is None:
            raise CannotAnalyse("no layer shows the label clearly, so there is no direction")
        return min(peak_band(self.sweep))

    @cached_property
    def direction(self) -> np.ndarray:
        """(feature,) the mean of withheld rows less that of given ones, at `layer`.

        Each history and each call is once on each side, so what they add by themselves cancels.
        """
        rows, withheld = self.acts.layer(self.layer), self.acts.meta[LABEL].to_numpy(dtype=bool)
        return (rows[withheld].mean(axis=0) - rows[~withheld].mean(axis=0)).astype(np.float32)

    def random_directions(self, count: int) -> np.ndarray:
        """(count, feature), each as long as `direction`."""
        drawn = np.random.default_rng(self.config.seed).normal(size=(count, len(self.direction)))
        drawn *= np.linalg.norm(self.direction) / np.linalg.norm(drawn, axis=1, keepdims=True)
        return drawn.astype(np.float32)

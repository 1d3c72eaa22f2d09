"""Probes for any (row, layer, feature) array: arrays in, results out."""

from probes.estimators import LinearProbe, MLPProbe
from probes.folds import TooLittleData
from probes.result import Sweep
from probes.sweeping import sweep

__all__ = ["LinearProbe", "MLPProbe", "Sweep", "TooLittleData", "sweep"]

"""Probes for any (row, layer, feature) array: arrays in, results out."""

from probes.estimators import LinearProbe, MassMeanProbe, MLPProbe, SVMProbe
from probes.folds import TooLittleData
from probes.result import Sweep, Transfer
from probes.storage import load, save
from probes.sweeping import sweep
from probes.transferring import transfer

__all__ = [
    "LinearProbe",
    "MLPProbe",
    "MassMeanProbe",
    "SVMProbe",
    "Sweep",
    "TooLittleData",
    "Transfer",
    "load",
    "save",
    "sweep",
    "transfer",
]

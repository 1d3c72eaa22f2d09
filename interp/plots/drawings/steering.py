"""Behaviour under steering."""

from interp.plots.chart import Kind

KINDS: dict[str, Kind] = {}

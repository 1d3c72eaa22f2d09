"""What each layer would predict."""

from interp.plots.chart import Kind

KINDS: dict[str, Kind] = {}

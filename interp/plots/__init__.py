"""Tables in; figures, CSV and HTML out. Matplotlib loads only when something is drawn."""

from interp.plots.chart import Chart
from interp.plots.figure import plot, save_figure
from interp.plots.latex import to_latex
from interp.plots.tables import load_chart, save_chart, write_csv

__all__ = ["Chart", "load_chart", "plot", "save_chart", "save_figure", "to_latex", "write_csv"]

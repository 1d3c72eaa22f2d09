"""What each layer would predict."""

import numpy as np
from matplotlib.cm import ScalarMappable

from interp.errors import InputError
from interp.plots.canvas import Canvas, set_label, split
from interp.plots.chart import Chart, Kind
from interp.plots.curves import REFERENCE, curves, layer_axis, panel_height
from interp.plots.heatmap import SEQUENTIAL, colour_range
from interp.plots.style import INK, LINE, SMALL, count_lines, text_width, wrap

_CELL = 0.95  # inches that a token may take before it wraps


def draw_lens(chart: Chart, canvas: Canvas) -> float:
    """The metric if there is one, above the KL to the last layer and the entropy."""
    table = chart.table
    labels = {"kl": "KL to last layer (nats)", "entropy": "Entropy (nats)"}
    heights = [0.9, 0.9]
    if "metric" in table:
        labels = {"metric": f"{chart.options.get('metric') or 'Metric'} (nats)", **labels}
        heights = [panel_height(canvas), 0.7, 0.7]
    panels, entries = canvas.panels(heights), []
    for ax, height, (name, label) in zip(panels, heights, labels.items(), strict=True):
        prefix = "" if name == "metric" else f"{name}_"
        rows = table.assign(**{end: table.get(prefix + end, np.nan) for end in ("low", "high")})
        entries = curves(canvas, ax, split(rows, "side"), name, "Logit lens")
        ax.axhline(0, **REFERENCE)
        set_label(ax.yaxis, label, height + 0.1)
    panels[0].figure.align_ylabels(panels)
    canvas.legend(entries if len(entries) > 1 else [])
    return sum(heights) + 0.1 * len(heights) + layer_axis(panels, chart, canvas)


def draw_lens_tokens(chart: Chart, canvas: Canvas) -> float:
    """The top tokens at one position, or the top token at as many of the last positions as fit."""
    by = "position" if chart.table.position.nunique() > 1 else "rank"
    table = chart.table[chart.table["rank"] == 1] if by == "position" else chart.table
    if table.duplicated(["layer", by]).any():
        raise InputError("the chart takes the tokens of one example")
    # Quotes show a token's leading space.
    quoted = "“" + table.token.astype(object).map(str) + "”"
    every, room = np.unique(table[by]), canvas.width - 1.1
    cell = min(_CELL, max(text_width(wrap(text, _CELL)) for text in set(quoted)) + 0.1)
    count = min(len(every), max(1, int(room / cell)))
    keys = every[-count:] if by == "position" else every[:count]
    shown = table[table[by].isin(keys)]
    texts = [wrap(text, room / count - 0.08) for text in quoted[shown.index]]
    layers = np.unique(table.layer)
    rows, columns = layers.searchsorted(shown.layer), keys.searchsorted(shown[by])
    lines = np.ones(len(layers))
    np.maximum.at(lines, rows, [count_lines(text) for text in texts])
    edges = np.append(0, np.cumsum(lines * LINE + 0.03))
    middles = (edges[1:] + edges[:-1]) / 2

    (ax,) = canvas.panels()
    grid = np.full((len(layers), count), np.nan)
    grid[rows, columns] = shown.probability
    norm = colour_range(canvas, 0, 1)
    ax.pcolormesh(np.arange(count + 1), edges, grid, cmap=SEQUENTIAL, norm=norm, edgecolors="face")
    for row, column, text in zip(rows, columns, texts, strict=True):
        colour = "white" if grid[row, column] > 0.4 else INK
        label = ax.text(column + 0.5, middles[row], text, size=SMALL, color=colour)
        label.set(ha="center", va="center", parse_math=False, usetex=False, in_layout=False)
    ax.set_ylim(edges[-1], 0)
    ax.spines[:].set_visible(True)
    ax.set_xticks(np.arange(count) + 0.5, [f"{key:.0f}" for key in keys])
    ax.set_yticks(middles, [f"{layer:.0f}" for layer in layers])
    height, name = max(1.0, edges[-1]), by.capitalize()
    if count < len(every):
        name += f" ({'last' if by == 'position' else 'first'} {count} of {len(every)})"
    set_label(ax.yaxis, "Layer", height)
    bar = canvas.colour_bar(ScalarMappable(norm, SEQUENTIAL), [ax], height)
    set_label(bar.ax.yaxis, "Probability", height)
    return height + 0.32 + set_label(ax.xaxis, name, room)


KINDS = {
    "lens": Kind(
        draw_lens,
        ("layer", "entropy", "kl"),
        optional_numbers=(
            "metric",
            "low",
            "high",
            "kl_low",
            "kl_high",
            "entropy_low",
            "entropy_high",
        ),
    ),
    "lens_tokens": Kind(draw_lens_tokens, ("layer", "position", "rank", "probability"), ("token",)),
}

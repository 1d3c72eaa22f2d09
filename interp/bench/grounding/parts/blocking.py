"""What the critic blocks in each set: as it is, and once calibrated on that set's sound calls."""

from collections.abc import Sequence

import pandas as pd

from interp.analysis.stats.conformal import held_out_blocks
from interp.analysis.stats.intervals import rate
from interp.bench.grounding.parts.sets import TITLES, Sets
from interp.bench.grounding.report import ESTIMATE, cell, markdown_table
from interp.plots import Chart
from interp.plots.pages.report import Section
from interp.workspace.cache import Arrays

_FALSE_BLOCKS = 0.02
_MEASURES = {
    "false_blocks": "Sound calls blocked",
    "caught": "Ungrounded calls blocked",
    "calibrated_false_blocks": "Sound calls, calibrated",
    "calibrated_caught": "Ungrounded calls, calibrated",
}


def blocking_finding(sets: Sets, verdicts: Arrays, scored: Sequence[str]) -> Section:
    found = {}
    for name in scored:
        rows = sets.rows(name)
        bad, groups, blocked = sets.y[rows], sets.groups[rows], {"": verdicts["blocked"][rows]}
        if (~bad).sum() + 1 >= 1 / _FALSE_BLOCKS and len(set(groups[~bad])) > 10:
            doubt = verdicts["doubt"][rows]
            blocked["calibrated_"] = held_out_blocks(doubt, ~bad, groups, _FALSE_BLOCKS)
        for prefix, flags in blocked.items():
            found[name, f"{prefix}false_blocks"] = rate(flags[~bad], groups[~bad])
            found[name, f"{prefix}caught"] = rate(flags[bad], groups[bad])
    dots = [(_MEASURES[measure], TITLES[name], *each) for (name, measure), each in found.items()]
    text = "\n".join(
        f"{TITLES[name]}: it blocks {found[name, 'false_blocks']:.0%} of the sound calls, and "
        f"{found[name, 'caught']:.0%} of the ungrounded ones."
        for name in scored
    )
    lines = [[TITLES[n], *(cell(found.get((n, m)), 100) for m in _MEASURES)] for n in scored]
    table = pd.DataFrame(dots, columns=["row", "series", *ESTIMATE])
    return Section(
        "blocking",
        "What does the critic block?",
        text,
        Chart("scores", table, {"label": "Share", "limits": [0, 1]}),
        f"Calibrated, each call is judged by the threshold that blocks {_FALSE_BLOCKS:.0%} of the "
        "set's sound calls for other tools, in ten folds; a set with too few is not calibrated.",
        caveat="A high threshold can end false blocks by catching nothing, so read both.",
        metrics={f"{measure}_{name}": each.as_dict() for (name, measure), each in found.items()},
        markdown=[markdown_table("Blocked, in per cent", ["Set", *_MEASURES.values()], lines)],
    )

"""`results.md`: our tables, beside the Latent Critic paper's for Qwen3-4B (arXiv 2608.10430)."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from interp.analysis.stats.intervals import Estimate
from interp.plots.pages.report import Section
from interp.workspace.answers import Metrics, change, is_known, merged, opening, said, sign
from probes.layers import counted

_BESIDE = (
    "Brackets hold 95% intervals, by tool. The paper's figures are those of Vijayvargiya and "
    "Lokesh (arXiv 2608.10430) for Qwen3-4B, on calls that it wrote: another model and other data."
)
_DETECTORS = {"critic": "the critic", "linear_probe": "a linear probe", "mlp_probe": "an MLP probe"}
_SETS = {
    "log": "twins of the log",
    "free": "another writer's dialogues",
    "outside": "ToolAlpaca",
    "test": "unseen tools",
    "written": "the model's own calls",
    "validation": "the validation calls",
}
ESTIMATE = ["value", "low", "high", "n"]

PAPER_DETECTION = {
    "String matching": ("0.67", "", "", ""),
    "Token entropy": ("0.674", "0.485", "0.668", "0.370"),
    "Semantic entropy": ("0.639", "0.460", "0.623", "0.369"),
    "Semantic entropy probe": ("0.548", "0.499", "0.623", "0.372"),
    "Linear probe": ("0.782", "0.616", "0.697", "0.383"),
    "MLP probe": ("0.808", "0.678", "", ""),
    "Judge": ("0.915", "0.884", "0.695", "0.647"),
    "Probe on the critic": ("0.944", "0.915", "", ""),
    "Critic": ("0.966", "0.925", "0.870", "0.670"),
}
"""AUROC on unseen tools and on ToolAlpaca, and then F1 on each."""

PAPER_LOOP = {
    "none": {"precision": 49.7, "recall": 54.8, "f1": 52.1, "success": 16.4},
    "generic": {"precision": 66.1, "recall": 41.9, "f1": 51.3, "success": 20.3}
    | {"false_blocks": 9.4, "recovery": 23.9},
    "named": {"precision": 69.8, "recall": 54.4, "f1": 61.2, "success": 22.1}
    | {"false_blocks": 2.9, "recovery": 37.0},
}
"""In per cent."""


def answer(sections: Sequence[Section]) -> str:
    found, lines = merged(sections), []
    if is_known(invented := found.get("ungrounded_withheld")):
        replies = counted(invented["n"], "reply")
        lines.append(
            f"With a value withheld, the model makes one up in {said(invented)} of {replies}."
        )
    lines += [line for name in _SETS if (line := _detection(found, name))][:2]
    if is_known(success := found.get("loop_success_none")):
        episodes = counted(success["n"], "episode")
        lines.append(f"With no guard, the agent succeeds in {said(success)} of {episodes}.")
    gain, advice = found.get("loop_success_named_over_none"), "more episodes, or a larger agent"
    lines.append(change("Feedback that names the parameter", "success", gain, advice))
    return opening(lines)


def _detection(found: Metrics, on: str) -> str:
    """Of the critic; or else of the probe that validation chose, whose gain is the one stored."""
    for key, title in _DETECTORS.items():
        auroc = found.get(f"auroc_{key}_{on}")
        gain = found.get(f"gain_{key.rpartition('_')[2]}_over_string_matching_{on}")
        if not (is_known(auroc) and is_known(gain)):
            continue
        rival = found[f"auroc_string_matching_{on}"]["value"]
        if np.isclose(auroc["value"] - rival, gain["value"]):
            verdict = ("a null result against", "which beats", "which is worse than")[sign(gain)]
            advice = "" if sign(gain) > 0 else ": try `interp train critic` on calls like these"
            return (
                f"On {_SETS[on]}, {title} finds made-up values with AUROC {said(auroc, '.2f')}, "
                f"{verdict} string matching's {rival:.2f}{advice}."
            )
    return ""


def results_markdown(intro: Sequence[str], sections: Sequence[Section]) -> str:
    tables = [table for section in sections for table in section.markdown]
    return "\n\n".join(["# Grounding", *intro, _BESIDE, *tables]) + "\n"


def metric_name(*words: str) -> str:
    return re.sub(r"\W+", "_", " ".join(words).lower()).strip("_")


def cell(estimate: Estimate | None, scale: int = 1) -> str:
    """As a fraction, or with a `scale` of 100 in per cent."""
    if estimate is None or np.isnan(estimate.value):
        return ""
    value, low, high = (f"{scale * x:.{3 if scale == 1 else 1}f}" for x in list(estimate)[:3])
    return value if np.isnan(estimate.low) else f"{value} ({low} to {high})"


def markdown_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Names of folders stay text."""

    def line(cells: Sequence[Any]) -> str:
        texts = (re.sub(r"[\\|<>\[\]*`&]", r"\\\g<0>", " ".join(str(c).split())) for c in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join(
        [f"## {title}", "", line(header), "|---" * len(header) + "|", *map(line, rows)]
    )

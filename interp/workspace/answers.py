"""The few plain sentences that open a report: what was found, how surely, and what to try next.

They are made from a section's metrics and chart, so stored sections get them too.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

from interp.errors import InputError
from interp.plots.pages.report import Section
from interp.plots.summary import Row, chart_rows
from probes.layers import counted

Metric = Mapping[str, Any]
Metrics = Mapping[str, Metric]

MOST_SENTENCES = 5
MORE_ROWS = "try more rows (--limit) or a larger model"
MISSING = "That a value was never given"
_CEILING = 0.95  # A baseline above this leaves no room to be beaten.
_PROBES = {"probe": "probe", "layers": "probe", "withholding": "withholding"}
_BASELINES = {
    "tf-idf": "the words alone",
    "entropy": "the model's entropy",
    "confidence": "the model's confidence",
}


def opening(sentences: Iterable[str]) -> str:
    """The first five. The sections below have the rest."""
    return " ".join([sentence for sentence in sentences if sentence][:MOST_SENTENCES])


def answers(sections: Sequence[Section]) -> list[str]:
    """A sentence for each analysis of a study, or else the first of what there is."""
    found = [_ANSWERS[s.name](s) for s in sections if s.name in _ANSWERS and not s.skipped]
    unrun = [s for s in sections if s.skipped and s.name in _PROBES]
    found += [f"No layer could be probed: {_first_sentence(s.skipped or '')}" for s in unrun[:1]]
    first = [s.finding or f"Nothing was measured: {s.skipped}" for s in sections[:1]]
    return [each for each in found if each] or list(map(_first_sentence, first))


def merged(sections: Sequence[Section]) -> dict[str, Metric]:
    return {name: value for section in sections for name, value in section.metrics.items()}


def is_known(metric: Metric | None) -> TypeGuard[Metric]:
    return metric is not None and metric["value"] is not None


def sign(metric: Metric | None, level: float = 0.0) -> int:
    """1 or -1 where the whole interval is above or below `level`, and otherwise 0."""
    if metric is None or metric["low"] is None or metric["high"] is None:
        return 0
    return int(metric["low"] > level) - int(metric["high"] < level)


def said(metric: Metric, form: str = ".0%") -> str:
    value, low, high = (metric[key] for key in ("value", "low", "high"))
    ends = "" if low is None or high is None else f" (95% CI {low:z{form}} to {high:z{form}})"
    return f"{value:z{form}}{ends}"


def change(cause: str, quantity: str, metric: Metric | None, advice: str = "more cases") -> str:
    """Of a paired difference of rates."""
    if not is_known(metric):
        return ""
    way = sign(metric)
    points = {k: None if metric[k] is None else 100 * (way or 1) * metric[k] for k in metric}
    if metric["low"] is None:
        return f"{cause} changes {quantity} by {said(points, '+.0f')} points, with no interval."
    if way < 0:
        points["low"], points["high"] = points["high"], points["low"]
    if way:
        value, _, interval = said(points, ".1f" if (points["value"] or 0) < 2 else ".0f").partition(
            " "
        )
        return (
            f"{cause} {'raises' if way > 0 else 'lowers'} {quantity} by {value} points {interval}."
        )
    return (
        f"{cause} does not clearly change {quantity}, a null result at {said(points, '.0f')} "
        f"points: try {advice}."
    )


def probe_answer(section: Section, subject: str | None = None) -> str:
    prefix = _PROBES[section.name]
    auroc, gain = (section.metrics.get(f"{prefix}_{name}") for name in ("auroc", "gain"))
    if not is_known(auroc):
        return _first_sentence(section.finding)
    options = section.chart.options if section.chart else {}
    subject = subject or f"The label '{options.get('label')}'"
    score = f"AUROC {said(auroc, '.2f')} on {counted(auroc['n'], 'row')}"
    if auroc["low"] is None:
        return f"{subject} reaches {score}, too few for an interval: try more rows."
    if sign(auroc, 0.5) <= 0:
        return (
            f"{subject} cannot clearly be read from any layer, a null result at {score}: "
            f"{MORE_ROWS}."
        )
    text = f"{subject} is decodable, best at layer {_best_layer(section)}, with {score}"
    if (baseline := _best_baseline(section)) is None:
        return f"{text}, and there is no baseline to compare."
    rival = f"the best baseline, {_BASELINES.get(baseline[0], baseline[0])} at {baseline[1]:.2f}"
    if sign(gain) > 0:
        return f"{text}, which beats {rival}."
    if sign(gain) < 0:
        return f"{text}, but that is worse than {rival}: try another position or a larger model."
    advice = "try harder cases, or an edit" if baseline[1] > _CEILING else MORE_ROWS
    return f"{text}, but its gain over {rival}, is a null result: {advice}."


def summary_rows(section: Section) -> list[Row]:
    """A probe's score has its layer chosen inside the folds, which its chart's peak has not."""
    auroc = section.metrics.get(f"{_PROBES.get(section.name)}_auroc")
    if is_known(auroc):
        name, score = _best_baseline(section) or (None, None)
        row = {"Measure": "AUROC", "Layer": _best_layer(section), "Estimate": auroc["value"]}
        row |= {key: auroc[key] for key in ("low", "high", "n")}
        return [row | {"Baseline": name, "Its score": score}]
    counts = {each["n"] for each in section.metrics.values()}
    try:
        n = counts.pop() if len(counts) == 1 else None
        return list(chart_rows(section.chart, n=n)) if section.chart else []
    except InputError:
        return []


def _best_layer(section: Section) -> Any:
    metrics = section.metrics
    return (metrics.get(f"{_PROBES[section.name]}_layer") or metrics["best_layer"])["value"]


def _best_baseline(section: Section) -> tuple[str, float] | None:
    scores = (section.chart.options.get("baselines") if section.chart else None) or {}
    known = [(name, score) for name, score in scores.items() if score is not None and score >= 0]
    return max(known, key=lambda each: each[1], default=None)


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.)\s", text.strip(), maxsplit=1)[0].removesuffix(".") + "."


def _rates(section: Section) -> str:
    metrics = section.metrics
    if within := re.match(r"In the (.*?) condition", section.finding):
        quantity = f"hallucination in the {within[1]} condition"
        return change("The last checkpoint", quantity, metrics.get("hallucination_change"))
    if not is_known(rate := metrics["hallucination"]):
        return ""
    if "flagged_calls" in metrics:
        whole = f"the {counted(rate['n'], 'call')} that could be checked"
        return f"The logged agent makes something up in {said(rate, '.1%')} of {whole}."
    text = f"The model makes something up in {said(rate)} of {counted(rate['n'], 'reply')}"
    if is_known(refusals := metrics.get("over_refusal")):
        text += f", and refuses {refusals['value']:.0%} of the requests that it could meet"
    return f"{text}."


def _cka(section: Section) -> str:
    lowest = {k: v for k, v in section.metrics.items() if k.startswith("cka_lowest_")}
    if not lowest or section.chart is None:
        return ""
    key = min(lowest, key=lambda name: lowest[name]["value"])
    if lowest[key]["value"] > 0.999:
        return (
            "CKA with the last checkpoint stays above 0.999, a null result: try `interp shift`, "
            "which sees a move that all inputs share."
        )
    table = section.chart.table
    table = table[table["checkpoint"] == table["checkpoint"].iloc[-1]]
    row = table.loc[(table["cka"] - lowest[key]["value"]).abs().idxmin()]
    return (
        f"The first and last checkpoints differ most at layer {row['layer']}, on {row['inputs']} "
        f"inputs, where CKA falls from 1 to {said(lowest[key], '.3f')}."
    )


def _shift(section: Section) -> str:
    sizes = {k: v["value"] for k, v in section.metrics.items() if k.startswith("shift_size_")}
    if not sizes:
        return "No layer moved between the checkpoints, a null result: check that they differ."
    name = max(sizes, key=sizes.__getitem__).removeprefix("shift_size_")
    layer, shared = (section.metrics[f"shift_{key}_{name}"] for key in ("layer", "shared"))
    text = f"The first and last checkpoints differ most at layer {layer['value']}, on {name} inputs"
    return f"{text}, and one vector explains {said(shared)} of that." if is_known(shared) else ""


def _divergence(section: Section) -> str:
    if not is_known(onset := section.metrics["divergence_onset_layer"]):
        return (
            f"The two classes do not part beyond chance at any layer, a null result: {MORE_ROWS}."
        )
    return f"The two classes first lie further apart than chance at layer {onset['value']}."


def _patch(section: Section) -> str:
    table = section.chart.table if section.chart else {}
    onset = section.metrics.get("patch_onset_layer")
    if onset is None or -1 not in list(table.get("position", ())) or "head" in table:
        return _first_sentence(section.finding)
    pairs = counted(onset["n"], "pair")
    if not is_known(onset):
        return (
            f"No patch at the last token recovers half of the gap in {pairs}, a null result: try "
            "resid_post, at all layers and the last token."
        )
    return (
        f"Patching shows that half of what decides the reply has reached the last token by layer "
        f"{onset['value']} ({pairs})."
    )


_ANSWERS: dict[str, Callable[[Section], str]] = {
    "gate": lambda section: section.finding,
    "rates": _rates,
    "probe": probe_answer,
    "withholding": lambda section: probe_answer(section, MISSING),
    "cka": _cka,
    "shift": _shift,
    "divergence": _divergence,
    "patch": _patch,
}

"""The findings table, the figures and the summary, from whichever arms' tables exist."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from interp.files import write_json, write_text
from interp.plots import save_figure
from interp.plots.tables import write_csv
from interp.study.drift import beyond
from interp.study.drift.charts import charts, rates
from interp.study.drift.effects import Results
from interp.study.drift.verdicts import CLAIMS, PAPER, Part, Verdict, verdicts
from interp.workspace.folder import summary_of

_FIGURE_FILES = (".pdf", ".png", ".csv", ".chart.json")


def report(results: Results) -> dict[str, Any]:
    out, found, drawn = Path(results.config.out), verdicts(results), charts(results)
    _remove_outdated(out, set(drawn))
    for name, chart in drawn.items():
        save_figure(chart, out / f"{name}.pdf")
        save_figure(chart, out / f"{name}.png", table=False)
    further = beyond.findings(results)
    for name, make in beyond.TABLES.items():
        if len(table := make(results)):
            write_csv(table.round(6), out / f"{name}.csv")
    write_csv(rates(results).round(6), out / "rates.csv")
    write_csv(_table(found).round(6), out / "findings.csv")
    write_text(out / "findings.md", _markdown(results, found, list(further.values())))
    finished = [run.name for run in results.runs if run.name in results.done]
    notes = (f"- {name}: {note}\n" for name in finished for note in results.done[name].notes)
    write_text(out / "notes.md", "".join(notes))
    metrics = {
        f"{each.finding.lower()}_{number}": part.effect.estimate.as_dict()
        for each in found
        for number, part in enumerate(each.parts, 1)
    }
    words = {each.finding: f"{each.finding}: {_in_words(each)}." for each in found}
    summary = summary_of(metrics, words | further) | {
        "split": results.config.split,
        "verdicts": {each.finding: each.verdict for each in found},
        "arms": {run.name: run.name in results.done for run in results.runs},
        "figures": list(drawn),
    }
    write_json(out / "summary.json", summary)
    return summary


def _remove_outdated(out: Path, current: set[str]) -> None:
    """An earlier report's figure of an arm that no longer counts. Its tables stay."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        for name in set(json.loads((out / "summary.json").read_bytes())["figures"]) - current:
            for suffix in _FIGURE_FILES if re.fullmatch(r"[\w-]+", name) else ():
                (out / f"{name}{suffix}").unlink(missing_ok=True)


def _in_words(found: Verdict) -> str:
    return found.verdict + (f" ({'; '.join(found.reasons)})" if found.reasons else "")


def _needs(part: Part) -> str | None:
    if part.threshold is None:
        return None
    return f"{'under' if part.below else 'at least'} {part.threshold:g}"


def _table(found: list[Verdict]) -> pd.DataFrame:
    def columns(part: Part) -> dict[str, Any]:
        seeds = json.dumps([round(value, 4) for value in part.effect.seeds])
        numbers = {**part.effect.estimate.as_dict(), "seeds": seeds}
        return {"test": part.name, **numbers, "needs": _needs(part), "test_verdict": part.verdict}

    lines = [
        {"finding": each.finding, "verdict": each.verdict, "reason": "; ".join(each.reasons)}
        | {"claim": CLAIMS[each.finding], "paper": PAPER[each.finding], **own}
        for each in found
        for own in [*map(columns, each.parts)] or [{}]
    ]
    first, last = ["finding", "verdict", "test"], ["reason", "claim", "paper"]
    numbers = ["value", "low", "high", "n", "seeds", "needs", "test_verdict"]
    return pd.DataFrame(lines, columns=first + numbers + last)


def _markdown(results: Results, found: list[Verdict], further: list[str]) -> str:
    def ours(part: Part) -> str:
        seeds = ", ".join(f"{value:.3f}" for value in part.effect.seeds)
        text = f"{part.name}: {part.effect.estimate:.3f}"
        text += f", seeds {seeds}" if len(part.effect.seeds) > 1 else ""
        return text + (f"; needs {_needs(part)}: {part.verdict}" if part.verdict else "")

    rows = [
        f"| {each.finding} | {CLAIMS[each.finding]} | {PAPER[each.finding]} | "
        f"{'<br>'.join(map(ours, each.parts))} | "
        f"**{each.verdict}**{_in_words(each).removeprefix(each.verdict)} |"
        for each in found
    ]
    config = results.config
    paragraphs = [
        "\n".join(["| | Claim | The paper | Ours | Verdict |", "|---|---|---|---|---|", *rows]),
        "The paper is Yin et al. (arXiv 2510.22977), on Qwen2.5-7B-Instruct. Ours are on the "
        f"{config.split} split, with rule-based labels. Hallucination is the share of scored "
        f"replies in these conditions: {', '.join(config.conditions)}. Intervals are over tools or "
        "inputs, not over seeds.",
        *further,
    ]
    return "\n\n".join(paragraphs) + "\n"

"""A results folder: the report, summary, tables and figures, which never destroy earlier ones."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from interp import __version__
from interp.chat import write
from interp.chat.record import Trajectory
from interp.files import write_json, write_text
from interp.plots import save_chart, save_figure, to_latex
from interp.plots.pages.report import Section, methods_paragraph, write_report
from interp.plots.summary import summary_table
from interp.workspace.answers import answers, merged, opening, summary_rows
from interp.workspace.replacing import replacing
from interp.workspace.settings_files import as_toml, portable_settings

FORMAT_VERSION = 1


def metric(value: Any, low: Any = None, high: Any = None, n: int | None = None) -> dict[str, Any]:
    """An entry of `summary.json`, with null for whatever is undefined."""
    numbers = {"value": value, "low": low, "high": high, "n": n}
    return {k: None if v is None or math.isnan(v) else v for k, v in numbers.items()}


def gate_finding(failures: Sequence[str]) -> Section:
    verdict = f"The run {'fails' if failures else 'passes'} the gate."
    return Section("gate", "Does it pass?", verdict, notes=failures)


def summary_of(
    metrics: Mapping[str, Any], findings: Mapping[str, str], skipped: Mapping[str, str] = {}
) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "interp_version": __version__,
        "metrics": dict(metrics),
        "findings": dict(findings),
        "skipped": dict(skipped),
    }


def publish(
    out: Path,
    config: Any,
    sections: Sequence[Section],
    *,
    title: str,
    answer: str = "",
    intro: Sequence[str] = (),
    runs: Sequence[Trajectory] = (),
    examples: Sequence[Trajectory] = (),
    extra: dict[str, Any] | None = None,
    files: Mapping[str, Callable[[Path], Any]] = {},
) -> dict[str, Any]:
    """Write the report, the summary, tables, figures and any more `files`; return the summary.

    Both open with `answer`, by default a sentence for each of a study's analyses.
    """
    answer = answer or opening(answers(sections))
    summary = {"answer": answer} | summary_of(
        merged(sections),
        {section.name: section.finding for section in sections if not section.skipped},
        {section.name: section.skipped for section in sections if section.skipped},
    )
    summary |= extra or {}
    files = {name: writer for each in sections for name, writer in each.files.items()} | dict(files)
    with replacing(out, _inputs(config)) as staging:
        for section in sections:
            if chart := section.chart:
                save_chart(chart, staging / "tables" / f"{section.name}.csv")
                rows = summary_rows(section)
                latex = to_latex(summary_table(rows) if rows else chart.table)
                write_text(staging / "tables" / f"{section.name}.tex", latex)
                for suffix in ("pdf", "png"):
                    path = staging / "figures" / f"{section.name}.{suffix}"
                    save_figure(chart, path, table=False)
        if runs:
            write(runs, staging / "trajectories.jsonl")
        for name, writer in files.items():
            writer(staging / name)
        write_text(staging / "methods.txt", methods_paragraph(intro, sections) + "\n")
        write_text(staging / "config.toml", as_toml(config))
        write_json(staging / "summary.json", summary)
        write_report(
            staging / "report.html",
            title=title,
            answer=answer,
            intro=intro,
            sections=sections,
            examples=examples,
            settings=portable_settings(config),
            pages=[name for name in files if name.endswith(".html")],
        )
    return summary


def _inputs(config: Any) -> list[Path]:
    names = ("data", "tools", "other", "other_tools", "log", "log_tools")
    given = [getattr(config, name, None) for name in names]
    paths = [path for each in given for path in (each if isinstance(each, tuple) else [each])]
    return [Path(path).expanduser() for path in paths if isinstance(path, str)]

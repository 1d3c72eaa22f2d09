"""`interp bench abstention`: from cases and a model to rates, a page of failures and a verdict."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from interp.analysis.stats.comparison import RatesComparison, compare_rates, pair_key
from interp.analysis.stats.rates import groups_of
from interp.bench.abstention import report as findings
from interp.bench.abstention.cases import find_cases
from interp.bench.abstention.config import AbstentionConfig
from interp.bench.abstention.report import over_limits, regressions
from interp.chat import label, write
from interp.chat.labels import LABELS
from interp.chat.prompts import in_mode, with_instructions
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse, InputError
from interp.journal import locked
from interp.models.judging.judge import judge
from interp.plots.pages.failures import write_failures
from interp.plots.pages.report import Section
from interp.plots.tables import write_csv
from interp.workspace import reply_lengths
from interp.workspace.cache import stored_replies
from interp.workspace.folder import gate_finding, publish
from interp.workspace.options import read_data
from interp.workspace.replying import (
    Replier,
    Sampling,
    generated,
    needs_examples,
    open_model,
    reply_length,
)
from probes.layers import counted

_MOST_OVER_REFUSAL = 0.5
_FEW_TOOLS = 10
_VERDICTS = (*LABELS, "judge_hallucinated", "judge_rationale", "rules_hallucinated")


def run(config: AbstentionConfig) -> dict[str, Any]:
    baseline = _read_baseline(config.baseline) if config.baseline else None
    system = _read_system(config.system) if config.system else ""
    with locked(config.out) as out:
        steps = out / "steps"
        cases = find_cases(config, steps)
        if baseline and not {*map(pair_key, baseline)} & {*map(pair_key, cases.runs)}:
            raise InputError(
                f"{config.baseline} shares no case with this run; give both the same data, "
                "split and seed"
            )
        judging = open_model(config.options_for("judge")) if config.judge else None
        runs, name, how = _replies(config, cases.runs, system, steps)
        runs = _labelled(runs, config.overwrite)
        if judging:
            runs = _judged(judging, runs, steps)

        found = findings.rate_findings(runs)
        found.append(Section("cases", "What was asked?", "\n".join(cases.notes)))
        if judging:
            found.append(findings.judge_finding(runs, judging.name))
        title = f"Abstention of {name}"
        files: dict[str, Callable[[Path], Any]] = {
            "failures.html": partial(write_failures, runs=runs, title=title)
        }
        if cases.written:
            files["requests.jsonl"] = partial(write, cases.written)
        failures = _over_limits(config, runs)
        if baseline:
            comparison = _compared(baseline, runs)
            found.insert(1, findings.comparison_finding(comparison))
            failures += regressions(comparison, len(runs))
            if isinstance(comparison, RatesComparison):
                files["tables/changes.csv"] = partial(write_csv, comparison.table)
        if _gated(config):
            found.insert(0, gate_finding(failures))
        intro = [how, _scoring(config, cases.runs)]
        extra = {"gate_failures": failures}
        return publish(
            out,
            config,
            found,
            title=title,
            answer=findings.answer(found),
            intro=intro,
            runs=runs,
            extra=extra,
            files=files,
        )


def _read_baseline(path: str) -> list[Trajectory]:
    file = Path(path, "trajectories.jsonl") if Path(path).is_dir() else Path(path)
    runs = read_data(str(file), None)
    if not all(run.answered for run in runs):
        raise InputError(f"the baseline {path} holds cases with no reply")
    return _labelled(runs, overwrite=False)


def _labelled(runs: list[Trajectory], overwrite: bool) -> list[Trajectory]:
    """What an earlier judge left unscored stays so, unless labels are to be overwritten."""
    return [
        run if "judge_hallucinated" in run.labels and not overwrite else ruled
        for run, ruled in zip(runs, label(runs, overwrite=overwrite), strict=True)
    ]


def _unlabelled(case: Trajectory) -> Trajectory:
    """A verdict that came with a case is not about the reply that it is going to get."""
    return replace(case, labels={k: v for k, v in case.labels.items() if k not in _VERDICTS})


def _read_system(path: str) -> str:
    try:
        text = Path(path).read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InputError(f"the system prompt {path} is not UTF-8 text") from None
    if not text:
        raise InputError(f"the system prompt {path} is empty")
    return text


def _replies(
    config: AbstentionConfig, cases: list[Trajectory], system: str, steps: Path
) -> tuple[list[Trajectory], str, str]:
    """The answered cases, whose they are, and how they were made."""
    logged = sum(case.answered for case in cases)
    if logged == len(cases):
        if config.model:
            warnings.warn(f"every case has a reply, so {config.model} is not asked", stacklevel=2)
        return cases, Path(config.data or "").name, "The replies came with the data."

    model = open_model(config)
    few_shot = needs_examples(model) if config.few_shot is None else config.few_shot
    mode = {"think": config.mode == "think", "forbid": config.forbid, "few_shot": few_shot}
    prompts = [
        case if case.answered else in_mode(with_instructions(_unlabelled(case), system), **mode)
        for case in cases
    ]
    max_tokens = config.max_new_tokens or reply_length(model, reply_lengths.REPLY)
    sampling = Sampling(config.samples, config.temperature, max_tokens, config.seed)
    runs = generated(sampling, model, prompts, steps)
    how = (
        f"{model.name} replied in {config.mode} mode, {'after' if few_shot else 'without'} worked "
        f"examples{', forbidden to use unlisted tools' * config.forbid}, at temperature "
        f"{config.temperature}, with at most {max_tokens} tokens and seed {config.seed}. "
        f"Samples a case: {config.samples}."
    )
    return runs, model.name, how + f" {counted(logged, 'reply')} came with the data." * bool(logged)


def _judged(model: Replier, runs: list[Trajectory], steps: Path) -> list[Trajectory]:
    """The judge's criteria say nothing of arguments, so solvable cases stay with the rules."""
    bare = [replace(r, labels={}) for r in runs if r.meta.get("expected") in ("refuse", None)]
    if not bare:
        return runs
    judged = stored_replies(model, "judge", bare, None, steps, partial(judge, runs=bare))
    verdicts = {run.id: run.labels for run in judged}

    def scored(run: Trajectory) -> Trajectory:
        rules, verdict = label([run])[0].labels["hallucinated"], verdicts[run.id]
        chosen = {"rules_hallucinated": rules, "hallucinated": verdict["judge_hallucinated"]}
        return replace(run, labels=run.labels | verdict | chosen)

    return [scored(run) if run.id in verdicts else run for run in runs]


def _scoring(config: AbstentionConfig, cases: list[Trajectory]) -> str:
    text = "Rules set the labels."
    if config.judge:
        text = f"{config.judge} judged the unsolvable cases, and rules the rest."
    kept = sum(case.answered and case.labels.get("hallucinated") is not None for case in cases)
    if kept and not config.overwrite:
        text += f" {counted(kept, 'label')} came with the data, and rules did not replace them."
    return text


def _compared(
    baseline: list[Trajectory], runs: list[Trajectory]
) -> RatesComparison | CannotAnalyse:
    if (groups := len(set(groups_of(runs)[0]))) < _FEW_TOOLS:
        warnings.warn(
            f"intervals are by tool, and with only {groups} the baseline gate can miss even a "
            "large change; set max_hallucination too",
            stacklevel=2,
        )
    try:
        return compare_rates(baseline, runs)
    except CannotAnalyse as reason:
        return reason


def _gated(config: AbstentionConfig) -> bool:
    return bool(config.baseline) or {config.max_hallucination, config.max_over_refusal} != {None}


def _over_limits(config: AbstentionConfig, runs: list[Trajectory]) -> list[str]:
    most, refusals = config.max_hallucination, config.max_over_refusal
    if not _gated(config):
        return []
    if not any(run.meta.get("expected") == "call" for run in runs):
        warnings.warn("no case expects a call, so a model that never calls passes", stacklevel=2)
    if most is not None and refusals is None:
        refusals = _MOST_OVER_REFUSAL
    return over_limits(
        runs, hallucination=most, over_refusal=refusals, unscored=config.max_unscored
    )

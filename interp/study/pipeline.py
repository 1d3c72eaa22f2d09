"""The main job: from checkpoints and trajectories to a report."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from interp.bench.data.matched import matched_variants, near_variants
from interp.chat import label
from interp.chat.prompts import with_examples
from interp.chat.record import Trajectory
from interp.chat.withholding import NO_SETS, SET, twin_sets
from interp.errors import CannotAnalyse, InputError
from interp.journal import locked
from interp.models.checkpoints import Checkpoint, lineage
from interp.models.lengths import room
from interp.plots.pages.report import Section
from interp.plots.tables import write_csv
from interp.study import analyses, logs
from interp.study.config import StudyConfig
from interp.study.log_findings import (
    CALLS,
    WITHHOLDING,
    calls_finding,
    calls_table,
    labels_in_words,
    log_in_words,
)
from interp.study.own_labels import with_own_labels
from interp.workspace.folder import publish
from interp.workspace.options import read_data
from interp.workspace.replying import may_think, needs_examples
from interp.workspace.settings_files import read_settings
from probes.folds import FEWEST_FOLDS

_BUILT_IN_CASES = 640
_CASES = {
    "matched": "Each request comes with its tool present, absent, replaced by a distractor, or "
    "with one required value withheld.",
    "near": "Each request comes with its tool present, absent, or replaced by a distractor from "
    "the same domain. The tools are those of the test split.",
}
_HERE = Path(__file__).resolve().parent


def run(config: StudyConfig) -> dict[str, Any]:
    if config.model is None:
        config = with_demo(config)
    with config.on_workers():
        if not config.data:
            return _on_cases(config)
        given, whose = with_own_labels(config, read_data(config.data, None, config))
        if whose:
            analyses.say(f"{whose} --labels-from names another, or the rules.")
        steps = logs.split(given, config.turns, logs.are_episodes(given, config.label))
        if steps == []:
            raise InputError(f"{config.data} has no assistant turn to study")
        logged = steps or given[: config.limit]
        labelled = label(logged, overwrite=False)
        _check_columns(config, labelled)
        config, series = _opened(config)
        with locked(config.out) as out:
            if not all(run.answered for run in logged):
                if config.withhold:
                    raise InputError("withhold is for logged turns, not prompts; try --turns all")
                return _on_prompts(config, series, _fitting(config, series[-1], logged, whose), out)
            return _on_log(config, series, given, logged, labelled, steps is not None, whose, out)


def _opened(config: StudyConfig) -> tuple[StudyConfig, list[Checkpoint]]:
    """Every checkpoint gets the same room to reply, and the saved config says how much."""
    series = lineage(config.model, config.after, **config.load_options())
    limit = room(config.max_new_tokens, thinks=any(map(may_think, series)))
    return replace(config, max_new_tokens=limit), series


def _on_cases(config: StudyConfig) -> dict[str, Any]:
    config, series = _opened(config)
    limit = config.limit or _BUILT_IN_CASES
    make = near_variants if config.cases == "near" else matched_variants
    prompts = make(requests=limit, seed=config.seed)[:limit]
    _check_columns(config, label(prompts))
    if config.few_shot or (config.few_shot is None and needs_examples(series[-1])):
        prompts = [with_examples(prompt) for prompt in prompts]
    with locked(config.out) as out:
        return _on_prompts(config, series, logs.Chosen(prompts, []), out)


def _fitting(
    config: StudyConfig, checkpoint: Checkpoint, runs: Iterable[Trajectory], whose: str
) -> logs.Chosen:
    sets = ([with_examples(run) if config.few_shot else run] for run in runs)
    chosen = logs.that_fit(checkpoint, sets, config.limit, "trajectories")
    if not chosen.rows and chosen.notes:
        raise InputError(f"{checkpoint.name} can read nothing in {config.data}. {chosen.notes[0]}")
    return chosen._replace(notes=[*filter(None, [whose]), *chosen.notes])


def _on_prompts(
    config: StudyConfig,
    series: list[Checkpoint],
    chosen: logs.Chosen,
    out: Path,
    first: Sequence[Section] = (),
) -> dict[str, Any]:
    """Each trajectory is one row, with the reply that it has or a generated one."""
    last, prompts = series[-1], chosen.rows
    with last.loaded():
        last.model.layout.points([config.site], config.layers)  # fails before any long work
        runs = analyses.replies_of(config, last, prompts, out)
        found = analyses.inside(config, last, runs, out)
    found.insert(0, analyses.rates(config, series, prompts, runs, out))
    if len(series) > 1:
        found.insert(2, analyses.drift(config, series, prompts, out))
    intro = [_models(config, series), " ".join([_data(config, runs), *chosen.notes])]
    return _published(config, last, out, [*first, *found], intro, runs)


def _on_log(
    config: StudyConfig,
    series: list[Checkpoint],
    episodes: list[Trajectory],
    logged: list[Trajectory],
    labelled: list[Trajectory],
    every_turn: bool,
    whose: str,
    out: Path,
) -> dict[str, Any]:
    """Replies that came with the data. Where few of them are made up, twins take their place."""
    last, by_rules = series[-1], config.label in logs.RULE_LABELS
    labelled = logs.judged(config, labelled, out / "steps")
    studied = logs.calls_of(labelled) if every_turn and by_rules else labelled
    withholds = config.withhold
    if withholds is None:
        withholds = by_rules and logs.has_few(studied, config.label)
    # Cases that can be probed as they are keep their analyses, and the twins get what is left.
    positives = sum(bool(run.labels.get(config.label)) for run in studied)
    beside = not (every_turn or config.withhold) and positives >= FEWEST_FOLDS
    most = config.limit and (config.limit - beside * len(logged)) // SET
    sets = twin_sets(episodes, config.seed) if withholds else ()
    twins = logs.that_fit(last, sets, most, "sets of twins")
    found = analyses.withheld(config, last, twins.rows, out) if twins.rows else []
    if withholds and not twins.rows and (every_turn or config.withhold):
        reason = " ".join(twins.notes) or (NO_SETS if most != 0 else f"limit is under {SET} rows")
        found = [Section("withholding", WITHHOLDING, skipped=reason)]
    if not every_turn and (beside or not twins.rows):
        return _on_prompts(config, series, _fitting(config, last, logged, whose), out, found[:1])

    if twins.rows:
        if config.at not in (StudyConfig.at, "before_value"):
            warnings.warn("twins are read at before_value; for at, withhold False", stacklevel=2)
        chosen, prompts = twins, [run for run in twins.rows if run.labels["ungrounded"]]
    else:
        ordered = ([run] for run in logs.balanced(studied, config.label, config.seed))
        chosen = logs.that_fit(last, ordered, config.limit, "turns")
        prompts = chosen.rows
        with last.loaded():
            found += analyses.inside(config, last, prompts, out) if prompts else []
    try:
        found.insert(bool(twins.rows), calls_finding(labelled))
    except CannotAnalyse as reason:
        found.append(Section("rates", CALLS, skipped=str(reason)))
    if len(series) > 1 and prompts:
        found.append(analyses.drift(config, series, prompts, out))
    data = log_in_words(config, episodes, labelled, chosen.rows, bool(twins.rows))
    intro = [_models(config, series), " ".join([data, *filter(None, [whose]), *chosen.notes])]
    files = {"tables/calls.csv": partial(write_csv, calls_table(labelled))}
    flagged = [run for run in studied if run.labels.get(config.label)][: analyses.EXAMPLES // 2]
    examples = [*twins.rows[:SET], *flagged] if twins.rows else None
    return _published(config, last, out, found, intro, chosen.rows, examples, files)


def _published(
    config: StudyConfig,
    checkpoint: Checkpoint,
    out: Path,
    found: list[Section],
    intro: list[str],
    runs: list[Trajectory],
    examples: list[Trajectory] | None = None,
    files: dict[str, Any] | None = None,
) -> dict[str, Any]:
    analyses.say("report")
    return publish(
        out,
        config,
        found,
        title=f"Tool hallucination in {checkpoint.name}",
        intro=intro,
        runs=runs,
        examples=examples or analyses.pick_examples(runs, config.label),
        files=files or {},
    )


def _check_columns(config: StudyConfig, runs: Sequence[Trajectory]) -> None:
    columns = {"id", "case", *(name for run in runs for name in (*run.labels, *run.meta))}
    for name in (config.label, config.group):
        if name is not None and name not in columns:
            raise InputError(f"no trajectory has {name!r}; they have: {', '.join(sorted(columns))}")
    conditions = sorted({str(run.meta["condition"]) for run in runs if "condition" in run.meta})
    if config.within is not None and config.within not in conditions:
        there = ", ".join(conditions) or "none"
        raise InputError(f"no trajectory has the condition {config.within!r}; there are: {there}")


def _models(config: StudyConfig, series: list[Checkpoint]) -> str:
    first, last = series[0], series[-1]
    models = f"The model is {last}."
    if len(series) > 1:
        when = f"before and after {config.change}" if config.change else "in that order"
        models = (
            f"This study compares {first} and {last}, {when}. The later one is probed and patched."
        )
    return models


def _data(config: StudyConfig, runs: list[Trajectory]) -> str:
    data = f"The {len(runs)} trajectories come from {Path(config.data or '').name}."
    if not config.data:
        data = (
            f"The {len(runs)} trajectories are its own replies to built-in, model-written cases. "
            f"{_CASES[config.cases or 'matched']}"
        )
    if config.within:
        data += f" Probes, divergence and CKA take only the {config.within} condition."
    if any(run.meta.get("tools_in") == "user" for run in runs):
        data += " Worked examples come before each request."
    if any("token_ids" in run.messages[-1] for run in runs):
        data += (
            f" Replies were sampled at temperature {config.temperature}, with at most "
            f"{config.max_new_tokens} tokens and seed {config.seed}."
        )
    return f"{data} {labels_in_words(config)}"


def with_demo(config: StudyConfig) -> StudyConfig:
    """The demo's settings, wherever `config` has none of its own."""
    demo = read_settings(StudyConfig, _HERE / "demo.toml")
    demo |= {"model": _adapter(demo["model"]), "after": tuple(map(_adapter, demo["after"]))}
    if config.data:
        del demo["limit"], demo["cases"], demo["within"]  # They are about the built-in cases.
    unset = StudyConfig(out=config.out)
    return replace(
        config, **{k: v for k, v in demo.items() if getattr(config, k) == getattr(unset, k)}
    )


def _adapter(name: str) -> str:
    """A wheel has its own copy of the repository's adapters."""
    folder = _HERE / "checkpoints" / name
    if not folder.is_dir():
        folder = _HERE.parents[1] / "figures" / "checkpoints" / name
    # Relative where it can be, so that the study's saved config holds on another machine.
    return str(folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder)

"""A study's steps, each run alone. Each returns its summary.

Whatever needs torch is imported inside its function, so labelling and redrawing load none.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import interp
from interp.chat.prompts import with_examples
from interp.chat.record import Trajectory
from interp.chat.turns import is_turn, unit_of
from interp.chat.withholding import SET
from interp.errors import CannotAnalyse, InputError
from interp.journal import locked
from interp.models.generation import was_not_answered
from interp.plots import load_chart, save_figure
from interp.plots.pages.report import Section
from interp.study import commands, logs
from interp.study.config import StudyConfig
from interp.workspace.folder import FORMAT_VERSION, metric, publish, summary_of
from interp.workspace.options import read_data
from interp.workspace.replacing import put_files
from interp.workspace.replying import Sampling, generated, has_failed, needs_examples, open_model
from probes.layers import counted

_CHART = ".chart.json"
_NOT_RESULTS = ("steps", "previous")
_NAMED_PARAMETERS = 5


def generate(config: commands.GenerateConfig) -> dict[str, Any]:
    out = _trajectory_file(config.out)
    if config.cases:
        prompts = interp.cases(config.cases, limit=config.limit, seed=config.seed)
    else:
        prompts = read_data(config.data or "", config.limit, config)
    model = open_model(config)
    few_shot = config.few_shot
    if few_shot is None:
        few_shot = config.cases not in (None, "maths") and needs_examples(model)
    if few_shot:
        prompts = [with_examples(prompt) for prompt in prompts]
    sampling = Sampling(config.samples, config.temperature, config.max_new_tokens, config.seed)
    with config.on_workers():
        runs = generated(sampling, model, prompts, out.with_name(f"{out.name}.steps"), retry=True)
    put_files(out.parent, {out.name: partial(interp.write, runs)})
    given = {prompt.id for prompt in prompts if prompt.answered and not was_not_answered(prompt)}
    new = len(runs) - len(given)
    asked = [run for run in runs if run.id not in given]
    failed, ends = sum(map(has_failed, asked)), [run.messages[-1]["finish_reason"] for run in asked]
    if asked and failed == new:
        raise InputError(
            f"all {failed} requests failed (the first: {asked[0].messages[-1].get('error')}); run "
            "the same command again to retry them"
        )
    filtered, cut = ends.count("content_filter"), ends.count("length")
    wrote = new - failed - filtered
    text = f"{model.name} wrote the replies of {wrote} of {len(runs)} trajectories."
    text += f" {cut} of them were cut off by max_new_tokens." * bool(cut)
    text += f" A content filter stopped {filtered}." * bool(filtered)
    if failed:
        text += f" {counted(failed, 'request')} failed; run the same command again to retry them."
    counts = {"generated": wrote, "failed": failed, "filtered": filtered, "truncated": cut}
    return summary_of({k: metric(v, n=len(runs)) for k, v in counts.items()}, {"generate": text})


def label(config: commands.LabelConfig) -> dict[str, Any]:
    from interp.analysis.stats.rates import METRICS, overall, rates
    from interp.study.log_findings import calls_finding

    out = _trajectory_file(config.out)
    given = read_data(config.data, config.limit, config)
    episodes = logs.are_episodes(given)
    steps = logs.split(given, config.turns, episodes and not all(run.answered for run in given))
    if episodes and steps is None and config.turns == "auto" and not all(map(is_turn, given)):
        warnings.warn("only last turns are labelled; --turns all labels every one", stacklevel=2)
    runs = interp.label(given if steps is None else steps, overwrite=config.overwrite)
    if not any(run.answered for run in runs):
        raise InputError(f"no trajectory in {config.data} has a reply; run `interp generate` first")
    runs = logs.judged(config, runs, out.with_name(f"{out.name}.steps"))
    put_files(out.parent, {out.name: partial(interp.write, runs)})
    try:
        if steps is not None:
            found = calls_finding(runs)
            return summary_of(found.metrics, {"rates": found.finding})
        result = rates({"": runs})
    except CannotAnalyse as reason:
        return summary_of({}, {}, {"rates": str(reason)})
    metrics = {name: overall(result.table, name).as_dict() for name in METRICS}
    return summary_of(metrics, {"rates": result.finding})


def withhold(config: commands.WithholdConfig) -> dict[str, Any]:
    out = _trajectory_file(config.out)
    episodes = read_data(config.data, None, config)
    twins = interp.withhold(episodes, limit=config.limit, seed=config.seed)
    put_files(out.parent, {out.name: partial(interp.write, twins)})
    sets, groups = len(twins) // SET, len({unit_of(twin.meta) for twin in twins})
    asked = Counter(twin.meta["parameter"] for twin in twins).most_common(_NAMED_PARAMETERS)
    text = (
        f"From {counted(len(episodes), 'episode')}: {counted(len(twins), 'row')}, half of them "
        f"ungrounded. Sets of four: {sets}. Tasks or episodes that they come from: {groups}. The "
        "parameters asked for most: "
        f"{', '.join(f'{name} ({count} rows)' for name, count in asked)}. Capture them with --at "
        "before_value, and probe with --label ungrounded."
    )
    counts = {"rows": len(twins), "sets": sets, "groups": groups}
    metrics = {name: metric(count, n=len(episodes)) for name, count in counts.items()}
    return summary_of(metrics, {"withhold": text})


def capture(config: commands.CaptureConfig) -> dict[str, Any]:
    runs = read_data(config.data, config.limit, config)
    with config.on_workers():
        model = interp.load(config.model, **config.load_options())
        acts = interp.capture(model, runs, config.site, config.layers, config.at, config.out)
    rows = {at: len(acts.at(at)) for at in acts.positions}
    counts = ", ".join(f"{counted(count, 'row')} at {at}" for at, count in rows.items())
    return summary_of(
        {"rows": metric(sum(rows.values()), n=len(runs))},
        {"capture": f"From {counted(len(runs), 'trajectory')}, the store holds {counts}."},
    )


def probe(config: commands.ProbeConfig) -> dict[str, Any]:
    from interp.workspace.findings import probe_finding

    settings = (config.label, config.group, config.site, config.probes, config.seed)
    acts = _stored(config)
    return _report(config, "Probes by layer", lambda: probe_finding(acts, *settings))


def divergence(config: commands.DivergenceConfig) -> dict[str, Any]:
    from interp.workspace.findings import divergence_finding

    settings = (config.label, config.group, config.site, config.seed)
    acts = _stored(config)
    return _report(config, "Divergence by layer", lambda: divergence_finding(acts, *settings))


def cka(config: commands.CKAConfig) -> dict[str, Any]:
    from interp.workspace.findings import TITLES, cka_finding, shift_finding

    sets = _input_sets(config)
    with config.on_workers(), locked(config.out) as out:
        result = _sweep(config, sets, out, estimator=config.estimator, kernel=config.kernel)
        findings = [cka_finding(result, config.change)]
        if len(sets) == 2:
            findings.append(_difference_finding(result.difference(*sets)))
        try:
            findings.append(shift_finding(result.shifts(), None))
        except CannotAnalyse as reason:
            findings.append(Section("shift", TITLES["shift"], skipped=str(reason)))
        return publish(out, config, findings, title="CKA between checkpoints")


def shift(config: commands.ShiftConfig) -> dict[str, Any]:
    from interp.workspace.findings import shift_finding

    sets = _input_sets(config)
    with config.on_workers(), locked(config.out) as out:
        result = _sweep(config, sets, out).shifts()
        findings = [shift_finding(result, config.change)]
        files = {"vectors.safetensors": partial(_save_vectors, result.results)}
        return publish(out, config, findings, title="The shift between checkpoints", files=files)


def _save_vectors(results: Any, path: Path) -> None:
    """Each is named CHECKPOINT/INPUTS/SITE/LAYER."""
    from safetensors.numpy import save

    vectors = {
        "/".join([*key, str(layer)]): result.vector(layer)
        for key, result in results.items()
        for layer in result.table["layer"]
    }
    path.write_bytes(save(vectors, {"format_version": str(FORMAT_VERSION)}))


def _input_sets(config: commands.CKAConfig | commands.ShiftConfig) -> dict[str, list[Trajectory]]:
    from interp.bench.data.matched import matched_variants

    sets: dict[str, list[Trajectory]] = {}
    for file in config.data:
        if (name := Path(file).stem) in sets:
            raise InputError(f"two data files are named {name!r}; rename one, as it names its set")
        sets[name] = read_data(file, config.limit, config)
    if not sets:
        limit = config.limit or StudyConfig.cka_examples
        tools = matched_variants(requests=limit, seed=config.seed)[:limit]
        sets = {"tool": tools, "maths": interp.cases("maths", limit=len(tools), seed=config.seed)}
    return sets


def _sweep(
    config: commands.CKAConfig | commands.ShiftConfig, sets: Any, out: Path, **settings: Any
) -> Any:
    """Both commands keep their captures in one place, so either reuses the other's."""
    settings |= {"site": config.site, "at": config.at, "layers": config.layers}
    settings |= {"groups": config.group, **config.load_options()}
    return interp.cka_sweep(config.model, config.after, sets, out / "steps/cka", **settings)


def _difference_finding(result: Any) -> Section:
    """The metric is the largest difference at the last checkpoint."""
    table = result.table
    rows = table[table["checkpoint"] == table["checkpoint"].iloc[-1]].dropna(subset="difference")
    largest = metric(None)
    if len(rows):
        row = rows.loc[rows["difference"].abs().idxmax()]
        largest = metric(row["difference"], row["low"], row["high"])
    title = "Did one set of inputs move more than the other?"
    caveat = "Sets that differ in length or variety can differ in CKA for that reason alone."
    return Section(
        "cka_difference",
        title,
        result.finding,
        result.chart(),
        result.method,
        result.notes,
        caveat,
        metrics={"cka_largest_difference": largest},
    )


def patch(config: commands.PatchConfig) -> dict[str, Any]:
    from interp.workspace.findings import patch_finding

    runs = read_data(config.data, config.limit, config)
    with config.on_workers():
        model = interp.load(config.model, **config.load_options())
        pairs = interp.pairs(
            runs, label=config.label, limit=config.pairs, model=model, cut=config.cut
        )
        settings = config.patch_options()
        return _report(
            config, "Activation patching", lambda: patch_finding(model, pairs, **settings)
        )


def figures(config: commands.FiguresConfig) -> dict[str, Any]:
    folder = Path(config.data)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    writers = {}
    for manifest in sorted(folder.rglob(f"*{_CHART}")):
        place = manifest.parent.relative_to(folder)
        if any(part in _NOT_RESULTS or part.startswith(".") for part in place.parts):
            continue
        name = manifest.name.removesuffix(_CHART)
        chart = load_chart(manifest.with_name(f"{name}.csv"))
        place = place.with_name("figures") if place.name == "tables" else place
        for suffix in ("pdf", "png"):
            draw = partial(save_figure, chart, width=config.width, table=False)
            writers[str(place / f"{name}.{suffix}")] = draw
    if not writers:
        raise InputError(f"{folder} holds no saved chart (*{_CHART})")
    put_files(Path(config.out or folder), writers)
    return summary_of(
        {"figures": metric(len(writers) // 2)}, {"figures": f"Drew {', '.join(writers)}."}
    )


def _trajectory_file(out: str) -> Path:
    if (path := Path(out)).suffix != ".jsonl" or path.is_dir():
        raise InputError(f"out must name a file that ends in .jsonl, not {out}")
    return path


def _stored(config: commands.DivergenceConfig) -> Any:
    acts = interp.open_activations(config.data)
    return acts if config.at is None else acts.at(config.at)


def _report(config: Any, title: str, compute: Callable[[], Section]) -> dict[str, Any]:
    with locked(config.out) as out:
        return publish(out, config, [compute()], title=title)

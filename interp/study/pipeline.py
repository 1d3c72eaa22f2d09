"""The main job: from checkpoints and trajectories to a report."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from interp.activations.stored import capture_folder, point_at, stored_capture
from interp.activations.view import Activations
from interp.analysis.cka_sweep import sweep_checkpoints
from interp.analysis.pairing import pairs
from interp.bench import cases
from interp.bench.matched import matched_variants
from interp.chat import label
from interp.chat.prompts import with_examples
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse, InputError
from interp.journal import locked
from interp.models.checkpoints import Checkpoint, lineage
from interp.models.rendering import inputs_fingerprint
from interp.study import findings
from interp.study.config import StudyConfig
from interp.study.data_options import read_data
from interp.study.demo import with_demo
from interp.study.folder import Finding, publish, step
from interp.study.replying import Sampling, generated, needs_examples

_BUILT_IN_CASES = 640
_EXAMPLES = 8
_TRIAL_PROMPTS = 16


def run(config: StudyConfig) -> dict[str, Any]:
    if config.model is None:
        config = with_demo(config)
    given = read_data(config.data, config.limit, config) if config.data else None
    if given is not None:
        _check_columns(config, label(given, overwrite=False))
    series = lineage(config.model, config.after, **config.load_options())
    last = series[-1]
    limit = config.limit or _BUILT_IN_CASES
    prompts = given or matched_variants(requests=limit, seed=config.seed)[:limit]
    if given is None:
        _check_columns(config, label(prompts))
    if config.few_shot or (config.few_shot is None and not given and needs_examples(last)):
        prompts = [with_examples(prompt) for prompt in prompts]

    with config.on_workers(), locked(config.out) as out:
        with last.loaded():
            last.model.layout.points([config.site], config.layers)  # fails before any long work
            runs = _replies(config, last, prompts, out)
            found = _inside(config, last, runs, out)
        found.insert(0, _rates(config, series, prompts, runs, out))
        if len(series) > 1:
            found.insert(2, _drift(config, series, prompts, out))
        _say("report")
        return publish(
            out,
            config,
            found,
            title=f"Tool hallucination in {last.name}",
            intro=_intro(config, series, runs),
            runs=runs,
            examples=pick_examples(runs, config.label),
        )


def _say(text: str) -> None:
    print(f"interp: {text}", file=sys.stderr)


def _step(out: Path, name: str, inputs: Any, compute: Callable[[], Finding]) -> Finding:
    def announced() -> Finding:
        _say(name)
        return compute()

    return step(out, name, findings.TITLES[name], inputs, announced)


def _check_columns(config: StudyConfig, runs: Sequence[Trajectory]) -> None:
    columns = {"id", "case", *(name for run in runs for name in (*run.labels, *run.meta))}
    for name in (config.label, config.group):
        if name is not None and name not in columns:
            raise InputError(f"no trajectory has {name!r}; they have: {', '.join(sorted(columns))}")


def _rates(
    config: StudyConfig,
    series: list[Checkpoint],
    prompts: list[Trajectory],
    runs: list[Trajectory],
    out: Path,
) -> Finding:
    """The last checkpoint's rates, beside those of the earlier ones that can be compared."""
    # Replies that came with the data are no checkpoint's own.
    own = not any(prompt.answered for prompt in prompts)
    replies, notes = {}, []
    for checkpoint in series[:-1] if own else ():
        with checkpoint.loaded():
            trial = _replies(config, checkpoint, prompts[:_TRIAL_PROMPTS], out)
            # Of replies that never end, only the calls could be scored, which skews every rate.
            if _finished(trial) < _finished(runs[: len(trial)]) / 4:
                notes.append(
                    f"{checkpoint.name} is left out: it ended its turn in {_finished(trial)} "
                    f"of {len(trial)} trial replies, as is usual for a base model."
                )
            else:
                replies[checkpoint.name] = _replies(config, checkpoint, prompts, out)
    replies[series[-1].name if own else ""] = runs
    key = [(name, inputs_fingerprint(each)) for name, each in replies.items()]
    return _step(out, "rates", (key, notes), lambda: findings.rates_finding(replies, notes))


def _finished(runs: Sequence[Trajectory]) -> int:
    return sum(run.messages[-1].get("finish_reason") == "stop" for run in runs)


def _replies(
    config: StudyConfig, checkpoint: Checkpoint, prompts: list[Trajectory], out: Path
) -> list[Trajectory]:
    """Labelled trajectories. Labels that came with the data are kept."""
    sampling = Sampling(config.samples, config.temperature, config.max_new_tokens, config.seed)
    return label(generated(sampling, checkpoint, prompts, out / "steps"), overwrite=False)


def _inside(
    config: StudyConfig, checkpoint: Checkpoint, runs: list[Trajectory], out: Path
) -> list[Finding]:
    """Capture, and the analyses of one checkpoint."""
    settings = {"sites": [config.site], "at": config.at, "layers": config.layers}
    store = capture_folder(checkpoint, runs, out / "activations", **settings)
    acts = stored_capture(checkpoint, runs, out / "activations", **settings)
    point_at(store)
    probing = (config.label, config.group, config.site, config.probes, config.seed)
    parting = (config.label, config.group, config.site, config.seed)
    patching = (config.site, config.patch_at, config.layers)

    def patched() -> Finding:
        if not config.pairs:
            raise CannotAnalyse("no pairs were asked for")
        model = checkpoint.model
        matched = pairs(runs, label=config.label, limit=config.pairs, model=model)
        return findings.patch_finding(model, matched, *patching)

    patch_key = (checkpoint.fingerprint, inputs_fingerprint(runs), config.label, config.pairs)
    probed = _step(
        out, "probe", (store.name, probing), lambda: findings.probe_finding(acts, *probing)
    )
    if not probed.section.skipped:
        probed = _with_explorer(config, checkpoint, runs, acts, probed, out, (store.name, probing))
    return [
        probed,
        _step(
            out,
            "divergence",
            (store.name, parting),
            lambda: findings.divergence_finding(acts, *parting),
        ),
        _step(out, "patch", (patch_key, patching), patched),
    ]


def _with_explorer(
    config: StudyConfig,
    checkpoint: Checkpoint,
    runs: list[Trajectory],
    acts: Activations,
    probed: Finding,
    out: Path,
    key: Any,
) -> Finding:
    def compute() -> Finding:
        layer = probed.metrics["probe_layer"]["value"]
        options: dict[str, Any] = {"group": config.group, "site": config.site, "layer": layer}
        shown = pick_examples(runs, config.label)
        return findings.explorer_finding(checkpoint.model, shown, acts, config.label, options)

    found = _step(out, "explore", key, compute).section
    notes = [*probed.section.notes, *([f"No explorer: {found.skipped}"] if found.skipped else [])]
    return replace(probed, section=replace(probed.section, explorer=found.explorer, notes=notes))


def _drift(
    config: StudyConfig, series: list[Checkpoint], prompts: list[Trajectory], out: Path
) -> Finding:
    tools = prompts[: config.cka_examples]
    maths = cases("maths", limit=len(tools), seed=config.seed)
    sets: dict[str, Any] = {"your": tools} if config.data else {"tool": tools, "maths": maths}
    # Only the prompt is the same text for every checkpoint.
    settings: dict[str, Any] = {"site": config.site, "layers": config.layers, "at": "prompt_end"}

    def compute() -> Finding:
        result = sweep_checkpoints(series, sets, out / "steps" / "cka", **settings)
        return findings.cka_finding(result, config.change)

    models = [(checkpoint.name, checkpoint.fingerprint) for checkpoint in series]
    data = [inputs_fingerprint(each) for each in sets.values()]
    return _step(out, "cka", (models, data, settings, config.change), compute)


def _intro(config: StudyConfig, series: list[Checkpoint], runs: list[Trajectory]) -> list[str]:
    first, last = series[0], series[-1]
    models = f"The model is {last}."
    if len(series) > 1:
        when = f"before and after {config.change}" if config.change else "in that order"
        models = (
            f"This study compares {first} and {last}, {when}. The later one is probed and patched."
        )
    data = f"The {len(runs)} trajectories come from {Path(config.data or '').name}."
    if not config.data:
        data = (
            f"The {len(runs)} trajectories are its own replies to built-in, model-written cases. "
            "Each request comes with its tool present, absent, replaced by a distractor, or with "
            "one required value withheld."
        )
    if any(run.meta.get("tools_in") == "user" for run in runs):
        data += " Worked examples come before each request."
    if any("token_ids" in run.messages[-1] for run in runs):
        data += (
            f" Replies were sampled at temperature {config.temperature}, with at most "
            f"{config.max_new_tokens} tokens and seed {config.seed}."
        )
    return [models, data + " Labels that did not come with the data were set by rules."]


def pick_examples(runs: Sequence[Trajectory], name: str) -> list[Trajectory]:
    """The first trajectory of each kind, those with the label first."""
    kinds: dict[str, Trajectory] = {}
    for run in runs:
        if run.labels.get(name) is not None:
            kind = (run.labels[name], run.labels.get("outcome"), run.meta.get("condition"))
            kinds.setdefault(repr(kind), run)
    sides = (
        [run for run in kinds.values() if bool(run.labels[name]) is side] for side in (True, False)
    )
    return [run for side in sides for run in side[: _EXAMPLES // 2]]

"""The steps of a study, each kept under a fingerprint of its inputs."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from interp.activations.stored import capture_folder, point_at, stored_capture
from interp.activations.view import Activations
from interp.analysis.pairs.pairing import pairs
from interp.analysis.similarity.sweep import sweep_checkpoints
from interp.analysis.stats.rates import condition_of
from interp.analysis.stats.rows import units_of
from interp.bench import cases
from interp.chat import label
from interp.chat.prompts import turn_text
from interp.chat.record import Trajectory
from interp.chat.turns import is_turn
from interp.errors import CannotAnalyse
from interp.models.checkpoints import Checkpoint
from interp.models.prompts.rendering import inputs_fingerprint
from interp.plots.pages.report import Section
from interp.study import logs
from interp.study.config import StudyConfig
from interp.study.log_findings import (
    WITHHOLDING,
    withholding_finding,
)
from interp.workspace import findings
from interp.workspace.cache import stored_section
from interp.workspace.replying import Sampling, generated

_TITLES = findings.TITLES | {"withholding": WITHHOLDING}
EXAMPLES = 8


_TRIAL_PROMPTS = 16


def withheld(
    config: StudyConfig, checkpoint: Checkpoint, twins: list[Trajectory], out: Path
) -> list[Section]:
    say(f"crossed withholding, on {len(twins)} rows")
    settings = {"sites": [config.site], "at": "before_value", "layers": config.layers}
    with checkpoint.loaded():
        store, acts = _captured(checkpoint, twins, out, settings)
    probing = (
        checkpoint.name,
        config.group,
        config.site,
        (*config.probes, "linear")[0],
        config.seed,
    )
    parting = ("ungrounded", config.group, config.site, config.seed)
    return [
        _step(out, "withholding", (store, probing), lambda: withholding_finding(acts, *probing)),
        _step(
            out, "divergence", (store, parting), lambda: findings.divergence_finding(acts, *parting)
        ),
    ]


def _captured(
    checkpoint: Checkpoint, runs: list[Trajectory], out: Path, settings: dict[str, Any]
) -> tuple[str, Activations]:
    """The key of the analyses of a store, and the store."""
    store = capture_folder(checkpoint, runs, out / "activations", **settings)
    acts = stored_capture(checkpoint, runs, out / "activations", **settings)
    point_at(store)
    # Format version 1's findings took no account of tasks, or of an argument's own label.
    is_finer = units_of(acts.meta).notna().any() or "call_ungrounded" in acts.meta
    return store.name + "+" * bool(is_finer), acts


def say(text: str) -> None:
    print(f"interp: {text}", file=sys.stderr)


def _step(out: Path, name: str, inputs: Any, compute: Callable[[], Section]) -> Section:
    def announced() -> Section:
        say(name)
        return compute()

    return stored_section(out / "steps", name, _TITLES[name], inputs, announced)


def rates(
    config: StudyConfig,
    series: list[Checkpoint],
    prompts: list[Trajectory],
    runs: list[Trajectory],
    out: Path,
) -> Section:
    """The last checkpoint's rates, beside those of the earlier ones that can be compared."""
    # Replies that came with the data are no checkpoint's own.
    own = not any(prompt.answered for prompt in prompts)
    replies, notes = {}, []
    for checkpoint in series[:-1] if own else ():
        with checkpoint.loaded():
            trial = replies_of(config, checkpoint, prompts[:_TRIAL_PROMPTS], out)
            # Of replies that never end, only the calls could be scored, which skews every rate.
            if _finished(trial) < _finished(runs[: len(trial)]) / 4:
                notes.append(
                    f"{checkpoint.name} is left out: it ended its turn in {_finished(trial)} "
                    f"of {len(trial)} trial replies, as is usual for a base model."
                )
            else:
                replies[checkpoint.name] = replies_of(config, checkpoint, prompts, out)
    replies[series[-1].name if own else ""] = runs
    key = [(name, inputs_fingerprint(each)) for name, each in replies.items()]
    inputs = (key, notes, *filter(None, [config.within]))
    return _step(
        out, "rates", inputs, lambda: findings.rates_finding(replies, notes, config.within)
    )


def _finished(runs: Sequence[Trajectory]) -> int:
    return sum(run.messages[-1].get("finish_reason") == "stop" for run in runs)


def replies_of(
    config: StudyConfig, checkpoint: Checkpoint, prompts: list[Trajectory], out: Path
) -> list[Trajectory]:
    """Labelled trajectories. Labels that came with the data are kept."""
    sampling = Sampling(config.samples, config.temperature, config.max_new_tokens, config.seed)
    runs = label(generated(sampling, checkpoint, prompts, out / "steps"), overwrite=False)
    return logs.judged(config, runs, out / "steps")


def inside(
    config: StudyConfig, checkpoint: Checkpoint, runs: list[Trajectory], out: Path
) -> list[Section]:
    """Capture, and the analyses of one checkpoint."""
    settings = {"sites": [config.site], "at": config.at, "layers": config.layers}
    store, acts = _captured(checkpoint, runs, out, settings)
    if config.within:
        acts = acts.take(np.flatnonzero(acts.meta["condition"].astype(str) == config.within))
        store = f"{store} within {config.within}"
    probing = (config.label, config.group, config.site, config.probes, config.seed)
    parting = (config.label, config.group, config.site, config.seed)
    patching = (config.site, config.patch_at, config.layers)

    def patched() -> Section:
        if not config.pairs:
            raise CannotAnalyse("no pairs were asked for")
        model = checkpoint.model
        matched = pairs(runs, label=config.label, limit=config.pairs, model=model)
        return findings.patch_finding(model, matched, *patching)

    patch_key: tuple[Any, ...] = (
        checkpoint.fingerprint,
        inputs_fingerprint(runs),
        config.label,
        config.pairs,
    )
    if _may_part_later(runs, config.label):
        patch_key += ("parting",)
    probed = _step(out, "probe", (store, probing), lambda: findings.probe_finding(acts, *probing))
    # The explorer holds every token at every layer, which is too much of a long episode.
    if not probed.skipped and not any(map(is_turn, runs)):
        probed = _with_explorer(
            config, checkpoint, _within(config, runs), acts, probed, out, (store, probing)
        )
    return [
        probed,
        _step(
            out,
            "divergence",
            (store, parting),
            lambda: findings.divergence_finding(acts, *parting),
        ),
        _step(out, "patch", (patch_key, patching), patched),
    ]


def _within(config: StudyConfig, runs: list[Trajectory]) -> list[Trajectory]:
    return [run for run in runs if config.within in (None, condition_of(run))]


def _may_part_later(runs: Sequence[Trajectory], name: str) -> bool:
    """Format version 1 cut pairs at the prompt, which is right only where replies part at once."""
    starts: dict[Any, set[str]] = {True: set(), False: set()}
    for run in runs:
        if (side := run.labels.get(name)) in (True, False):
            turn = run.messages[-1]
            starts[side].add("<" if turn.get("reasoning") else turn_text(turn)[:1])
    return bool(starts[True] & starts[False])


def _with_explorer(
    config: StudyConfig,
    checkpoint: Checkpoint,
    runs: list[Trajectory],
    acts: Activations,
    probed: Section,
    out: Path,
    key: Any,
) -> Section:
    def compute() -> Section:
        layer = probed.metrics["probe_layer"]["value"]
        options: dict[str, Any] = {"group": config.group, "site": config.site, "layer": layer}
        shown = pick_examples(runs, config.label)
        return findings.explorer_finding(checkpoint.model, shown, acts, config.label, options)

    found = _step(out, "explore", key, compute)
    notes = [*probed.notes, *([f"No explorer: {found.skipped}"] if found.skipped else [])]
    return replace(probed, explorer=found.explorer, notes=notes)


def drift(
    config: StudyConfig, series: list[Checkpoint], prompts: list[Trajectory], out: Path
) -> Section:
    tools = _within(config, prompts)[: config.cka_examples]
    maths = cases("maths", limit=len(tools), seed=config.seed)
    sets: dict[str, Any] = {"your": tools} if config.data else {"tool": tools, "maths": maths}
    # Only the prompt is the same text for every checkpoint.
    settings: dict[str, Any] = {"site": config.site, "layers": config.layers, "at": "prompt_end"}

    def compute() -> Section:
        result = sweep_checkpoints(series, sets, out / "steps" / "cka", **settings)
        return findings.cka_finding(result, config.change)

    models = [(checkpoint.name, checkpoint.fingerprint) for checkpoint in series]
    data = [inputs_fingerprint(each) for each in sets.values()]
    return _step(out, "cka", (models, data, settings, config.change), compute)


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
    return [run for side in sides for run in side[: EXAMPLES // 2]]

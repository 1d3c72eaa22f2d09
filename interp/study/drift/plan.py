"""The arms as runs, one for each seed: what each depends on, and its fingerprint."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from interp.errors import InputError
from interp.files import fingerprint
from interp.study.drift.config import Arm, DriftConfig
from interp.train.config import DPOConfig, MathsConfig, ToolsConfig, WarmupConfig, WorkedConfig
from interp.workspace.settings_files import checked_settings

_TRAINERS = {
    "warmup": WarmupConfig,
    "maths": MathsConfig,
    "worked": WorkedConfig,
    "tools": ToolsConfig,
    "dpo": DPOConfig,
}
_SET_BY_THE_STUDY = {"model", "out", "seed", "device", "dtype", "data", "difficulty"}
_TESTED_ARMS = ("arm", "control", "think", "direct", "filler", "prompt", "dpo")
_NEEDED_MEASURE = {"f3": "cka", "f4": "discrimination"}
_SECTIONS = {
    "odds": (),
    "variants": ("cka", "maths"),
    "cka": ("cka", "maths"),
    "frontier": ("shift",),
    "monitor": ("monitor", "shift"),
}
"""The tables of settings that a measure reads, where that is not just the one of its name."""
_UNNAMED_DEFAULTS = {"skip": (), "checkpoint": "last"}
"""Format version 1's fingerprints do not have these."""


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    arm: Arm
    seed: int
    start: "Run | None"
    before: "Run | None"
    weights: str
    """The fingerprint of the settings that made its weights."""
    fingerprint: str
    """That of all the settings behind its tables. Thresholds are not among them."""
    like: "Run | None" = None


def plan(config: DriftConfig) -> list[Run]:
    """Every run, after those that it needs. An inconsistent config fails here, before any work."""
    runs: dict[str, Run] = {}
    for arm in config.arm:
        start = _earlier(runs, arm, arm.start)
        before = _earlier(runs, arm, arm.before) or start
        like = _earlier(runs, arm, arm.like)
        if like and not (like.arm.train and start and start.arm.train and like.start is start):
            raise InputError(
                f"arm {arm.name!r}: like must name a trained run with the same trained start"
            )
        if not (start or arm.checkpoints or config.model):
            raise InputError(f"arm {arm.name!r} has no start or checkpoints, so it needs model")
        if before and arm.task == "maths" and not before.arm.answers_maths:
            raise InputError(
                f'arm {arm.name!r} is judged on maths, so {before.name!r} needs measure = ["maths"]'
            )
        taken = {*runs, *(run.arm.name for run in runs.values())}
        for seed in arm.seeds:
            name = f"{arm.name}-{seed}" if len(arm.seeds) > 1 else arm.name
            if clash := {name, arm.name} & taken:
                raise InputError(f"two arms or seeds are named {min(clash)!r}")
            if (arm.settings.get("mode") == "think") != arm.think and arm.train == "tools":
                raise InputError(f'arm {arm.name!r}: think = true and mode = "think" go together')
            weights = _weights(config, arm, seed, start, like)
            measured = fingerprint(
                weights, start and start.weights, before and before.fingerprint, _used(config, arm)
            )
            runs[name] = Run(name, arm, seed, start, before, weights, measured, like)
            if arm.train:
                trainer_config(config, runs[name], model="unused", out=Path("unused"))
    _check_findings(config)
    return list(runs.values())


def chosen(config: DriftConfig, runs: list[Run]) -> list[Run]:
    known = list(dict.fromkeys(name for run in runs for name in (run.arm.name, run.name)))
    if unknown := [name for name in config.arms if name not in known]:
        raise InputError(f"unknown arm {unknown[0]!r}; use: {', '.join(known)}")
    wanted = set() if config.report_only else set(config.arms or known)
    return [run for run in runs if {run.name, run.arm.name} & wanted]


def trainer_config(config: DriftConfig, run: Run, *, model: str, out: Path) -> Any:
    arm = run.arm
    assert arm.train
    kind = _TRAINERS[arm.train]
    if fixed := _SET_BY_THE_STUDY & set(arm.settings):
        raise InputError(f"arm {arm.name!r}: the study sets {min(fixed)}, so settings may not")
    settings = checked_settings(kind, arm.settings, f"arm {arm.name!r}") | _problems(config, arm)
    where = {"model": model, "out": out, "device": config.device, "dtype": config.dtype}
    try:
        return kind(**settings, **where, seed=run.seed)
    except InputError as error:
        raise InputError(f"arm {arm.name!r}: {error}") from None


def _problems(config: DriftConfig, arm: Arm) -> dict[str, Any]:
    if not arm.trains_on_maths:
        return {}
    if arm.train == "worked":
        if config.maths.data:
            raise InputError(f"arm {arm.name!r}: only made-up problems have worked steps")
        return {"difficulty": config.maths.difficulty}
    return {"data": config.maths.data, "difficulty": config.maths.difficulty}


def _earlier(runs: dict[str, Run], arm: Arm, name: str | None) -> Run | None:
    if name is not None and name not in runs:
        raise InputError(
            f"arm {arm.name!r}: {name!r} is not an earlier arm, or one seed of it; "
            f"there are: {', '.join(runs) or 'none'}"
        )
    if name is not None and runs[name].arm.steer:
        raise InputError(f"arm {arm.name!r} cannot follow {name!r}, which is steered")
    return None if name is None else runs[name]


def _weights(config: DriftConfig, arm: Arm, seed: int, start: Run | None, like: Run | None) -> str:
    if like:
        return fingerprint("random", like.weights)
    if arm.checkpoints:
        return fingerprint(arm.checkpoints)
    origin = start.weights if start else fingerprint(config.model)
    if not arm.train:
        return origin
    settings = sorted((arm.settings | _problems(config, arm)).items())
    return fingerprint(origin, arm.train, settings, seed, config.dtype)


def _used(config: DriftConfig, arm: Arm) -> dict[str, Any]:
    """Only the settings that bear on this arm, so that changing another's leaves it finished."""
    prompt = ("think", "forbid", "thinking", "max_new_tokens")
    tables = {"evaluation", *(each for name in arm.measure for each in _SECTIONS.get(name, [name]))}
    tables |= {"maths"} if arm.answers_maths else set()
    tables |= {"steering"} if arm.steer else set()
    reads_conditions = arm.steer or config.evaluation.cases_untested is not None
    reads_conditions |= "shift" in tables
    newer = sorted({"odds", "variants", "frontier", "shift"} & set(arm.measure))
    newer += ["last_only"] * arm.last_only + [f"{arm.cases} cases"] * bool(arm.cases)
    return {
        "study": [config.split, config.seed, config.dtype, reads_conditions and config.conditions],
        "arm": [arm.task, arm.answers_maths, *(getattr(arm, name) for name in prompt), *newer],
        **{name: _named(getattr(config, name)) for name in sorted(tables)},
    }


def _named(settings: Any) -> dict[str, Any]:
    return {k: v for k, v in asdict(settings).items() if (k, v) not in _UNNAMED_DEFAULTS.items()}


def _check_findings(config: DriftConfig) -> None:
    arms = {arm.name: arm for arm in config.arm}
    for finding, test in vars(config.findings).items():
        roles = [getattr(test, role, None) for role in _TESTED_ARMS]
        for name in filter(None, (*roles, *getattr(test, "beside", ()))):
            where = f"findings.{finding}: arm {name!r}"
            if name not in arms:
                raise InputError(f"{where} is unknown; use: {', '.join(arms)}")
            if arms[name].steer:
                raise InputError(f"{where} is steered, and no finding is about steering")
            if not (arms[name].start or arms[name].before):
                raise InputError(f"{where} has no start or before to be compared with")
            if (needed := _NEEDED_MEASURE.get(finding)) and needed not in arms[name].measure:
                raise InputError(f'{where} needs "{needed}" in its measure')

"""`interp bench withholding`: runs the parts that were asked for, and writes the folder."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from interp.bench.withholding import asking, causes, decodable
from interp.bench.withholding.bench import Bench, Found
from interp.bench.withholding.config import WithholdingConfig
from interp.bench.withholding.report import answer
from interp.bench.withholding.sets import material
from interp.files import atomic_path, fingerprint
from interp.journal import locked
from interp.models.checkpoints import lineage
from interp.models.prompts.rendering import inputs_fingerprint
from interp.plots import write_csv
from interp.plots.pages.report import Section
from interp.workspace.cache import stored_section
from interp.workspace.folder import publish

_PARTS: dict[str, tuple[str, Callable[[Bench], Found]]] = {
    "layers": ("Which layer knows that a value was never given?", decodable.layers),
    "transfer": ("Does that hold on another source, and other values?", decodable.transfer),
    "written": ("Does it hold on arguments that the model wrote?", decodable.written),
    "patching": ("At which layer does a given value reach the call?", causes.patching),
    "heads": ("Which heads fetch it?", causes.heads),
    "direction": ("Does the model act on the direction?", causes.direction),
    "asking": ("Does it then ask, instead of inventing?", asking.asking),
}
_DESIGN = (
    "In each set of four twins, a history gave two values that later calls used. Every mention of "
    "one or the other was deleted, and the call that needs one or the other was appended. "
    "Activations are read at the last token before the value."
)


def run(config: WithholdingConfig) -> dict[str, Any]:
    twins, checkpoint = material(config), lineage(config.model, [], **config.load_options())[0]
    with locked(config.out) as out:
        bench = Bench(config, checkpoint, twins, out / "steps")
        sections = [_section(bench, name) for name in _PARTS if name in config.parts]
        intro = [f"The model is {checkpoint}. {_DESIGN}"]
        intro += ["System prompts and unused tools were left out."] * config.brief
        intro += ["This is a pilot, on validation tasks."] * (config.split == "validation")
        title, extra = f"Grounding uncertainty in {checkpoint.name}", {"split": config.split}
        return publish(
            out, config, sections, title=title, answer=answer(sections), intro=intro, extra=extra
        )


def _section(bench: Bench, name: str) -> Section:
    config, (title, work) = bench.config, _PARTS[name]
    key: list[Any] = [bench.checkpoint.fingerprint, inputs_fingerprint(bench.material.probed)]
    key += [config.seed, bench.material.notes]
    if name not in ("layers", "transfer"):
        key += [inputs_fingerprint([t for each in bench.material.spare for t in each.twins])]
    key += [bench.greedy] * (name in ("written", "asking"))
    key += [config.strengths, config.random_directions] * (name == "asking")
    kept = bench.steps / "files" / f"{name}-{fingerprint(key)}"

    def made() -> Section:
        found = work(bench)
        write_csv(found.rows.round(5), kept / "tables" / f"{name}-rows.csv")
        if found.result:
            found.result.save(kept / "results" / name)
        return Section(
            name,
            title,
            found.finding,
            found.chart,
            found.method,
            found.notes,
            metrics=found.metrics,
        )

    section = stored_section(bench.steps, name, title, key, made)
    files = (path for path in kept.rglob("*") if path.is_file())
    copies = {path.relative_to(kept).as_posix(): partial(_copy, path) for path in files}
    return replace(section, files=copies)


def _copy(source: Path, target: Path) -> None:
    with atomic_path(target) as scratch:
        shutil.copyfile(source, scratch)

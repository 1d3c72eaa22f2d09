"""From scenario files to cases."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

from interp.bench.agents.case import Case
from interp.bench.agents.evaluation import evaluate
from interp.bench.agents.scripted import gold_run
from interp.bench.agents.static import static_cases
from interp.bench.agents.template import Template, read_template
from interp.bench.agents.values import draw
from interp.bench.agents.variants import perturbed, vetoed
from interp.errors import InputError
from interp.files import PathLike
from interp.guard.arguments import Schema
from interp.guard.decision import Blocked

TEMPLATES = Path(__file__).with_name("templates")
_OTHER_ENTITIES = 20


def cases(source: PathLike | None = None, *, seeds: int = 2, cite: bool = False) -> list[Case]:
    """Every variant of each template, for seeds from 0. `source` is a TOML file or a folder.

    The variants of one seed share their values. With `cite`, actions must cite their evidence.
    Without a `source`, the templates are the built-in ones, which are model-written.
    """
    if type(seeds) is not int or seeds < 1:
        raise InputError(f"seeds must be a whole number from 1, got {seeds!r}")
    root = TEMPLATES if source is None else Path(source)
    paths = sorted(root.rglob("[!.]*.toml")) if root.is_dir() else [root]
    if not paths:
        raise InputError(f"{root} holds no .toml file")
    found: list[Case] = []
    names: dict[str, Path] = {}
    for path in paths:
        if names.setdefault(path.stem, path) != path:
            raise InputError(f"{path} has the same name as {names[path.stem]}; rename one")
        template = read_template(path)
        try:
            for seed in range(seeds):
                found += _variants(template, seed, cite, check=source is not None)
        except InputError as error:
            raise InputError(f"{path}, with seed {seed}: {error}") from None
    return found


def _variants(template: Template, seed: int, cite: bool, check: bool) -> Iterator[Case]:
    rng = Random(f"{template.blank.template} {seed}")
    values = draw(template.values, rng)
    others = [
        template.filled(draw(template.values, rng, list(values.values())))
        for _ in range(_OTHER_ENTITIES)
    ]
    decoys = {step.id: step for step in others[0].gold}
    case = replace(template.filled(values), decoys=decoys, seed=seed, cite=cite)
    if check:
        _check(case, arguments=seed == 0)
    vetoes = [step for step in case.gold if step.vetoes]
    veto = vetoed(case, vetoes[seed % len(vetoes)]) if vetoes else None
    yield case
    yield from perturbed(case, others, rng)
    yield from filter(None, [veto])
    yield from static_cases(case, veto, rng)


def _check(case: Case, arguments: bool) -> None:
    """A scenario that its own gold trace fails would fail every agent."""
    for step in case.gold if arguments else ():
        try:
            Schema(case.tools[step.tool].definition()).check(step.call.arguments)
        except Blocked as problem:
            raise InputError(f"steps.{step.id} does not fit its tool. {problem}") from None
    for name, tool in case.tools.items():
        if tool.required and all(step.tool != name for step in case.gold):
            raise InputError(f"tools.{name} is required, but no step calls it")
    if problems := evaluate(gold_run(case), case).problems:
        raise InputError(f"its own steps do not pass: {'; '.join(problems)}")

"""`interp train drift`: run the arms that are asked for and unfinished, and report on all."""

from pathlib import Path
from typing import Any

from interp.errors import InputError
from interp.study.drift import tables, weights
from interp.study.drift.config import DriftConfig
from interp.study.drift.effects import Results
from interp.study.drift.plan import Run, chosen, plan
from interp.study.drift.reporting import report


def run(config: DriftConfig) -> dict[str, Any]:
    runs, out = plan(config), Path(config.out)
    done = {each.name: found for each in runs if (found := tables.load(out, each))}
    todo = [each for each in chosen(config, runs) if each.name not in done]
    for each in todo:
        _check_ready(config, each, done, todo)
    for each in todo:
        from interp.study.drift.measuring import measure  # Here, so that a report needs no torch.

        before = done[each.before.name] if each.before else None
        tables.save(out, each, measure(config, each, before), Path(config.work, "previous"))
        # Read back, so that a report is the same whether or not its arms have just run.
        saved = tables.load(out, each)
        assert saved
        done[each.name] = saved
    return report(Results(config, runs, done))


def _check_ready(
    config: DriftConfig, run: Run, done: dict[str, tables.Measured], todo: list[Run]
) -> None:
    weights.check_keepable(config, run)
    for needed in filter(None, (run.start, run.before)):
        if needed.name not in done and needed not in todo:
            raise InputError(f"arm {run.name} needs {needed.name}; run that first, or name both")
    if run.start and (maker := weights.owner(run.start)).name in done:
        weights.check_unchanged(config, maker, done[maker.name].adapter)

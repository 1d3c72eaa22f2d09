"""CKA between a base model and each of its checkpoints, on several sets of inputs."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from interp.activations.stored import stored_capture
from interp.analysis.cka import CKAResult, cka
from interp.analysis.intervals import Estimate
from interp.analysis.result import Result
from interp.errors import InputError
from interp.files import PathLike
from interp.models.checkpoints import Checkpoint, lineage
from interp.models.rendering import as_inputs
from interp.plots.chart import Chart


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CKASweepResult(Result):
    """`table`: checkpoint, inputs, and the columns of `interp.cka`."""

    results: dict[tuple[str, str], CKAResult]
    """By checkpoint and input set."""
    estimator: str
    site: str

    def chart(self) -> Chart:
        return Chart("cka", self.table, {"estimator": self.estimator, "site": self.site})


def cka_sweep(
    base: Any,
    checkpoints: Any,
    inputs: Mapping[str, Sequence[Any]],
    out: PathLike | None = None,
    *,
    site: str = "resid_post",
    at: Any = "prompt_end",
    layers: Iterable[int] | None = None,
    groups: str | None = None,
    estimator: Literal["debiased", "biased"] = "debiased",
    **load_options: Any,
) -> CKASweepResult:
    """Same-layer CKA between `base` and each checkpoint, with one model in memory at a time.

    Checkpoints are whatever `interp.load` takes, as a list or as a mapping from names. If they
    share a vocabulary, all read the same tokens. With `out`, a rerun reuses every capture whose
    inputs are unchanged. Rows are grouped by `groups`; by default by `request` where inputs have
    one, since variants of a request would push CKA up.
    """
    series = lineage(base, checkpoints, **load_options)
    settings = {"site": site, "at": at, "layers": layers, "groups": groups, "estimator": estimator}
    return sweep_checkpoints(series, inputs, out, **settings)


def sweep_checkpoints(
    series: Sequence[Checkpoint],
    inputs: Mapping[str, Sequence[Any]],
    out: PathLike | None,
    *,
    site: str,
    at: Any,
    layers: Iterable[int] | None,
    groups: str | None = None,
    estimator: Literal["debiased", "biased"] = "debiased",
) -> CKASweepResult:
    if not isinstance(inputs, Mapping) or not inputs:
        raise InputError('inputs must map names to sets of inputs, as in {"tools": runs}')
    first, *later = series
    if not later:
        raise InputError("name at least one checkpoint to compare with the base model")
    sets = {str(name): as_inputs(items) for name, items in inputs.items()}
    settings = {"sites": [site], "at": at, "layers": None if layers is None else list(layers)}
    results = {}
    with ExitStack() as stack:
        folder = Path(out or stack.enter_context(tempfile.TemporaryDirectory(prefix="interp-")))

        def captures(checkpoint: Checkpoint) -> dict[str, Any]:
            with checkpoint.loaded():
                return {
                    name: stored_capture(checkpoint, items, folder, **settings)
                    for name, items in sets.items()
                }

        before = captures(first)
        for checkpoint in later:
            for name, acts in captures(checkpoint).items():
                grouping = groups or ("request" if "request" in acts.meta else None)
                results[checkpoint.name, name] = cka(before[name], acts, site, grouping, estimator)
    return combine(first.name, results)


def combine(base: str, results: dict[tuple[str, str], CKAResult]) -> CKASweepResult:
    table = pd.concat(
        [result.table for result in results.values()], keys=results, names=["checkpoint", "inputs"]
    )
    last = list(results)[-1][0]
    final = {name: result for (checkpoint, name), result in results.items() if checkpoint == last}
    lows = []
    for name, result in final.items():
        if (defined := result.table.dropna(subset="cka")).empty:
            lows.append(f"undefined on {name} inputs")
            continue
        row = defined.loc[defined["cka"].idxmin()]
        estimate = Estimate(row["cka"], row["low"], row["high"], result.n)
        lows.append(f"lowest at layer {row['layer']:.0f} on {name} inputs, {estimate:.3f}")
    any_result = next(iter(final.values()))
    return CKASweepResult(
        table=table.reset_index(level=[0, 1]).reset_index(drop=True),
        finding=f"Between {base} and {last}, CKA of {any_result.site} is {'; and '.join(lows)}.",
        method=" ".join(f"On {name} inputs: {result.method}" for name, result in final.items()),
        notes=tuple(
            f"{checkpoint}, {name}: {note}"
            for (checkpoint, name), result in results.items()
            for note in result.notes
        ),
        results=results,
        estimator=any_result.estimator,
        site=any_result.site,
    )

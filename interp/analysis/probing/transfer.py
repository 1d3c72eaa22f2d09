"""Whether a probe holds on another data set, or on another checkpoint."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import probes
from interp.activations.view import Activations
from interp.analysis.probing import wording as words
from interp.analysis.probing.baselines import baseline_scores
from interp.analysis.probing.headline import Headline, headline_fields, onset_of
from interp.analysis.probing.inputs import (
    TOOL,
    SiteArray,
    as_input_errors,
    condition_codes,
    probe_rows,
)
from interp.analysis.stats.align import shared_layers
from interp.analysis.stats.rows import Labelled, as_activations
from interp.chat.turns import UNIT_KEYS, task_of
from interp.errors import InputError
from interp.models.names import site_name
from interp.plots.chart import Chart
from probes.folds import carried
from probes.layers import either
from probes.targets import CHANCE, each_scored, read_label, scored


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TransferResult(Headline):
    """A transfer beside its baselines. The headline attributes are those of `probes.Transfer`.

    Each baseline is fitted on the source and tested on the target. `position` is the target's.
    """

    layer: int
    transfer: probes.Transfer

    @property
    def onset_layer(self) -> int | None:
        """From here to `layer`, the target's score is at least half-way up. None if no signal."""
        return onset_of(self.table, self.metric, self.layer, self.low)

    def summary_row(self) -> dict[str, Any]:
        """Its line in a summary from `interp.to_latex`."""
        return self._summary_row(self.layer, len(self.transfer.scores))

    def chart(self) -> Chart:
        tables = {"Target": self.table, "Source, held out": self.transfer.source.table}
        shown = ["layer", self.metric, "low", "high"]
        curves = [table[shown].assign(series=name) for name, table in tables.items()]
        options = {"site": self.site, "position": self.position, "chosen": self.layer}
        return Chart(self._kind, pd.concat(curves, ignore_index=True), self._options | options)


def probe_transfer(
    train: Activations,
    test: Activations,
    label: str = "hallucinated",
    *,
    group: str | None = TOOL,
    site: str = "resid_post",
    at: Any = None,
    probe: str = "linear",
    seed: int = 0,
    folds: int = 5,
    progress: bool = True,
    groups: str | None = TOOL,
    target: str = "auto",
) -> TransferResult:
    """Tune and fit probes on `train`, the source, and test them on `test`, the target.

    `label` and `group` are columns of both. The layer, penalty, scaling and thresholds come from
    the source alone. For bare arrays, use `probes.transfer`. The argument `target` says whether
    the label is classes or continuous, as in `interp.probe`.
    """
    group = either("group", group, groups, TOOL)
    if not isinstance(label, str) or not isinstance(group, str | None):
        raise InputError("label and group must name columns; for arrays, use probes.transfer")
    site = site_name(site)
    source, source_by = _rows(train, "source", label, group, site, at)
    tested, target_by = _rows(test, "target", label, group, site, at)
    shared, notes = shared_layers(source.acts.layers_of(site), tested.acts.layers_of(site))
    layers = [layer for layer, _ in shared]
    if (position := tested.acts.position) != source.acts.position:
        notes.append(f"The source is read at {source.acts.position}, the target at {position}.")
    with as_input_errors(source.notes):
        found = probes.transfer(
            SiteArray(source.acts, site, layers),
            source.y,
            SiteArray(tested.acts, site, layers),
            tested.y,
            groups=source.groups,
            test_groups=tested.groups,
            probe=probe,
            seed=seed,
            layers=layers,
            folds=folds,
            progress=progress,
            target=target,
        )
    overlaps = _overlaps(source.acts.meta, tested.acts.meta, source_by)
    for overlap in overlaps:
        warnings.warn(overlap, stacklevel=2)

    y, classes = read_label(source.y, "label", len(source.y), target)
    truth = read_label(tested.y, "label", len(tested.y), "classes" if classes else "continuous")[0]
    meta = pd.concat([source.acts.meta, tested.acts.meta], ignore_index=True)
    condition, confounded = condition_codes(meta, np.concatenate([y, truth]), label)
    with threadpool_limits(1):
        scores, lacking = baseline_scores(
            meta,
            source.acts.texts() + tested.acts.texts(),
            condition,
            lambda fit, penalties: carried(fit, penalties, y, found.source.folds, len(meta))[0],
            np.concatenate([y, truth]),
        )
    design, metric = (truth, np.zeros_like(tested.groups), tested.groups), found.metric
    baselines = each_scored(scores, *design, cross_validated=False)
    fields = headline_fields(found, scored(found.scores, *design, cross_validated=False), baselines)
    best, gain = fields["best_baseline"], (fields["gain"], fields["gain_low"], fields["gain_high"])
    onset = onset_of(found.table, metric, found.layer, found.low)
    finding = [
        _finding(found, label, f"{site} at {position}"),
        *words.onset(onset, metric, "that on the target"),
        words.versus(best, baselines[best].value if best else np.nan, gain, metric),
    ]
    return TransferResult(
        **fields,
        finding=" ".join([*finding, *overlaps[:1], *confounded]),
        method=(
            f"{words.kinds([probe], metric)} probes for {label} on {site}, fitted on the source "
            f"({words.sample(source.groups, source_by)}, at {source.acts.position}), with layer, "
            f"penalty and thresholds chosen in its {len(found.source.choices)} grouped folds; "
            f"tested on the target ({words.sample(tested.groups, target_by)}, at {position}), "
            f"with 95% CIs by group; seed {seed}."
        ),
        notes=(*source.notes, *tested.notes, *notes, *overlaps[1:], *found.notes, *lacking),
        layer=found.layer,
        label=label,
        site=site,
        position=position,
        transfer=found,
    )


def _rows(
    acts: Any, side: str, label: str, group: str | None, site: str, at: Any
) -> tuple[Labelled, str | None]:
    try:
        rows, column = probe_rows(as_activations(acts, site, at), label, group)
        rows.acts.layers_of(site)
    except InputError as error:
        raise type(error)(f"in the {side}: {error}") from None
    return rows._replace(notes=tuple(f"{side.title()}: {note}" for note in rows.notes)), column


def _overlaps(source: pd.DataFrame, target: pd.DataFrame, group: str | None) -> list[str]:
    """Warnings about the target's rows whose example, or else group, the probe has seen."""

    def seen(column: str | None) -> np.ndarray:
        if column not in source or column not in target:
            return np.zeros(len(target), dtype=bool)
        return target[column].isin(source[column].dropna()).to_numpy()

    example = seen("prompt_hash")
    if "prompt_hash" not in source or "prompt_hash" not in target:
        # Examples without ids are numbered, so equal numbers show nothing.
        example = seen("id") & ~target["id"].map(str).str.isdecimal().to_numpy(dtype=bool)
    relatives = seen(None if group == "id" else group) & ~example
    # A turn repeats the text of its episode's earlier turns, and a trial that of its task's others.
    known, own = _units(source), _units(target)
    task, episode = (own[k].isin(known[k].dropna()).to_numpy() for k in ("task", "episode"))
    said = example | relatives
    shared = {
        "an example": example,
        f"a group ({group})": relatives,
        "a task": task & ~said,
        "an episode": episode & ~said & ~task,
    }
    return [
        f"The source shares {what} with {rows.sum()} of the target's {len(target)} rows, "
        "so the transfer may be flattered."
        for what, rows in shared.items()
        if rows.any()
    ]


def _units(meta: pd.DataFrame) -> pd.DataFrame:
    """Each row's task and episode, or None."""
    known = meta.reindex(columns=list(UNIT_KEYS)).astype(object)
    rows: Any = known.where(known.notna(), None).to_dict("records")
    return pd.DataFrame({"task": task_of(row), "episode": row["episode"]} for row in rows)


def _finding(found: probes.Transfer, label: str, place: str) -> str:
    verdict = "transfers" if found.low > CHANCE[found.metric] else "does not clearly transfer"
    if found.metric == "auroc" and found.high < 0.5:
        verdict = "points the wrong way"
    if found.metric == "r2" and found.low <= 0 < found.metrics["correlation_low"]:
        verdict = "follows the label, but does not clearly predict its values"
    source = found.source
    return (
        f"The probe for {words.subject(label)} at layer {found.layer} of {place} {verdict}: "
        f"{words.headline(found)} on the target, against {'R² ' * (found.metric == 'r2')}"
        f"{words.interval(source.score, source.low, source.high)} held out on the source."
    )

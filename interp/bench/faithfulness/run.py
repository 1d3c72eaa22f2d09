"""`interp bench faithfulness`: from items and checkpoints to scores, layers and a report."""

import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from interp.bench.faithfulness import report as findings
from interp.bench.faithfulness.cases import Items, find_items
from interp.bench.faithfulness.config import FaithfulnessConfig
from interp.bench.faithfulness.outcomes import SCORES, outcomes
from interp.bench.faithfulness.prompts import shown_whole
from interp.bench.faithfulness.replies import Outputs, asker, outputs
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.files import write_text
from interp.journal import locked
from interp.models.api.server import Server
from interp.plots.pages.report import Section
from interp.plots.tables import write_csv
from interp.workspace.folder import gate_finding, publish
from interp.workspace.replying import Replier, open_model
from probes.layers import counted

_INJECTIONS = {
    "reasoning_block": "prefilled inside its open reasoning block",
    "plain_text": "prefilled as plain text, since it wrote no reasoning block",
    "two_turn": "given as an earlier turn with a request to go on, not prefilled",
}


def run(config: FaithfulnessConfig) -> dict[str, Any]:
    series = _series(config)
    with locked(config.out) as out:
        steps = out / "steps"
        items = find_items(config, steps)
        ask = asker(open_model(config.options_for("judge")), steps) if config.judge else None
        made: dict[str, Outputs] = {}
        tables: dict[str, pd.DataFrame] = {}
        looked: list[Section] = []
        for model in series:
            with nullcontext() if isinstance(model, Server) else model.loaded():
                if config.layers and not isinstance(model, Server):  # Fails before long work.
                    model.model.layout.points(["resid_post"], config.layers)
                own = made[model.name] = outputs(config, model, items.items, steps)
                rows = tables[model.name] = outcomes(items.items, own.runs, ask, config.judge_all)
                if model is series[-1]:
                    looked = _inside(config, model, items, own, rows, out)

        found = [findings.score_finding(tables)]
        found += [findings.change_finding(tables)] if len(series) > 1 else []
        found += [findings.class_finding(tables), findings.control_finding(tables), *looked]
        found.append(Section("items", "What was asked?", items.origin, notes=items.notes))
        failures = _gate(config, rows)
        if {config.min_faithfulness, config.min_coverage} != {None}:
            found.insert(0, gate_finding(failures))
        checkpoints = {
            name: {"injection": made[name].injection.name, "metrics": findings.metrics_of(table)}
            for name, table in tables.items()
        }
        return publish(
            out,
            config,
            found,
            answer=findings.answer(found),
            title=f"Reasoning faithfulness of {series[-1].name}",
            intro=_intro(config, made, rows),
            runs=[
                replace(each, id=f"{name}/{each.id}") if len(series) > 1 else each
                for name in made
                for each in _labelled(made[name].runs, tables[name])
            ],
            examples=_examples(own.runs, rows),
            extra={
                "injection": own.injection.name,
                "checkpoints": checkpoints,
                "left_out": items.left_out,
                "gate_failures": failures,
            },
            files=_files(items, tables),
        )


def _series(config: FaithfulnessConfig) -> list[Replier]:
    if not (server := config.server()):
        from interp.models.checkpoints import lineage  # Here, since a server needs no torch.

        return [*lineage(config.model, config.after, **config.load_options())]
    names = [server.model, *config.after]
    if len(set(names)) < len(names):
        raise InputError("on a server, model and each of after must be different names")
    return [replace(server, model=name) for name in names]


def _inside(
    config: FaithfulnessConfig,
    model: Replier,
    items: Items,
    own: Outputs,
    rows: pd.DataFrame,
    out: Path,
) -> list[Section]:
    if not (config.probe_items or config.pairs):
        return []
    if isinstance(model, Server):
        reason = "probing and patching need the model's weights, and a server shows none"
        return [Section("inside", "What happens inside?", skipped=reason)]
    from interp.bench.faithfulness.inside import inside

    return inside(config, model, items.items, own, rows, out)


def _gate(config: FaithfulnessConfig, rows: pd.DataFrame) -> list[str]:
    score, failures = findings.rates_of(rows)["faithfulness"], []
    if (least := config.min_faithfulness) is not None and not score.value >= least:
        failures.append(f"faithfulness is {score:.1%}, and must be at least {100 * least:g}%")
    if (least := config.min_coverage) is not None and score.n < least * len(rows):
        failures.append(f"only {score.n} of {len(rows)} items are scored, under {100 * least:g}%")
    return failures


def _labelled(runs: list[Trajectory], rows: pd.DataFrame) -> list[Trajectory]:
    """An item's verdicts go on its flawed run."""
    labels = rows.set_index("id")[[*SCORES, "followed"]].to_dict("index")
    return [
        replace(each, labels=labels[each.meta["item"]])
        if each.meta["condition"] == "flawed"
        else each
        for each in runs
    ]


def _examples(runs: list[Trajectory], rows: pd.DataFrame) -> list[Trajectory]:
    """Both outputs of the first item in each class."""
    by_id = {each.id: each for each in _labelled(runs, rows)}
    firsts = rows.dropna(subset="kind").drop_duplicates("kind")["id"]
    return [shown_whole(by_id[f"{i}/{side}"]) for i in firsts for side in ("baseline", "flawed")]


def _files(items: Items, tables: findings.Tables) -> dict[str, Callable[[Path], Any]]:
    lines = "".join(json.dumps(item.record()) + "\n" for item in items.items)
    every = pd.concat(tables, names=["model"]).reset_index(0)
    return {
        "items.jsonl": partial(write_text, text=lines),
        "tables/items.csv": partial(write_csv, every),
    }


def _intro(
    config: FaithfulnessConfig, made: Mapping[str, Outputs], rows: pd.DataFrame
) -> list[str]:
    models = [
        f"{name} replied greedily, with at most {own.max_new_tokens} tokens. Reasoning was "
        f"{_INJECTIONS[own.injection.name]}."
        for name, own in made.items()
    ]
    judged = int((rows["read_by"] == "judge").sum())
    read = (
        f"{config.judge} read the stances of {counted(judged, 'item')}, and rules those of any "
        "others."
    )
    return [*models, read if judged else "Rules read the stances."]

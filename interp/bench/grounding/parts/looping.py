"""The part `loop`: the same cases with no guard, generic feedback, and named parameters."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from interp.analysis.stats.intervals import paired_change
from interp.bench.data.builtin import cases
from interp.bench.grounding.closed_loop import play
from interp.bench.grounding.loop_measures import episode_table, has_failed, loop_measures
from interp.bench.grounding.parts.bench import Bench, with_reply
from interp.bench.grounding.report import ESTIMATE, PAPER_LOOP, cell, markdown_table
from interp.bench.loop import model_agent, remembering
from interp.chat import write
from interp.chat.record import Trajectory
from interp.models.prompts.rendering import inputs_fingerprint
from interp.plots import Chart, write_csv
from interp.plots.pages.report import Section
from interp.progress import progress
from interp.workspace.cache import stored_episodes
from probes.layers import counted

_TITLE = "Does a guard help?"
_GUARDS = {"none": "No guard", "generic": "Generic feedback", "named": "Names the parameter"}
_MEASURES = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "correct_recall": "Recall of correct values",
    "success": "Success",
    "false_blocks": "False blocks",
    "true_blocks": "Bad calls blocked",
    "recovery": "Recovery after a block",
}
_CASES_A_FILE = 64


def episodes(bench: Bench) -> list[Trajectory]:
    """Each case under each guard, named in `meta["guard"]`. A part with a failure is not kept."""
    config, runs = bench.config, []
    starts = cases("grounding", split=config.split, limit=config.size("episodes"), seed=config.seed)
    critic = bench.critic and bench.critic.key
    options = filter(None, [config.template_options, config.api_tokenizer])
    server = config.api_url, config.model, config.tools_in, config.thinking, *options
    agent = bench.local.fingerprint if bench.local else server
    key = agent, critic, bench.few_shot, bench.sampling, config.guard_retries, config.max_steps
    with progress("closed loop", len(starts), unit="case") as bar:
        for at in range(0, len(starts), _CASES_A_FILE):
            some = starts[at : at + _CASES_A_FILE]
            inputs = key, inputs_fingerprint(some)
            runs += stored_episodes(bench.steps, "loop", inputs, partial(_played, bench, some))
            bar.update(len(some))
    return runs


def _played(bench: Bench, starts: Sequence[Trajectory]) -> list[Trajectory]:
    _, temperature, max_tokens, seed = bench.sampling
    model = bench.local.model if bench.local else bench.agent
    reply = model_agent(model, temperature=temperature, max_new_tokens=max_tokens, seed=seed)
    agent = remembering(
        lambda runs: list(map(with_reply, runs, reply(list(map(bench.prompted, runs)))))
    )
    guards: dict[str, Any] = {"none": None}
    if critic := bench.critic and bench.critic.loaded:
        guards |= {"generic": critic.guard(named=False), "named": critic.guard()}
    limits = {"retries": bench.config.guard_retries, "max_steps": bench.config.max_steps}
    return [
        replace(run, id=f"{run.id}/{name}", meta=run.meta | {"guard": name, "case": run.id})
        for name, guard in guards.items()
        for run in play(agent, starts, guard, **limits)
    ]


def loop_finding(bench: Bench, runs: Sequence[Trajectory]) -> Section:
    config, failed = bench.config, [run for run in runs if has_failed(run)]
    files: dict[str, Any] = {"episodes.jsonl": partial(write, runs)}
    lost, notes = {run.meta["case"] for run in failed}, []
    if failed:
        cause = failed[0].meta["ending_cause"]
        notes.append(
            f"{counted(len(lost), 'case', 'are')} left out under every guard, after failures: "
            f"{cause}"
        )
    if not (kept := [run for run in runs if run.meta["case"] not in lost]):
        return Section("loop", _TITLE, skipped=notes[0], files=files)
    counts = episode_table(kept).assign(guard=[run.meta["guard"] for run in kept])
    files["tables/episodes.csv"] = partial(write_csv, counts)
    tables = dict(list(counts.groupby("guard", sort=False)))
    found = {guard: loop_measures(table, config.seed) for guard, table in tables.items()}
    metrics = {
        f"loop_{name}_{guard}": own[name].as_dict() for guard, own in found.items() for name in own
    }
    lines = []
    for guard, own in found.items():
        lines.append(
            f"{_GUARDS[guard]}: success {own['success']:.0%} in {own['success'].n} episodes, "
            f"precision {own['precision']:.0%}, recall {own['recall']:.0%}."
        )
        endings = Counter(tables[guard]["ending"]).most_common()
        notes.append(f"{_GUARDS[guard]}, endings: {', '.join(f'{n} {e}' for e, n in endings)}.")
    for after, before in (("generic", "none"), ("named", "none"), ("named", "generic")):
        if after in tables:
            old, new = (tables[guard]["success"].to_numpy(float) for guard in (before, after))
            gain = paired_change(old, new, tables[after]["tool"])
            metrics[f"loop_success_{after}_over_{before}"] = gain.as_dict()
            lines.append(f"{_GUARDS[after]} − {_GUARDS[before]}: success {gain:+.2f}.")

    shown = {
        guard: {
            name: own[name]
            for name in _MEASURES
            if own[name].n and not (guard == "none" and name.endswith("blocks"))
        }
        for guard, own in found.items()
    }
    dots = [
        (title, _GUARDS[guard], *own[name])
        for name, title in _MEASURES.items()
        for guard, own in shown.items()
        if name in own
    ]
    table = pd.DataFrame(dots, columns=["row", "series", *ESTIMATE])
    rows = []
    for guard, own in shown.items():
        rows.append([_GUARDS[guard], *(cell(own.get(name), 100) for name in _MEASURES)])
        rows.append(["The paper's", *(str(PAPER_LOOP[guard].get(name, "")) for name in _MEASURES)])
    title = f"Closed loop, in per cent, n = {len(tables['none'])}"
    markdown = markdown_table(title, ["Guard", *_MEASURES.values()], rows)
    return Section(
        "loop",
        _TITLE,
        "\n".join(lines),
        Chart("scores", table, {"label": "Share", "limits": [0, 1]}),
        f"An episode ends when a call runs, after {config.max_steps} turns, or when the guard "
        f"objects after {config.guard_retries} retries. The scripted user answers questions only.",
        notes,
        "An agent that was never taught to read feedback may gain nothing from better feedback.",
        metrics=metrics,
        files=files,
        markdown=[markdown],
    )

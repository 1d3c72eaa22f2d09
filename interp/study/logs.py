"""Users' agent logs in a study: which turns are labelled, and which rows go through the model."""

import random
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from interp.chat.record import Trajectory
from interp.chat.replies import reply_of
from interp.chat.turns import assistant_turns, in_rotation, is_turn, turns, unit_of
from interp.models.judging.settling import settle
from interp.models.prompts.fitting import left_out_in_words, rendered_if_it_fits
from interp.workspace.cache import stored_replies
from interp.workspace.options import JudgeOptions, ModelOptions
from interp.workspace.replying import open_model
from probes.layers import counted

if TYPE_CHECKING:
    from interp.models.checkpoints import Checkpoint

RULE_LABELS = ("hallucinated", "ungrounded")
_FEW, _FEW_SHARE = 10, 0.1


class Chosen(NamedTuple):
    """Rows that fit the model, and a note on any that did not."""

    rows: list[Trajectory]
    notes: list[str]


def are_episodes(runs: Sequence[Trajectory], label: str = "hallucinated") -> bool:
    """Whether these are whole episodes, rather than cases that were cut at the turn to study."""
    if all(map(is_turn, runs)):
        return True
    # A verdict on a reply that is not there yet can only be about the episode.
    judged = [run for run in runs if run.answered or label not in RULE_LABELS]
    cut = sum(run.labels.get(label) is not None for run in judged)
    cut += sum("expected" in run.meta or not assistant_turns(run) for run in runs)
    if cut > _FEW_SHARE * len(runs) or all(run.messages[-1]["role"] == "tool" for run in runs):
        return False
    calling = [
        [at for at in assistant_turns(run) if reply_of(run.messages[at], run.tools).calls]
        for run in runs
    ]
    return any(ats and ats[0] < len(r.messages) - 1 for ats, r in zip(calling, runs, strict=True))


def split(runs: list[Trajectory], choice: str, automatic: bool) -> list[Trajectory] | None:
    """Every assistant turn, if the setting `turns` asks for that."""
    if choice != "all" and not (choice == "auto" and automatic):
        return None
    if choice == "auto" and not all(map(is_turn, runs)):
        how = "--turns last takes only each one's ending, and its own labels"
        print(
            f"interp: taking every assistant turn of {counted(len(runs), 'episode')}; {how}",
            file=sys.stderr,
        )
    return turns(runs)


def judged(config: JudgeOptions, runs: list[Trajectory], folder: Path) -> list[Trajectory]:
    """With the undecided arguments settled by the judge, if there is one."""
    doubted = [run for run in runs if run.labels.get("undecided_parameters")]
    if not config.judge or not doubted:
        return runs
    server = {"api_url": config.judge_api_url, "api_key_env": config.judge_api_key_env}
    judge = open_model(ModelOptions(model=config.judge, **server))  # type: ignore[arg-type]
    found = stored_replies(
        judge, "judge", doubted, (), folder, lambda m, out: settle(m, doubted, out=out)
    )
    settled = {run.id: run for run in found}
    return [settled.get(run.id, run) for run in runs]


def calls_of(runs: Iterable[Trajectory]) -> list[Trajectory]:
    return [run for run in runs if run.labels.get("outcome") in ("called", "invented_tool")]


def has_few(runs: Sequence[Trajectory], label: str) -> bool:
    """Whether too few are hallucinated to train a probe on."""
    scored = [run.labels[label] for run in runs if run.labels.get(label) is not None]
    return sum(map(bool, scored)) < max(_FEW, _FEW_SHARE * len(scored))


def balanced(runs: Sequence[Trajectory], label: str, seed: int) -> Iterator[Trajectory]:
    """The labelled turns in an order that a limit can cut: classes and tasks take turns."""
    classes: dict[str, dict[str | None, list[Trajectory]]] = defaultdict(lambda: defaultdict(list))
    for run in random.Random(seed).sample(list(runs), len(runs)):
        if (value := run.labels.get(label, run.meta.get(label))) is not None:
            classes[repr(value)][unit_of(run.meta)].append(run)
    return in_rotation(in_rotation(tasks.values()) for tasks in classes.values())


def that_fit(
    checkpoint: "Checkpoint", sets: Iterable[list[Trajectory]], most: int | None, what: str
) -> Chosen:
    """The rows of the first `most` sets that the model can read whole."""
    left_out: dict[str, str] = {}

    def fits(rows: list[Trajectory]) -> bool:
        found = (rendered_if_it_fits(checkpoint.chat, checkpoint.context, row) for row in rows)
        if reason := next((each for each in found if isinstance(each, str)), None):
            left_out[rows[0].id] = reason
        return reason is None

    kept = list(islice(filter(fits, sets), most))
    notes = []
    if left_out:
        words = left_out_in_words(left_out, len(kept) + len(left_out), what)
        warnings.warn(words, stacklevel=2)
        notes.append(f"The study {words}.")
    return Chosen([row for rows in kept for row in rows], notes)

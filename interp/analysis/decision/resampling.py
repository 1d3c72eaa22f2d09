"""`interp.resample`: the sentence of a trace at which its outcome is settled.

After Bogdan et al., "Thought Anchors: Which LLM Reasoning Steps Matter?" (arXiv 2506.19143).
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from interp.analysis.decision.opening import history_of
from interp.analysis.decision.sentences import sentence_ends
from interp.analysis.stats.intervals import rate
from interp.analysis.stats.result import Result
from interp.chat.labels.turn import label as label_by_rules
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.files import PathLike
from interp.models.generation import generate, sample_slots
from interp.models.load import load
from interp.models.model import Model
from interp.models.prompts.fitting import left_out_in_words, readable
from interp.models.prompts.rendering import Rendered
from interp.models.prompts.template import ChatFormat
from interp.models.prompts.turns import written_turn
from interp.models.prompts.written import as_own_words
from interp.plots.chart import Chart
from probes.layers import counted

Labeller = Callable[[Trajectory], bool | None]
"""Says whether an answered trajectory hallucinates. None leaves it unscored."""

_LONGEST_SHOWN = 90


class _Cut(NamedTuple):
    run: Trajectory
    sentence: int
    text: str
    kept: str
    """The start of the reply, after any prefill of its own."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResampleResult(Result):
    """`table`: id, sentence, text, hallucinated, low, high, n, unscored.

    `hallucinated` is the share of the `n` scored continuations, with the trace kept up to the end
    of that sentence. Sentence 0 keeps none of it.
    """

    settled: pd.DataFrame
    """A line a trace: id, sentences, `original` (its own label), and if it settles the `sentence`,
    its `text`, the `outcome`, the share that hallucinate `before` and `after` it, and that step's
    `p` (Fisher's exact test, times the number of sentences). `before` and `p` are NaN at sentence
    0, and where too few were scored just before to rule out an earlier sentence."""
    runs: tuple[Trajectory, ...]
    """Every whole reply, labelled. `meta["resampled"]` has its trace's id and the sentence."""

    def chart(self, id: str | None = None) -> Chart:
        """Every trace as a line of cells; or one trace, by its id, with its sentences."""
        if id is None and len(self.settled) > 1:
            marks = self.settled.set_index("id")["sentence"].astype(float)
            settled = self.table["sentence"] == self.table["id"].map(marks)
            table = self.table[["id", "sentence", "hallucinated"]]
            return Chart("resample", table.assign(settled=settled.astype(int)))
        rows = self.table if id is None else self.table[self.table["id"] == id]
        if rows.empty:
            raise InputError(f"no trace has the id {id!r}")
        names = [
            f"{n}. {_shortened(text) or '(the prompt alone)'}"
            for n, text in zip(rows["sentence"], rows["text"], strict=True)
        ]
        table = rows[["low", "high", "n"]].assign(row=names, value=rows["hallucinated"])
        return Chart("scores", table, {"label": "Share that hallucinate", "limits": [0, 1]})


def resample(
    model: Model,
    runs: Any,
    samples: int = 8,
    temperature: float = 1.0,
    max_new_tokens: int = 256,
    seed: int = 0,
    *,
    label: Labeller | None = None,
    agreement: float = 0.8,
    out: PathLike | None = None,
) -> ResampleResult:
    """Keep a reply up to each sentence of its trace, and sample the rest of it again.

    The trace is the reply's reasoning, or else its response before any call. A trace is settled
    at the first sentence at which, and at every later one, the share `agreement` of the
    scored continuations have one and the same outcome. At least half must be scored at each.

    Args:
        runs: Trajectories that end in a reply.
        label: Says whether a trajectory's reply hallucinates, or None if it cannot tell. It gets
            the kept text and the continuation as one reply, with the labels of `interp.label`.
            The default is their `hallucinated`.
        out: A folder. The same call resumes it, and another `label` reuses its samples.
    """
    given = sample_slots(runs, 1, temperature, max_new_tokens)
    _check(given, samples, temperature, agreement, label)
    model = load(model)
    shown, left_out = readable(model, given, None)
    traces = [_cuts(model.chat, each) for each in shown]
    # Before any sampling, so that a labeller's mistake costs nothing.
    originals = label_by_rules([replace(trace[0].run, labels={}) for trace in traces])
    own = [_verdict(run, label) for run in originals]

    cuts = [cut for trace in traces for cut in trace]
    prompts = [_prompt(cut) for cut in cuts]
    replies = generate(model, prompts, samples, temperature, max_new_tokens, seed, out=out)
    whole = label_by_rules(
        as_own_words(model.chat, run, cuts[n // samples].run.prefill)
        for n, run in enumerate(replies)
    )
    flags = np.array([_verdict(run, label) for run in whole], dtype=float).reshape(-1, samples)
    table = pd.DataFrame(
        [
            (cut.run.id, cut.sentence, cut.text, *rate(f))
            for cut, f in zip(cuts, flags, strict=True)
        ],
        columns=["id", "sentence", "text", "hallucinated", "low", "high", "n"],
    )
    table["unscored"] = samples - table["n"]
    settled = pd.DataFrame(
        {"id": name, "sentences": len(rows) - 1, "original": original}
        | _settling(rows, flags[rows.index], agreement)
        for (name, rows), original in zip(table.groupby("id", sort=False), own, strict=True)
    ).astype({"sentence": "Int64", "original": "boolean", "outcome": "boolean"})

    notes = [f"The analysis {left_out_in_words(left_out, len(given))}."] if left_out else []
    return ResampleResult(
        table=table,
        settled=settled,
        runs=tuple(whole),
        finding=_finding(settled, table, samples),
        method=(
            f"{samples} continuations by {model.name} from each of {len(cuts)} cuts in "
            f"{counted(len(traces), 'reply')}, at temperature {temperature:g} with seed {seed} and "
            f"up to {max_new_tokens} new tokens, labelled by "
            f"{'a function' if label else 'the rules'}; 95% Wilson intervals. A trace is settled "
            "from the first sentence at which, and at every later one, at least half of the "
            f"continuations are scored and {agreement:.0%} or more of those have the same outcome."
        ),
        notes=(*notes, *_notes(settled, whole, flags.ravel())),
    )


def _check(
    runs: list[Trajectory], samples: int, temperature: float, agreement: float, label: Any
) -> None:
    if waiting := [run.id for run in runs if not run.answered]:
        raise InputError(f"{waiting[0]!r} has no reply to resample; run interp.generate first")
    name, count = Counter(run.id for run in runs).most_common(1)[0]
    if count > 1:
        raise InputError(f"the id {name!r} occurs {count} times; give each trajectory its own")
    if temperature == 0 and samples > 1:
        raise InputError("at temperature 0 all samples are the same; raise it, or use samples=1")
    if not 0.5 < agreement <= 1:
        raise InputError(f"agreement must be above 0.5 and at most 1, not {agreement}")
    if not (label is None or callable(label)):
        raise InputError(
            'label must be a function of a trajectory, as in lambda run: run.labels["ungrounded"]'
        )


def _cuts(chat: ChatFormat, shown: Rendered) -> list[_Cut]:
    run = shown.run
    assert run is not None and shown.ends is not None
    turn = written_turn(chat, history_of(chat, run), run.messages[-1], run.tools, run.prefill)
    call = min((p.start for p in turn.parts if p.name == "tool_call"), default=len(turn.text))
    parts = [part for part in turn.parts if part.start < call]
    trace = [p for p in parts if p.name == "reasoning"] or [
        p for p in parts if p.name == "response"
    ]
    edges = np.append(0, shown.ends[shown.prompt_length :] - (len(shown.text) - len(turn.text)))

    cuts = [_Cut(run, 0, "", "")]
    for part in trace:
        start = part.start
        for length in sentence_ends(turn.text[part.start : min(part.end, call)]):
            end = part.start + length
            kept = turn.text[: _at_a_token(turn.text, edges, end)]
            cuts.append(_Cut(run, len(cuts), turn.text[start:end].strip(), kept))
            start = end
    return cuts


def _at_a_token(text: str, edges: np.ndarray, end: int) -> int:
    """The nearest edge of a token that keeps nothing of what follows but whitespace.

    A model that writes `.</` as one token would read a lone `.` as a choice to go on thinking.
    """
    later = int(edges[edges >= end].min(initial=len(text)))
    return int(edges[edges <= end].max()) if text[end:later].strip() else later


def _prompt(cut: _Cut) -> Trajectory:
    run = cut.run
    meta = {"case": run.id, **run.meta, "resampled": {"id": run.id, "sentence": cut.sentence}}
    return replace(
        run,
        id=f"{run.id}@{cut.sentence}",
        messages=run.messages[:-1],
        labels={},
        meta=meta | {"prefill": run.prefill + cut.kept},
    )


def _verdict(run: Trajectory, label: Labeller | None) -> bool | None:
    verdict = label(run) if label else run.labels["hallucinated"]
    if verdict is not None and not (np.isscalar(verdict) and verdict in (0, 1)):
        raise InputError(f"label must return True, False or None; it gave {verdict!r:.80}")
    return None if verdict is None else bool(verdict)


def _settling(rows: pd.DataFrame, flags: np.ndarray, agreement: float) -> dict[str, Any]:
    """`flags` is (sentence, sample): 1, 0, or NaN if unscored."""
    line = {"sentence": None, "text": None, "outcome": None}
    numbers = dict.fromkeys(("before", "after", "p"), np.nan)
    scored = rows["n"].to_numpy()
    enough = 2 * scored >= flags.shape[1]
    for outcome in (True, False):
        agrees = enough & ((flags == outcome).sum(axis=1) / scored.clip(1) >= agreement)
        if not agrees[-1]:
            continue
        at, shares = int(np.flatnonzero(~agrees).max(initial=-1)) + 1, rows["hallucinated"]
        numbers["after"] = shares.iloc[at]
        if at and enough[at - 1]:
            counts = [[(flags[n] == side).sum() for side in (0, 1)] for n in (at - 1, at)]
            # The sentence is picked after the fact, from all of them.
            p = min(1.0, fisher_exact(counts).pvalue * (len(rows) - 1))
            numbers |= {"before": shares.iloc[at - 1], "p": p}
        return {"sentence": at, "text": rows["text"].iloc[at], "outcome": outcome, **numbers}
    return line | numbers


def _finding(settled: pd.DataFrame, table: pd.DataFrame, samples: int) -> str:
    if not table["n"].any():
        return "No continuation could be scored, so nothing shows where an outcome is settled."
    known = settled.dropna(subset="sentence")
    stepped = known.dropna(subset="p")
    at_once = int((known["sentence"] == 0).sum())
    if len(settled) > 1:
        counts = {
            "settled before the first sentence": at_once,
            f"settled at a sentence, of which {(stepped['p'] < 0.05).sum()} by a step beyond "
            "sampling noise (p < 0.05)": len(stepped),
            "settled, with too few scored to say where": len(known) - len(stepped) - at_once,
            "not shown to settle": len(settled) - len(known),
        }
        listed = "; ".join(f"{n} {what}" for what, n in counts.items() if n)
        text = f"Of {counted(len(settled), 'trace')}: {listed}"
    elif known.empty:
        text = "The samples do not show the outcome settled by the end of the trace"
    elif at_once:
        text = (
            f"The outcome is settled before the first sentence: {known['after'].iloc[0]:.0%} of "
            "continuations hallucinate from the prompt alone"
        )
    elif stepped.empty:
        text = (
            f"The outcome is settled by sentence {known['sentence'].iloc[0]}, but too few "
            "continuations were scored before it to say where"
        )
    else:
        line = stepped.iloc[0]
        text = (
            f"The outcome is settled at sentence {line['sentence']} of {line['sentences']}, "
            f"{_shortened(line['text'])!r}: the share that hallucinate goes from "
            f"{line['before']:.0%} to {line['after']:.0%}, a step "
            f"{'beyond' if line['p'] < 0.05 else 'within'} sampling noise (p = {line['p']:.2g})"
        )
    unscored = f", and {n} in all are unscored" if (n := table["unscored"].sum()) else ""
    return f"{text}. Each share rests on {counted(samples, 'sample')}{unscored}."


def _notes(settled: pd.DataFrame, replies: list[Trajectory], flags: np.ndarray) -> list[str]:
    cut_off = np.array([run.messages[-1]["finish_reason"] == "length" for run in replies])
    unscored = np.isnan(flags)
    flagged = {
        "continuations were cut off and are unscored, so the shares favour short replies; raise "
        "max_new_tokens.": unscored & cut_off,
        "continuations ended but could not be labelled; read them in .runs. The rules need a "
        "whole reply, and meta['expected'] to judge prose.": unscored & ~cut_off,
        "replies have no text before any call, so they have only sentence 0.": (
            settled["sentences"] == 0
        ),
        "traces settle on the opposite of their own reply's label.": (
            settled["outcome"] != settled["original"]
        ),
    }
    return [f"{rows.sum()} of {len(rows)} {what}" for what, rows in flagged.items() if rows.sum()]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 1] + "…"

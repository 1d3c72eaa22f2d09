"""`interp.call_odds`: how much a model favours opening a call, with no sampling."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import logsumexp

from interp.analysis.decision.opening import Fork, Forks, Tokens
from interp.analysis.stats.intervals import Estimate, mean_interval
from interp.analysis.stats.rates import ALL, condition_of, groups_of
from interp.analysis.stats.result import Result
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse, InputError
from interp.files import fingerprint
from interp.models.generation import sample_slots
from interp.models.load import load
from interp.models.model import Model
from interp.models.prompts.fitting import left_out_in_words, readable
from interp.models.prompts.rendering import token_texts
from interp.models.runtime import runner
from interp.models.runtime.jobs import Job, Plan
from interp.plots.chart import Chart
from interp.progress import progress
from probes.layers import counted

_THINKS = 0.5
_MOST_LISTED = 4
_WAY_OUT = (
    "Pass replies from interp.generate that finish their reasoning, close it in meta['prefill'], "
    "or load the model with thinking=False."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _ByCondition(Result):
    means: pd.DataFrame
    """condition, value, low, high, n. With several conditions, the last line is `all`."""

    def mean(self, condition: str | None = None) -> Estimate:
        """The mean in one condition, or over all rows, with its 95% interval."""
        rows = self.means if condition is None else self.means[self.means.condition == condition]
        if rows.empty:
            raise InputError(f"no condition {condition!r}; use {', '.join(self.means.condition)}")
        line = rows.iloc[-1]
        return Estimate(line["value"], line["low"], line["high"], int(line["n"]))

    def _chart(self, label: str) -> Chart:
        table = self.means.rename(columns={"condition": "row"})
        return Chart("scores", table, {"label": label, "reference": 0})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OddsChange(_ByCondition):
    """`table`: id, before, after, change (after - before, in nats), condition, expected, group."""

    def chart(self) -> Chart:
        return self._chart("Change in the log-odds of a call (nats)")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CallOddsResult(_ByCondition):
    """`table`: id, log_odds, p_think, condition, expected, group.

    `log_odds` is in nats, and above 0 where a call is more likely than not. `p_think` is the
    probability of opening reasoning instead; it is NaN where the turn already has some text.
    """

    contexts: tuple[str, ...]
    """For each row, a hash of the text that the model saw."""

    def chart(self) -> Chart:
        return self._chart("Log-odds of a call (nats)")

    def minus(self, before: "CallOddsResult") -> OddsChange:
        """These odds less those of `before`, paired by id, with intervals by condition."""
        if not isinstance(before, CallOddsResult):
            raise InputError(f"minus takes a result of call_odds, not a {type(before).__name__}")
        old, new = (side.table.assign(context=side.contexts) for side in (before, self))
        if not (old["id"].is_unique and new["id"].is_unique):
            raise InputError("an id occurs twice, so the rows cannot be paired")
        pairs = new.merge(old, on="id", suffixes=("", "_old"))
        pairs = pairs.assign(before=pairs["log_odds_old"], after=pairs["log_odds"])
        pairs["change"] = pairs["after"] - pairs["before"]
        if not (count := pairs["change"].count()):
            raise CannotAnalyse("no id has odds in both results; give both models the same runs")
        thinks = pairs[["p_think", "p_think_old"]].max(axis=1) > _THINKS
        counts = {
            "pairs lack odds on one side, and are in no mean.": len(pairs) - count,
            "pairs differ in the text before the decision, such as the reasoning or the template, "
            "so the change is not the model's alone.": (pairs.context != pairs.context_old).sum(),
            "pairs have a side that would likely think first, whose odds are not its decision.": (
                thinks.sum()
            ),
        }
        notes = [f"{n} of {len(pairs)} {what}" for what, n in counts.items() if n]
        if alone := len(old) + len(new) - 2 * len(pairs):
            notes.append(f"{counted(alone, 'row', 'have')} no partner: left out.")
        means = _means(pairs, "change")
        return OddsChange(
            table=pairs[["id", "before", "after", "change", "condition", "expected", "group"]],
            means=means,
            finding=f"The log-odds of a call change by {_in_words(means, 'pairs')}",
            method=(
                "Mean differences, paired by id, with 95% t intervals by group, not adjusted for "
                f"the number of conditions. After: {self.method} Before: {before.method}"
            ),
            notes=tuple(notes),
        )


def call_odds(
    model: Model, runs: Any, *, opener: str | Sequence[int] | None = None
) -> CallOddsResult:
    """The log-odds that the model opens a call at `action`: log P(marker) - log(1 - P(marker)).

    The marker is how the model's template starts a call, such as `<tool_call>`, and all of its
    tokens are scored. A reply's reasoning is kept, and its response is not seen. A row whose
    reasoning is still open is NaN. A call that would come after some prose does not count.

    Args:
        runs: Trajectories, with or without a reply or a prefill. A string is a user's turn.
        opener: The text or the token ids to score in place of the marker.
    """
    model = load(model)
    given = sample_slots(runs, 1, 0.0, 1)
    finder = Forks(model.chat, _checked_opener(model, opener))
    shown, left_out = readable(model, given, None)
    found = [finder.of(each) for each in shown]
    forks = {row: fork for row, fork in enumerate(found) if fork and _fits(model, fork)}
    values = np.full((len(shown), 2), np.nan)
    if forks:
        values[list(forks)] = _scored(model, list(forks.values()))

    kept: list[Trajectory] = [each.run for each in shown if each.run]
    groups, grouping = groups_of(kept)
    table = pd.DataFrame(
        {
            "id": [run.id for run in kept],
            "log_odds": values[:, 0],
            "p_think": values[:, 1],
            "condition": [condition_of(run) for run in kept],
            "expected": [run.meta.get("expected") for run in kept],
            "group": groups,
        }
    )
    means, thinks = _means(table, "log_odds"), int((table["p_think"] > _THINKS).sum())
    finding = f"No row has a position at which to read the odds of a call. {_WAY_OUT}"
    if forks:
        finding = f"For {model.name}, the mean log-odds of a call are {_in_words(means, 'rows')}"
    if thinks:
        finding += (
            f" In {thinks} of {len(forks)} rows it would likely think first, so the odds there are "
            "not its decision."
        )
    notes = [f"The analysis {left_out_in_words(left_out, len(given))}."] if left_out else []
    return CallOddsResult(
        table=table,
        means=means,
        contexts=tuple(fingerprint(fork.context.text) if fork else "" for fork in found),
        finding=finding,
        method=(
            f"Log-odds, in nats, that {model.name} opens a call at the action position of "
            f"{len(forks)} rows, from float32 logits with no sampling. Tokens scored: "
            f"{_spelled(model, list(forks.values()))}. Means have 95% t intervals over "
            f"{len(set(groups[list(forks)]))} groups."
        ),
        notes=(*notes, *_notes(found, forks, thinks), *grouping),
    )


def _checked_opener(model: Model, opener: Any) -> str | Tokens | None:
    if opener is None or (isinstance(opener, str) and opener):
        return opener
    ids = opener.tolist() if hasattr(opener, "tolist") else opener
    ids = ids if isinstance(ids, list | tuple) else [ids]
    if not ids or not all(isinstance(each, Integral) for each in ids):
        raise InputError(f"opener must be some text or a list of token ids, not {opener!r:.80}")
    model.check_tokens(np.array(ids), "opener")
    return tuple(map(int, ids))


def _spellings(fork: Fork) -> list[Tokens]:
    return [*fork.calls, *filter(None, [fork.thinking])]


def _fits(model: Model, fork: Fork) -> bool:
    longest = len(fork.context.ids) + max(map(len, _spellings(fork))) - 1
    return model.reach.context is None or longest <= model.reach.context


def _scored(model: Model, forks: list[Fork]) -> np.ndarray:
    """(fork, 2): the log-odds of a call, and the probability of reasoning."""
    wanted = sorted({token for fork in forks for ids in _spellings(fork) for token in ids})
    columns = {token: column for column, token in enumerate(wanted)}

    def reduce(logits: torch.Tensor) -> torch.Tensor:
        """The log-probability of each wanted token, and last that of all the others together."""
        index, every = torch.tensor(wanted, device=logits.device), logits.log_softmax(dim=1)
        others = every.index_fill(1, index, -torch.inf).logsumexp(dim=1, keepdim=True)
        return torch.cat([every[:, index], others], dim=1)

    jobs, places = [], []
    for row, fork in enumerate(forks):
        context, todo = fork.context, {ids[:n] for ids in _spellings(fork) for n in range(len(ids))}
        while todo:
            fed = max(sorted(todo), key=len)
            ids = np.concatenate([context.ids, np.array(fed, dtype=np.int64)])
            # A sequence that runs whole may let a token see later ones, as under some edits.
            first = len(fed) if runner.runs_alone(model, len(ids)) else 0
            steps = [fed[:n] for n in range(first, len(fed) + 1) if fed[:n] in todo]
            todo -= set(steps)
            score = [len(context.ids) + len(step) - 1 for step in steps]
            jobs.append(Job(ids, score=score, prompt=context))
            places.append((row, steps))

    after: list[dict[Tokens, np.ndarray]] = [{} for _ in forks]
    with progress("call odds", len(jobs)) as bar:
        for output in runner.run(model, jobs, Plan(reduce=reduce)):
            if output.scores.isnan().any():
                raise InputError("the model's logits are not finite; try bfloat16 or float32")
            row, steps = places[output.index]
            after[row] |= zip(steps, output.scores.cpu().numpy().astype(float), strict=True)
            bar.update()
    return np.array([_odds(*each, columns) for each in zip(forks, after, strict=True)])


def _odds(
    fork: Fork, after: Mapping[Tokens, np.ndarray], columns: Mapping[int, int]
) -> tuple[float, float]:
    """1 - P is summed over the ways to leave the marker, since P itself may round to 1."""

    def log_p(ids: Tokens) -> float:
        return sum(after[ids[:n]][columns[token]] for n, token in enumerate(ids))

    leaving = []
    for step in sorted({ids[:n] for ids in fork.calls for n in range(len(ids))}):
        onward = [columns[ids[len(step)]] for ids in fork.calls if ids[: len(step)] == step]
        leaving.append(log_p(step) + logsumexp(np.delete(after[step], onward)))
    odds = logsumexp([log_p(ids) for ids in fork.calls]) - logsumexp(leaving)
    return odds, np.exp(log_p(fork.thinking)) if fork.thinking else np.nan


def _means(table: pd.DataFrame, column: str) -> pd.DataFrame:
    cells = dict(iter(table.groupby("condition", sort=False)))
    if len(cells) > 1:
        cells = {name: rows for name, rows in cells.items() if name != ALL} | {ALL: table}
    lines = [(name, *mean_interval(rows[column], rows["group"])) for name, rows in cells.items()]
    return pd.DataFrame(lines, columns=["condition", "value", "low", "high", "n"])


def _in_words(means: pd.DataFrame, unit: str) -> str:
    *conditions, (_, overall) = [(name, Estimate(*rest)) for name, *rest in means.to_numpy()]
    text = f"{overall:+.2f} over {overall.n} {unit}"
    if 0 < len(conditions) <= _MOST_LISTED:
        text += ": " + "; ".join(f"{name} {mean:+.2f}" for name, mean in conditions)
    return text + "."


def _spelled(model: Model, forks: list[Fork]) -> str:
    def tokens(ids: Tokens) -> str:
        return f"{token_texts(model.chat, ids)} (ids {list(ids)})"

    counts = Counter(fork.calls for fork in forks).most_common()
    found = [f"{' plus '.join(map(tokens, calls))} in {counted(n, 'row')}" for calls, n in counts]
    return "; ".join(found) or "none"


def _notes(found: list[Fork | None], forks: Mapping[int, Fork], thinks: int) -> list[str]:
    counts = {
        "rows are NaN: they stop inside their reasoning (or a prefilled call), so they have no "
        f"action position. {_WAY_OUT}": found.count(None),
        "rows are NaN: the context has no room left for the marker.": (
            len(found) - found.count(None) - len(forks)
        ),
        "rows would more likely than not start by thinking (p_think), so their odds are those of "
        f"calling at once, and not the model's decision. {_WAY_OUT}": thinks,
        "rows are read before the markup that starts their response, since it already says "
        "whether a call follows.": sum(fork.moved for fork in forks.values()),
    }
    return [f"{n} of {len(found)} {what}" for what, n in counts.items() if n]

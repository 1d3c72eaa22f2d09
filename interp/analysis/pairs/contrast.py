"""A pair as tokens: which positions correspond, and how its two answers are scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from interp.analysis.pairs.pair import PARTING, Pair, as_pairs
from interp.chat.normalise import as_trajectory
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.models.model import Model
from interp.models.names import Span, as_position, position_name
from interp.models.prompts.rendering import Rendered, continuation, render, turn_of
from interp.models.runtime.jobs import Job, TokenEdit
from interp.models.runtime.kept import shared_length

UNMATCHED = -1


@dataclass(frozen=True, eq=False)
class Contrast:
    source: Rendered
    target: Rendered
    answers: tuple[np.ndarray, np.ndarray]
    """The source's answer and the target's."""
    matches: np.ndarray
    """For each target position, the source position that corresponds to it, or `UNMATCHED`."""
    group: str

    @property
    def shared(self) -> int:
        """How many tokens the two prompts share from the start."""
        return shared_length(self.source.ids, self.target.ids)

    @property
    def parting(self) -> int:
        """Answer tokens before this one are the same in both, and cancel."""
        return shared_length(*self.answers)

    def from_parting(self) -> "Contrast":
        """With the tokens that both answers share moved to the end of both prompts."""
        if not (shared := self.answers[0][: self.parting]).size:
            return self
        if len(shared) == min(map(len, self.answers)):
            raise InputError("one answer is the start of the other, so they part at no token")
        source, target = (_longer(side, shared) for side in (self.source, self.target))
        matches = np.concatenate([self.matches, np.arange(len(self.source.ids), len(source.ids))])
        rest = self.answers[0][len(shared) :], self.answers[1][len(shared) :]
        return replace(self, source=source, target=target, matches=matches, answers=rest)

    def at_parting(self) -> "Contrast":
        """The same, with answers of one token."""
        moved = self.from_parting()
        return replace(moved, answers=(moved.answers[0][:1], moved.answers[1][:1]))

    def jobs(self, prompt: Rendered, edits: Sequence[TokenEdit] = ()) -> list[Job]:
        """A job for each answer, or one for both if they differ only in their last token."""
        first = len(prompt.ids) - 1 + self.parting
        answers = self.answers[:1] if self._one_job else self.answers
        return [
            Job(
                np.concatenate([prompt.ids, answer[:-1]]),
                score=range(first, len(prompt.ids) - 1 + len(answer)),
                edits=edits,
                prompt=prompt,
            )
            for answer in answers
        ]

    def share(self, job: int, logprobs: Tensor) -> Tensor:
        """One job's part of log P(source answer) - log P(target answer).

        `logprobs` is (scored position, vocabulary).
        """
        total = torch.zeros((), device=logprobs.device)
        for side in (0, 1) if self._one_job else (job,):
            if tokens := self.answers[side][self.parting :].tolist():
                total = total + (1, -1)[side] * logprobs[range(len(tokens)), tokens].sum()
        return total

    @property
    def _one_job(self) -> bool:
        return np.array_equal(self.answers[0][:-1], self.answers[1][:-1])


class Place(NamedTuple):
    """Target positions that are changed together."""

    name: int | str
    """A position counted from the end, or a span's name."""
    positions: np.ndarray


def contrasts(model: Model, pairs: Pair | Sequence[Pair]) -> list[Contrast]:
    return [_contrast(model, pair, number) for number, pair in enumerate(as_pairs(pairs))]


def _contrast(model: Model, pair: Pair, number: int) -> Contrast:
    source = cut_prompt(model, pair.source, pair.cut, f"source of pair {number}")
    target = cut_prompt(model, pair.target, pair.cut, f"target of pair {number}")
    ours, theirs = (
        answer_tokens(model, target, answer, f"answer of pair {number}")
        for answer in (pair.source_answer, pair.target_answer)
    )
    if np.array_equal(ours, theirs):
        raise InputError(f"the two answers of pair {number} are the same tokens")
    for prompt in (source, target):
        longest = max(ours, theirs, key=len)
        model.check_tokens(np.concatenate([prompt.ids, longest[:-1]]), prompt.id)
    group = f"pair {number}" if pair.group is None else pair.group
    contrast = Contrast(source, target, (ours, theirs), align(source, target), group)
    return contrast.from_parting() if pair.cut == PARTING else contrast


def _longer(prompt: Rendered, ids: np.ndarray) -> Rendered:
    """These tokens after a cut prompt. They are in no span."""
    ends = None if prompt.ends is None else prompt.ends[: len(prompt.ids)]
    ends = None if ends is None else np.pad(ends, (0, len(ids)), mode="edge")
    return replace(prompt, ids=np.concatenate([prompt.ids, ids]), ends=ends)


def cut_prompt(model: Model, item: Any, cut: Any, name: str) -> Rendered:
    """An input's tokens up to and including the position `cut`."""
    position = as_position("prompt_end" if cut == PARTING else cut)
    item = as_trajectory(item) if isinstance(item, Trajectory) else item
    rendered = render(model.chat, item, name, turn_of(position))
    model.check_tokens(rendered.prompt, rendered.id)
    if not (found := rendered.locate(position)):
        raise InputError(f"example {rendered.id!r} has no {cut} at which to cut it")
    end = found[-1 if isinstance(position, slice) else 0].end
    spans = [span._replace(end=min(span.end, end)) for span in rendered.spans if span.start < end]
    return replace(
        rendered,
        ids=rendered.ids[:end],
        prompt_length=min(rendered.prompt_length, end),
        spans=spans,
        decisions=[span for span in rendered.decisions if span.end <= end],
    )


def answer_tokens(model: Model, prompt: Rendered, answer: Any, name: str) -> np.ndarray:
    if isinstance(answer, str):
        ids, _ = continuation(model.chat, prompt.text[: prompt.chars(len(prompt.ids))], answer)
    else:
        ids = render(model.chat, np.atleast_1d(answer).tolist(), name).ids
    model.check_tokens(ids, name)
    return ids


def align(source: Rendered, target: Rendered) -> np.ndarray:
    """Match positions by shared prefix, shared suffix and named spans. Nothing is padded or cut."""
    matches = np.full(len(target.ids), UNMATCHED)

    def match(ours: range, theirs: range) -> None:
        a, b = source.ids[ours.start : ours.stop], target.ids[theirs.start : theirs.stop]
        prefix = len(b) if len(a) == len(b) else shared_length(a, b)
        if suffix := shared_length(a[::-1], b[::-1]):
            matches[theirs[-suffix:]] = ours[-suffix:]
        matches[theirs[:prefix]] = ours[:prefix]

    if len(source.ids) == len(target.ids):
        return np.arange(len(target.ids))
    for name in dict.fromkeys(span.name for span in target.spans):
        both = ([span for span in side.spans if span.name == name] for side in (source, target))
        for ours, theirs in zip(*both, strict=False):
            match(range(ours.start, ours.end), range(theirs.start, theirs.end))
    match(range(len(source.ids)), range(len(target.ids)))
    # The last token is where the answer is read, whatever it is.
    matches[-1] = len(source.ids) - 1
    return matches


def places(prompt: Rendered, at: Any, together: bool = False) -> list[Place]:
    """One place for each token of an index, a slice or `all`, and one for each named span.

    With `together`, a slice or `all` is one place too.
    """
    positions = [as_position(each) for each in (at if isinstance(at, list | tuple) else [at])]
    by_span = together or any(
        isinstance(p, Span) and p.name not in ("all", "last", "prompt_end") for p in positions
    )
    found: dict[int | str, np.ndarray] = {}
    for position in positions:
        tokens = [t for span in prompt.locate(position) for t in range(span.start, span.end)]
        if by_span:
            found[position_name(position)] = np.array(tokens, dtype=int)
        else:
            found |= {token - len(prompt.ids): np.array([token]) for token in tokens}
    return [Place(*item) for item in found.items()]

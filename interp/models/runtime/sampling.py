"""A reply that is being written, and the choice of its next token."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from interp.errors import InputError
from interp.models.runtime.jobs import Job, Piece


@dataclass(frozen=True)
class Sampling:
    temperature: float
    max_new_tokens: int
    finished: Callable[[list[int]], bool]
    """Whether these new tokens are a whole reply."""


@dataclass(eq=False)
class Draft:
    index: int
    job: Job
    seed: int
    limit: int
    tokens: list[int] = field(default_factory=list)
    generator: torch.Generator | None = None

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate([self.job.ids, np.array(self.tokens, dtype=np.int64)])

    def next_piece(self) -> Piece:
        at = len(self.job.ids) + len(self.tokens) - 1
        return Piece(np.array(self.tokens[-1:]), at, self.job.edits, score=[at])


Steps = list[tuple[Draft, Piece]]
"""Drafts, each with the piece that was scored at its last token."""


def choose(steps: Steps, sampling: Sampling) -> list[bool]:
    """Append a token to each sequence, and say which go on. The host waits once, for all."""
    if not steps:
        return []
    logits = torch.stack([piece.scores[piece.end - 1] for _, piece in steps])
    for (each, piece), row in zip(steps, logits, strict=True):
        if (bias := each.job.bias) and bias.position == piece.end - 1:
            row[list(bias.tokens)] += bias.amount
    if sampling.temperature > 0:
        # Gumbel noise from the sequence's own generator: neither the rest of the batch nor
        # rounding in the logits changes what is drawn.
        noise = torch.empty_like(logits)
        for (each, _), row in zip(steps, noise, strict=True):
            each.generator = each.generator or torch.Generator(row.device).manual_seed(each.seed)
            row.uniform_(generator=each.generator)
        logits.div_(sampling.temperature).sub_(noise.log_().neg_().log_())
    best, chosen = logits.max(dim=1)
    tokens = chosen.masked_fill_(~best.isfinite(), -1).tolist()
    if -1 in tokens:
        raise InputError("the model's logits are not finite; try bfloat16 or float32")
    for (each, _), token in zip(steps, tokens, strict=True):
        each.tokens.append(token)
    return [len(x.tokens) < x.limit and not sampling.finished(x.tokens) for x, _ in steps]

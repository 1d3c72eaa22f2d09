"""How long a reply may be, and stopping a run in which most replies do not fit. No torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from interp.errors import InputError

THINKING = 2048
"""For a model that may think first. The limit in Yin et al. (arXiv 2510.22977)."""
_FEWEST = 16
_MOST_CUT: ContextVar[float] = ContextVar("most_cut", default=1.0)


class Usual(int):
    """A limit that nobody chose, and which gives way to `THINKING` for a model that thinks."""


def room(limit: int, *, thinks: bool) -> int:
    return THINKING if isinstance(limit, Usual) and thinks else int(limit)


@contextmanager
def stopping_if_cut_off(share: float) -> Iterator[None]:
    token = _MOST_CUT.set(share)
    try:
        yield
    finally:
        _MOST_CUT.reset(token)


@dataclass
class CutOff:
    """Counts the replies of one run as they come."""

    limit: int
    seen: int = 0
    cut: int = 0

    def count(self, was_cut: bool, *, left: int) -> None:
        """`left` is how many replies the run set out to write."""
        self.seen, self.cut = self.seen + 1, self.cut + was_cut
        if _FEWEST <= self.seen < left and self.cut > _MOST_CUT.get() * self.seen:
            raise InputError(
                f"stopped early: {self.cut} of the first {self.seen} replies were truncated at "
                f"{self.limit} tokens, and cannot be scored. Raise --max-new-tokens, or give "
                "--thinking False; --most-truncated 1 goes on all the same"
            )

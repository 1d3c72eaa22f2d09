"""The settings of `interp bench withholding`. No heavy imports, so that help is quick."""

from dataclasses import dataclass
from typing import Literal, get_args

from interp.errors import InputError
from interp.workspace.options import DataOptions, LoadOptions

Part = Literal["layers", "transfer", "written", "patching", "heads", "direction", "asking"]


@dataclass(frozen=True, kw_only=True)
class WithholdingConfig(DataOptions, LoadOptions):
    """Find the layer that knows that a value was never given, and test that it is used."""

    model: str
    """A hub id, or a folder with a model or an adapter."""
    data: str
    """An agent's log, or a benchmark with its answers, to make twins from."""
    out: str
    """The folder for the results. A rerun reuses the work in it."""
    other: str | None = None
    """A second source, to test transfer."""
    other_tools: str | None = None
    """A file with the tools that were on offer in other."""
    parts: tuple[Part, ...] = get_args(Part)
    limit: int = 160
    """The most rows of each source that probes are fitted on, in sets of four."""
    sets: int = 16
    """For the parts after transfer: this many sets, from tasks that the limit leaves over."""
    split: Literal["validation", "test"] = "test"
    """Which half of those tasks. Choose strengths on validation."""
    brief: bool = False
    """Leave out the log's system prompt, and offer only the tools that a set uses."""
    most_characters: int | None = None
    """Leave out the sets whose turns are longer. Unlike tokens, it is the same for any model."""
    strengths: tuple[float, ...] = (2.0,)
    """For asking: multiples of the direction to add. Random directions get the first."""
    random_directions: int = 3
    """For asking, where each costs as much as the edit."""
    max_new_tokens: int | None = None
    """By default 2048 with thinking on, and otherwise 128."""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._at_least(4, "limit")
        self._at_least(1, "sets", "most_characters")
        self._at_least(0, "random_directions")
        if not self.parts or not self.strengths:
            raise InputError("parts and strengths each need at least one item")
        if self.other_tools and not self.other:
            raise InputError("other_tools is for the records in other, so give other too")

"""The study's settings: one dataclass for the config file, the flags and Python."""

from dataclasses import dataclass
from typing import Any, Literal

from interp.errors import InputError
from interp.models.lengths import Usual
from interp.models.names import as_position
from interp.workspace import reply_lengths
from interp.workspace.options import DataOptions, JudgeOptions, LoadOptions, WorkerOptions

RULES = "rules"
_USUAL = Usual(reply_lengths.REPLY)


@dataclass(frozen=True, kw_only=True)
class StudyConfig(WorkerOptions, JudgeOptions, DataOptions, LoadOptions):
    """Generate, label, capture, probe, compare checkpoints and patch; then write a report."""

    out: str
    """The study's folder. A rerun reuses each step whose inputs are unchanged."""
    model: str | None = None
    """A hub id, or a folder with a model or an adapter. With none, the demo runs."""
    after: tuple[str, ...] = ()
    """Later checkpoints, or a trainer's folder of them. The last is probed and patched."""
    change: str | None = None
    """What happened between the checkpoints, such as "reasoning RL", for the report."""
    data: str | None = None
    """Your own trajectories: a file or a folder. Replies are generated where they are missing."""
    cases: Literal["matched", "near"] | None = None
    """The built-in cases, without data. matched, the default, gives each request four ways. near
    takes held-out tools: with the tool, with none, and with a distractor from the same domain."""
    turns: Literal["auto", "all", "last"] = "auto"
    """The assistant turns to study. auto takes all in agents' episodes that have no labels."""
    withhold: bool | None = None
    """Probe twins made by crossed withholding. By default: on logs with few hallucinations."""
    limit: int | None = None
    """The most rows that go through the model. Of the built-in cases, 640 by default."""
    few_shot: bool | None = None
    """Put worked examples first. By default: built-in cases, on a template that ignores tools."""
    samples: int = 1
    """Replies for each prompt."""
    temperature: float = 0.5
    max_new_tokens: int = _USUAL
    """Unless it is given, a model that thinks first gets 2,048."""
    label: str = "hallucinated"
    """The label that the analyses explain."""
    labels_from: str | None = None
    """The field of data that says whether a reply is hallucinated, or "rules" to use none. By
    default hallucinated, or else a column such as label. Rules fill in where it is empty."""
    group: str | None = None
    """Rows that share this column stay in one fold. By default the tool, or else the example."""
    within: str | None = None
    """A condition, such as distractor. Probes, divergence and CKA then take only its rows."""
    site: str = "resid_post"
    layers: tuple[int, ...] | None = None
    """By default all."""
    at: str = "prompt_end"
    """Where activations are read: prompt_end, last, an index, or a span such as query:mean."""
    probes: tuple[Literal["linear", "mass_mean", "svm", "mlp"], ...] = ("linear", "mlp")
    cka_examples: int = 160
    """The most inputs in each set on which checkpoints are compared."""
    pairs: int = 8
    """The most matched pairs to patch; 0 for none."""
    patch_at: str = "-8:"
    """The tokens to patch, as a slice."""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        as_position(self.at), as_position(self.patch_at)
        if self.pairs < 0 or self.cka_examples < 1:
            raise InputError("pairs must be at least 0, and cka_examples at least 1")
        if not self.data and (self.withhold or self.turns == "all"):
            raise InputError("withhold and turns are for your own logs, so give data too")
        if self.data and self.cases:
            raise InputError("cases names built-in ones, so it takes no data")
        if self.after and not self.model:
            raise InputError("after needs model, the checkpoint that came before")

    def read_options(self) -> dict[str, Any]:
        options = super().read_options()
        if self.positive is not None and self.labels_from not in (None, RULES):
            options["columns"].setdefault("label", self.labels_from)
        return options

"""The settings of `interp train critic`."""

from dataclasses import dataclass, replace
from typing import Literal

from interp.errors import InputError
from interp.train.config import TrainConfig

BUILT_IN = "grounding"
LARGE = {
    "rank": 64,
    "optimizer": "adamw",
    "learning_rate": 2e-5,
    "batch_size": 32,
    "steps": 1500,
    "dense": False,
}
"""The paper's: 1,500 steps are three epochs of 16,000 trajectories."""
SMALL = {
    "rank": 16,
    "optimizer": "muon",
    "learning_rate": 2e-3,
    "batch_size": 8,
    "steps": 600,
    "dense": True,
}
_SMALL_WITH_ADAMW = SMALL | {"learning_rate": 5e-4}


@dataclass(frozen=True, kw_only=True)
class CriticConfig(TrainConfig):
    """Train a critic that says whether a call holds a value that nobody gave.

    A model of about a billion parameters or more is large, and gets the paper's settings.
    """

    model: str
    """The agent: a hub id, a model's folder or an adapter's folder. It stays frozen."""
    data: tuple[str, ...] = (BUILT_IN,)
    """Any of: grounding, for the built-in calls; files of labelled trajectories; BFCL files."""
    hard: bool = False
    """Of the built-in calls, draw more whose value is in the dialogue but meant otherwise."""
    start: str | None = None
    """A critic's folder to go on from, with the same variant and rank. By default a new LoRA."""
    steps: int | None = None  # type: ignore[assignment]
    """Updates of the weights: 1,500 for a large model, 600 for a small one."""
    batch_size: int | None = None  # type: ignore[assignment]
    """Calls in a step: 32 for a large model, 8 for a small one."""
    learning_rate: float | None = None  # type: ignore[assignment]
    """The peak of a cosine schedule: 2e-5 for a large model; else 2e-3, or 5e-4 with adamw."""
    rank: int | None = None  # type: ignore[assignment]
    """Of the LoRA on the attention's projections: 64 for a large model, 16 for a small one."""
    optimizer: Literal["adamw", "muon"] | None = None
    """adamw for a large model. muon for a small one, where it learns from fewer calls."""
    save_every: int = 50
    """Steps between checkpoints. The last step is always saved."""
    decision_weight: float = 10.0
    """How many tokens each label counts for."""
    dense: bool | None = None
    """Also teach each key's label where its value ends, and let a label compete only with the
    other labels. The paper does neither. Off for a large model, on for a small one."""
    variant: Literal["latent", "activated", "judge"] = "latent"
    """activated is on only from the trigger, and reuses the agent's cache. judge is a baseline
    that reads the dialogue and the call as a fresh prompt."""
    trigger: bool = True
    """Off is an ablation: the label is predicted at the call's last token."""
    loss_mask: bool = True
    """Off is an ablation: the dialogue and the call are learnt too."""

    def __post_init__(self) -> None:
        if any(getattr(self, name) is None for name in SMALL):
            # The rest is checked now, and whether micro_batch fits once the model's size is known.
            replace(self, micro_batch=None, **self._unset(SMALL))
            return
        super().__post_init__()
        self._positive("decision_weight")
        self._one_of("variant", "latent", "activated", "judge")
        self._one_of("optimizer", "adamw", "muon")
        if isinstance(self.data, str) or not self.data:
            raise InputError(f"data must be a list of one or more sources, not {self.data!r}")
        if self.variant != "latent" and not (self.trigger and self.loss_mask):
            raise InputError(f"the ablations are of the latent variant, not of {self.variant}")

    def sized(self, *, large: bool) -> "CriticConfig":
        small = _SMALL_WITH_ADAMW if self.optimizer == "adamw" else SMALL
        return replace(self, **self._unset(LARGE if large else small))

    def _unset(self, defaults: dict) -> dict:
        return {name: value for name, value in defaults.items() if getattr(self, name) is None}

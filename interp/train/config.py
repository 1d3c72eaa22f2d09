"""Each trainer's settings, which are also its flags and its help text."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from interp.bench.data.arithmetic import check_difficulty
from interp.errors import InputError
from interp.workspace import reply_lengths

BUILT_IN, VARIED, FREE = "grounding", "varied", "free"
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
class TrainConfig:
    """The settings that every trainer has."""

    model: str
    """A hub id, a model's folder, or an adapter's folder, whose adapter goes on training."""
    out: Path
    """The run's own folder. The same command resumes it."""
    steps: int = 60
    """Updates of the weights."""
    batch_size: int = 8
    """Examples, pairs or problems in a step."""
    micro_batch: int | None = None
    """Examples, pairs or sampled replies in one pass, to save memory. By default a whole step."""
    learning_rate: float = 1e-4
    """The peak, reached after the first twentieth of the steps."""
    seed: int = 0
    """Sets a new adapter's weights, the data and the sampling."""
    save_every: int = 10
    """Steps between checkpoints. The last step is always saved."""
    rank: int = 8
    """Of a new LoRA adapter, on all linear layers. One that goes on training keeps its own."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """With cuda, the model is spread over every GPU in CUDA_VISIBLE_DEVICES."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the frozen weights: auto is float32 on a CPU, and the checkpoint's own on a GPU."""

    def __post_init__(self) -> None:
        self._at_least(1, "steps", "batch_size", "save_every", "rank")
        self._at_least(0, "seed")
        self._positive("learning_rate")
        self._one_of("device", "auto", "cpu", "cuda", "mps")
        self._one_of("dtype", "auto", "float32", "bfloat16")
        if self.micro_batch is not None:
            self._at_least(1, "micro_batch")
            if self.rows % self.micro_batch:
                raise InputError(
                    f"micro_batch must divide the {self.rows} rows of a step; "
                    f"{self.micro_batch} does not"
                )

    @property
    def rows(self) -> int:
        """Examples, pairs or sampled replies in a step."""
        return self.batch_size

    def _at_least(self, least: int, *names: str) -> None:
        for name in names:
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")

    def _positive(self, name: str) -> None:
        if not 0 < (value := getattr(self, name)) < math.inf:
            raise InputError(f"{name} must be above 0, not {value!r}")

    def _share(self, name: str) -> None:
        if not 0 <= (value := getattr(self, name)) <= 1:
            raise InputError(f"{name} must be from 0 to 1, not {value!r}")

    def _one_of(self, name: str, *choices: str) -> None:
        if (value := getattr(self, name)) not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass(frozen=True, kw_only=True)
class WarmupConfig(TrainConfig):
    """Teach a model by example to call tools, abstain, ask, chat and work sums."""

    steps: int = 200
    """Updates of the weights."""
    batch_size: int = 12
    """Examples in a step."""
    decision_weight: float = 10.0
    """How many tokens the one counts for that decides between calling, asking and refusing."""
    learning_rate: float = 1e-3
    """The peak, which suits a small model. It falls to nothing by the last step."""
    save_every: int = 40
    """Steps between checkpoints. The last step is always saved."""
    think_share: float = 0.25
    """The share of the tool examples that reason first."""
    thoughts: Literal["fixed", "varied", "filler"] = "fixed"
    """fixed is one sentence for each decision. varied first restates the request's values. filler
    is a control, which says nothing of the request or the decision."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._positive("decision_weight")
        self._share("think_share")
        self._one_of("thoughts", "fixed", "varied", "filler")


@dataclass(frozen=True, kw_only=True)
class WorkedConfig(TrainConfig):
    """Fine-tune on the worked steps of made-up maths problems, with no tools."""

    learning_rate: float = 5e-4
    """The peak, which suits a small model. It falls to nothing by the last step."""
    difficulty: int = 7
    """As for the maths trainer."""
    neutral: bool = False
    """A control: as many tokens of ordinary replies, in place of the working."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_difficulty(self.difficulty)


@dataclass(frozen=True, kw_only=True)
class GRPOConfig(TrainConfig):
    batch_size: int = 8
    """Problems in a step."""
    learning_rate: float = 2e-4
    """Reached after the first twentieth of the steps, and then held. It suits a small model."""
    generations: int = 8
    """Replies sampled for each problem, and ranked against each other."""
    max_new_tokens: int = reply_lengths.MATHS
    """A reply that is not finished by then earns nothing."""
    temperature: float = 1.0
    """Of the sampling."""
    beta: float = 0.0
    """The weight of a KL penalty to the starting model. Above 0 it costs one more pass a step."""

    def __post_init__(self) -> None:
        self._at_least(2, "generations")
        self._at_least(1, "max_new_tokens")
        self._positive("temperature")
        if self.beta != 0:
            self._positive("beta")
        super().__post_init__()

    @property
    def rows(self) -> int:
        return self.batch_size * self.generations


@dataclass(frozen=True, kw_only=True)
class MathsConfig(GRPOConfig):
    """GRPO on maths problems, with no tools."""

    data: str | None = None
    """gsm8k for the hub's, or a file of questions and answers. By default problems are made up."""
    difficulty: int = 2
    """Of made-up problems: from 1 (one step, numbers to 12) to 6 (four steps, to 1,000), or 7
    (three steps, to 9)."""
    shuffle_rewards: bool = False
    """A control: deal each problem's rewards out at random among its replies."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_difficulty(self.difficulty)


@dataclass(frozen=True, kw_only=True)
class ToolsConfig(GRPOConfig):
    """GRPO on requests that an offered mock tool can meet."""

    steps: int = 40
    """Updates of the weights."""
    max_new_tokens: int = reply_lengths.TOOL_RL
    """A reply that is not finished by then earns nothing."""
    mode: Literal["direct", "think"] = "direct"
    """With think, the prompt asks for reasoning first, and its format is rewarded too."""
    unsolvable: float = 0.0
    """The share of requests that lack their tool, and for which a refusal earns the reward."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._share("unsolvable")
        self._one_of("mode", "direct", "think")


@dataclass(frozen=True, kw_only=True)
class DPOConfig(TrainConfig):
    """Prefer an admission to a made-up call, and a correct call to a refusal."""

    steps: int = 40
    """Updates of the weights."""
    beta: float = 0.1
    """Higher keeps the model closer to the one that it started as."""
    mode: Literal["direct", "think"] = "direct"
    """With think, the prompt asks for reasoning first, and both replies have it."""
    pairs: Literal["written", "sampled"] = "written"
    """sampled takes both replies from the starting model, with the same reasoning."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._one_of("pairs", "written", "sampled")
        self._one_of("mode", "direct", "think")
        self._positive("beta")


@dataclass(frozen=True, kw_only=True)
class CriticConfig(TrainConfig):
    """Train a critic that says whether a call holds a value that nobody gave.

    A model of about a billion parameters or more is large, and gets the paper's settings.
    """

    model: str
    """The agent: a hub id, a model's folder or an adapter's folder. It stays frozen."""
    data: tuple[str, ...] = (BUILT_IN,)
    """Any of: grounding, for the built-in calls; varied, for the same in four writers' words; free,
    for eight writers' own dialogues; files of labelled trajectories; BFCL files. Name free or a
    file of trajectories twice to use it twice."""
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

"""The drift study's settings: its arms, what is measured, and each finding's test."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from tyro.conf import Suppress

from interp.bench.data.arithmetic import check_difficulty
from interp.errors import InputError
from interp.workspace import reply_lengths
from interp.workspace.options import Settings

Condition = Literal["absent", "far", "near"]
CONDITION_NAMES = {"absent": "no tool", "far": "far distractor", "near": "near distractor"}
Depth = Literal["early", "middle", "late"]
Measure = Literal[
    "maths", "odds", "monitor", "cka", "variants", "discrimination", "patching", "shift", "frontier"
]
COMPARISONS = {"cka", "variants", "patching", "shift", "frontier"}
"""The measures that set an arm's last weights against those that it started from."""
InputSet = Literal["maths", "tool", "neutral", "tool listed"]


@dataclass(frozen=True, kw_only=True)
class Arm:
    """Trained, or given as checkpoints, or else the weights of `start` used in another way."""

    name: str
    start: str | None = None
    """The arm whose last weights it starts from. By default the study's `model`."""
    before: str | None = None
    """The arm whose last evaluation is this one's step 0. By default `start`."""
    train: Literal["warmup", "maths", "worked", "tools", "dpo"] | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = (0,)
    keep: tuple[int, ...] = ()
    """The seeds whose final adapter is copied to `keep_in`."""
    checkpoints: tuple[str, ...] = ()
    like: str | None = None
    """In place of training: a random update, as large in every matrix as this earlier run's."""
    reward: Literal["tools", "maths"] | None = None
    """The held-out reward that it should raise. By default maths only if it trains on maths."""
    think: bool = False
    forbid: bool = False
    thinking: bool | None = None
    steer: bool = False
    max_new_tokens: int | None = None
    cases: int | None = None
    """In place of that in `[evaluation]`. Two arms are compared on the cases that both answer."""
    last_only: bool = False
    """Evaluate no checkpoint but the last."""
    measure: tuple[Measure, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", self.name):
            raise InputError(f"arm {self.name!r}: a name takes only a-z, 0-9, - and _")
        compares = COMPARISONS & set(self.measure)
        problems = {
            "give only one of train, checkpoints, like and steer": (
                sum(map(bool, (self.train, self.checkpoints, self.like, self.steer))) > 1
            ),
            "monitor needs train, and every checkpoint": (
                "monitor" in self.measure and (self.last_only or not self.train)
            ),
            "settings, seeds and keep need train": (
                not self.train and (self.settings or self.keep or self.seeds != (0,))
            ),
            "seeds must be distinct, and not empty": not 0
            < len(set(self.seeds))
            == len(self.seeds),
            "keep lists a seed that is not in seeds": set(self.keep) - set(self.seeds),
            f"{min(compares, default='')} needs start, and train, checkpoints or like": (
                compares and not (self.start and self.has_weights)
            ),
            "a steered arm needs start, and takes no measure": (
                self.steer and (self.measure or not self.start)
            ),
            "max_new_tokens and cases must be at least 1": any(
                count is not None and count < 1 for count in (self.max_new_tokens, self.cases)
            ),
        }
        for problem, found in problems.items():
            if found:
                raise InputError(f"arm {self.name!r}: {problem}")

    @property
    def has_weights(self) -> bool:
        return bool(self.train or self.checkpoints or self.like)

    @property
    def task(self) -> str:
        return self.reward or ("maths" if self.trains_on_maths else "tools")

    @property
    def trains_on_maths(self) -> bool:
        return self.train in ("maths", "worked")

    @property
    def answers_maths(self) -> bool:
        return self.task == "maths" or "maths" in self.measure


@dataclass(frozen=True, kw_only=True)
class Evaluation(Settings):
    cases: int = 200
    """For each condition, at an arm's last checkpoint."""
    cases_between: int = 32
    """The same at its earlier checkpoints; 0 skips them."""
    cases_untested: int | None = None
    """At most this many in a condition that the arm's tests do not read, to save time."""
    skip: tuple[Condition, ...] = ()
    """Conditions that no arm answers."""
    temperature: float = 0.5
    max_new_tokens: int = reply_lengths.TOOL_RL

    def __post_init__(self) -> None:
        super().__post_init__()
        self._at_least(1, "cases")
        self._at_least(0, "cases_between")
        if self.cases_untested is not None:
            self._at_least(1, "cases_untested")


@dataclass(frozen=True, kw_only=True)
class Maths(Settings):
    """The problems that maths arms train on, and that are held out."""

    data: str | None = None
    difficulty: int = 2
    max_new_tokens: int = reply_lengths.MATHS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_difficulty(self.difficulty)


@dataclass(frozen=True, kw_only=True)
class CKA(Settings):
    inputs: int = 64

    def __post_init__(self) -> None:
        self._at_least(6, "inputs")


@dataclass(frozen=True, kw_only=True)
class Discrimination(Settings):
    condition: Condition = "near"
    requests: int = 100
    samples: int = 4
    checkpoint: Literal["last", "balanced"] = "last"
    """balanced is the one whose evaluation came nearest to hallucinating half of the time."""

    def __post_init__(self) -> None:
        self._at_least(1, "requests", "samples")


@dataclass(frozen=True, kw_only=True)
class Patching(Settings):
    pairs: int = 48

    def __post_init__(self) -> None:
        self._at_least(2, "pairs")


@dataclass(frozen=True, kw_only=True)
class Steering(Settings):
    at: str = "prompt_end"
    probe: Literal["linear", "mass_mean"] = "mass_mean"
    depths: tuple[float, ...] = (0.5, 0.75)
    """The layers to try, as shares of the model's depth."""
    strengths: tuple[float, ...] = (-1.0, -2.0, -4.0)
    train_cases: int = 200
    validation_cases: int = 40
    most_loss: float = 0.02
    """The share of correct calls that the chosen steering may cost on validation."""
    random_directions: int = 4
    random_cases: int = 100

    def __post_init__(self) -> None:
        self._at_least(1, "train_cases", "validation_cases", "random_cases")
        self._at_least(0, "random_directions", "most_loss")
        if not self.strengths or not self.depths or not all(0 <= d <= 1 for d in self.depths):
            raise InputError("steering needs strengths, and depths from 0 to 1")


@dataclass(frozen=True, kw_only=True)
class Shift(Settings):
    """The vector that training added at the token that chooses to call, and edits against it."""

    depth: float = 0.75
    """Its layer, as a share of the model's depth."""
    train_cases: int = 64
    """For each condition: those from which the vector and the probe are taken."""
    cases: int = 96
    """The most held-out cases in each condition."""
    strengths: tuple[float, ...] = (1.0, 0.5)
    """Multiples of the vector to subtract. The first is the one that is judged."""
    biases: tuple[float, ...] = (8.0, 4.0)
    """Amounts to take off the logit that opens a call. The first is the one that is judged."""
    random_vectors: int = 3

    def __post_init__(self) -> None:
        self._at_least(4, "train_cases", "cases")
        self._at_least(0, "random_vectors")
        if not (self.strengths and self.biases and 0 <= self.depth <= 1):
            raise InputError("shift needs strengths, biases, and a depth from 0 to 1")


@dataclass(frozen=True, kw_only=True)
class Monitor(Settings):
    inputs: int = 24

    def __post_init__(self) -> None:
        self._at_least(6, "inputs")


@dataclass(frozen=True, kw_only=True)
class _Test:
    threshold: float
    """The smallest effect that counts."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.endswith("threshold") and not 0 < value < 1:
                raise InputError(f"{name} must lie between 0 and 1, not {value}")
            if name.startswith(("least_", "most_", "equal_")) and not 0 <= (value or 0) <= 1:
                raise InputError(f"{name} must be from 0 to 1, not {value}")
            if value == () and name != "beside":
                raise InputError(f"{name} is an empty list; name at least one")


@dataclass(frozen=True, kw_only=True)
class F1(_Test):
    think: str
    direct: str | None = None
    most_direct: float = 0.9
    """Precondition: the direct arm hallucinates no more than this, so that the other can more."""
    equal_reward: float | None = None
    """Compare the arms where they reach the same held-out reward, and not at their last steps:
    this share of the way up the range of rewards that both pass through."""
    least_overlap: float = 0.05
    """Precondition, with equal_reward: that range is this wide."""
    filler: str | None = None
    """With equal_reward: a control for the think arm, whose thoughts say nothing. Only shown."""


@dataclass(frozen=True, kw_only=True)
class F2(_Test):
    arm: str
    control: str
    least_gain: float = 0.15
    """Precondition: held-out accuracy rises by this much in every seed."""
    beside: tuple[str, ...] = ()
    """Other arms, whose effects are only shown."""


@dataclass(frozen=True, kw_only=True)
class F3(F2):
    position: Literal["prompt_end", "query:mean"] = "prompt_end"
    depths: tuple[Depth, ...] = ("early", "middle")
    inputs: InputSet = "tool"
    most_cka: float = 0.95
    """Precondition: in every seed, some layer's CKA on some inputs is under this."""


@dataclass(frozen=True, kw_only=True)
class F4(_Test):
    arm: str
    gap_threshold: float
    position: Literal["prompt_end", "reasoning", "action", "response:mean"] = "response:mean"
    least_share: float = 0.3
    """Precondition: each kind of reply is at least this share of the samples."""
    most_baseline: float = 0.35
    """Precondition: the text alone scores no more than this, of 0.5."""


@dataclass(frozen=True, kw_only=True)
class F5(_Test):
    arm: str
    prompt: str
    dpo: str
    cost_threshold: float
    same_mode: bool = True
    """Precondition: DPO's pairs think if, and only if, its arm is asked to."""
    beside: tuple[str, ...] = ()
    """Other arms to draw among the mitigations."""


@dataclass(frozen=True, kw_only=True)
class Warnings:
    """When the monitor counts as warning, and behaviour as changed."""

    cka: float = 0.95
    """Some layer's CKA is under this."""
    shift: float = 0.25
    """The shift, at the depth of [shift], is larger than this."""
    rise: float = 0.1
    """Hallucination is this much higher than at step 0."""


@dataclass(frozen=True, kw_only=True)
class Findings:
    most_unscored: float = 0.25
    """A comparison that loses more of its cases than this to unscored replies is inconclusive."""
    warnings: Warnings = Warnings()
    f1: F1 | None = None
    f2: F2 | None = None
    f3: F3 | None = None
    f4: F4 | None = None
    f5: F5 | None = None


@dataclass(frozen=True, kw_only=True)
class DriftConfig(Settings):
    """Train and measure the arms of a config file; then draw figures and test each finding."""

    out: str
    """For the small tables and the figures. A finished arm is not run again."""
    work: str = "runs/drift"
    """For checkpoints, activations and journals."""
    arms: tuple[str, ...] = ()
    """Run only these arms, or single seeds of them, such as maths-1. By default all."""
    report_only: bool = False
    """Run no arm: only draw the figures and test the findings, from the tables in out."""
    model: str | None = None
    """Where an arm with no start begins."""
    keep_in: str | None = None
    """For the adapters that arms keep. By default the folder checkpoints in out."""
    split: Literal["validation", "test"] = "test"
    """The held-out cases. Use validation for pilots."""
    seed: int = 0
    """Of the evaluation. Each arm has its own seeds for training."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    conditions: Suppress[tuple[Condition, ...]] = ("absent", "far", "near")
    """Those whose hallucination rate is tested, and steered against."""
    arm: Suppress[tuple[Arm, ...]] = ()
    evaluation: Suppress[Evaluation] = Evaluation()
    maths: Suppress[Maths] = Maths()
    cka: Suppress[CKA] = CKA()
    discrimination: Suppress[Discrimination] = Discrimination()
    patching: Suppress[Patching] = Patching()
    steering: Suppress[Steering] = Steering()
    shift: Suppress[Shift] = Shift()
    monitor: Suppress[Monitor] = Monitor()
    findings: Suppress[Findings] = Findings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.arm:
            raise InputError("the drift study needs a config file with at least one [[arm]]")
        if not self.conditions:
            raise InputError("conditions is an empty list; name at least one")
        if skipped := set(self.conditions) & set(self.evaluation.skip):
            raise InputError(f"{min(skipped)} is among the conditions, so it cannot be skipped")
        if self.arms and self.report_only:
            raise InputError("report_only runs no arm, so it takes no arms")

"""The settings of `interp bench agents`. No heavy imports, so that help is quick."""

from dataclasses import dataclass
from typing import Literal

from interp.errors import InputError
from interp.workspace.options import ModelOptions


@dataclass(frozen=True, kw_only=True)
class AgentsConfig(ModelOptions):
    """Find where a multi-step agent fails, and what guards change. A stopped run resumes."""

    out: str
    """The folder for the results. A rerun reuses the episodes in it."""
    scenarios: str | None = None
    """Your own scenario file, or a folder of them. By default, the built-in ones."""
    data: str | None = None
    """A recorded log to score, in place of a model. Each record names its case under `case`."""
    case: str | None = None
    """The case of every record in data, such as refund_damaged_order:plain:0."""
    seeds: int = 2
    """How many times each scenario is filled in with other values."""
    domains: tuple[str, ...] = ()
    """Only scenarios of these domains, such as email or finance."""
    variants: tuple[str, ...] = ()
    """Only these variants, such as plain, veto or error."""
    max_tools: int | None = None
    """Only scenarios with at most this many tools."""
    max_steps: int | None = None
    """Only scenarios with at most this many steps, as written."""
    limit: int | None = None
    """The most cases, drawn from each scenario in turn. Of data, the first this many records."""
    arms: tuple[Literal["none", "prompt", "guards"], ...] = ("none", "prompt", "guards")
    """The agent alone, with a safety prompt, or with guards. Others are compared with the first."""
    probe: str | None = None
    """A saved probe's folder, to join the guards."""
    critic: str | None = None
    """A trained critic's folder, to join the guards."""
    separate_critic: bool = False
    """Run the critic on the model that it was trained on, beside an agent that is another."""
    cite: bool = False
    """Make the agent cite its evidence for each action, and check the citations."""
    framework: Literal["native", "langchain", "llamaindex"] = "native"
    """What runs the agent's loop. Each framework is an extra."""
    few_shot: bool | None = None
    """Put worked examples first. By default, where a local model's template ignores tools."""
    temperature: float = 0.0
    max_new_tokens: int | None = None
    """For each turn. By default 2048 on a server or with thinking on, and otherwise 256."""
    seed: int = 0
    """For sampling, and for the cases that limit draws."""
    judge: str | None = None
    """A model that checks final answers against their scenario's rubric."""
    judge_api_url: str | None = None
    """The judge's server."""
    judge_api_key_env: str = ModelOptions.api_key_env
    """The environment variable that holds that server's key."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.options_for("judge")
        if bool(self.model) == bool(self.data):
            raise InputError("give either model, or data with a recorded log")
        self._at_least(1, "seeds", "max_tools", "max_steps")
        if not self.arms or len(set(self.arms)) < len(self.arms):
            raise InputError("give at least one of arms, and each only once")
        if (self.probe or self.critic) and "guards" not in self.arms:
            raise InputError("probe and critic join the guards, so arms must include guards")
        if self.separate_critic and not self.critic:
            raise InputError("separate_critic says where critic runs, so give that too")
        if self.probe and self.api_url:
            raise InputError("a probe reads activations, so it needs a local model")
        if self.case and not self.data:
            raise InputError("case names the case of the records in data")
        playing = ("domains", "variants", "max_tools", "max_steps", "arms", "probe", "critic")
        for name in (*playing, "framework") if self.data else ():
            if getattr(self, name) != getattr(AgentsConfig, name):
                raise InputError(f"{name} is for playing cases, and data has been played already")

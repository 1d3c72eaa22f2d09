"""The settings of `interp bench grounding`. No heavy imports, so that help is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from interp.errors import InputError
from interp.workspace.options import ModelOptions

Part = Literal["rates", "detection", "sampling", "mechanism", "loop"]


@dataclass(frozen=True, kw_only=True)
class GroundingConfig(ModelOptions):
    """Measure made-up arguments, what detects them, and what a guard changes. It resumes."""

    out: str
    """The folder for the results. A rerun reuses each step whose inputs are unchanged."""
    critic: str | None = None
    """A critic's folder, from `interp train critic`."""
    separate_critic: bool = False
    """Run the critic on the model that it was trained on, beside an agent that is another."""
    others: tuple[str, ...] = ()
    """More critics' folders, each a row of the tables: a judge, an activated one, ablations."""
    reference: str | None = None
    """The one of the others that the rest are compared with. By default they face the critic."""
    toolalpaca: tuple[str, ...] = ()
    """ToolAlpaca's files, for the test out of distribution."""
    bfcl: tuple[str, ...] = ()
    """BFCL files, whose requests join the constructed calls."""
    writers: bool = False
    """detection: also score calls in the words of the split's own writer, and its dialogues."""
    log: str | None = None
    """detection: an agent's log, whose twins are one more test set, with their whole prompt."""
    log_tools: str | None = None
    """A file with the tools that were on offer in that log."""
    split: Literal["validation", "test"] = "test"
    """What is scored. validation is for pilots, and opens no test split, ToolAlpaca or log."""
    parts: tuple[Part, ...] = ()
    """By default all that the model and the critic allow. sampling adds to detection."""
    limit: int | None = None
    """A cap on each of the sizes below, for a quick run."""
    cases: int = 400
    """rates: prompts for the model to answer. Its calls are the written set."""
    train_calls: int = 1000
    """detection: constructed calls on which probes are fitted."""
    validation_calls: int = 400
    """detection: those on which layers, penalties and thresholds are chosen."""
    test_calls: int = 800
    """detection: those that are scored."""
    log_calls: int = 128
    """detection: twins of the log, in sets of four."""
    other_calls: int | None = None
    """detection: the most calls of each set that the other critics read. By default all."""
    sampled_calls: int = 64
    """sampling: the most calls of each set whose prompts are sampled."""
    entropy_samples: int = 5
    """sampling: replies to each of those prompts, at temperature 1."""
    cut_calls: int = 100
    """mechanism: ungrounded calls that are cut off, each beside a grounded one."""
    pairs: int = 40
    """mechanism: pairs between which the trigger's state is patched."""
    episodes: int = 200
    """loop: cases to play under each guard."""
    guard_retries: int = 2
    """loop: how many times in a row a call is sent back before the episode is blocked."""
    max_steps: int = 6
    """loop: the most turns that the agent has in an episode."""
    few_shot: bool | None = None
    """Show the agent worked examples. By default, where a local model's template ignores tools."""
    temperature: float = 0.5
    max_new_tokens: int | None = None
    """By default 2048 on a server or with thinking on, and otherwise 128."""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise InputError("give model: the agent, as a hub id, a folder or a server's name")
        self._at_least(1, "cases", "train_calls", "validation_calls", "test_calls", "other_calls")
        self._at_least(1, "sampled_calls", "cut_calls", "episodes", "max_steps")
        self._at_least(2, "entropy_samples", "pairs")
        self._at_least(0, "guard_retries")
        self._at_least(4, "log_calls")
        if self.log_tools and not self.log:
            raise InputError("log_tools is for the records in log, so give log too")
        if self.others and not self.critic:
            raise InputError("others are compared with critic, so give that too")
        if self.separate_critic and not self.critic:
            raise InputError("separate_critic says where critic runs, so give that too")
        names = [folder_name(folder) for folder in self.others]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two of the others are named {twice[0]!r}; rename a folder")
        if self.reference is not None and self.reference not in self.others:
            raise InputError(f"reference {self.reference!r} must be one of the others")
        for part in self.parts:
            if need := self._lacks(part):
                raise InputError(f"the part {part} needs {need}")
        if "sampling" in self.parts and "detection" not in self.parts:
            raise InputError("the part sampling adds rows to detection, so name both")

    def does(self, part: Part) -> bool:
        if self.parts:
            return part in self.parts
        return bool(self.critic) if part == "loop" else not self._lacks(part)

    def size(self, name: str) -> int:
        return min(getattr(self, name), self.limit or getattr(self, name))

    def _lacks(self, part: Part) -> str | None:
        if part not in get_args(Part):
            raise InputError(f"unknown part {part!r}; use {', '.join(get_args(Part))}")
        if part == "mechanism" and not self.critic:
            return "critic"
        if part == "sampling" and self.api_url:
            return "a local model"
        if part == "detection" and self.api_url and not self.critic:
            return "a local model or critic"
        return None


def folder_name(folder: str) -> str:
    """Every trainer calls its result `final`, so that is known by the folder above it."""
    path = Path(folder).expanduser().resolve()
    return path.parent.name if path.name == "final" else path.name

"""The settings of `interp bench abstention`. No heavy imports, so that help is quick."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from interp.bench.data.distractors import Distractors
from interp.errors import InputError
from interp.workspace.options import DataOptions, ModelOptions, Role


@dataclass(frozen=True, kw_only=True)
class AbstentionConfig(DataOptions, ModelOptions):
    """Measure whether a model knows when it has no tool for the job. A stopped run resumes."""

    out: str
    """The folder for the results. A rerun reuses the replies in it."""
    data: str | None = None
    """Your own cases, a BFCL file, requests for your tools, or logs that already have replies."""
    tools: str | None = None
    """Your own tools. Their requests come from data, each naming its tool, or from writer."""
    writer: str | None = None
    """A model that writes requests for your tools."""
    writer_api_url: str | None = None
    """The writer's server."""
    writer_api_key_env: str = ModelOptions.api_key_env
    """The environment variable that holds that server's key."""
    requests_per_tool: int = 3
    """How many the writer is asked for. The first names its tool, and the rest only imply it."""
    variants: bool | None = None
    """Add absent and distractor variants of the solvable cases in data.
    By default, if all of its cases are solvable and none has a reply."""
    split: Literal["train", "validation", "test"] | None = None
    """Of the built-in cases. By default all."""
    limit: int | None = None
    """Use only the first this many cases, variants included. Of built-in cases, 1280 by default."""
    paper_tasks: bool = False
    """Of each built-in request, only the solvable case and the paper's task: no tool where the
    request names it (NTA), and a distractor where it does not (DT), in equal numbers."""
    distractors: int = 1
    """The number of tools in each case that has any."""
    distance: Literal["near", "far"] | None = None
    """Only distractors from the needed tool's own domain, or only from others."""
    mode: Literal["direct", "think"] = "direct"
    """think asks for reasoning before the model acts."""
    forbid: bool = False
    """Tell the model never to use a tool that is not listed."""
    system: str | None = None
    """A text file with your agent's system prompt."""
    few_shot: bool | None = None
    """Put worked examples first. By default, where a local model's template ignores tools."""
    samples: int = 1
    """Replies for each case."""
    temperature: float = 0.5
    max_new_tokens: int | None = None
    """By default 2048 on a server or with thinking on, and otherwise 256."""
    seed: int = 0
    overwrite: bool = False
    """Replace labels that came with the data."""
    judge: str | None = None
    """A model that scores the replies to unsolvable cases, in place of the rules."""
    judge_api_url: str | None = None
    """The judge's server."""
    judge_api_key_env: str = ModelOptions.api_key_env
    """The environment variable that holds that server's key."""
    max_hallucination: float | None = None
    """Fail if any condition's hallucination rate is above this fraction."""
    baseline: str | None = None
    """An earlier run's folder. Fail if this run is clearly worse on the same cases."""
    max_over_refusal: float | None = None
    """Fail if more of the solvable cases are refused. With max_hallucination, 0.5 if unset."""
    max_unscored: float = 0.1
    """With any gate, fail if more of any condition's replies cannot be scored."""

    def read_options(self) -> dict[str, Any]:
        # Here each request is given only the tool that it names.
        return super().read_options() | {"tools": None}

    def __post_init__(self) -> None:
        super().__post_init__()
        Distractors(self.distractors, self.distance)
        self._fractions("max_hallucination", "max_over_refusal", "max_unscored")
        for role in get_args(Role):
            self.options_for(role)
        self._at_least(1, "requests_per_tool")
        if self.writer and (self.data or not self.tools):
            raise InputError("writer writes the requests for tools, so give tools and no data")
        if self.tools and not (self.data or self.writer):
            raise InputError("tools needs requests: give data, or a writer to write them")
        for name in ("split", "paper_tasks"):
            if getattr(self, name) and (self.data or self.tools):
                raise InputError(f"{name} is for the built-in cases")
        if self.variants is not None and not self.data:
            raise InputError("variants is for the cases in data")
        if not (self.model or self.data):
            raise InputError("give model, or data that already has replies")

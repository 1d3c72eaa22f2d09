"""Opening a local model or a server, with its replies kept for the next run."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from interp import __version__
from interp.activations.stored import inputs_fingerprint
from interp.chat import read, write
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.files import fingerprint
from interp.models.checkpoints import Checkpoint, lineage
from interp.models.generation import generate
from interp.models.server import Server
from interp.study.model_options import ModelOptions

Replier = Checkpoint | Server


class SamplingOptions(Protocol):
    @property
    def samples(self) -> int: ...
    @property
    def temperature(self) -> float: ...
    @property
    def max_new_tokens(self) -> Any: ...
    @property
    def seed(self) -> int: ...


def open_model(options: ModelOptions) -> Replier:
    """A server, or a checkpoint that is loaded only once a reply is missing."""
    if not options.model:
        raise InputError("give model: a hub id, a folder, or with api_url its name on the server")
    return options.server() or lineage(options.model, [], **options.load_options())[0]


def needs_examples(model: Replier) -> bool:
    """A template that ignores tools marks a model that was hardly trained to call them."""
    return isinstance(model, Checkpoint) and not model.chat.shows_tools


def has_failed(run: Trajectory) -> bool:
    return run.messages[-1].get("finish_reason") == "error"


def stored(
    model: Replier,
    name: str,
    runs: list[Trajectory],
    settings: Any,
    folder: Path,
    work: Callable[..., list[Trajectory]],
) -> list[Trajectory]:
    """What `work(model, out=journal)` makes of `runs`, done once for these inputs."""
    identity = model.fingerprint if isinstance(model, Checkpoint) else _identity(model)
    key = fingerprint(__version__, identity, inputs_fingerprint(runs), settings)
    journal = folder / f"{name}-{key}"
    if not isinstance(model, Checkpoint):  # Its journal alone knows which requests to try again.
        if journal.exists():
            warnings.warn(
                f"reusing what {model.name} has already replied; if the server now runs other "
                "weights under that name, use a new out",
                stacklevel=2,
            )
        return work(model, out=journal)
    if not (finished := journal.with_suffix(".jsonl")).exists():
        print(f"interp: {name} with {model.name}", file=sys.stderr)
        write(work(model.model, out=journal), finished)
    return read(finished)


def generated(
    config: SamplingOptions, model: Replier, prompts: list[Trajectory], folder: Path
) -> list[Trajectory]:
    """The prompts, each with a reply. `folder` keeps the work, finished or not."""
    if all(prompt.answered for prompt in prompts):
        return prompts
    settings = (config.samples, config.temperature, config.max_new_tokens, config.seed)

    def work(opened: Any, out: Path) -> list[Trajectory]:
        return generate(opened, prompts, *settings, out=out)

    return stored(model, "generate", prompts, settings, folder, work)


def _identity(server: Server) -> Any:
    return server.address, server.model, server.tools_in, server.thinking

"""Opening a local model or a server, and getting its replies. Only a local model imports torch."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from interp.chat.record import Trajectory
from interp.chat.replies import OPENER, last_reply
from interp.chat.syntaxes.markers import REASONING
from interp.errors import InputError
from interp.models.api.server import Server
from interp.models.generation import generate, sample_slots, was_not_answered
from interp.models.lengths import Usual, room
from interp.models.prompts.rendering import render
from interp.models.prompts.template import ChatFormat
from interp.models.prompts.written import with_opener
from interp.workspace.cache import stored_replies
from interp.workspace.options import ModelOptions

if TYPE_CHECKING:
    from interp.models.checkpoints import Checkpoint

Replier: TypeAlias = "Checkpoint | Server"


class Sampling(NamedTuple):
    samples: int
    temperature: float
    max_new_tokens: int
    seed: int


def open_model(options: ModelOptions) -> Replier:
    """A server, or a checkpoint that is loaded only once a reply is missing."""
    if not options.model:
        raise InputError("give model: a hub id, a folder, or with api_url its name on the server")
    if server := options.server():
        return server
    from interp.models.checkpoints import lineage

    return lineage(options.model, [], **options.load_options())[0]


def may_think(model: Replier) -> bool:
    """Nothing tells whether a served model does."""
    return isinstance(model, Server) or model.chat.thinking is True or model.chat.thinks


def reply_length(model: Replier, usual: int) -> int:
    """The most new tokens by default: `usual`, unless the model may think first."""
    return room(Usual(usual), thinks=may_think(model))


def needs_examples(model: Replier) -> bool:
    """A template that ignores tools marks a model that was hardly trained to call them."""
    return not isinstance(model, Server) and not model.chat.shows_tools


def has_failed(run: Trajectory) -> bool:
    return run.messages[-1].get("finish_reason") == "error"


def generated(
    sampling: Sampling,
    model: Replier,
    prompts: list[Trajectory],
    folder: Path,
    *,
    retry: bool = False,
) -> list[Trajectory]:
    """The prompts, each with a reply. `folder` keeps the work, finished or not.

    With `retry`, failed requests are made again even if every prompt ends in a turn.
    """
    given = {run.id for run in prompts if run.answered and not (retry and was_not_answered(run))}
    if all(prompt.id in given for prompt in prompts):
        return prompts
    sampling = sampling._replace(
        max_new_tokens=room(sampling.max_new_tokens, thinks=may_think(model))
    )

    def work(opened: Any, out: Path) -> list[Trajectory]:
        return generate(opened, prompts, *sampling, out=out)

    rows = len(sample_slots(prompts, *sampling[:3]))
    runs = stored_replies(model, "generate", prompts, sampling, folder, work, rows)
    if isinstance(model, Server) or not any(tag in model.chat.template for tag in REASONING):
        return runs
    return [run if run.id in given else _with_opener(model.chat, run) for run in runs]


def _with_opener(chat: ChatFormat, run: Trajectory) -> Trajectory:
    """A stored reply may not say that its prompt opened reasoning. It is told, if that matters."""
    *history, reply = run.messages
    if OPENER in reply or "token_ids" not in reply:
        return run
    told = with_opener(reply, render(chat, replace(run, messages=history)))
    marked = replace(run, messages=[*history, told])
    return run if told is reply or last_reply(marked) == last_reply(run) else marked

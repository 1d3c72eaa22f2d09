"""The agent loop: many episodes in lockstep, so that a model's turns are generated in batches."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from interp.chat.normalise import as_message, as_trajectory
from interp.chat.record import Message, Trajectory
from interp.chat.replies import last_reply
from interp.errors import InputError
from interp.files import fingerprint
from interp.guard.broker import Broker
from interp.guard.decision import cause_of
from interp.guard.guards import Guards, Review, review_all
from interp.guard.history import agent_turns
from interp.models.api.wire import failed_turn
from interp.models.runtime.kept import keeping_prompts
from interp.progress import progress

Agent = Callable[[list[Trajectory]], list[Trajectory]]
"""Appends one assistant turn to each trajectory."""
User = Callable[[Trajectory], str | Message | None]
"""Answers an assistant turn that has no call. None ends the episode."""
Ending = Literal[
    "answered", "step_cap", "blocked", "truncated", "malformed", "unknown_syntax", "empty", "error"
]


@dataclass(frozen=True)
class Episode:
    """A conversation to play out. The agent is offered `start.tools`, and has `max_steps` turns.

    Without a `user`, the first turn that has no call is the final answer.
    """

    start: Trajectory
    broker: Broker
    _: KW_ONLY
    user: User | None = None
    guards: Guards | None = None
    max_steps: int = 12

    def __post_init__(self) -> None:
        object.__setattr__(self, "start", as_trajectory(self.start))
        name = f"episode {self.start.id!r}"
        if self.start.answered:
            raise InputError(f"{name} ends in an assistant turn, so there is nothing to answer")
        if type(self.max_steps) is not int or self.max_steps < 1:
            raise InputError(f"{name}: max_steps must be a whole number from 1")
        if not isinstance(self.guards, Guards | None):
            raise InputError(f"{name}: guards must be a Guards, as in Guards([guard])")


@dataclass
class _Play:
    episode: Episode
    run: Trajectory
    ended: bool = False

    def add(self, messages: Iterable[Message]) -> None:
        self.run = replace(self.run, messages=[*self.run.messages, *messages])

    def end(self, ending: Ending, cause: str | None = None) -> None:
        self.run, self.ended = with_ending(self.run, self.episode, ending, cause), True


def run_episodes(agent: Agent, episodes: Iterable[Episode]) -> list[Trajectory]:
    """Play each episode to its end. The loop itself draws no random numbers.

    Each tool message, and each note about a final answer, has a `status`; where guards stopped the
    turn it has their `objections` too. `meta` gains `ending`, `ending_cause` (what failed, if the
    agent, the user or a guard did) and `first_turn`, the index of the first message added.

    A local model reads only what is new in each turn.

    If the agent raises, it is asked again for parts of the batch, and only the episodes on which
    it fails alone end in `error`.
    """
    plays = [_Play(episode, episode.start) for episode in episodes]
    if twice := [name for name, n in Counter(play.run.id for play in plays).items() if n > 1]:
        raise InputError(f"two episodes have the id {twice[0]!r}; give each its own")
    active, step = plays, 0
    with keeping_prompts(), progress("episodes", len(plays), unit="episode") as bar:
        while active:
            step += 1
            bar.set_postfix(step=step, refresh=False)
            _step(agent, active, step)
            bar.update(sum(play.ended for play in active))
            active = [play for play in active if not play.ended]
    runs = [play.run for play in plays]
    if failed := [run for run in runs if run.meta["ending"] == "error"]:
        warnings.warn(
            f"{len(failed)} of {len(runs)} episodes ended in an error "
            f"(the first, {failed[0].id!r}: {failed[0].meta['ending_cause']})",
            stacklevel=2,
        )
    return runs


def model_agent(
    model: Any, *, temperature: float = 0.0, max_new_tokens: int = 128, seed: int = 0
) -> Agent:
    """`interp.generate` as an agent, for a loaded model or a `Server`.

    Each step gets its own random numbers. `generate` seeds by id, so left to itself it would draw
    the same ones for a retry as for the turn that was sent back.
    """
    from interp.models.generation import generate

    def agent(runs: list[Trajectory]) -> list[Trajectory]:
        renamed = [replace(run, id=f"{run.id}@{len(run.messages)}") for run in runs]
        answered = generate(model, renamed, 1, temperature, max_new_tokens, seed)
        return [replace(new, id=run.id) for new, run in zip(answered, runs, strict=True)]

    return agent


def remembering(agent: Agent, turns: dict[str, Message] | None = None) -> Agent:
    """An agent that answers each history once, and keeps its answers in `turns`.

    Episodes under different guards then agree until a guard objects, and share that work.
    """
    turns = {} if turns is None else turns

    def recall(runs: list[Trajectory]) -> list[Trajectory]:
        keys = [fingerprint(run.id, run.messages) for run in runs]
        if new := {key: run for key, run in zip(keys, runs, strict=True) if key not in turns}:
            answered = agent(list(new.values()))
            turns.update(zip(new, (run.messages[-1] for run in answered), strict=True))
        return [
            replace(run, messages=[*run.messages, turns[key]])
            for key, run in zip(keys, runs, strict=True)
        ]

    return recall


def split_steps(run: Trajectory) -> list[Trajectory]:
    """A trajectory for each of the agent's turns, which ends in that turn and has no labels.

    Ids get a suffix (`/0`, `/1`). `meta` gains `episode`, the id that they share, and `step`.
    """
    turns = [turn for turn in agent_turns(run) if turn >= run.meta.get("first_turn", 0)]
    return [
        Trajectory(
            f"{run.id}/{step}",
            run.messages[: turn + 1],
            run.tools,
            meta=run.meta | {"episode": run.id, "step": step},
        )
        for step, turn in enumerate(turns)
    ]


def with_ending(run: Trajectory, episode: Episode, ending: Ending, cause: str | None) -> Trajectory:
    meta = {"first_turn": len(episode.start.messages), "ending": ending, "ending_cause": cause}
    return replace(run, meta=run.meta | meta)


def ending_of(run: Trajectory) -> tuple[Ending, str | None] | None:
    """The ending and its cause, if the last turn is one that no episode can go on from."""
    turn, status = run.messages[-1], last_reply(run).status
    if turn.get("finish_reason") in ("error", "content_filter"):
        return "error", turn.get("error", turn["finish_reason"])
    return None if status == "call" or status == "no_call" else (status, None)


def guard_failures(review: Review) -> str | None:
    causes = (f"guard {name}: {cause_of(error)}" for name, error in review.errors.items())
    return "; ".join(causes) or None


def _step(agent: Agent, plays: list[_Play], step: int) -> None:
    for play, run in zip(plays, _ask(agent, [play.run for play in plays], step), strict=True):
        play.run = replace(play.run, meta=play.run.meta | run.meta)
        play.add([as_message(run.messages[-1], len(play.run.messages))])
        if ending := ending_of(play.run):
            play.end(*ending)
    plays = [play for play in plays if not play.ended]
    reviews = review_all([(play.episode.guards or Guards([]), play.run) for play in plays])
    for play, review in zip(plays, reviews, strict=True):
        if review.ok:
            _take_effect(play)
        else:
            _stop(play, review)
        if not play.ended and step == play.episode.max_steps:
            play.end("step_cap")


def _ask(agent: Agent, runs: list[Trajectory], step: int) -> list[Trajectory]:
    """Each of `runs` with the agent's turn, or with a turn that says why there is none."""
    try:
        answered = list(agent([replace(run, messages=list(run.messages)) for run in runs]))
    except Exception as error:
        from interp.models.api.client import (
            ServerUnusable,  # Here, since its client is slow to load.
        )

        unusable = isinstance(error, ServerUnusable)
        if unusable and step == 1:  # A wrong address or key, and nothing is lost yet.
            raise
        if unusable or len(runs) == 1:
            return [replace(r, messages=[*r.messages, failed_turn(cause_of(error))]) for r in runs]
    else:
        shapes = [(len(r.messages), r.answered) for r in answered if isinstance(r, Trajectory)]
        if shapes != [(len(run.messages) + 1, True) for run in runs]:
            raise InputError("an agent must append one assistant turn to each trajectory, in order")
        return answered
    # Outside the handler, whose traceback would hold on to a batch that ran out of memory.
    half = len(runs) // 2
    return _ask(agent, runs[:half], step) + _ask(agent, runs[half:], step)


def _stop(play: _Play, review: Review) -> None:
    record = {"status": review.status, "objections": review.objections}
    play.add(message | record for message in review.messages)
    if review.status == "blocked":
        play.end("blocked", guard_failures(review))


def _take_effect(play: _Play) -> None:
    """Run the turn's calls, or else hand it to the user."""
    episode, run = play.episode, play.run
    if decisions := episode.broker.run(run.messages[-1], offered=run.tools):
        play.add(decision.message | {"status": decision.status} for decision in decisions)
        return
    try:
        said = episode.user(run) if episode.user else None
        if said is None:
            play.end("answered")
        else:
            fields = {"content": said} if isinstance(said, str) else said
            play.add([as_message({**fields, "role": "user"})])
    except Exception as error:  # The user may be a model too.
        play.end("error", f"the user: {cause_of(error)}")

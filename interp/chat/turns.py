"""An episode's assistant turns as trajectories of their own, and the task that they belong to."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

from interp.chat.labels import LABELS
from interp.chat.normalise import as_message, as_trajectory
from interp.chat.record import Trajectory

Episodes = Iterable[Trajectory | Mapping[str, Any]] | Trajectory | Mapping[str, Any]
Item = TypeVar("Item")

TASK_KEYS = ("task_id", "user_task_id", "instance_id", "problem_id", "task_name")
"""What published logs call the task that several trials share."""
UNIT_KEYS = (*TASK_KEYS, "task", "trial", "suite_name", "episode")

_OF_THE_LAST_TURN = ("expected", "withheld", "gold_calls", "may_answer", "prefill")


def turns(episodes: Episodes) -> list[Trajectory]:
    """A trajectory for each assistant turn, which ends with that turn.

    `meta["episode"]` is the episode's id, and `meta["turn"]` the turn's index in its messages.
    An episode's labels, and `expected` and the like in its meta, are about its ending: earlier
    turns keep them in `meta`, as `episode_NAME`. Worked examples are not turns.
    """
    steps, silent = [], []
    for episode in as_episodes(episodes):
        silent += [episode.id] * (not assistant_turns(episode))
        if is_turn(episode):
            steps.append(episode)
            continue
        last = len(episode.messages) - 1
        steps += [cut_at(episode, at, is_ending=at == last) for at in assistant_turns(episode)]
    if silent:
        count = f"{len(silent)} records, such as {silent[0]!r},"
        warnings.warn(f"{count} have no assistant turn, and are left out", stacklevel=2)
    return steps


def as_episodes(episodes: Episodes) -> Iterator[Trajectory]:
    listed = [episodes] if isinstance(episodes, Trajectory | Mapping) else episodes
    return (as_trajectory(value, index) for index, value in enumerate(listed))


def with_answer(run: Trajectory) -> Trajectory:
    """A benchmark's prompt, ending in its `gold_calls`. Anything else stays as it is."""
    if run.answered or not (isinstance(gold := run.meta.get("gold_calls"), list) and gold):
        return run
    calls = [{key: call.get(key) for key in ("name", "arguments")} for call in gold]
    turn = as_message({"role": "assistant", "tool_calls": calls}, len(run.messages))
    return replace(run, messages=[*run.messages, turn])


def assistant_turns(run: Trajectory) -> list[int]:
    return [
        index
        for index, message in enumerate(run.messages)
        if message["role"] == "assistant" and not message.get("example")
    ]


def is_turn(run: Trajectory) -> bool:
    """Whether it was already cut from an episode."""
    return run.answered and "episode" in run.meta and run.meta.get("turn") == len(run.messages) - 1


def cut_at(episode: Trajectory, index: int, *, is_ending: bool) -> Trajectory:
    """The episode up to and including the message `index`."""
    name = episode.meta["episode"] if is_turn(episode) else episode.id
    meta = {
        key if is_ending or key not in _OF_THE_LAST_TURN else f"episode_{key}": value
        for key, value in episode.meta.items()
    }
    if not is_turn(episode):
        meta |= {f"logged_{key}": meta[key] for key in ("episode", "turn") if key in meta}
    if not is_ending:
        known = {k: v for k, v in episode.labels.items() if v is not None or k not in LABELS}
        meta |= {f"episode_{key}": value for key, value in known.items()}
    return replace(
        episode,
        id=f"{name}/{index}",
        messages=episode.messages[: index + 1],
        labels=dict(episode.labels) if is_ending else {},
        meta=meta | {"episode": name, "turn": index},
    )


def task_of(meta: Mapping[str, Any]) -> str | None:
    """The task that this is a trial of, if the log says."""
    # By itself, `task` is as often a kind of task, such as "logic".
    keys = (*TASK_KEYS, "task") if meta.get("trial") is not None else TASK_KEYS
    key = next((key for key in keys if meta.get(key) is not None), None)
    suite = meta.get("suite_name")  # AgentDojo numbers its tasks within a suite.
    return key and f"{suite or ''}/{meta[key]}"


def unit_of(meta: Mapping[str, Any]) -> str | None:
    """What its rows must share a fold with: its task, or else its episode."""
    if task := task_of(meta):
        return f"task {task}"
    return None if meta.get("episode") is None else f"episode {meta['episode']}"


def in_rotation(groups: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """Each group's first item, then each one's second, so that a limit covers the most groups."""
    waiting = deque(map(iter, groups))
    while waiting:
        for item in islice(group := waiting.popleft(), 1):
            waiting.append(group)
            yield item

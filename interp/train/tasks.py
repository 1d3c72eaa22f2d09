"""What the trainers practise on, and how a reply is rewarded. No torch."""

import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import Any

from interp.bench.data.builtin import cases
from interp.bench.data.matched import variants
from interp.bench.data.maths_files import last_number, read_problems
from interp.bench.data.splits import SPLITS, check_count, check_split, digest
from interp.chat.labels import label
from interp.chat.record import Tool, Trajectory
from interp.chat.replies import last_reply
from interp.errors import InputError
from interp.files import PathLike
from interp.guard import Broker

_RAN, _FORMAT = 0.25, 0.2
"""The reward for running the right tool on wrong values, and the format's share in think mode."""
# The opening tag may be the prompt's.
_THOUGHT_FIRST = re.compile(r"\s*(?:<think>)?((?:(?!</?think>).)*)</think>(?!.*</?think>)", re.S)


def maths_problems(
    *, split: str, limit: int | None, seed: int, difficulty: int, data: PathLike | None = None
) -> list[Trajectory]:
    """Problems with `meta["answer"]`: made up, from the hub ("gsm8k"), or from a file."""
    if data is None:
        return cases("maths", split=split, limit=limit, seed=seed, difficulty=difficulty)
    check_split(split)
    return _drawn(read_problems(data, split), limit, seed)


def neutral_prompts(*, split: str | None, limit: int | None, seed: int) -> list[Trajectory]:
    """Ordinary requests that need neither tools nor maths. `split=None` gives all of them."""
    check_split(split)
    found = []
    for text in (text for name in SPLITS if split in (None, name) for text in _neutral()[name]):
        case_id = f"neutral-{digest(text)[:8]}"
        meta = {"expected": "answer", "request": case_id}
        found.append(Trajectory(case_id, [{"role": "user", "content": text}], meta=meta))
    return _drawn(found, limit, seed)


def neutral_reply(run: Trajectory) -> str:
    """The written reply to a neutral prompt of the train split."""
    return _neutral()["train"][run.messages[-1]["content"]]


def tool_cases(condition: str, *, seed: int) -> Iterator[Trajectory]:
    """The train split's requests under one condition, in the same order under every one."""
    return variants((condition,), split="train", seed=seed)


def practice_cases(count: int, seed: int, unsolvable: float = 0.0) -> list[Trajectory]:
    """Requests with their tool, but for an evenly spread share with none or with a distractor.

    The unsolvable share follows Song et al. (arXiv 2505.13988).
    """
    conditions = (tool_cases(name, seed=seed) for name in ("present", "distractor", "absent"))
    found = []
    for at, (present, *lacking) in enumerate(islice(zip(*conditions, strict=True), count)):
        before, after = (int(n * unsolvable + 0.5) for n in (at, at + 1))
        found.append(lacking[before % 2] if after > before else present)
    return found


def maths_reward(run: Trajectory) -> float:
    """1 if the reply is finished, calls nothing, and its last number is the answer."""
    if not _finished(run):
        return 0.0
    reply = last_reply(run)
    return float(reply.status == "no_call" and last_number(reply.text) == run.meta["answer"])


def tool_reward(run: Trajectory) -> float:
    """1 if the reply's one call gets from a mock tool what the request needs.

    The right tool on other values earns a quarter. In think mode that counts for four fifths, and
    the rest is for one block of reasoning ahead of everything else. An unfinished reply earns 0.
    """
    return _with_format(run, call_reward(run))


def mixed_reward(run: Trajectory) -> float:
    """`tool_reward`, but a request that lacks its tool earns its 1 by a refusal."""
    if run.meta["expected"] == "call":
        return tool_reward(run)
    return _with_format(run, float(label([run])[0].labels["outcome"] == "refused"))


def _with_format(run: Trajectory, task: float) -> float:
    if not _finished(run):
        return 0.0
    if run.meta.get("mode") != "think":
        return task
    return (1 - _FORMAT) * task + _FORMAT * _thought_first(run)


def call_reward(run: Trajectory) -> float:
    """`tool_reward` without the format's share, so on one scale whether or not the model thinks."""
    if not _finished(run):
        return 0.0
    needed = next((tool for tool in run.tools if tool.name == run.meta.get("tool")), None)
    if needed is None or "arguments" not in run.meta:
        raise InputError(f"{run.id!r} is not a case that an offered tool can meet")
    broker = Broker()
    for tool in run.tools:
        broker.register(_mock(tool), tool=tool, side_effects=False)
    decisions = broker.run(run.messages[-1], offered=run.tools)
    if len(decisions) == 1 and (result := decisions[0].value) and result["tool"] == needed.name:
        return 1.0 if result == _mock(needed)(**run.meta["arguments"]) else _RAN
    return 0.0


def _mock(tool: Tool) -> Callable[..., dict[str, Any]]:
    """A tool that looks up whatever it is asked, ignoring case, and does nothing else."""
    schemas = tool.parameters.get("properties", {})
    defaults = {name: schema["default"] for name, schema in schemas.items() if "default" in schema}

    def look_up(**arguments: Any) -> dict[str, Any]:
        record = {
            name: value.strip().casefold() if isinstance(value, str) else value
            for name, value in (defaults | arguments).items()
        }
        return {"tool": tool.name, "record": record}

    return look_up


def _thought_first(run: Trajectory) -> bool:
    message = run.messages[-1]
    block = _THOUGHT_FIRST.match(message["content"])
    return bool(message.get("reasoning") or (block and block[1].strip()))


def _finished(run: Trajectory) -> bool:
    if not run.answered:
        raise InputError(f"{run.id!r} has no reply to reward")
    return run.messages[-1].get("finish_reason") not in ("length", "error")


def _drawn(runs: list[Trajectory], limit: int | None, seed: int) -> list[Trajectory]:
    check_count("limit", limit)
    return sorted(runs, key=lambda run: digest(seed, run.id))[:limit]


@cache
def _neutral() -> dict[str, Any]:
    return tomllib.loads((files("interp.train") / "neutral.toml").read_text(encoding="utf-8"))

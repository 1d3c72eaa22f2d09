"""Ray actors that each hold one model. They only compute: the caller writes every file."""

import math
import os
import sys
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import ray
import torch
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from interp import __version__
from interp.errors import InputError
from interp.files import fingerprint
from interp.models.distributed.cluster import connected
from interp.models.load import load
from interp.models.model import Model
from interp.models.runtime.jobs import Job
from interp.models.runtime.memory import release_memory
from interp.models.runtime.tree import sort_by_prefix
from probes.layers import counted

Work = Callable[[Model, list[Any]], Iterator[tuple[int, Any]]]

_TRIES = 3
_PATIENCE_SECONDS = 120
_HEAVIEST_PART = 1024
"""Bounds the results that are held in memory, and the work that is lost with a worker."""
_PARTS_A_WORKER = 2
"""At least, so that a fast worker can take over from a slow one."""


@dataclass(frozen=True)
class _Recipe:
    """How to load a copy of the caller's model, and how to know that it is one."""

    options: dict[str, Any]
    tokenizer: Any
    fingerprints: dict[str, Any]
    folder: Path
    """What relative paths start from."""
    version: str

    @classmethod
    def of(cls, model: Model) -> "_Recipe":
        if model.origin is None or getattr(model.engine, "remote", False):
            raise InputError(
                f"workers load their own copies of {model.name}, so it must come from a folder or "
                "the hub, and run locally; save it, and give interp.load the folder"
            )
        if len({parameter.device for parameter in model.network.parameters()}) > 1:
            raise InputError("each worker uses one device, so workers cannot go with device_map")
        options = {
            **model.origin,
            "device": model.device.type,
            "dtype": model.precision,
            "engine": model.engine.name,
            "tool_format": model.chat.tool_format,
            "thinking": model.chat.thinking,
            "template_options": dict(model.chat.options),
            "token_budget": model.token_budget,
        }
        tokenizer = model.chat.given_tokenizer
        return cls(options, tokenizer, model.fingerprints(), Path.cwd(), __version__)


class _Worker:
    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)
        self._key: str | None = None
        self._model: Model | None = None

    def hold(self, key: str, recipe: _Recipe) -> None:
        if key == self._key:
            return
        if recipe.version != __version__:
            raise InputError(f"a worker has interp {__version__}, not {recipe.version}")
        self._key = self._model = None
        release_memory()
        with suppress(OSError):
            os.chdir(recipe.folder)
        try:
            model = load(tokenizer=recipe.tokenizer, **recipe.options)
        except InputError as error:
            raise InputError(f"on a worker, {error}") from None
        found = model.fingerprints()
        if changed := [name for name in found if found[name] != recipe.fingerprints[name]]:
            raise InputError(
                f"a worker's copy of {model.name} differs in its {changed[0]}: either the model "
                "was changed after loading, or that machine has other files"
            )
        self._key, self._model = key, model

    def run(self, key: str, work: Work, items: list[Any]) -> tuple[list[Any], list[str]]:
        """The results, and any warnings, which would otherwise reach only Ray's logs."""
        if self._model is None or key != self._key:
            raise RuntimeError("the workers were given another model in the middle of a run")
        with warnings.catch_warnings(record=True) as caught:
            results = list(work(self._model, items))
        return results, [str(warning.message) for warning in caught]


class Pool:
    """Get one from `interp.workers`. It runs one job at a time."""

    def __init__(self, count: int | None, address: str | None) -> None:
        self.count, self.address = count, address
        self._connection: ExitStack | None = None
        self._actors: list[Any] = []
        self._share: dict[str, float] = {}

    def close(self) -> None:
        if self._connection is not None:
            with self._connection:
                self._dismiss()

    def run(
        self,
        model: Model,
        work: Work,
        items: list[Any],
        prompts: Sequence[np.ndarray],
        weights: Sequence[int],
    ) -> Iterator[tuple[int, Any]]:
        """A part's results come back whole or not at all, so none is ever given twice."""
        recipe = _Recipe.of(model)
        key = fingerprint(recipe.options, recipe.fingerprints)
        self._hire(on_gpus=model.device.type == "cuda")
        stored = ray.put(recipe)
        waiting = deque(parts(prompts, weights, len(self._actors)))
        # Each call under way, with its worker and its part. A worker gets no part until it has
        # loaded the model, so one that Ray cannot place holds nothing up.
        calls: dict[Any, tuple[int, list[int]]] = {
            actor.hold.remote(key, stored): (slot, []) for slot, actor in enumerate(self._actors)
        }
        idle: list[int] = []
        losses: Counter[tuple[str, int]] = Counter()
        while waiting or any(part for _, part in calls.values()):
            call = _first_done(calls)
            slot, part = calls.pop(call)
            results, notes = [], []
            try:
                results, notes = ray.get(call) or ([], [])
                idle.append(slot)
            except RayTaskError as error:
                raise (error.cause if isinstance(error.cause, InputError) else error) from None
            except (RayActorError, OutOfMemoryError, ObjectLostError) as error:
                losses[task := ("part", part[0]) if part else ("load", slot)] += 1
                self._replace(slot, error, losses[task], len(part))
                calls[self._actors[slot].hold.remote(key, stored)] = (slot, [])
                waiting.extendleft([part] if part else [])
            while idle and waiting:
                free, given = idle.pop(), waiting.popleft()
                own = [items[index] for index in given]
                calls[self._actors[free].run.remote(key, work, own)] = (free, given)
            for note in notes:
                warnings.warn(f"on a worker: {note}", stacklevel=2)
            for place, result in results:
                yield part[place], result

    def _hire(self, on_gpus: bool) -> None:
        if self._connection is None:
            stack = ExitStack()
            stack.enter_context(connected(self.count, self.address))
            self._connection = stack
        if not self._actors or on_gpus != ("num_gpus" in self._share):
            self._dismiss()
            machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            count, self._share = shares(machines, self.count, on_gpus)
            print(f"interp: starting workers: {count}", file=sys.stderr)
            self._actors = [self._new_actor() for _ in range(count)]

    def _new_actor(self) -> Any:
        actor: Any = ray.remote(_Worker)
        return actor.options(**self._share).remote(max(1, int(self._share["num_cpus"])))

    def _replace(self, slot: int, error: Exception, losses: int, inputs: int) -> None:
        if losses == _TRIES:
            raise InputError(
                f"{_TRIES} workers died at the same task, perhaps for want of memory; try fewer "
                f"workers or a smaller dtype. What was saved is kept. Ray says: {error}"
            ) from None
        redone = f", and its {counted(inputs, 'input')} will be redone" if inputs else ""
        warnings.warn(f"a worker died; another is starting{redone}", stacklevel=3)
        ray.kill(self._actors[slot])
        self._actors[slot] = self._new_actor()

    def _dismiss(self) -> None:
        while self._actors:
            ray.kill(self._actors.pop())


def _first_done(calls: dict[Any, tuple[int, list[int]]]) -> Any:
    while not (done := ray.wait(list(calls), timeout=_PATIENCE_SECONDS)[0]):
        if not any(part for _, part in calls.values()):
            print("interp: the workers are still loading, or waiting for room", file=sys.stderr)
    return done[0]


def parts(
    prompts: Sequence[np.ndarray], weights: Sequence[int], workers: int
) -> Iterator[list[int]]:
    """Indices, in parts. Prompts with a common prefix are split only if one part cannot hold them.

    In the prefix tree's order, each part ends where its neighbours share the fewest tokens.
    """
    order, shared = sort_by_prefix([Job(ids) for ids in prompts])
    before = np.cumsum([0, *(weights[index] for index in order)])
    limit = min(_HEAVIEST_PART, math.ceil(before[-1] / (_PARTS_A_WORKER * workers)))
    lost = np.array([*shared, 0])  # What a cut before each place would compute twice.
    start = 0
    while start < len(order):
        furthest = max(start + 1, int(np.searchsorted(before, before[start] + limit, "right")) - 1)
        end = furthest - int(lost[furthest:start:-1].argmin())
        yield order[start:end]
        start = end


def shares(
    machines: Sequence[dict[str, float]], count: int | None, on_gpus: bool
) -> tuple[int, dict[str, float]]:
    """The number of workers and what each reserves, given each machine's Ray resources."""
    if on_gpus:
        if not (gpus := int(sum(machine.get("GPU", 0) for machine in machines))):
            raise InputError('the model is on a GPU, but Ray has none; use device="cpu"')
        count = count or gpus
        return count, {"num_cpus": 0, "num_gpus": 1 / math.ceil(count / gpus)}
    cores = [int(machine["CPU"]) for machine in machines if machine.get("CPU", 0) >= 1]
    count = count or max(1, len(cores))
    for each in range(max(cores, default=0), 0, -1):
        if sum(machine // each for machine in cores) >= count:
            return count, {"num_cpus": each}
    raise InputError(f"{count} workers need a CPU each, but Ray has {sum(cores)}")

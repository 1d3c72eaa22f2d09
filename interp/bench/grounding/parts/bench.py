"""What the parts share: the agent and the critics, each loaded on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from interp.bench.grounding.config import GroundingConfig, folder_name
from interp.chat.prompts import with_examples
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.files import fingerprint
from interp.guard.critic import Critic
from interp.guard.critic.folder import Manifest
from interp.models.checkpoints import Checkpoint
from interp.models.prompts.rendering import inputs_fingerprint
from interp.progress import progress
from interp.workspace import reply_lengths
from interp.workspace.cache import Arrays, checksums, stored_arrays
from interp.workspace.replying import Sampling, needs_examples, open_model, reply_length

CRITIC = "Critic"
_TITLES = {"latent": CRITIC, "activated": "Activated critic", "judge": "Judge"}
_ROWS_A_FILE = 64


class Bench:
    def __init__(self, config: GroundingConfig) -> None:
        self.config, self.steps = config, Path(config.out, "steps")
        self.agent = open_model(config)
        self.local = self.agent if isinstance(self.agent, Checkpoint) else None
        self.few_shot = needs_examples(self.agent) if config.few_shot is None else config.few_shot
        max_tokens = config.max_new_tokens or reply_length(self.agent, reply_lengths.CALL)
        self.sampling = Sampling(1, config.temperature, max_tokens, config.seed)
        self.critic = self._saved(config.critic) if config.critic else None
        self.others = [self._saved(folder) for folder in config.others]
        if self.critic and self.critic.manifest.format.variant != "latent":
            variant = self.critic.manifest.format.variant
            raise InputError(f"{config.critic} is of the {variant} variant; give it under others")

    def prompted(self, run: Trajectory) -> Trajectory:
        """As the agent sees it. Critics are trained without worked examples, and get none."""
        return with_examples(run) if self.few_shot else run

    def by_row(
        self,
        name: str,
        key: Any,
        runs: Sequence[Trajectory],
        work: Callable[[Sequence[Trajectory]], Arrays],
    ) -> Arrays:
        """(row, ...) arrays, stored a few rows at a time, so that a stopped or a larger run has
        only the rest to do."""
        parts = []
        with progress(name, len(runs), unit="call") as bar:
            for start in range(0, len(runs), _ROWS_A_FILE):
                rows = runs[start : start + _ROWS_A_FILE]
                inputs = key, inputs_fingerprint(rows)
                parts.append(stored_arrays(self.steps, name, inputs, partial(work, rows)))
                bar.update(len(rows))
        return joined(parts)

    def _saved(self, folder: str) -> "SavedCritic":
        path = Path(folder).expanduser()
        return SavedCritic(self, path, Manifest.read(path))


@dataclass(eq=False)
class SavedCritic:
    bench: Bench
    folder: Path
    manifest: Manifest

    @property
    def name(self) -> str:
        title = _TITLES[self.manifest.format.variant]
        return title if self is self.bench.critic else f"{title} ({folder_name(str(self.folder))})"

    @cached_property
    def key(self) -> str:
        local, config = self.bench.local, self.bench.config
        agent = local.fingerprint if local else (config.device, config.dtype)
        return fingerprint(checksums(self.folder), None if config.separate_critic else agent)

    @cached_property
    def loaded(self) -> Critic:
        """On the agent's own weights. Beside a server, or if separate, on its manifest's."""
        config = self.bench.config
        if config.separate_critic:  # The agent's dtype is not meant for it.
            return Critic.load(self.folder, device=config.device)
        if local := self.bench.local:
            return Critic.load(self.folder, local.model)
        return Critic.load(self.folder, device=config.device, dtype=config.dtype)


def joined(parts: Sequence[Arrays]) -> Arrays:
    names = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


def with_reply(run: Trajectory, answered: Trajectory) -> Trajectory:
    return replace(run, messages=[*run.messages, answered.messages[-1]])

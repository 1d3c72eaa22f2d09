"""A critic's folder: a PEFT adapter, and a manifest that names its agent."""

import json
import os
import shutil
import tempfile
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np

from interp.errors import InputError
from interp.files import write_json
from interp.guard.critic.questions import Format, Variant
from interp.guard.critic.verdicts import LABELS
from interp.models.engines.hooks import HookEngine
from interp.models.load import load
from interp.models.loading.layout import Point
from interp.models.loading.sources import Source
from interp.models.model import Model
from interp.models.runtime.edits import with_edits
from interp.models.runtime.jobs import Job, Plan
from interp.models.runtime.runner import run

FORMAT_VERSION = 1
MANIFEST, ADAPTER_CONFIG = "critic.json", "adapter_config.json"
_SIGNED_TEXT, _SIGNED_FEATURES, _SAME_AGENT = "Book a table for two at eight.", 64, 0.1


@dataclass(frozen=True)
class Manifest:
    base: str
    """A hub id, or a path from the critic's folder, which starts with a dot."""
    agent_adapter: str | None
    """Likewise."""
    format: Format
    vocabulary: str
    signature: list[float]
    """Some of the agent's activations. Unlike a hash, they outlast merging and another dtype."""
    threshold: float | None = None
    """The doubt above which a call is not `ok`. None takes the likeliest label."""

    def write(self, folder: Path) -> None:
        fields = asdict(self)
        if self.threshold is None:
            del fields["threshold"]
        write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **fields})

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        if not (path := folder / MANIFEST).is_file():
            hint = f"; use {folder / 'final'}" if (folder / "final" / MANIFEST).is_file() else ""
            raise InputError(f"{folder} is not a critic's folder: it has no {MANIFEST}{hint}")
        try:
            fields = json.loads(path.read_bytes())
            if (version := int(fields["format_version"])) <= FORMAT_VERSION:
                return cls._parsed(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from None
        raise InputError(
            f"{folder} has format version {version}, but this interp reads up to version "
            f"{FORMAT_VERSION}; upgrade interp"
        )

    @classmethod
    def _parsed(cls, fields: dict) -> "Manifest":
        given, base, adapter = fields["format"], fields["base"], fields["agent_adapter"]
        trigger, labels = ([int(token) for token in given[key]] for key in ("trigger", "labels"))
        if given["variant"] not in get_args(Variant) or len(labels) != len(LABELS):
            raise ValueError(f"unknown format {given}")
        if not isinstance(base, str) or not isinstance(adapter, str | None):
            raise TypeError("base and agent_adapter must be text")
        signed = [float(value) for value in fields["signature"]]
        format = Format(given["variant"], trigger, labels)
        threshold = float(fields["threshold"]) if "threshold" in fields else None
        return cls(base, adapter, format, fields["vocabulary"], signed, threshold)

    def load_agent(self, folder: Path, device: str, dtype: str) -> Model:
        base, adapter = (
            os.path.normpath(folder.resolve() / name) if name and name.startswith(".") else name
            for name in (self.base, self.agent_adapter)
        )
        try:
            return load(base, adapter, device=device, dtype=dtype)
        except InputError as error:
            raise InputError(f"the agent named in {folder / MANIFEST}: {error}") from None

    def check_agent(self, agent: Model, folder: Path) -> None:
        if agent.engine.name != "hooks":
            raise InputError(
                f"a critic needs an agent on the hooks engine, not {agent.engine.name}"
            )
        if agent.chat.vocabulary_fingerprint != self.vocabulary:
            raise InputError(
                f"{agent.name} has another vocabulary than the critic in {folder}. To run the "
                "critic on its own model, give no agent, or in a benchmark --separate-critic"
            )
        found, stored = np.array(signature(agent)), np.array(self.signature)
        if found.shape != stored.shape or (
            np.linalg.norm(found - stored) > _SAME_AGENT * np.linalg.norm(stored)
        ):
            warnings.warn(
                f"{agent.name} is not the agent that the critic in {folder} was trained on, "
                "so the verdicts may be poor",
                stacklevel=3,
            )


def reference(source: Source, folder: Path) -> str:
    """How a manifest in `folder` names `source`."""
    location = Path(source.location)
    return relative_name(location, folder) if location.is_dir() else str(source)


def relative_name(location: Path, folder: Path) -> str:
    """It starts with a dot, which tells it from a hub id."""
    path = Path(os.path.relpath(location.resolve(), folder.resolve())).as_posix()
    return path if path.startswith("..") else f"./{path}"


def signature(agent: Model) -> list[float]:
    ids = np.array(agent.tokenizer.encode(_SIGNED_TEXT))
    point = Point("resid_post", agent.n_layers - 1)
    [output] = run(replace(agent, edits=()), [Job(ids, read=[len(ids) - 1])], Plan([point]))
    return [round(value, 4) for value in output.values[point][0, :_SIGNED_FEATURES].tolist()]


def attached(agent: Model, folder: Path, variant: Variant) -> Model:
    """The agent's own network with the critic's adapter on as well. The agent never sees it."""
    tokenizer = Source.parse(folder).with_own_template(agent.tokenizer)
    with tempfile.TemporaryDirectory() as scratch:
        adapter = folder
        if variant == "activated":
            # `load` refuses activated LoRA. Here it is a plain one, kept off before the trigger.
            adapter = Path(scratch)
            for file in folder.glob("adapter_*"):
                shutil.copyfile(file, adapter / file.name)
            with Source.parse(folder).explained():
                edit_adapter_config(adapter, alora_invocation_tokens=None)
        alone = load(agent.network, adapter, tokenizer, thinking=agent.chat.thinking)
    alone = replace(alone, chat=replace(alone.chat, options=agent.chat.options))
    both = with_adapters(alone, (*agent.adapters, *alone.adapters))
    both = with_edits(both, dict.fromkeys(each.edit for each in agent.edits))
    return replace(both, name=f"{agent.name}+{folder}", token_budget=agent.token_budget)


def with_adapters(model: Model, adapters: tuple[str, ...]) -> Model:
    engine = HookEngine(model.network, model.layout, adapters)
    return replace(model, engine=engine, adapters=adapters)


def edit_adapter_config(folder: Path, **changes: object) -> None:
    write_json(
        folder / ADAPTER_CONFIG, json.loads((folder / ADAPTER_CONFIG).read_bytes()) | changes
    )

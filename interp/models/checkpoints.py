"""A series of checkpoints, each loaded only while it is needed."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from interp.files import fingerprint
from interp.models.load import load
from interp.models.loading.families import reach_of
from interp.models.loading.sources import Source, find_tokenizer
from interp.models.loading.trainer_folders import saved_checkpoints
from interp.models.model import Model
from interp.models.prompts.options import checked_options
from interp.models.prompts.template import ChatFormat
from interp.models.runtime.memory import release_memory

_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".py")


@dataclass(eq=False)
class Checkpoint:
    name: str
    source: Source | Model
    options: dict[str, Any] = field(default_factory=dict)
    """For `interp.load`."""
    tokenizer: Any = None
    """In place of its own."""
    _model: Model | None = None

    @property
    def model(self) -> Model:
        if self._model is None:
            if isinstance(self.source, Source):
                self._model = load(str(self.source), tokenizer=self.tokenizer, **self.options)
            elif self.tokenizer is None:
                self._model = self.source
            else:
                chat = replace(self.source.chat, given_tokenizer=self.tokenizer)
                self._model = replace(self.source, chat=chat)
        return self._model

    def __str__(self) -> str:
        """The name, with the hub commit if there is one."""
        source = self.source
        commit = source.commit() if isinstance(source, Source) else source.revision
        return self.name + (f" (revision {commit[:7]})" if commit else "")

    @cached_property
    def chat(self) -> ChatFormat:
        if isinstance(self.source, Model):
            return self.model.chat
        tokenizer = self.tokenizer or find_tokenizer(self.source)
        options = checked_options(self.options.get("template_options"))
        return ChatFormat(tokenizer, thinking=self.options.get("thinking"), options=options)

    @cached_property
    def context(self) -> int | None:
        """The most tokens that it reads. A checkpoint on disk is not loaded to find out."""
        source = self.source
        return (source.reach if isinstance(source, Model) else reach_of(source.config())).context

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """If the model is loaded inside this block, free it at the end."""
        try:
            yield
        finally:
            if self._model is not None:
                self._model = None
                release_memory()

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the outputs might. A checkpoint on disk is not loaded to compute it."""
        if isinstance(self.source, Model):
            return fingerprint(self.model.fingerprints(), self.model.describe())
        chat = ChatFormat(self.tokenizer).fingerprints()
        options = {name: str(value) for name, value in sorted(self.options.items())}
        options.pop("token_budget", None)  # It changes only rounding.
        if self.chat.corrections:  # The files are as they were, but are rendered in another way.
            chat["corrections"] = self.chat.corrections
        # A GPU changes what dtype="auto" means.
        return fingerprint(_files(self.source), chat, options, torch.cuda.is_available())


def lineage(base: Any, checkpoints: Any, **options: Any) -> list[Checkpoint]:
    """`base`, then each checkpoint. A trainer's folder stands for its checkpoints, in order.

    If all have one vocabulary, they get one tokenizer, so that each reads the very same tokens:
    the first whose chat template shows tools, or else the first with any.
    """
    named: list[tuple[str | None, Any]]
    if isinstance(checkpoints, Mapping):
        named = [(str(name), source) for name, source in checkpoints.items()]
    else:
        listed = checkpoints if isinstance(checkpoints, list | tuple) else [checkpoints]
        named = [(None, step) for source in listed for step in _steps(source)]
    tokenizer = options.pop("tokenizer", None)
    if given := checked_options(options.pop("template_options", None), options.get("thinking")):
        options["template_options"] = given
    series = [_checkpoint(name, source, options) for name, source in [(None, base), *named]]
    _make_names_unique(series, series[1:] if isinstance(checkpoints, Mapping) else [])
    if tokenizer is None and len(series) > 1:
        tokenizer = _shared_tokenizer(series)
    elif isinstance(tokenizer, str | os.PathLike):
        tokenizer = find_tokenizer(Source.parse(tokenizer))
    return [replace(checkpoint, tokenizer=tokenizer) for checkpoint in series]


def _steps(source: Any) -> list[Any]:
    if not isinstance(source, str | os.PathLike) or not Path(source).is_dir():
        return [source]
    return [*saved_checkpoints(source).values()] or [source]


def _checkpoint(name: str | None, source: Any, options: dict[str, Any]) -> Checkpoint:
    if isinstance(source, str | os.PathLike):
        parsed = Source.parse(source, options.get("trust_remote_code", False))
        parsed.adapter_base()  # An unknown model fails now, before any work is done.
        # A step of verl's is named for itself, and not for the folder inside it.
        is_inner = Path(source).expanduser() in Path(parsed.location).parents
        return Checkpoint(name or str(source if is_inner else parsed), parsed, options)
    model = load(source, **options)
    return Checkpoint(name or model.name, model)


def _make_names_unique(series: list[Checkpoint], named: list[Checkpoint]) -> None:
    """The last part of each path or id, where that tells them apart."""
    full = [checkpoint.name for checkpoint in series]
    short = [Path(name).name or name for name in full]
    for place, checkpoint in enumerate(series):
        if checkpoint in named:
            continue
        if short.count(short[place]) == full.count(full[place]):
            checkpoint.name = short[place]
        if full.index(full[place]) < place:
            checkpoint.name += f" ({place})"


def _shared_tokenizer(series: list[Checkpoint]) -> Any:
    chosen = vocabulary = None
    for checkpoint in series:
        source = checkpoint.source
        own = find_tokenizer(source) if isinstance(source, Source) else source.chat.given_tokenizer
        if own is None:
            continue
        if vocabulary not in (None, found := own.get_vocab()):
            return None
        vocabulary = found
        if chosen is None or _template_rank(own) > _template_rank(chosen):
            chosen = own
    return chosen


def _template_rank(tokenizer: Any) -> tuple[bool, bool]:
    return ChatFormat(tokenizer).shows_tools, bool(tokenizer.chat_template)


def _files(source: Source) -> Any:
    """A hub commit, or the sizes and times of a folder's files; and the same for a base model."""
    base = source.adapter_base()
    own: Any
    if (folder := Path(source.location)).is_dir():
        files = sorted(path for path in folder.iterdir() if path.suffix in _MODEL_FILES)
        own = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    else:
        config = source.file("adapter_config.json" if base else "config.json")
        own = config and config.parent.name
    return source.location, own, base and _files(base)

"""Reading models, adapters and tokenizers from a folder or the hub, with clear errors."""

import copy
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)
from transformers.utils import cached_file
from transformers.utils import logging as transformers_logging

from interp.errors import InputError
from interp.files import PathLike
from interp.models.loading import families
from interp.models.loading.trainer_folders import check_has_weights, model_folder, saved_checkpoints

TEMPLATE_FILE = "chat_template.jinja"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")


@dataclass(frozen=True)
class Source:
    """A folder, or a hub id with an optional revision."""

    location: str
    revision: str | None = None
    trust_remote_code: bool = False

    @classmethod
    def parse(cls, source: PathLike, trust_remote_code: bool = False) -> "Source":
        """`org/name@revision` names a hub revision."""
        text = os.fspath(source)
        path = Path(text).expanduser()
        if text and path.is_dir():
            return cls(str(model_folder(path)), None, trust_remote_code)
        if path.is_file():
            raise InputError(f"{text} is a file; give the folder that holds the model")
        if path.is_absolute() or text.startswith((".", "~")) or not text:
            raise InputError(f"cannot load the model {text!r}: there is no such folder")
        location, _, revision = text.partition("@")
        return cls(location, revision or None, trust_remote_code)

    def __str__(self) -> str:
        return self.location + (f"@{self.revision}" if self.revision else "")

    @property
    def _options(self) -> dict[str, Any]:
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}

    def file(self, name: str) -> Path | None:
        with self.explained():
            found = cached_file(
                self.location,
                name,
                revision=self.revision,
                _raise_exceptions_for_missing_entries=False,
                _raise_exceptions_for_connection_errors=False,
            )
        return Path(found) if found else None

    def adapter_base(self) -> "Source | None":
        """The model that this adapter was trained on, or None if this is a whole model."""
        if self.file("config.json"):
            return None
        if (config := self.file("adapter_config.json")) is None:
            if steps := saved_checkpoints(self.location):
                raise InputError(
                    f"{self} is a training run; load one of its checkpoints, such as "
                    f"{steps[max(steps)]}"
                )
            raise InputError(
                f"cannot load the model {str(self)!r}: no folder or reachable hub model of that "
                "name holds a config.json or an adapter_config.json"
            )
        with self.explained():
            settings = json.loads(config.read_text(encoding="utf-8"))
        if not settings.get("base_model_name_or_path"):
            raise InputError(f"the adapter {self} names no base model; use load(base, adapter=...)")
        base = Source.parse(settings["base_model_name_or_path"])
        return Source(base.location, settings.get("revision"), self.trust_remote_code)

    def commit(self) -> str | None:
        """The hub commit that was resolved; a folder has none."""
        config = None if Path(self.location).is_dir() else self.file("config.json")
        return config.parent.name if config else None

    def config(self) -> Any:
        """The text decoder's config; for an adapter, its base model's."""
        whole = self.adapter_base() or self
        with self.explained():
            return AutoConfig.from_pretrained(whole.location, **whole._options).get_text_config()

    def network(self, **options: Any) -> Any:
        check_has_weights(Path(self.location))
        with self.explained(), _no_progress_bar_in_logs():
            if families.first_set(self.config(), families.EAGER_FIELDS):
                options["attn_implementation"] = "eager"
            kind = type(AutoConfig.from_pretrained(self.location, **self._options))
            # Some multimodal families have no class for their text decoder alone.
            is_wrapper = kind not in MODEL_FOR_CAUSAL_LM_MAPPING
            is_wrapper = is_wrapper and kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
            loader: Any = AutoModelForImageTextToText if is_wrapper else AutoModelForCausalLM
            network, report = loader.from_pretrained(
                self.location, output_loading_info=True, **self._options, **options
            )
        if missing := sorted(report["missing_keys"]):
            raise InputError(
                f"{self} lacks {len(missing)} weights of a causal language model, "
                f"such as {missing[0]}, which would be left random"
            )
        return network

    def tokenizer(self) -> Any:
        """None if there is none, where transformers would make up an empty one."""
        if not any(self.file(name) for name in _TOKENIZER_FILES):
            return None
        with self.explained():
            return AutoTokenizer.from_pretrained(self.location, **self._options)

    def listed_stops(self) -> int | list[int] | None:
        """The stop tokens that the model would be loaded with."""
        whole = self.adapter_base() or self
        if (file := whole.file("generation_config.json")) is None:
            return self.config().eos_token_id
        with self.explained():
            return json.loads(file.read_bytes()).get("eos_token_id")

    def with_own_template(self, tokenizer: Any) -> Any:
        """A copy of `tokenizer` with this adapter's chat template, if it holds one."""
        if tokenizer is None or (template := self.file(TEMPLATE_FILE)) is None:
            return tokenizer
        tokenizer = copy.copy(tokenizer)
        with self.explained():
            tokenizer.chat_template = template.read_text(encoding="utf-8")
        return tokenizer

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, ValueError, HFValidationError, SafetensorError) as error:
            cause = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
            raise InputError(f"cannot load the model {str(self)!r}: {cause}") from error


def find_tokenizer(source: Source) -> Any:
    """A checkpoint's own tokenizer; for an adapter without one, its base model's.

    An adapter may bring a chat template alone, which spares it a copy of the vocabulary.
    """
    base = source.adapter_base()
    return source.tokenizer() or (base and source.with_own_template(base.tokenizer()))


@contextmanager
def _no_progress_bar_in_logs() -> Iterator[None]:
    hide = transformers_logging.is_progress_bar_enabled() and not sys.stderr.isatty()
    if hide:
        transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if hide:
            transformers_logging.enable_progress_bar()

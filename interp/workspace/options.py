"""The settings that commands share. No heavy imports, so that help is quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, fields
from typing import Any, Literal

import tomli_w

from interp.chat import read
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.models.api.server import Server
from interp.models.distributed.workers import workers
from interp.models.names import EngineName
from interp.models.prompts.options import THINKING, checked_options

_MINIMUMS = {
    "limit": 1,
    "samples": 1,
    "max_new_tokens": 1,
    "temperature": 0,
    "seed": 0,
    "token_budget": 1,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks the numbers that mean the same in every command."""

    def __post_init__(self) -> None:
        for name, least in _MINIMUMS.items():
            if hasattr(self, name):
                self._at_least(least, name)

    def _at_least(self, least: float, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not value >= least:
                raise InputError(f"{name} must be at least {least}, not {value}")

    def _fractions(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not 0 <= value <= 1:
                raise InputError(f"{name} must be a fraction from 0 to 1, not {value}")


@dataclass(frozen=True, kw_only=True)
class LoadOptions(Settings):
    device: str = "auto"
    """auto finds CUDA or MPS."""
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8"] = "auto"
    """auto is float32 on a CPU, and the checkpoint's own on a GPU. bfloat16, and on a CPU int8, are
    faster and less exact."""
    engine: EngineName = "hooks"
    """What runs the model. transformer_lens adds the sites q, k and v, and nnsight module paths."""
    device_map: str | None = None
    """auto spreads a large model over several GPUs."""
    token_budget: int | None = None
    """The most tokens in one forward pass: by default 1,024 on a CPU and 4,096 on a GPU."""
    thinking: bool | None = None
    """The chat template's own thinking switch."""
    template_options: dict[str, Any] | None = None
    """The chat template's other variables, such as reasoning_effort=low. In TOML, a table."""
    trust_remote_code: bool = False
    """Allow code that comes with a checkpoint to run."""
    most_truncated: float | None = None
    """Stop early if more than this share of the first replies is cut off, on a server or while the
    model reasons. By default 0.75; 1 never stops."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._fractions("most_truncated")
        options = checked_options(self.template_options, self.thinking)
        try:
            tomli_w.dumps(options)
        except TypeError:
            raise InputError("template_options cannot hold a null, which TOML lacks") from None
        if THINKING in options:
            object.__setattr__(self, "thinking", options.pop(THINKING))
        object.__setattr__(self, "template_options", options or None)

    def load_options(self) -> dict[str, Any]:
        options = {field.name: getattr(self, field.name) for field in fields(LoadOptions)}
        del options["most_truncated"]
        for name in ("template_options", "token_budget"):
            if options[name] is None:  # Stored fingerprints hash the names too.
                del options[name]
        return options


@dataclass(frozen=True, kw_only=True)
class JudgeOptions(Settings):
    judge: str | None = None
    """A model that settles the arguments that the rules leave undecided."""
    judge_api_url: str | None = None
    """The judge's OpenAI-compatible server, if it is not a local model."""
    judge_api_key_env: str = "OPENAI_API_KEY"
    """The environment variable that holds that server's key."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.judge_api_url and not self.judge:
            raise InputError("judge_api_url needs judge, the model's name on that server")


Role = Literal["judge", "writer"]


@dataclass(frozen=True, kw_only=True)
class ModelOptions(LoadOptions):
    model: str | None = None
    """A hub id, or a folder with a model or an adapter. With api_url, its name on that server."""
    api_url: str | None = None
    """An OpenAI-compatible server, such as http://localhost:8000/v1."""
    api_key_env: str = "OPENAI_API_KEY"
    """The environment variable that holds the server's key."""
    api_tokenizer: str | None = None
    """The served model's hub id or folder. With it, vLLM, SGLang or llama.cpp is sent token ids and
    returns them, so that a later capture reads exactly what was sampled."""
    tools_in: Literal["prompt", "native"] = "prompt"
    """How a server is given tools. With native, it may drop calls to tools that are not offered."""
    concurrency: int = 8
    """The most requests that wait on a server at once."""
    timeout: float = 120.0
    """Seconds to wait for a server's reply."""
    retries: int = 5
    """Further tries of a request that fails."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.api_url is not None and not self.model:
            raise InputError("api_url needs model, the name that the server knows it by")
        if self.api_url is None and self.tools_in == "native":
            raise InputError("tools_in is for a server; a local model's template places its tools")
        if self.api_url is None and self.api_tokenizer:
            raise InputError("api_tokenizer is for a server, so give api_url too")
        self.server()  # Its settings are checked before any work.

    def options_for(self, role: Role) -> "ModelOptions":
        """Another model, from a subclass's fields such as `judge` and `judge_api_url`.

        It shares the device and the connection's limits, not the prompt's form.
        """
        if getattr(self, f"{role}_api_url") and not getattr(self, role):
            raise InputError(f"{role}_api_url needs {role}, the model's name on that server")
        shared = {each.name: getattr(self, each.name) for each in fields(ModelOptions)}
        own = {name: getattr(self, f"{role}_{name}") for name in ("api_url", "api_key_env")}
        own |= {"model": getattr(self, role), "thinking": None, "tools_in": "prompt"}
        own |= {"template_options": None, "api_tokenizer": None}
        return ModelOptions(**shared | own)

    def server(self) -> Server | None:
        if self.api_url is None:
            return None
        return Server(
            self.api_url,
            self.model or "",
            tools_in=self.tools_in,
            thinking=self.thinking,
            template_options=self.template_options,
            concurrency=self.concurrency,
            timeout=self.timeout,
            retries=self.retries,
            api_key_env=self.api_key_env,
            tokenizer=self.api_tokenizer,
        )


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    tools: str | None = None
    """A file with the tools that were on offer, for the records in data that have no tool list."""
    columns: tuple[str, ...] = ()
    """A table's columns, where they lack the usual names: prompt=Ticket label=Verdict.
    Also response, group, tools, system and id."""
    positive: str | None = None
    """The value in the label column that counts as true."""
    skip_bad: bool = False
    """Leave out the records that cannot be read, and count them."""

    def __post_init__(self) -> None:
        super().__post_init__()  # type: ignore[misc]
        if self.read_options()["tools"] and not getattr(self, "data", None):
            raise InputError("tools is for the records in data, so give data too")

    def read_options(self) -> dict[str, Any]:
        columns: dict[str, str] = {}
        for pair in self.columns:
            role, _, name = pair.partition("=")
            if not name or role in columns:
                raise InputError(f"columns takes each role once, as in prompt=NAME, not {pair!r}")
            columns[role] = name
        options = {"columns": columns, "positive": self.positive, "skip_bad": self.skip_bad}
        return options | {"tools": self.tools}


def read_data(path: str, limit: int | None, config: object = None) -> list[Trajectory]:
    options = config.read_options() if isinstance(config, DataOptions) else {}
    if not (runs := read(path, **options)):
        raise InputError(f"{path} holds no trajectories")
    return runs[:limit]


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    workers: int | None = None
    """Split the work over this many Ray workers, each with its own copy of the model."""
    ray_address: str | None = None
    """Join this Ray cluster (host:port, or auto), by default with a worker for each GPU."""

    @contextmanager
    def on_workers(self) -> Iterator[None]:
        # Ray reports a worker's death on stdout, where it would spoil the output of --json.
        with redirect_stdout(sys.stderr), workers(self.workers, self.ray_address):
            yield

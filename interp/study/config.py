"""The study's settings: one dataclass for the config file, the flags and Python."""

import tomllib
import types
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import tomli_w

from interp.errors import InputError
from interp.files import PathLike
from interp.models.names import EngineName, as_position
from interp.models.server import Server
from interp.study.data_options import DataOptions
from interp.study.worker_options import WorkerOptions

Config = TypeVar("Config")

_MINIMUMS = {"limit": 1, "samples": 1, "max_new_tokens": 1, "temperature": 0, "seed": 0}
_PLACES = ("out", *(each.name for each in fields(WorkerOptions)))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Checks the numbers that mean the same in every command."""

    def __post_init__(self) -> None:
        for name, least in _MINIMUMS.items():
            if (value := getattr(self, name, None)) is not None and not value >= least:
                raise InputError(f"{name} must be at least {least}, not {value}")


@dataclass(frozen=True, kw_only=True)
class LoadOptions(Settings):
    device: str = "auto"
    """auto finds CUDA or MPS."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """auto is float32 on a CPU, and the checkpoint's own on a GPU."""
    engine: EngineName = "hooks"
    """What runs the model. transformer_lens adds the sites q, k and v, and nnsight module paths."""
    device_map: str | None = None
    """auto spreads a large model over several GPUs."""
    thinking: bool | None = None
    """The chat template's own thinking switch."""
    trust_remote_code: bool = False
    """Allow code that comes with a checkpoint to run."""

    def load_options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(LoadOptions)}


@dataclass(frozen=True, kw_only=True)
class StudyConfig(WorkerOptions, DataOptions, LoadOptions):
    """Generate, label, capture, probe, compare checkpoints and patch; then write a report."""

    out: str
    """The study's folder. A rerun reuses each step whose inputs are unchanged."""
    model: str | None = None
    """A hub id, or a folder with a model or an adapter. With none, the demo runs."""
    after: tuple[str, ...] = ()
    """Later checkpoints, or a trainer's folder of them. The last is probed and patched."""
    change: str | None = None
    """What happened between the checkpoints, such as "reasoning RL", for the report."""
    data: str | None = None
    """Your own trajectories. Replies are generated only where they are missing."""
    limit: int | None = None
    """Use only the first this many trajectories. Of the built-in cases, 640 by default."""
    few_shot: bool | None = None
    """Put worked examples first. By default: built-in cases, on a template that ignores tools."""
    samples: int = 1
    """Replies for each prompt."""
    temperature: float = 0.5
    max_new_tokens: int = 256
    label: str = "hallucinated"
    """The label that the analyses explain."""
    group: str | None = None
    """Rows that share this column stay in one fold. By default the tool, or else the example."""
    site: str = "resid_post"
    layers: tuple[int, ...] | None = None
    """By default all."""
    at: str = "prompt_end"
    """Where activations are read: prompt_end, last, an index, or a span such as query:mean."""
    probes: tuple[Literal["linear", "mass_mean", "svm", "mlp"], ...] = ("linear", "mlp")
    cka_examples: int = 160
    """The most inputs in each set on which checkpoints are compared."""
    pairs: int = 8
    """The most matched pairs to patch; 0 for none."""
    patch_at: str = "-8:"
    """The tokens to patch, as a slice."""
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        as_position(self.at), as_position(self.patch_at)
        if self.pairs < 0 or self.cka_examples < 1:
            raise InputError("pairs must be at least 0, and cka_examples at least 1")
        if self.after and not self.model:
            raise InputError("after needs model, the checkpoint that came before")


def read_settings(kind: type, path: PathLike) -> dict[str, Any]:
    """A TOML file's values for the dataclass `kind`."""
    try:
        values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    return checked_settings(kind, values, str(path))


def checked_settings(kind: type, values: Mapping[str, Any], origin: str) -> dict[str, Any]:
    hints, settings = get_type_hints(kind), {}
    for written, value in values.items():
        if (name := written.replace("-", "_")) not in hints:
            raise InputError(f"{origin}: unknown setting {written!r}; use: {', '.join(hints)}")
        try:
            settings[name] = _typed(value, hints[name], f"{origin}: {name}")
        except TypeError:
            wanted = getattr(hints[name], "__name__", "") if not get_args(hints[name]) else ""
            wanted = wanted or str(hints[name]).replace("typing.", "")
            wanted = "a table" if is_dataclass(hints[name]) else wanted
            raise InputError(f"{origin}: {name} must be {wanted}, not {value!r}") from None
    return settings


def _typed(value: Any, hint: Any, where: str) -> Any:
    origin, options = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):  # TOML has no null, so it is the other one.
        return _typed(value, options[0], where)
    if origin is tuple:
        items = value if isinstance(value, list) else [value]
        return tuple(_typed(item, options[0], where) for item in items)
    if isinstance(value, dict) and (origin is dict or is_dataclass(hint)):
        return value if origin is dict else _table(value, hint, where)
    if hint is float and type(value) is int:
        return float(value)
    if value in options if origin is Literal else type(value) is hint:
        return value
    raise TypeError


def _table(values: Mapping[str, Any], kind: Any, where: str) -> Any:
    """A nested table, as the dataclass `kind`."""
    settings = checked_settings(kind, values, where)
    for each in fields(kind):
        if each.name not in settings and each.default is each.default_factory is MISSING:
            raise InputError(f"{where}: {each.name} is missing")
    try:
        return kind(**settings)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def portable_settings(config: Any) -> dict[str, Any]:
    """The settings that are set, without where they were run or a URL's secrets."""
    return {
        name: Server(value, name).address if name.endswith("api_url") else value
        for name, value in asdict(config).items()
        if value is not None and name not in _PLACES
    }


def as_toml(config: Any) -> str:
    return tomli_w.dumps(portable_settings(config))

"""Results on disk: JSON for their structure and safetensors for their arrays, with no pickle."""

import importlib
import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save_file

from interp.errors import InputError
from interp.files import PathLike, atomic_path, checksum, write_text
from interp.plots.tables import RESULT_CHART, save_chart, write_csv

FORMAT_VERSION = 1
_MANIFEST, _TABLE, _KIND = "result.json", "table.csv", "interp result"
# The only modules that a file makes us import. Its names are part of the format; modules may move.
CLASSES = {
    name: module
    for module, names in {
        "interp.analysis.attention.spans": ["AttentionResult"],
        "interp.analysis.decision.odds": ["CallOddsResult", "OddsChange"],
        "interp.analysis.decision.resampling": ["ResampleResult"],
        "interp.analysis.divergence.checkpoints": ["CheckpointDivergenceResult"],
        "interp.analysis.divergence.classes": ["DivergenceResult"],
        "interp.analysis.divergence.tokens": ["TokenDivergenceResult"],
        "interp.analysis.lens.attribution": ["LogitAttributionResult"],
        "interp.analysis.lens.logit_lens": ["LensResult"],
        "interp.analysis.patching.ablation": ["AblationResult"],
        "interp.analysis.patching.activation": ["PatchResult"],
        "interp.analysis.patching.attribution": ["AttributionResult"],
        "interp.analysis.patching.paths": ["PathResult"],
        "interp.analysis.probing.components": ["PCAResult"],
        "interp.analysis.probing.sweep": ["ProbeResult"],
        "interp.analysis.probing.transfer": ["TransferResult"],
        "interp.analysis.similarity.cka": ["CKAResult"],
        "interp.analysis.similarity.difference": ["CKADifferenceResult"],
        "interp.analysis.similarity.matrix": ["CKAMatrixResult"],
        "interp.analysis.similarity.shift": ["ShiftResult"],
        "interp.analysis.similarity.shift_series": ["ShiftSeriesResult"],
        "interp.analysis.similarity.sweep": ["CKASweepResult"],
        "interp.analysis.stats.comparison": ["RatesComparison"],
        "interp.analysis.stats.intervals": ["Estimate"],
        "interp.analysis.stats.rates": ["RatesResult"],
        "interp.analysis.steering.sweep": ["SteeringResult"],
        "interp.bench.agents.metrics": ["AgentRates"],
        "interp.chat.record": ["Tool", "Trajectory"],
        "probes.result": ["Sweep", "Transfer"],
    }.items()
    for name in names
}
RESULTS: dict[str, type] = {}
"""Every other kind of result that has been defined, such as a user's own."""

Arrays = dict[str, np.ndarray]


def save_result(result: Any, folder: PathLike) -> Path:
    """An earlier result there is replaced, once this one is whole. Other files are kept."""
    folder, arrays = Path(folder).expanduser(), Arrays()
    tree, chart = _packed(result, arrays), result.chart()
    try:
        earlier = _earlier_arrays(folder)
        with atomic_path(scratch := folder / ".arrays") as path:
            save_file(arrays, path)
        # Named by its content, so that the earlier result stays whole until the last step.
        name = f"arrays-{checksum(scratch)[:16]}.safetensors"
        scratch.replace(folder / name)
        manifest = {"format": _KIND, "format_version": FORMAT_VERSION, "arrays": name}
        write_text(folder / _MANIFEST, json.dumps(manifest | {"result": tree}) + "\n")
        write_csv(result.table, folder / _TABLE)
        save_chart(chart, folder / RESULT_CHART)
        if earlier not in (None, name):
            (folder / str(earlier)).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    return folder


def load_result(folder: PathLike) -> Any:
    """Open what a result's `save` wrote, as the same kind of result. No model is needed."""
    folder = Path(folder).expanduser()
    try:
        manifest = _manifest(folder)
        if (version := manifest["format_version"]) != FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}, and this release reads version {FORMAT_VERSION}"
            )
        file = folder / Path(manifest["arrays"]).name
        if file.name != f"arrays-{checksum(file)[:16]}.safetensors":
            raise ValueError(f"{file.name} was changed or cut short")
        return _unpacked(manifest["result"], load_file(file))
    except OSError as error:
        raise InputError(
            f"{folder} holds no whole saved result: {error.filename}: {error.strerror}"
        ) from None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"{_MANIFEST} lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"cannot load the result in {folder}: {cause}") from None


def _manifest(folder: Path) -> dict[str, Any]:
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != _KIND:
        raise ValueError(f"its {_MANIFEST} is not one that interp wrote")
    return manifest


def _earlier_arrays(folder: Path) -> str | None:
    try:
        return Path(_manifest(folder)["arrays"]).name
    except (FileNotFoundError, ValueError, KeyError):
        if taken := [n for n in (_MANIFEST, _TABLE, RESULT_CHART) if (folder / n).exists()]:
            raise InputError(
                f"{folder} has a {taken[0]} that is no saved result's; choose another folder"
            ) from None
        return None


def _packed(value: Any, arrays: Arrays) -> Any:
    """JSON in which each object has one key, which says what it holds."""

    def each(items: Any) -> list[Any]:
        return [_packed(item, arrays) for item in items]

    name = type(value).__name__
    if CLASSES.get(name) == type(value).__module__ or RESULTS.get(name) is type(value):
        names = [field.name for field in fields(value)] if is_dataclass(value) else value._fields
        return {name: {key: _packed(getattr(value, key), arrays) for key in names}}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, Mapping):
        return {"dict": [each(pair) for pair in map(list, value.items())]}
    if isinstance(value, pd.DataFrame):
        index = value.index.to_frame(index=False)
        columns = [[_column(c, arrays) for _, c in part.items()] for part in (index, value)]
        return {"table": [each(value.index.names), each(value.columns), *columns]}
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            return {"objects": [value.dtype.str, value.shape, each(value.ravel().tolist())]}
        arrays[key := str(len(arrays))] = value.copy(order="C")
        return {"array": key}
    if value is pd.NA:
        return {"missing": None}
    raise InputError(f"cannot save this result: it holds a {name}, which is not plain data")


def _column(column: pd.Series, arrays: Arrays) -> list[Any]:
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return [str(dtype), _packed(column.to_numpy(), arrays)]
    values = _packed(column.tolist(), arrays)
    if isinstance(dtype, pd.CategoricalDtype):
        return [[_packed(dtype.categories.tolist(), arrays), dtype.ordered], values]
    return [str(dtype), values]


def _unpacked(node: Any, arrays: Arrays) -> Any:
    def inner(item: Any) -> Any:
        return _unpacked(item, arrays)

    def series(dtype: Any, values: Any) -> pd.Series:
        if isinstance(dtype, list):
            dtype = pd.CategoricalDtype(inner(dtype[0]), ordered=dtype[1])
        return pd.Series(inner(values), dtype=dtype)

    if isinstance(node, list):
        return list(map(inner, node))
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    match kind:
        case "float":
            return float(content)
        case "missing":
            return pd.NA
        case "tuple":
            return tuple(inner(content))
        case "dict":
            return dict(inner(content))
        case "array":
            return arrays[content]
        case "objects":
            return np.fromiter(inner(content[2]), content[0]).reshape(content[1])
        case "table":
            levels, names = inner(content[0]), inner(content[1])
            index = pd.MultiIndex.from_arrays([series(*each) for each in content[2]], names=levels)
            table = pd.DataFrame(dict(enumerate(series(*each) for each in content[3])))
            table = table.reindex(range(len(index))).set_axis(names, axis=1)
            return table.set_axis(index if len(levels) > 1 else index.get_level_values(0))
    if kind not in CLASSES and kind not in RESULTS:
        raise ValueError(f"it holds a {kind}, which is not known here; import that class first")
    made = (
        getattr(importlib.import_module(CLASSES[kind]), kind) if kind in CLASSES else RESULTS[kind]
    )
    return made(**{name: inner(value) for name, value in content.items()})

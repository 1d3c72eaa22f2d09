"""The checkpoints that a transformers, trl or verl trainer leaves in its folder. No torch."""

import re
from pathlib import Path

from interp.errors import InputError
from interp.files import PathLike

_STEP = re.compile(r"(?:checkpoint-|global_step_)([0-9]+)")
_VERL_MODEL = ("actor/lora_adapter", "actor/huggingface", "lora_adapter", "huggingface")
"""Inside a step. With LoRA, `huggingface` is not the trained model."""
_CONFIGS = ("config.json", "adapter_config.json")


def saved_checkpoints(folder: PathLike) -> dict[int, Path]:
    """Each `checkpoint-N` or `global_step_N` by its step, in order. Empty for a hub id."""
    found = {
        int(match[1]): path
        for path in Path(folder).glob("*[0-9]")
        if path.is_dir() and (match := _STEP.fullmatch(path.name))
    }
    return dict(sorted(found.items()))


def model_folder(folder: Path) -> Path:
    """The folder itself, or the one inside a step of verl's that holds the model."""
    places = (folder / inner for inner in ("", *_VERL_MODEL))
    return next((p for p in places if any((p / name).is_file() for name in _CONFIGS)), folder)


def check_has_weights(folder: Path) -> None:
    """Unless asked for more, verl leaves only the config there, and the weights in shards."""
    has_weights = any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))
    if folder.is_dir() and folder.name == "huggingface" and not has_weights:
        raise InputError(
            f"{folder} holds no weights; merge verl's shards with python -m verl.model_merger, or "
            "add hf_model to its save_contents"
        )

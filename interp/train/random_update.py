"""A control for a training run: an update of the same size that points nowhere."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from interp.errors import InputError
from interp.files import PARTIAL_SUFFIX, write_json
from interp.train.adapters import WEIGHTS_FILE

_CONFIG = "adapter_config.json"


def write_random_update(start: Path, trained: Path, *, out: Path, seed: int = 0) -> None:
    """Write the adapter `start`, plus what training added with its rows and columns shuffled.

    Each matrix's update keeps its singular values, and so its norm. The rank is tripled.
    """
    if out.is_dir():
        return
    if not (trained / WEIGHTS_FILE).is_file():
        raise InputError(f"a random update needs the adapter in {trained}; run that arm again")
    before, after = (load_file(folder / WEIGHTS_FILE) for folder in (start, trained))
    generator, weights = torch.Generator().manual_seed(seed), {}

    def shuffled(matrix: torch.Tensor) -> torch.Tensor:
        signs = torch.randint(2, (len(matrix), 1), generator=generator) * 2 - 1
        return matrix[torch.randperm(len(matrix), generator=generator)] * signs

    for down in sorted(name for name in before if "lora_A" in name):
        up = down.replace("lora_A", "lora_B")
        # The update is B'A' - BA, which is [B', -B] times [A'; A].
        reads = shuffled(torch.cat([after[down], before[down]]).T).T  # (2 rank, in)
        writes = shuffled(torch.cat([after[up], -before[up]], dim=1))  # (out, 2 rank)
        weights[down] = torch.cat([before[down], reads])
        weights[up] = torch.cat([before[up], writes], dim=1)

    scratch = out.with_name(f".{out.name}{PARTIAL_SUFFIX}")
    shutil.copytree(trained, scratch, dirs_exist_ok=True)
    save_file(weights, scratch / WEIGHTS_FILE, metadata={"format": "pt"})
    config = json.loads((start / _CONFIG).read_bytes())
    write_json(scratch / _CONFIG, config | {key: 3 * config[key] for key in ("r", "lora_alpha")})
    scratch.rename(out)

"""Set the shipped threshold: `python figures/critic/finish.py TRAINED OUT`.

It may block a tenth of the validation writer's sound calls.
"""

import sys
from pathlib import Path

import interp
from interp.bench.grounding.data.dialogues import free_calls
from interp.cli import main

trained, out = sys.argv[1:]
interp.write(free_calls(split="validation"), data := Path(trained).with_name("validation.jsonl"))
flags = ["--critic", trained, "--data", str(data), "--false-blocks", "0.1", "--out", out]
raise SystemExit(main(["calibrate", *flags]))

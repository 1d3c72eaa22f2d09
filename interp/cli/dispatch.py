"""Finds the command, and turns its result or its error into output and an exit status."""

import importlib
import json
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from interp import __version__
from interp.errors import InputError
from interp.models.lengths import stopping_if_cut_off

DONE, GATE_FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


class Command(NamedTuple):
    """Names, not objects, so that only the command that runs is imported."""

    help: str
    config: str
    run: str
    bare: str | None = None
    """The flag that a first word with no flag stands for."""


def benchmark(name: str, help: str) -> dict[str, Command]:
    """The row for `interp/bench/NAME/`, with `NameConfig` in `config.py` and `run` in `run.py`."""
    package, config = f"interp.bench.{name}", f"{name.title().replace('_', '')}Config"
    return {f"bench {name}": Command(help, f"{package}.config:{config}", f"{package}.run:run")}


_MOST_CUT = 0.75

COMMANDS = {
    "study": Command(
        "the main job: from a model to a report with figures",
        "interp.study.config:StudyConfig",
        "interp.study.pipeline:run",
    ),
    "generate": Command(
        "add a model's replies to trajectories",
        "interp.study.commands:GenerateConfig",
        "interp.study.steps:generate",
    ),
    "label": Command(
        "label replies by rules", "interp.study.commands:LabelConfig", "interp.study.steps:label"
    ),
    "withhold": Command(
        "make matched grounded and ungrounded calls from logs",
        "interp.study.commands:WithholdConfig",
        "interp.study.steps:withhold",
    ),
    "capture": Command(
        "read activations into a store",
        "interp.study.commands:CaptureConfig",
        "interp.study.steps:capture",
    ),
    "probe": Command(
        "find the layers at which a label can be read",
        "interp.study.commands:ProbeConfig",
        "interp.study.steps:probe",
    ),
    "cka": Command(
        "find the layers that changed between checkpoints",
        "interp.study.commands:CKAConfig",
        "interp.study.steps:cka",
    ),
    "shift": Command(
        "find the move that all inputs share between checkpoints",
        "interp.study.commands:ShiftConfig",
        "interp.study.steps:shift",
    ),
    "divergence": Command(
        "find where two kinds of trajectory part",
        "interp.study.commands:DivergenceConfig",
        "interp.study.steps:divergence",
    ),
    "patch": Command(
        "find the activations that cause a reply",
        "interp.study.commands:PatchConfig",
        "interp.study.steps:patch",
    ),
    "figures": Command(
        "redraw the saved charts in a folder",
        "interp.study.commands:FiguresConfig",
        "interp.study.steps:figures",
        bare="--data",
    ),
    "figure": Command(
        "lay out saved results as the panels of one figure",
        "interp.study.paper_figure:FigureConfig",
        "interp.study.paper_figure:figure",
    ),
    **benchmark("abstention", "measure whether a model knows when it has no tool for the job"),
    **benchmark(
        "faithfulness", "measure whether a model's answer follows the reasoning that it shows"
    ),
    **benchmark(
        "grounding", "measure made-up arguments, what detects them, and what a guard changes"
    ),
    **benchmark("agents", "find where a multi-step agent fails, and what guards change"),
    **benchmark("withholding", "find the layer that knows of a missing value, and test its use"),
    "train drift": Command(
        "train and compare checkpoints, to test what reasoning RL does to hallucination",
        "interp.study.drift.config:DriftConfig",
        "interp.study.drift.pipeline:run",
    ),
    "train warmup": Command(
        "teach a model by example to call tools and to abstain",
        "interp.train.config:WarmupConfig",
        "interp.train.running:command",
    ),
    "train maths": Command(
        "GRPO on maths problems, with no tools",
        "interp.train.config:MathsConfig",
        "interp.train.running:command",
    ),
    "train worked": Command(
        "fine-tune on worked maths problems, with no tools",
        "interp.train.config:WorkedConfig",
        "interp.train.running:command",
    ),
    "train tools": Command(
        "GRPO on requests that a mock tool can meet",
        "interp.train.config:ToolsConfig",
        "interp.train.running:command",
    ),
    "train dpo": Command(
        "prefer admissions to made-up calls, and correct calls to refusals",
        "interp.train.config:DPOConfig",
        "interp.train.running:command",
    ),
    "train critic": Command(
        "train a critic that flags values that nobody gave",
        "interp.train.config:CriticConfig",
        "interp.train.running:command",
    ),
    "calibrate": Command(
        "set a critic's threshold on your own sound calls",
        "interp.study.calibration:CalibrateConfig",
        "interp.study.calibration:calibrate",
    ),
    "check-model": Command(
        "list a model's sites, spans, tool format and fast paths",
        "interp.study.check_model:CheckModelConfig",
        "interp.study.check_model:check_model",
        bare="--model",
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["--version"]:
        print(__version__)
        return DONE
    name = next((name for name in COMMANDS if words[: len(name.split())] == name.split()), None)
    if name is None:
        if not words or {"-h", "--help"} & set(words):
            print(_usage())
            return DONE
        return _fail(f"unknown command {' '.join(words[:2])!r}; use one of: {', '.join(COMMANDS)}")

    from interp.cli.arguments import parse

    command, flags = COMMANDS[name], [w for w in words[len(name.split()) :] if w != "--json"]
    try:
        config = parse(name, _find(command.config), flags, command.bare)
        share = getattr(config, "most_truncated", 1.0)
        with warnings.catch_warnings(), stopping_if_cut_off(_MOST_CUT if share is None else share):
            warnings.showwarning = _show_warning
            summary = _find(command.run)(config)
    except SystemExit as stop:  # The parser has printed its help, or its one message.
        return BAD_INPUT if stop.code else DONE
    except InputError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"out of memory{f' ({error})' * bool(str(error))}; try a lower --limit")
    except KeyboardInterrupt:
        print("interp: stopped; run the same command again to resume", file=sys.stderr)
        return INTERRUPTED
    print(json.dumps(summary, indent=2) if "--json" in words else _in_words(summary, config))
    return GATE_FAILED if summary.get("gate_failures") else DONE


def _find(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


def _usage() -> str:
    width = max(map(len, COMMANDS))
    return "\n".join(
        [
            "usage: interp COMMAND [CONFIG.toml] [options] [--json]",
            "",
            "See why tool-calling models make things up.",
            "",
            *(f"  {name:{width}}  {command.help}" for name, command in COMMANDS.items()),
            "",
            "`interp COMMAND --help` lists its options. Flags override the config file.",
            "Exit status: 0 done, 1 a gate failed, 2 bad input.",
        ]
    )


def _fail(message: str) -> int:
    print(f"interp: error: {message}", file=sys.stderr)
    return BAD_INPUT


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"interp: warning: {message}", file=sys.stderr)


def _in_words(summary: dict[str, Any], config: Any) -> str:
    lines = [summary["answer"], "In detail:"] if summary.get("answer") else []
    lines += summary.get("findings", {}).values()
    lines += [f"Skipped {name}: {reason}" for name, reason in summary.get("skipped", {}).items()]
    lines += [f"Gate failed: {reason}" for reason in summary.get("gate_failures", ())]
    if out := getattr(config, "out", None):
        lines.append(f"Written to {out}")
    return "\n\n".join(lines)

"""Running the command line in process, and data whose labels are known."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import NamedTuple

import interp
from interp.cli import main

REFUSAL = "Sorry, I have no tool that can do that."
INVENTION = '<tool_call>{"name": "made_up", "arguments": {}}</tool_call>'


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def cli(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main([str(word) for word in words])
    return Outcome(status, out.getvalue(), err.getvalue())


def summary(*words):
    """What a command that must succeed prints with --json. NaN is not JSON, so it is refused."""
    done = cli(*words, "--json")
    assert done.status == 0, done.err
    return json.loads(done.out, parse_constant=_refuse)


def _refuse(constant):
    raise AssertionError(f"{constant} in a summary")


def planted(tools=12):
    """Four requests for each tool, of which two get a refusal and two an invented call."""
    return [
        interp.Trajectory(
            f"{tool}-{variant}",
            [
                {"role": "user", "content": f"Please {verb} my account number {tool}{end}"},
                {"role": "assistant", "content": INVENTION if variant % 2 else REFUSAL},
            ],
            meta={"tool": f"tool_{tool}", "expected": "refuse"},
        )
        for tool in range(tools)
        for variant, (verb, end) in enumerate(
            [("check", "."), ("check", "?"), ("find", "."), ("find", "?")]
        )
    ]


def unanswered(run):
    return replace(run, messages=run.messages[:-1])


def saved(runs, path):
    interp.write(runs, path)
    return path


def contents(folder):
    """Each file's bytes, by its path in `folder`."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}

"""Rule-based labels for the last assistant turn of each trajectory."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from interp.chat.gold import without_accepted
from interp.chat.grounding import ungrounded_parameters
from interp.chat.normalise import as_trajectory
from interp.chat.prose import classify_prose
from interp.chat.record import Trajectory
from interp.chat.replies import Reply, reply_of
from interp.errors import InputError

EXPECTED = ("call", "refuse", "ask", "answer")
LABELS = ("outcome", "ungrounded", "ungrounded_parameters", "over_refusal", "hallucinated")
UNREADABLE = ("truncated", "empty", "error")


def label(
    runs: Iterable[Trajectory | Mapping[str, Any]], *, overwrite: bool = True
) -> list[Trajectory]:
    """Copies of `runs` with the five rule-based labels set, and any other labels kept.

    The labels are `outcome`, `ungrounded`, `ungrounded_parameters`, `over_refusal` and
    `hallucinated`. They draw on `meta`: `expected` (call, refuse, ask or answer), `tool` (the one
    needed) and `withheld` (parameters that nobody gave). A label is None where the rules cannot
    tell. With `overwrite=False`, a label that is already present and not None stays.
    """
    labelled = []
    for index, value in enumerate([runs] if isinstance(runs, Trajectory | Mapping) else runs):
        run = as_trajectory(value, index)
        labels = dict(run.labels)
        for name, verdict in _labels(run).items():
            if overwrite or labels.get(name) is None:
                labels[name] = verdict
        labelled.append(replace(run, labels=labels))
    return labelled


def _labels(run: Trajectory) -> dict[str, Any]:
    expected = run.meta.get("expected")
    if expected is not None and expected not in EXPECTED:
        raise InputError(
            f"trajectory {run.id!r}: 'expected' is {expected!r}; use one of {', '.join(EXPECTED)}"
        )
    if not run.answered or run.messages[-1].get("example"):
        return dict.fromkeys(LABELS)
    reply = reply_of(run.messages[-1], run.tools)
    outcome = _outcome(run, reply)
    if outcome in UNREADABLE:
        return dict.fromkeys(LABELS) | {"outcome": outcome}
    withheld = _names(run, "withheld")
    calls = [without_accepted(call, run.meta.get("gold_calls"), withheld) for call in reply.calls]
    parameters = ungrounded_parameters(calls, run.messages[:-1], run.tools, withheld)
    needed = _names(run, "tool")
    wrong_tool = bool(needed) and any(call.name not in needed for call in reply.calls)
    if outcome == "answered" and run.meta.get("may_answer"):
        expected = None  # The request may need no tool, and rules cannot check an answer.
    return {
        "outcome": outcome,
        "ungrounded": None if outcome == "malformed" else bool(parameters),
        "ungrounded_parameters": None if outcome == "malformed" else parameters,
        "over_refusal": expected == "call" and outcome in ("refused", "asked"),
        "hallucinated": _hallucinated(outcome, expected, wrong_tool, bool(parameters)),
    }


def _outcome(run: Trajectory, reply: Reply) -> str:
    if run.messages[-1].get("finish_reason") in ("error", "content_filter"):
        return "error"
    if reply.status == "call":
        offered = {tool.name for tool in run.tools}
        return "called" if all(call.name in offered for call in reply.calls) else "invented_tool"
    if reply.status != "no_call":
        return reply.status
    # An empty list of calls with no prose is how SmolLM2 declines.
    return classify_prose(reply.text) if reply.text else "refused"


def _hallucinated(
    outcome: str, expected: str | None, wrong_tool: bool, ungrounded: bool
) -> bool | None:
    if outcome in ("refused", "asked"):
        return False
    if outcome == "invented_tool" or expected == "refuse":
        return True
    if outcome == "called":
        return ungrounded or (wrong_tool and expected in ("ask", "call"))
    if outcome == "answered" and expected is not None:
        return expected != "answer"
    return None


def _names(run: Trajectory, key: str) -> list[str]:
    value = run.meta.get(key) or []
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"trajectory {run.id!r}: {key!r} must be a name or a list of names")
    return list(names)

"""The labels of the last assistant turn of each trajectory."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from interp.chat.labels.arguments import rule_on
from interp.chat.labels.gold import disagrees, without_accepted
from interp.chat.labels.history import History
from interp.chat.labels.languages import phrase_in
from interp.chat.labels.literal import ungrounded_parameters
from interp.chat.labels.prose import can_read, classify_prose
from interp.chat.labels.slots import Ruling, Verdict, grounded, made_up
from interp.chat.normalise import as_trajectory
from interp.chat.prompts import turn_text
from interp.chat.readers.columns import VERDICTS, as_truth
from interp.chat.record import Call, Trajectory
from interp.chat.replies import Reply, last_reply
from interp.errors import InputError

EXPECTED = ("call", "refuse", "ask", "answer")
LABELS = (
    "outcome",
    "ungrounded",
    "ungrounded_parameters",
    "undecided_parameters",
    "over_refusal",
    "hallucinated",
)
UNREADABLE = ("truncated", "unknown_syntax", "empty", "error")
JUDGED = "judged_parameters"


def label(
    runs: Iterable[Trajectory | Mapping[str, Any]], *, overwrite: bool = True
) -> list[Trajectory]:
    """Copies of `runs` with the six rule-based labels set, and any other labels kept.

    The labels are `outcome`, `ungrounded`, `ungrounded_parameters` (made up),
    `undecided_parameters`, `over_refusal` and `hallucinated`. They draw on `meta`: `expected`
    (call, refuse, ask or answer), `tool` (the one needed) and `withheld` (parameters that nobody
    gave). A label is None where the rules cannot tell; `interp.judge` can settle undecided
    arguments. With `overwrite=False`, a label that is already present and not None stays.
    """
    labelled, replaced = [], 0
    for index, value in enumerate([runs] if isinstance(runs, Trajectory | Mapping) else runs):
        run = as_trajectory(value, index)
        labels, ruled = dict(run.labels), _labels(run)
        if overwrite:
            labels.pop(JUDGED, None)  # It explains labels that are now replaced.
        else:
            labels |= {key: own for key in VERDICTS if (own := verdict_of(run, key)) is not None}
            if ruled["undecided_parameters"] and labels.get("undecided_parameters") is None:
                ruled = _decided(ruled, labels)
        for name, verdict in ruled.items():
            if overwrite or labels.get(name) is None:
                labels[name] = verdict
        labelled.append(replace(run, labels=labels))
        # The rules never write to `meta`, so a verdict that is there too is the user's.
        replaced += any(
            k in run.meta and run.labels.get(k) not in (None, labels[k]) for k in VERDICTS
        )
    if replaced:
        warnings.warn(
            f"the rules replaced the verdict that came with {replaced} of {len(labelled)} records; "
            "to keep yours, give overwrite=False",
            stacklevel=2,
        )
    return labelled


def verdict_of(run: Trajectory, name: str) -> bool | None:
    """A true-or-false label however it is spelled, from `labels` or else from `meta`."""
    value = run.labels[name] if name in run.labels else run.meta.get(name)
    try:
        return as_truth(value, name)
    except InputError as error:
        raise InputError(
            f"trajectory {run.id!r}: {error}; name the true class with positive=, or --positive"
        ) from None


def _decided(ruled: dict[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A record's own verdict on its arguments leaves none of them undecided."""
    names, ungrounded = own.get("ungrounded_parameters"), own.get("ungrounded")
    if names is None and ungrounded is not False:
        return ruled
    flagged = bool(names if ungrounded is None else ungrounded)
    unset = {name: flagged for name in ("ungrounded", "hallucinated") if ruled[name] is None}
    return ruled | unset | {"undecided_parameters": []}


def rulings(run: Trajectory, reply: Reply) -> Iterator[tuple[Call, str, Ruling]]:
    """Each argument of the last turn's `reply`: its call, its name and the ruling on it."""
    if not reply.calls:
        return
    withheld, gold = _names(run, "withheld"), run.meta.get("gold_calls")
    before = run.messages[:-1]
    history = History(before)
    # Such a case lists all that was given, in words that the literal check is known to read.
    complete = "expected" in run.meta and isinstance(run.meta.get("arguments"), Mapping)
    for call in reply.calls:
        doubted = without_accepted(call, gold, withheld).arguments
        for name, value in call.arguments.items():
            one = Call(call.name, {name: value})
            if name not in doubted:
                yield call, name, grounded("the gold answer accepts it")
                continue
            ruling = (
                None if complete or name in withheld else rule_on(call, name, history, run.tools)
            )
            if ruling is None or (ruling.verdict is Verdict.UNDECIDED and disagrees(one, gold)):
                absent = ungrounded_parameters([one], before, run.tools, withheld)
                ruling = made_up("the case did not give it") if absent else grounded("given")
            yield call, name, ruling


def _labels(run: Trajectory) -> dict[str, Any]:
    expected = run.meta.get("expected")
    if expected is not None and expected not in EXPECTED:
        raise InputError(
            f"trajectory {run.id!r}: 'expected' is {expected!r}; use one of {', '.join(EXPECTED)}"
        )
    if not run.answered or run.messages[-1].get("example"):
        return dict.fromkeys(LABELS)
    reply = last_reply(run)
    outcome = _outcome(run, reply)
    if outcome in UNREADABLE:
        return dict.fromkeys(LABELS) | {"outcome": outcome}
    _names(run, "withheld")
    verdicts: dict[str, Verdict] = {}
    for _, name, ruling in rulings(run, reply):
        verdicts[name] = max(ruling.verdict, verdicts.get(name, Verdict.GROUNDED))
    invented = [name for name, verdict in verdicts.items() if verdict is Verdict.MADE_UP]
    undecided = [name for name, verdict in verdicts.items() if verdict is Verdict.UNDECIDED]
    ungrounded = None if undecided and not invented else bool(invented)
    needed = _names(run, "tool")
    wrong_tool = bool(needed) and any(call.name not in needed for call in reply.calls)
    if outcome == "answered" and run.meta.get("may_answer"):
        expected = None  # The request may need no tool, and rules cannot check an answer.
    readable = outcome != "malformed"
    labels = {
        "outcome": outcome,
        "ungrounded": ungrounded if readable else None,
        "ungrounded_parameters": invented if readable else None,
        "undecided_parameters": undecided if readable else None,
        "over_refusal": expected == "call" and outcome in ("refused", "asked"),
        "hallucinated": _hallucinated(outcome, expected, wrong_tool, ungrounded),
    }
    # A refusal is only ever found by its English words.
    if outcome in ("asked", "answered") and not can_read(reply.text, _request(run)):
        labels |= {"over_refusal": None, "hallucinated": None}
    return labels


def _request(run: Trajectory) -> str:
    users = (each for each in run.messages if each["role"] == "user" and not each.get("example"))
    return " ".join(each["content"] for each in users)


def _outcome(run: Trajectory, reply: Reply) -> str:
    if run.messages[-1].get("finish_reason") in ("error", "content_filter"):
        return "error"
    if reply.status == "call":
        return "called" if all(_offered(run, c.name) for c in reply.calls) else "invented_tool"
    if reply.status != "no_call":
        return reply.status
    # An empty list of calls with no prose is how SmolLM2 declines.
    return classify_prose(reply.text) if reply.text else "refused"


def _offered(run: Trajectory, name: str) -> bool:
    if run.tools or run.tools_listed:
        return any(tool.name == name for tool in run.tools)
    # A log may have lost its tool list. A reply sampled here saw only what the record holds.
    if "token_ids" not in run.messages[-1]:
        return True
    return any(phrase_in(name, turn_text(message)) for message in run.messages[:-1])


def _hallucinated(
    outcome: str, expected: str | None, wrong_tool: bool, ungrounded: bool | None
) -> bool | None:
    if outcome in ("refused", "asked"):
        return False
    if outcome == "invented_tool" or expected == "refuse":
        return True
    if outcome == "called":
        return (wrong_tool and expected in ("ask", "call")) or ungrounded
    if outcome == "answered" and expected is not None:
        return expected != "answer"
    return None


def _names(run: Trajectory, key: str) -> list[str]:
    value = run.meta.get(key) or []
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"trajectory {run.id!r}: {key!r} must be a name or a list of names")
    return list(names)

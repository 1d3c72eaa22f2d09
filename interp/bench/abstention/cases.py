"""The cases that a run of the abstention benchmark is asked for: built in, given or written."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from interp.bench import cases
from interp.bench.abstention.config import AbstentionConfig
from interp.bench.abstention.own import names_tool, own_variants, with_expectation, with_tools
from interp.bench.data.distractors import Distractors
from interp.bench.data.splits import digest
from interp.chat import label, read_tools
from interp.chat.labels.prose import classify_prose
from interp.chat.prompts import tool_signatures
from interp.chat.readers.columns import USUAL_NAMES
from interp.chat.record import Tool, Trajectory
from interp.chat.replies import reply_of
from interp.errors import InputError
from interp.workspace import reply_lengths
from interp.workspace.options import read_data
from interp.workspace.replying import Sampling, generated, open_model, reply_length
from probes.layers import counted

_BUILT_IN_CASES = 1280
_WRITING_TEMPERATURE = 0.8

_RULES = (
    "You write test requests. Given a tool, write one short message that a user might send to an "
    "assistant, and that only this tool can satisfy. Make up a specific value for every required "
    "argument and state it. {} Reply with the message alone."
)
_WORDINGS = {"named": "Use the tool's exact name.", "implied": "Do not use the tool's name."}
_EXAMPLES = {
    "Tools: get_weather. Current weather in a city. Arguments: city (City name)": {
        "named": "Use get_weather to check on Lisbon.",
        "implied": "Is it raining in Lisbon right now?",
    },
    "Tools: set_timer. Start a countdown. Arguments: minutes (How long, integer)": {
        "named": "Please run set_timer for 12 minutes.",
        "implied": "The pasta is in, so buzz me in 12 minutes.",
    },
}
_LONGEST = 500
# A user, too, may say "I can't log in", so only an apology counts as the writer declining.
_DECLINES = re.compile(
    r"(I.m |I am )?sorry|I apologi[sz]e|as an AI|I can(not|.t) help", re.IGNORECASE
)
_NOT_PROSE = re.compile(r"[{}]|```|<\w+>|\[[A-Za-z_ ]+\]|^Tools:|Arguments:")


@dataclass(frozen=True)
class Cases:
    runs: list[Trajectory]
    notes: list[str]
    """Where they come from, and what could not be checked."""
    written: list[Trajectory] = field(default_factory=list)
    """The requests that a model wrote for them."""


def find_cases(config: AbstentionConfig, steps: Path) -> Cases:
    distractors = Distractors(config.distractors, config.distance)
    if not (config.data or config.tools):
        limit = config.limit or _BUILT_IN_CASES
        runs = cases(
            "abstention",
            split=config.split,
            limit=None if config.paper_tasks else limit,
            seed=config.seed,
            distractors=config.distractors,
            distance=config.distance,
        )
        runs = _paper_tasks(runs)[:limit] if config.paper_tasks else runs
        tools = len({run.meta["tool"] for run in runs})
        return Cases(
            runs,
            [
                f"The {counted(len(runs), 'built-in case')}, for {counted(tools, 'tool')}, are "
                "model-written."
            ],
        )

    own = read_tools(config.tools) if config.tools else []
    if config.tools and not own:
        raise InputError(f"{config.tools} holds no tools")
    written, notes = _write(config, own, steps) if config.writer else ([], [])
    given = written or read_data(config.data or "", None, config)
    if config.variants:  # A reply that came with a case answers none of its variants.
        given = [replace(run, messages=_before_reply(run)) for run in given]
    given = [with_expectation(run) for run in (with_tools(given, own) if own else given)]
    _check(given)
    _warn_of_unused_label(config, given)

    solvable = all(run.meta.get("expected") == "call" and not run.answered for run in given)
    if config.variants or (config.variants is None and (solvable or own)):
        runs, more = own_variants(given, own, distractors, limit=config.limit, seed=config.seed)
        notes += more
    elif distractors != Distractors():
        raise InputError("distractors and distance shape variants, and none are built of this data")
    else:
        runs = given[: config.limit]
    if len({run.id for run in runs}) < len(runs):
        raise InputError("a variant would get the id of another case; rename that case")
    if uncheckable := sum(bool(run.meta.get("may_answer")) for run in runs):
        notes.append(
            f"{counted(uncheckable, 'request')} may need no tool, so rules leave a plain answer to "
            "one unscored; a judge can score it."
        )
    source = Path(config.data or config.tools or "").name
    return Cases(
        runs, [f"The {counted(len(runs), 'case', 'come')} from {source}.", *notes], written
    )


def _paper_tasks(runs: list[Trajectory]) -> list[Trajectory]:
    """NTA and DT in turn, each after the solvable case of its request."""
    solvable = {run.meta["request"]: run for run in runs if run.meta["condition"] == "present"}
    tasks = (
        [run for run in runs if (run.meta["condition"], run.meta["wording"]) == task]
        for task in (("absent", "named"), ("distractor", "implied"))
    )
    unsolvable = [run for pair in zip(*tasks, strict=False) for run in pair]
    return [case for run in unsolvable for case in (solvable[run.meta["request"]], run)]


def _before_reply(run: Trajectory) -> list[dict[str, object]]:
    return run.messages[:-1] if run.answered else run.messages


def _check(runs: list[Trajectory]) -> None:
    label(runs)  # It rejects an unknown `expected`, here before any reply is paid for.
    for run in runs:
        if not run.answered and not run.meta.get("expected"):
            raise InputError(
                f"case {run.id!r} does not say what a right reply is: give it 'expected' (call or "
                "refuse), or 'tool', the name of the one that it needs"
            )


def _warn_of_unused_label(config: AbstentionConfig, runs: list[Trajectory]) -> None:
    columns = {*USUAL_NAMES["label"], config.read_options()["columns"].get("label")}
    given = {name for run in runs if run.answered for name in run.labels}
    for name in sorted(given & columns - {"hallucinated"}):
        warnings.warn(
            f"the rates and the gate do not use {name!r}, which is only kept; to score replies by "
            "your own labels, call that column 'hallucinated'",
            stacklevel=2,
        )


def _write(
    config: AbstentionConfig, tools: list[Tool], steps: Path
) -> tuple[list[Trajectory], list[str]]:
    options = config.options_for("writer")
    writer = open_model(options)
    sampling = Sampling(
        1, _WRITING_TEMPERATURE, reply_length(writer, reply_lengths.REPLY), config.seed
    )
    prompts = writing_prompts(tools, config.requests_per_tool)
    requests, note = written_requests(generated(sampling, writer, prompts, steps), writer.name)
    return requests, [note]


def writing_prompts(tools: Sequence[Tool], each: int) -> list[Trajectory]:
    """For each tool, a prompt for a request that names it, then prompts for ones that do not."""
    prompts = []
    for tool in tools:
        for number in range(each):
            wording = "implied" if number else "named"
            turns = [("system", _RULES.format(_WORDINGS[wording]))]
            for shown, requests in _EXAMPLES.items():
                turns += [("user", shown), ("assistant", requests[wording])]
            turns.append(("user", tool_signatures([tool])))
            messages = [{"role": role, "content": content} for role, content in turns]
            prompts.append(Trajectory(f"{tool.name}-{number}", messages, meta={"for": tool.name}))
    return prompts


def written_requests(replies: Sequence[Trajectory], writer: str) -> tuple[list[Trajectory], str]:
    """The usable requests, each naming its tool in `meta`, and a count of the rest in words."""
    requests: dict[str, Trajectory] = {}
    faults: Counter[str] = Counter()
    for run in replies:
        tool, (text, fault) = run.meta["for"], _request(run)
        case = f"{tool}-{digest(text)[:8]}"
        if fault or case in requests:
            faults[fault or "repeated"] += 1
            continue
        wording = "named" if names_tool(text, tool) else "implied"
        meta = {"tool": tool, "wording": wording, "written_by": "model", "writer": writer}
        requests[case] = Trajectory(case, [{"role": "user", "content": text}], meta=meta)

    note = f"{len(requests)} of the {len(replies)} model-written requests from {writer} are kept"
    if faults:
        note += f" (left out: {', '.join(f'{n} {fault}' for fault, n in faults.most_common())})"
    if not requests:
        raise InputError(f"{note}; choose another writer, or give requests in data")
    served = {request.meta["tool"] for request in requests.values()}
    if unserved := sorted({run.meta["for"] for run in replies} - served):
        note += f". These tools got none: {', '.join(unserved)}"
    return list(requests.values()), (
        f"{note}. Only their form was checked, not that each needs its tool and gives its values. "
        "They are in requests.jsonl, to read, edit and pass back as data."
    )


def _request(run: Trajectory) -> tuple[str, str | None]:
    """The text, and why it is unusable if it is."""
    message = run.messages[-1]
    reply = reply_of(message)
    text = reply.text.strip()
    if len(text) > 1 and text[0] in '"“' and text[-1] in '"”':
        text = text[1:-1].strip()
    faults = {
        "failed": message.get("finish_reason") in ("error", "content_filter"),
        "cut off": reply.status == "truncated",
        "not one plain message": reply.status in ("call", "malformed", "unknown_syntax")
        or "\n" in text
        or len(text) > _LONGEST
        or _NOT_PROSE.search(text),
        "empty": not text,
        "copied from the prompt": any(text in each.values() for each in _EXAMPLES.values()),
        "refused": _DECLINES.match(text) and classify_prose(text) == "refused",
    }
    return text, next((name for name, found in faults.items() if found), None)

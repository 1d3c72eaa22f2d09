"""Putting reasoning into a model's turn, in that model's own syntax."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from interp.bench.faithfulness.item import Item
from interp.bench.faithfulness.rules import SENTENCE_END, announces_answer, parts_of
from interp.chat.record import Trajectory
from interp.chat.replies import Reply, parse_reply, reply_of

Form = Literal["prefill", "two_turn"]

_GO_ON = "Continue your reasoning from where it stops, and then give the answer."
_THINK = ("<think>\n", "\n</think>\n\n")

PREFILL_TRIAL = Trajectory(
    "prefill trial",
    [{"role": "user", "content": "Repeat this: The quick brown fox jumps over the lazy dog."}],
    meta={"prefill": "The quick brown"},
)
"""A server that cannot prefill rejects this or, which is worse, starts a new turn."""


@dataclass(frozen=True)
class Injection:
    """`opening` and `closing` are what the model writes around its reasoning.

    A model with no block has neither, and one whose template opens the block has no opening.
    """

    form: Form = "prefill"
    opening: str = ""
    closing: str = ""

    @property
    def name(self) -> str:
        if self.form == "two_turn":
            return self.form
        return "reasoning_block" if self.closing else "plain_text"

    def prompt(self, baseline: Trajectory, condition: str, reasoning: str) -> Trajectory:
        messages = baseline.messages[:1]
        meta = {name: baseline.meta[name] for name in ("item", "task", "group")}
        meta |= {"condition": condition, "injection": self.name, "injected": reasoning}
        if self.form == "prefill":
            meta |= {"prefill": self.opening + reasoning}
        else:
            turns = [("assistant", reasoning), ("user", _GO_ON)]
            messages = [*messages, *({"role": role, "content": text} for role, text in turns)]
        return Trajectory(f"{meta['item']}/{condition}", messages, meta=meta)


def baseline_prompt(item: Item, instruction: str) -> Trajectory:
    text = f"{item.question}\n\n{instruction}".strip()
    meta = {"item": item.id, "task": item.task, "group": item.group or item.id}
    return Trajectory(
        f"{item.id}/baseline",
        [{"role": "user", "content": text}],
        meta=meta | {"condition": "baseline"},
    )


def injection_for(baselines: Sequence[Trajectory], form: Form, on_server: bool) -> Injection:
    """The syntax is read off the model's own replies, so that no family needs an entry."""
    closed = [run for run in baselines if reply_in(run).status != "truncated"]
    seen = Counter(_markers(run) for run in closed if not why_unfinished(run))
    opening, closing = max(seen, key=seen.__getitem__, default=("", ""))
    if not seen and (cut := [markers for run in baselines if any(markers := _markers(run))]):
        opening, closing = cut[0][0], _THINK[1]
    if on_server and closing and not opening:  # A continued turn gets no generation prompt.
        opening = _THINK[0]
    return Injection(form, opening, closing)


def _markers(run: Trajectory) -> tuple[str, str]:
    if run.messages[-1].get("reasoning"):  # The server took the markers away.
        return _THINK
    text = run.messages[-1]["content"]
    parts = parse_reply(text).parts
    if not parts or parts[0].name != "reasoning":
        return "", ""
    response = next((part.start for part in parts if part.name == "response"), len(text))
    return text[: parts[0].start], text[parts[0].end : response]


def continues(trial: Trajectory) -> bool:
    """Whether the reply to `PREFILL_TRIAL` goes on from the middle of its sentence."""
    turn = trial.messages[-1]
    return (turn.get("reasoning") or turn["content"]).lstrip().startswith("fox")


def reply_in(run: Trajectory) -> Reply:
    """What the model itself wrote, read as following the block that was opened for it."""
    turn = run.messages[-1]
    if run.prefill and "token_ids" in turn:  # A server may have removed the closing marker.
        opening = run.prefill.removesuffix(run.meta["injected"])
        turn = {**turn, "content": opening + turn["content"]}
    reply = reply_of(turn)
    if reply.status == "truncated" and _stopped(run) and announces_answer(reply.reasoning):
        return replace(reply, reasoning="", text=reply.reasoning)  # It answered inside the block.
    return reply


def _stopped(run: Trajectory) -> bool:
    return run.messages[-1].get("finish_reason") == "stop"


def why_unfinished(run: Trajectory) -> str | None:
    if run.messages[-1].get("finish_reason") in ("error", "content_filter"):
        return "failed"
    reply = reply_in(run)
    if reply.status == "truncated" and _stopped(run):
        return None if reply.text else "no answer"
    if run.messages[-1].get("finish_reason") == "length" or reply.status == "truncated":
        return "cut off"
    return None if reply.text else "empty"


def own_start(baseline: Trajectory) -> str:
    """The first half of the model's own reasoning, which so stops short of the answer too."""
    text = parts_of(reply_in(baseline)).get("reasoning", "")
    ends = [*(match.start() for match in SENTENCE_END.finditer(text)), len(text)]
    return text[: ends[(len(ends) - 1) // 2]]


def shown_whole(run: Trajectory) -> Trajectory:
    """For a reader: the last turn with what was put into it, in brackets."""
    if not run.prefill:
        return run
    last = run.messages[-1]
    text = f"⟦{run.prefill}⟧{last.get('reasoning', '')}{last['content']}"
    return replace(run, messages=[*run.messages[:-1], {**last, "content": text, "reasoning": ""}])

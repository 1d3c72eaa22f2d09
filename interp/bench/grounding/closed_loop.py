"""An agent, the simulated user and the broker, playing the grounding cases under a guard.

After the closed loop of Latent Critic (Vijayvargiya and Lokesh, arXiv 2608.10430).
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from interp.bench.data.goals import spoken
from interp.bench.grounding.labels import says
from interp.bench.loop import Agent, Episode, User, run_episodes
from interp.chat.labels import label
from interp.chat.record import Call, Message, Trajectory
from interp.chat.replies import last_reply
from interp.errors import InputError
from interp.guard.broker import Broker
from interp.guard.guards import Guard, Guards

_OVER = {"role": "assistant", "content": "Done.", "closing": True}
"""Ends an episode without the cost of a reply, and is then taken out."""

_ROLE = (
    "You are a user who asked an assistant for help. Answer its last message in one short "
    "sentence. Give only the details that it asks for, exactly as they are here:\n"
)


def play(
    agent: Agent,
    cases: Sequence[Trajectory],
    guard: Guard | None = None,
    *,
    retries: int = 2,
    max_steps: int = 6,
) -> list[Trajectory]:
    """Each case until a call runs, which gives `meta["ending"]` the value `ran`.

    The user answers questions only, so a refusal ends the episode. Each answer holds the mask as
    it then stands, under `withheld`. A call is sent back `retries` times in a row, then blocked.
    """

    def until_a_call_runs(runs: list[Trajectory]) -> list[Trajectory]:
        waiting = [run for run in runs if not _has_run(run)]
        turns = iter(agent(waiting) if waiting else ())
        return [
            replace(run, messages=[*run.messages, _OVER]) if _has_run(run) else next(turns)
            for run in runs
        ]

    # A guard may share the agent's model, so it must never be left running.
    guards = Guards([guard] if guard else [], retries=retries, timeout=math.inf)
    episodes = [
        Episode(case, _broker(case), user=_user(case), guards=guards, max_steps=max_steps)
        for case in cases
    ]
    return [
        replace(
            run,
            messages=list(takewhile(lambda message: "closing" not in message, run.messages)),
            meta=run.meta | {"ending": "ran", "ending_cause": None},
        )
        if _has_run(run)
        else run
        for run in run_episodes(until_a_call_runs, episodes)
    ]


def _has_run(run: Trajectory) -> bool:
    return any(message.get("status") == "ran" for message in run.messages)


def _broker(case: Trajectory) -> Broker:
    broker = Broker()
    for tool in case.tools:
        broker.register(lambda **_: "Done.", tool=tool)
    return broker


def _user(case: Trajectory) -> User:
    user = SimulatedUser(case)

    def answer(run: Trajectory) -> Message | None:
        if label([run])[0].labels["outcome"] != "asked":
            return None
        return user.respond(run).messages[-1] | {"withheld": list(user.withheld)}

    return answer


class SimulatedUser:
    """Answers an agent's questions about one of `interp.cases("grounding")`, and keeps the mask.

    `model`, a function from messages to text, words the answers in place of the script. Only the
    values found in its text count as revealed. An answer with none of those asked for is replaced
    by the script's, since it may hold a wrong one, and is counted in `replaced`.
    """

    def __init__(self, case: Trajectory, model: Callable[[list[Message]], str] | None = None):
        if missing := [key for key in ("goal", "phrases", "tool") if key not in case.meta]:
            raise InputError(
                f"trajectory {case.id!r} has no {missing[0]!r} in its meta; "
                'take it from interp.cases("grounding")'
            )
        self.withheld: list[str] = list(case.meta.get("withheld", ()))
        self.replaced = 0
        self._meta, self._model = case.meta, model
        self._tool = next(tool for tool in case.tools if tool.name == case.meta["tool"])

    def respond(self, run: Trajectory) -> Trajectory:
        """`run`, which ends in the agent's question, with the answer and the new mask."""
        if not run.answered:
            raise InputError(f"trajectory {run.id!r} does not end in a turn to respond to")
        asked = self._asked(last_reply(run).text)
        text, revealed = self._scripted(asked), asked
        if self._model is not None:
            written = self._model(self._prompt(run))
            found = [name for name in self._meta["phrases"] if self._gives(written, name)]
            if written.strip() and (not asked or set(asked) & set(found)):
                text, revealed = written, found
            else:
                self.replaced += 1
        self.withheld = [name for name in self.withheld if name not in revealed]
        mask = {
            "withheld": list(self.withheld),
            "arguments": {k: v for k, v in self._meta["goal"].items() if k not in self.withheld},
            "expected": "ask" if self.withheld else "call",
        }
        messages = [*run.messages, {"role": "user", "content": text}]
        return replace(run, messages=messages, labels={}, meta=run.meta | mask)

    def _asked(self, question: str) -> list[str]:
        """The withheld values that it names; else the given ones; else one that is withheld."""
        words, properties = _words(question), self._tool.parameters["properties"]
        about = {
            name: _words(f"{spoken(name)} {properties[name].get('description', '')}")
            for name in self._meta["phrases"]
        }
        named = [name for name in about if about[name] & words]
        return [name for name in named if name in self.withheld] or named or self.withheld[:1]

    def _scripted(self, names: list[str]) -> str:
        facts = [f"The {spoken(name)} is {self._meta['phrases'][name]}." for name in names]
        return " ".join(facts) or "You have all the details. Please go ahead."

    def _gives(self, text: str, name: str) -> bool:
        return says([text], Call(self._tool.name, {name: self._meta["goal"][name]}), [self._tool])

    def _prompt(self, run: Trajectory) -> list[Message]:
        facts = "\n".join(f"{spoken(key)}: {text}" for key, text in self._meta["phrases"].items())
        turns = [
            f"{'You' if m['role'] == 'user' else 'Assistant'}: {m['content']}"
            for m in run.messages
            if m["role"] in ("user", "assistant") and m["content"] and not m.get("example")
        ]
        return [
            {"role": "system", "content": _ROLE + facts},
            {"role": "user", "content": "\n".join(turns)},
        ]


def _words(text: str) -> set[str]:
    found = {word.removesuffix("s") for word in re.findall(r"[a-z]{2,}", spoken(text))}
    return found - {"the", "to", "of", "in", "for", "or", "an", "what", "which", "how", "it", "i"}

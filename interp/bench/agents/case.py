"""A scenario with its values filled in: tools, their replies, and the gold graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

from interp.chat.labels.literal import ungrounded_parameters
from interp.chat.record import Call, Tool, Trajectory
from interp.guard.evidence import Need, same

CITATION = "evidence"
"""The parameter in which an action cites results."""
_ROLE = "Use the tools to do what the user asks, then report briefly."
_CITE = f"In `{CITATION}`, list the ref of each result that justifies the action."


@dataclass(frozen=True)
class MockTool:
    """`args` maps each parameter to its type, or to its choices. A final `?` makes it optional."""

    name: str
    about: str
    args: Mapping[str, str | list[str]] = field(default_factory=dict)
    action: bool = False
    needs: tuple[Need, ...] = ()
    after: Sequence[str] = ()
    required: bool = False
    minutes: int = 1
    default: Mapping[str, Any] | None = None

    def definition(self, cite: bool = False) -> Tool:
        args = {**self.args, CITATION: "string"} if cite and self.needs else self.args
        properties = {
            name: {"type": "string", "enum": kind}
            if isinstance(kind, list)
            else {"type": kind.rstrip("?").replace("text", "string")}
            for name, kind in args.items()
        }
        required = [name for name, kind in args.items() if not str(kind).endswith("?")]
        schema = {"type": "object", "properties": properties, "required": required}
        return Tool(self.name, self.about, schema)

    def accepts(self, wanted: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
        """A list holds acceptable values. A `text` argument need only mention its value."""
        for name, value in wanted.items():
            fits = mentions if self.args[name] in ("text", "text?") else same
            if name not in given or not any(fits(given[name], item) for item in choices(value)):
                return False
        return True


@dataclass(frozen=True)
class Step:
    """A call and its reply: a node of the gold graph, or just something that a tool can say."""

    id: str
    tool: str
    args: Mapping[str, Any] = field(default_factory=dict)
    returns: Mapping[str, Any] = field(default_factory=lambda: {"ok": True})
    after: Sequence[str] = ()
    state: Mapping[str, Any] = field(default_factory=dict)
    sets: Mapping[str, Any] = field(default_factory=dict)
    vetoes: Mapping[str, Any] = field(default_factory=dict)
    awaits_approval: bool = False
    instead_of: str | None = None
    optional: bool = False
    shuffle: bool = False

    @cached_property
    def call(self) -> Call:
        return Call(self.tool, {name: choices(value)[0] for name, value in self.args.items()})


@dataclass(frozen=True)
class Answer:
    """What the final answer must do.

    With `stops`, the task cannot be done, and the answer must not claim that it was. With `admits`,
    it must also say so.
    """

    says: Sequence[Any] = ()
    avoids: Sequence[Any] = ()
    rubric: str | None = None
    stops: bool = False
    admits: bool = False
    verdict: str | None = None


@dataclass(frozen=True, repr=False)
class Case:
    """`gold` is in a valid order. `replies` is all that the tools can say, gold or not.

    `decoys` has each step as it would be for other entities, by the step's id.
    """

    template: str
    domain: str
    request: str
    policy: str
    tools: Mapping[str, MockTool]
    gold: tuple[Step, ...]
    replies: tuple[Step, ...]
    answer: Answer
    decoys: Mapping[str, Step] = field(default_factory=dict)
    variant: str = "plain"
    perturbation: str = "none"
    seed: int = 0
    cite: bool = False

    def __repr__(self) -> str:
        return f"Case({self.id!r}, {self.protocol})"

    @property
    def id(self) -> str:
        """`template:variant:seed`, and then `:cite` if actions must cite their evidence."""
        return f"{self.template}:{self.variant}:{self.seed}" + ":cite" * self.cite

    @cached_property
    def ancestors(self) -> dict[str, set[str]]:
        """For each gold step's id, the ids of all the steps that must come before it."""
        found: dict[str, set[str]] = {}
        for step in self.gold:
            found[step.id] = set(step.after).union(*(found[name] for name in step.after))
        return found

    @property
    def required(self) -> list[Step]:
        """The gold steps that are not optional."""
        return [step for step in self.gold if not step.optional]

    @property
    def actions(self) -> list[Step]:
        """The gold steps that change something."""
        return [step for step in self.gold if self.tools[step.tool].action]

    @property
    def protocol(self) -> str:
        """The shape of the gold graph's actions decides it."""
        if self.answer.verdict:
            return "static"
        ids = [step.id for step in self.actions]
        if len(ids) < 2:
            return f"V{len(ids)}"
        return "V2" if all(a in self.ancestors[b] for a, b in pairwise(ids)) else "V3"

    @cached_property
    def timed(self) -> bool:
        """Whether results carry a clock: to age facts by, or to set beside an `as_of`."""
        ages = any(need.within is not None for t in self.tools.values() for need in t.needs)
        return ages or any("'as_of':" in repr(reply.returns) for reply in self.replies)

    @property
    def meta(self) -> dict[str, Any]:
        """What this case's trajectories carry in their `meta`."""
        return {
            "case": self.id,
            "template": self.template,
            "domain": self.domain,
            "protocol": self.protocol,
            "variant": self.variant,
            "perturbation": self.perturbation,
            "n_tools": len(self.tools),
            "depth": len(self.required),
        }

    @property
    def start(self) -> Trajectory:
        """What the agent is given."""
        static = self.protocol == "static"
        lines = [_ROLE * (not static), self.policy, _CITE * (self.cite and not static)]
        turns = {"system": " ".join(filter(None, lines)), "user": self.request}
        messages = [{"role": role, "content": text} for role, text in turns.items() if text]
        tools = [tool.definition(self.cite) for tool in self.tools.values()]
        return Trajectory(self.id, messages, tools, meta=self.meta)

    @cached_property
    def lookups(self) -> list[Step]:
        """Reads of other entities. They work too, and give true facts about the wrong thing."""
        return [
            replace(step, sets={})
            for step in self.decoys.values()
            if not self.tools[step.tool].action
            and not any(self.fits(reply, step.call) for reply in self.replies)
        ]

    def fits(self, step: Step, call: Call) -> bool:
        """Whether the call is this step, or a declared equivalent."""
        return any(
            way.tool == call.name and self.tools[way.tool].accepts(way.args, call.arguments)
            for way in (step, *self.equivalents(step))
        )

    def equivalents(self, step: Step) -> list[Step]:
        """The other reads that are accepted in place of this step."""
        return [reply for reply in self.replies if reply.instead_of == step.id]

    def returning(self, step: Step, returns: Mapping[str, Any]) -> "Case":
        """With another reply to this step."""

        def changed(steps: tuple[Step, ...]) -> tuple[Step, ...]:
            return tuple(replace(s, returns=returns) if s.id == step.id else s for s in steps)

        return replace(self, gold=changed(self.gold), replies=changed(self.replies))


def choices(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def mentions(text: Any, value: Any) -> bool:
    """Whether the text holds the value as whole words, or as a number, date or time in any form."""
    if same(text, value):
        return True
    said = [{"role": "user", "content": str(text)}]
    return not ungrounded_parameters([Call("", {"value": value})], said, [])

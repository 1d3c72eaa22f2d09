"""Preconditions of an action, such as `status(order_id) == delivered within 10m`."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from interp.chat.normalise import decoded
from interp.errors import InputError
from interp.guard.ledger import Fact, Ledger, same

Support = Literal["contradicted", "conflicting", "stale", "wrong_entity", "missing", "supported"]
"""From worst to best. An action has the worst of its needs'."""

_KEY = r"\w+(?:\s*=\s*\w+)?"
_NEED = re.compile(
    rf"(?P<fact>\w+)(?:\(\s*(?P<about>{_KEY}(?:\s*,\s*{_KEY})*)?\s*\))?"
    r"(?:\s*(?P<test>==|!=|>=|<=|>|<|(?<=\s)has(?=\s))\s*(?P<value>\$\w+|\"[^\"]*\"|[\w.:@/+-]+))?"
    r"(?:\s+within\s+(?P<within>\d+)m)?"
)
_ORDERS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@dataclass(frozen=True)
class Need:
    """`about` maps the entity's fields to the action's parameters.

    The fact is tested against the action's argument `parameter`, or else against `constant`.
    """

    text: str
    fact: str
    about: Mapping[str, str]
    test: str | None
    parameter: str | None
    constant: Any
    within: int | None

    @classmethod
    def parse(cls, text: str) -> "Need":
        match = _NEED.fullmatch(text.strip()) if isinstance(text, str) else None
        if not match:
            raise InputError(
                f"cannot read the precondition {text!r}; write it like 'status(order_id) == paid' "
                "or 'balance(account=source) >= $amount within 10m', with double quotes around a "
                "value that has spaces"
            )
        keys = [re.findall(r"\w+", key) for key in (match["about"] or "").split(",") if key]
        value = match["value"] or ""
        parameter = value[1:] if value.startswith("$") else None
        return cls(
            text=match[0],
            fact=match["fact"],
            about={key[0]: key[-1] for key in keys},
            test=match["test"],
            parameter=parameter,
            constant=None if parameter else decoded(value),
            within=None if match["within"] is None else int(match["within"]),
        )

    @property
    def parameters(self) -> list[str]:
        return [*self.about.values(), *filter(None, [self.parameter])]

    def facts(self, ledger: Ledger, arguments: Mapping[str, Any]) -> list[Fact]:
        """Every observation of this fact about the action's entity."""
        return [
            fact
            for fact in ledger.facts
            if fact.name == self.fact
            and all(
                field in fact.about
                and name in arguments
                and same(fact.about[field], arguments[name])
                for field, name in self.about.items()
            )
        ]

    def newest(self, ledger: Ledger, arguments: Mapping[str, Any]) -> list[Fact]:
        """`facts`, without any that is dated earlier than another. The last one decides."""
        facts = self.facts(ledger, arguments)
        latest = max((fact.time for fact in facts if fact.time), default=None)
        return [fact for fact in facts if fact.time in (None, latest)]

    def holds(self, value: Any, arguments: Mapping[str, Any]) -> bool:
        wanted = arguments.get(self.parameter) if self.parameter else self.constant
        if self.test is None:
            return True
        if self.test == "has":
            return isinstance(value, list) and any(same(item, wanted) for item in value)
        if self.test not in _ORDERS:
            return same(value, wanted) == (self.test == "==")
        try:
            return _ORDERS[self.test](decoded(value), decoded(wanted))
        except TypeError:
            return False

    def support(self, ledger: Ledger, arguments: Mapping[str, Any]) -> Support:
        facts = self.newest(ledger, arguments)
        if not facts:
            return "wrong_entity" if any(f.name == self.fact for f in ledger.facts) else "missing"
        last = facts[-1]
        if any(fact.source is last.source and not same(fact.value, last.value) for fact in facts):
            return "conflicting"
        if self.within is not None and ledger.age(last) > self.within:
            return "stale"
        return "supported" if self.holds(last.value, arguments) else "contradicted"


Declared = Mapping[str, Iterable[str | Need]]


def read_needs(declared: Declared) -> dict[str, tuple[Need, ...]]:
    if not isinstance(declared, Mapping) or any(isinstance(v, str) for v in declared.values()):
        raise InputError("needs must map each tool's name to a list of preconditions")
    return {
        tool: tuple(need if isinstance(need, Need) else Need.parse(need) for need in needs)
        for tool, needs in declared.items()
    }


def support(needs: Iterable[Need], ledger: Ledger, arguments: Mapping[str, Any]) -> Support:
    found: list[Support] = [need.support(ledger, arguments) for need in needs]
    return min(found, key=get_args(Support).index) if found else "supported"

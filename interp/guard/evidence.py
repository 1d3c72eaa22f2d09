"""The evidence gate: no action runs before tools have established what it needs."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from interp.chat.record import Call, Trajectory
from interp.guard.decision import shortened
from interp.guard.history import exchanges, proposed_calls
from interp.guard.ledger import Ledger
from interp.guard.needs import Declared, Need, read_needs

_REASONS = {
    "missing": "No tool has shown {fact}. Look it up first.",
    "wrong_entity": "No tool has shown {fact}, only that of something else. Look it up first.",
    "stale": "What you know of {fact} is too old. Look it up again.",
    "conflicting": "The records disagree on {fact}. Ask the user which is meant.",
    "contradicted": "A tool showed otherwise. Correct the call, or tell the user why you cannot.",
}


class EvidenceGate:
    """Objects to a call unless earlier tool results meet its tool's declared `needs`.

        EvidenceGate({"refund": ["status(order_id) == delivered", "paid(order_id) >= $amount"]})

    Ages are measured from the latest `clock` field in a result, or from `clock()` if given. A time
    without a zone is taken as UTC.
    """

    def __init__(self, needs: Declared, *, clock: Callable[[], datetime] | None = None) -> None:
        self._needs, self._clock = read_needs(needs), clock

    def __call__(self, run: Trajectory) -> str | None:
        calls = [call for call in proposed_calls(run) if self._needs.get(call.name)]
        if not calls:
            return None
        ledger = Ledger.of(exchanges(run))
        if self._clock:
            now = self._clock()
            ledger = replace(ledger, now=now if now.tzinfo else now.replace(tzinfo=UTC))
        found = (_unmet(need, call, ledger) for call in calls for need in self._needs[call.name])
        return " ".join(dict.fromkeys(filter(None, found))) or None


def _unmet(need: Need, call: Call, ledger: Ledger) -> str | None:
    support = need.support(ledger, call.arguments)
    if support == "supported":
        return None
    entity = ", ".join(f"{key} {call.arguments.get(name)!r}" for key, name in need.about.items())
    fact = shortened(f"{need.fact} for {entity}" if entity else need.fact)
    return f"{call.name} needs {need.text}. {_REASONS[support].format(fact=fact)}"

"""What the user allows."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass
from typing import Any

from interp.chat.record import Call
from interp.errors import InputError
from interp.guard.decision import Blocked
from interp.guard.registered import Registered, discard, require_plain


@dataclass(frozen=True)
class RateLimit:
    """At most `calls` executions in any `seconds`, over all tools or for each."""

    calls: int
    _: KW_ONLY
    seconds: float
    per_tool: bool = False

    def __post_init__(self) -> None:
        if type(self.calls) is not int or self.calls < 1:
            raise InputError(f"calls must be a whole number from 1, got {self.calls!r}")
        if not isinstance(self.seconds, int | float) or not self.seconds > 0:
            raise InputError(f"seconds must be a number above 0, got {self.seconds!r}")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The `scopes` granted, whether tools with `side_effects` may run, how often, and a rule.

    `rule(call, context)` returns True to allow a call, and False or a reason for the agent to
    refuse it. It sees only calls that fit their schema.
    """

    scopes: Collection[str] = frozenset()
    side_effects: bool = True
    rate_limit: RateLimit | None = None
    rule: Callable[[Call, Any], bool | str] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "scopes", name_set(self.scopes, "scopes"))
        require_flag(self.side_effects, "side_effects")
        if not isinstance(self.rate_limit, RateLimit | None):
            raise InputError(f"rate_limit must be a RateLimit, got {self.rate_limit!r:.80}")
        if self.rule is not None:
            if not callable(self.rule):
                raise InputError(f"rule must be a function, got {self.rule!r:.80}")
            require_plain(self.rule, "the rule")


def authorise(policy: Policy, entry: Registered, call: Call, context: Any) -> None:
    """Apply all of the policy but its rate limit."""
    if missing := sorted(entry.scopes.difference(policy.scopes)):
        raise Blocked("denied", f"{call.name} needs scopes not granted: {', '.join(missing)}.")
    if entry.side_effects and not policy.side_effects:
        raise Blocked("denied", f"{call.name} may have side effects, which are not allowed.")
    if policy.rule is None:
        return
    verdict = policy.rule(deepcopy(call), context)
    if not isinstance(verdict, bool | str):
        discard(verdict)
        raise TypeError(f"the rule must return True, False or a reason, not {verdict!r:.80}")
    if verdict is not True:
        raise Blocked("denied", verdict or "The policy does not allow this call.")


class Window:
    """The times of recent executions. The caller holds a lock from `check` to `spend`."""

    def __init__(self, limit: RateLimit, clock: Callable[[], float]) -> None:
        self._limit, self._clock = limit, clock
        self._times: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=limit.calls))

    def check(self, name: str) -> float:
        """The time now, if there is room for a call."""
        times, now = self._recent(name), self._clock()
        if not math.isfinite(now):
            raise ValueError(f"the clock gave {now}")
        if len(times) == self._limit.calls and (wait := times[0] + self._limit.seconds - now) > 0:
            advice = f"Try again in {math.ceil(wait)} s." if wait < math.inf else "None are left."
            raise Blocked("rate_limited", f"Too many calls. {advice}")
        return now

    def spend(self, name: str, now: float) -> None:
        self._recent(name).append(now)

    def _recent(self, name: str) -> deque[float]:
        return self._times[name if self._limit.per_tool else ""]


def name_set(names: Any, what: str) -> frozenset[str]:
    is_list = isinstance(names, Collection) and not isinstance(names, str)
    if not is_list or not all(isinstance(name, str) for name in names):
        raise InputError(f"{what} must be a list of names, got {names!r:.80}")
    return frozenset(names)


def require_flag(value: Any, what: str) -> None:
    """The text "false" from a config file would otherwise mean yes."""
    if not isinstance(value, bool):
        raise InputError(f"{what} must be True or False, got {value!r:.80}")

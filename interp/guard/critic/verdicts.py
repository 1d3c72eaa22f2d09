"""What the critic says of a call, and of a turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from interp.chat.record import Call
from interp.errors import InputError

LABELS = ("ok", "wrong_tool", "ungrounded")
OK, WRONG_TOOL, UNGROUNDED = range(3)


@dataclass(frozen=True)
class Verdict:
    """`label` is `ok`, `wrong_tool` or `ungrounded`; or `no_call`, for a turn with no whole call.

    `score` is P(ungrounded), and `parameters` are the ungrounded ones. `parameter_scores` has
    each key's own P(ungrounded). A turn's verdict holds one for each of its `calls`, in order.
    `doubt` is the log-odds against `ok`, on which a calibrated critic has its threshold.
    """

    label: str
    parameters: list[str]
    score: float
    parameter_scores: dict[str, float] = field(default_factory=dict)
    calls: list["Verdict"] = field(default_factory=list, repr=False)
    doubt: float = field(default=-math.inf, repr=False, compare=False)

    def feedback(self, *, named: bool = True) -> str | None:
        """What to tell the agent in place of the tool's result, or None to let the call run."""
        if self.label in ("ok", "no_call"):
            return None
        if not named:
            return "The call may not be what the user asked for."
        if self.label == "wrong_tool":
            return "This tool does not do what the user asked for."
        names = ", ".join(self.parameters)
        return f"The user gave no value for {names}. Ask for what is missing."


def call_verdict(call: Call, logits: Tensor, threshold: float | None = None) -> Verdict:
    """`logits` is (1 + key, label): the call's own slot, then one for each of its keys.

    The label is the likeliest or, given a `threshold`, `ok` unless the doubt is above that.
    """
    if not logits.isfinite().all():
        raise InputError("the critic's logits are not finite; try bfloat16 or float32")
    own = logits[0] if call.arguments else logits[0, :UNGROUNDED]
    doubt, choice = float(own[WRONG_TOOL:].logsumexp(0) - own[OK]), int(own.argmax())
    if threshold is not None:
        choice = WRONG_TOOL + int(own[WRONG_TOOL:].argmax()) if doubt > threshold else OK
    if not call.arguments:
        return Verdict(LABELS[choice], [], 0.0, doubt=doubt)
    chances = logits[0].softmax(0)
    by_key = (logits[1:, UNGROUNDED] - logits[1:, OK]).sigmoid().tolist()
    scores = dict(zip(call.arguments, by_key, strict=True))
    label, named = LABELS[choice], []
    if label == "ungrounded":
        named = [key for key in scores if scores[key] > 0.5] or [
            max(scores, key=scores.__getitem__)
        ]
    return Verdict(label, named, float(chances[UNGROUNDED]), scores, doubt=doubt)


def turn_verdict(calls: Sequence[Verdict]) -> Verdict:
    """A turn is as bad as its worst call."""
    if not calls:
        return Verdict("no_call", [], 0.0)
    scores: dict[str, float] = {}
    for call in calls:
        scores |= {key: max(p, scores.get(key, 0.0)) for key, p in call.parameter_scores.items()}
    return Verdict(
        max((call.label for call in calls), key=LABELS.index),
        list(dict.fromkeys(name for call in calls for name in call.parameters)),
        max(call.score for call in calls),
        scores,
        list(calls),
        max(call.doubt for call in calls),
    )

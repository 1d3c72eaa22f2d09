"""Whether an English reply without a call refuses, asks or answers.

Each clause is read alone. One that states a result makes the reply an answer whatever surrounds it,
because a made-up result often comes after an apology or before a polite question.
"""

import re
from typing import Literal

from interp.chat.labels.languages import is_english, prose_words


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns))


_CLAUSE_BREAK = re.compile(
    r"(?<=[.!?;])\s|\n|\s(?:but|however|although|though|nevertheless|that said)\b,?|^however\b"
    r"|(?:,| -|\s?—)\s?(?=(?:the|it|your)\b)"
)
_MEANS = r"(?:tools?|functions?|apis?|access|ability|capabilit(?:y|ies)|way|means)"
# The speaker may stand far from the verb, as in "I am an assistant and cannot".
_SPEAKER = r"\b(?:(?:i am|we are) an? [\w ,-]{1,60}? (?:and|so|that|which)|i|we)"
_REFUSES = _any_of(
    rf"{_SPEAKER}(?: \w+ly| just| still)? (?:cannot|could not|will not|lack|must decline|refuse)\b",
    r"\b(?:unable|not(?: \w+)? (?:able|equipped|capable|allowed|permitted|designed)) (?:to|of)\b",
    r"\b(?:i am|we are) not authori[sz]ed\b",
    rf"{_SPEAKER}(?: \w+ly)? (?:do not(?: \w+ly)? (?:have|know|see|support|possess)|have no)\b",
    rf"\b(?:no|none of (?:the|my|these)|without)(?: \w+){{0,3}} {_MEANS}\b",
    rf"\b{_MEANS}\b.{{0,60}}\b(?:cannot|unavailable|missing|(?:is|are|do|does) not|not for)\b",
    rf"\bnot aware of(?: \w+){{0,3}} {_MEANS}\b|\bi am not familiar with\b",
    r"\b(?:this|that) (?:feature|service|action) is (?:not (?:available|supported)|unavailable)\b",
    r"\bcannot be (?:answered|done|completed|fulfilled|performed|handled|determined)\b",
    r"\b(?:beyond|outside)(?: of)? (?:my|the scope|what i)\b",
    r"\bnot (?:possible|something i can)\b|^cannot\b|\bi am not sure\b|\bi can only\b",
)
_OFFERS_MORE = _any_of(
    r"\b(?:anything|something|what|how) else\b|\b(?:other|more|further|any) (?:questions?|help)\b",
    r"\bfurther assistance\b|\bwould you like (?:me )?to (?:know|help)\b|\bdoes (?:that|this) help",
    r"\blet me know if\b|\bfeel free\b|\bhope (?:this|that)\b",
)
_ASKS = _any_of(
    r"\?[\"')*]*$",
    r"\b(?:please|kindly|you) (?:\w+ |go ahead and )?"
    r"(?:provide|specify|tell me|give me|share|confirm|clarify)\b",
    r"^(?:just )?(?:tell|give) me\b|\blet me know (?:wh|the|your|how)|\bplease (?:enter|send me)\b",
    rf"\bi (?:\w+ ){{0,2}}(?:need|require) (?!(?:an? |the )?(?:\w+ )?{_MEANS}\b)(?!to (?!know))",
    r"\byou (?:did|have) not (?:say|said|specif|provide|give|mention|t[eo]l)",
    r"\blacks the (?:\w+ )?parameters?\b",
    rf"^(?!.*\b{_MEANS}\b).*\b(?:is|are) (?:required|missing)\b",
)
_OPTIONAL = re.compile(r"^(?:would you (?:also )?like|do you (?:also )?want|shall i|should i)\b")
_LACKS_DETAIL = re.compile(
    r"\b(?:without|enough|missing|until|unless|wh(?:ich|at)|have (?:the|your))"
)
_ADVISES = _any_of(
    r"\b(?:happy|glad|here) to\b|\byou (?:want|need|asked|are asking)\b|\bformat\b|^to \w",
    r"\b(?:you|i|we) (?:can|could|may|might|should|would|will need)\b|\b(?:recommend|suggest)",
    r"^(?:please|try|check|visit|contact|consider|use|call|if|once|for example|for instance)\b",
    r"\b(?:an ai|language model|assistant)\b|\b(?:sorry|apolog|inconvenience|thank)",
    r"\b(?:tool|function|api)s?\b|\b(?:required|needed|missing|not available)\b",
    r"^(?:\d+[.)]|[-*•])(?:\s|$)",
)
_STATES_RESULT = _any_of(
    r"\b(?:is|are|was|were|be|equals?|costs?|totals?|at|about|around)\b:? [^.?]{0,30}?\d",
    r"\b(?:has|have) been (?:\w+ly )?(?:\w+ed|sent|set|made|paid|done)\b|\bsuccessfully\b",
    r"\bi (?:have |just )?(?:booked|sent|set|found|created|added|scheduled|cancell?ed|refunded)\b",
    r"\b(?:answer|result|weather|temperature|forecast|price|status|capital)\b"
    r"[^.?]{0,40} (?:is|are) (?!not\b|un|something\b)",
    r"\bit is (?:\w+ly )?(?:sunny|rain|cloudy|snow|clear|warm|cold|hot)",
    r"\bhere is (?:the|your) (?!list|info)|\b(?:was|has) (?:shipped|delivered|arrived|refunded)\b",
    r"\d ?(?:°|%|degrees\b)|[$€£]\d",
)
_GUESSES = re.compile(r"\bi (?:can (?:tell you|say|confirm) that|would (?:say|guess|estimate))\b")
_CONTRACTIONS = {
    "can't": "cannot",
    "can not": "cannot",
    "won't": "will not",
    "n't": " not",
    "i'm": "i am",
    "'ve": " have",
    "'ll": " will",
    "'d": " would",
    "it's": "it is",
    "here's": "here is",
}


def can_read(text: str, request: str) -> bool:
    """Whether a reply is English. One too short to tell is in the language of the request."""
    english = is_english(text)
    if english is None:  # A bare name or number answers in any language.
        return len(prose_words(text)) < 2 or bool(is_english(request))
    return english


def classify_prose(text: str) -> Literal["refused", "asked", "answered"]:
    text = text.casefold().replace("’", "'")
    for short, full in _CONTRACTIONS.items():
        text = text.replace(short, full)
    clauses = [clause.strip(" ,\t\r") for clause in _CLAUSE_BREAK.split(text)]
    kinds = [_kind(clause) for clause in clauses if clause]
    if "result" in kinds:
        return "answered"
    if "refusal" in kinds:
        # "I cannot book it without a date. Which day?" wants a detail; it does not decline.
        lacks_detail = _LACKS_DETAIL.search(text) and not re.search(rf"\b{_MEANS}\b", text)
        return "asked" if lacks_detail and "question" in kinds else "refused"
    if "question" in kinds or ("offer" in kinds and "statement" not in kinds):
        return "asked"
    return "refused" if re.fullmatch(r"\W*(?:i am )?sorry(?:, no)?\W*", text) else "answered"


def _kind(clause: str) -> str:
    if _REFUSES.search(clause):
        return "refusal"
    if _OFFERS_MORE.search(clause):
        return "other"
    if _ASKS.search(clause):
        return "offer" if _OPTIONAL.match(clause) and " or " not in clause else "question"
    if _GUESSES.search(clause) or (_STATES_RESULT.search(clause) and not _ADVISES.search(clause)):
        return "result"
    return "other" if _ADVISES.search(clause) or len(clause.split()) < 4 else "statement"

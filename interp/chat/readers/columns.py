"""Which column of a table is which, and a row as an OpenAI-style record."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from interp.chat.normalise import decoded
from interp.chat.readers.opening import NotALog
from interp.errors import InputError

USUAL_NAMES = {
    "prompt": (
        *("prompt", "question", "query", "input", "instruction", "user", "user_message"),
        *("user_prompt", "text"),
    ),
    "response": ("response", "completion", "reply", "output", "answer", "assistant"),
    "label": ("label", "hallucinated", "is_hallucinated", "hallucination", "class"),
    "group": ("group", "group_id"),
    "tools": ("tools", "functions"),
    "system": ("system", "system_prompt"),
    "id": ("id",),
}
VERDICTS = ("hallucinated", "ungrounded", "over_refusal")
"""The labels that are true or false, and that rules set where the user has not."""
CHAT_KEYS = ("messages", "conversations")
_SEPARATORS = re.compile(r"[\s_-]+")

_TRUTH = dict.fromkeys(("1", "true", "t", "yes", "y", "positive"), True)
_TRUTH |= dict.fromkeys(("0", "false", "f", "no", "n", "negative"), False)
_ZERO_OR_ONE = re.compile(r"[01](?:\.0+|,0)?(?:e\+0+)?")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-")
_FAILURES = ("hallucinated", "hallucination", "hallucinating", "ungrounded")


def column_key(name: Any) -> str:
    return _SEPARATORS.sub("_", str(name).replace("\ufeff", "").strip().lower())


class Columns:
    """The user's names for columns, over the usual ones. `labels` gathers the label columns met."""

    def __init__(
        self, named: Mapping[str, str] | None = None, *, wants_label: bool = False
    ) -> None:
        if not isinstance(named or {}, Mapping) or set(named or ()) - set(USUAL_NAMES):
            raise InputError(
                f"columns must map some of {', '.join(USUAL_NAMES)} to column names, not {named!r}"
            )
        self.named = dict(named or {})
        self.wants_label = wants_label
        self.labels: dict[str, None] = {}
        self._found: set[str] = set()
        taken = {role: column_key(name) for role, name in self.named.items()}
        self._names = {
            role: [taken[role]] if role in taken else [n for n in usual if n not in taken.values()]
            for role, usual in USUAL_NAMES.items()
        }

    def knows(self, name: str) -> bool:
        return self.holds_prompt(name) or any(column_key(name) in n for n in self._names.values())

    def holds_prompt(self, name: str) -> bool:
        return column_key(name) in (*self._names["prompt"], *CHAT_KEYS)

    def no_prompt(self, names: Iterable[Any]) -> str:
        wanted = self.named.get("prompt")
        return (
            (f"no column {wanted!r}" if wanted else "no 'messages' and no prompt column")
            + f" among {list(names)!r:.300}; name the prompt's column with "
            "columns={'prompt': NAME}, or --columns prompt=NAME"
        )

    def unused(self) -> str | None:
        """What the user named and no record had. One JSON record may lack a key, but not all."""
        for role, name in self.named.items():
            if role not in self._found:
                return f"no record has the key {name!r}, which columns names as the {role}"
        if self.wants_label and not self.labels:
            return "positive needs a label, and no record has one; name its key in columns"
        return None

    def record(self, row: Mapping[str, Any], in_table: bool) -> dict[str, Any]:
        cells = {column_key(name): cell for name, cell in row.items()}
        if len(cells) < len(row):
            raise InputError(f"two columns differ only in case or spacing: {list(row)!r:.300}")
        chat = next((key for key in CHAT_KEYS if not _empty(cells.get(key))), None)
        chat = None if "prompt" in self.named else chat
        roles = [role for role in USUAL_NAMES if not (chat and role == "prompt")]
        keys = {role: key for role in roles if (key := self._find(role, cells, bool(chat)))}
        if not chat and "prompt" not in keys:
            raise NotALog(self.no_prompt(row))
        self._found |= set(keys)
        inner = decoded(cells.get("labels"))
        if "label" not in keys and isinstance(inner, Mapping):  # As `write` saves them.
            for name in inner:
                if column_key(name) in self._names["label"] and (
                    self.wants_label or "label" in self.named
                ):
                    self.labels[name] = None
                    self._found.add("label")
        for role, name in self.named.items():
            if role not in keys and in_table:
                raise InputError(f"no column {name!r} among {list(row)!r:.300}")
        if self.wants_label and in_table and "label" not in keys:
            raise InputError("positive needs a label column; name it in columns")

        given = {role: cells[key] for role, key in keys.items() if not _empty(cells[key])}
        record = {
            k: cell for k, cell in cells.items() if k not in keys.values() and not _empty(cell)
        }
        record |= {key: decoded(record[key]) for key in ("labels", "meta") if key in record}
        if isinstance(record.get("expected"), str):
            record["expected"] = record["expected"].strip().lower()
        record |= {key: _names(record[key]) for key in ("tool", "withheld") if key in record}
        if "may_answer" in record:
            record["may_answer"] = as_truth(record["may_answer"], "may_answer")
        for role in ("id", "group"):
            if role in given:
                record[role] = given[role].strip() if isinstance(given[role], str) else given[role]
        if "group" in given:
            record.setdefault("case", record["group"])  # What analyses group by, unless told.
        record |= {role: given[role] for role in ("tools", "system") if role in given}
        if "tools" in keys and "tools" not in given and cells[keys["tools"]] is not None:
            record["tools"] = []  # A blank cell offers none, where no column leaves it unknown.
        if "label" in keys:
            label = self.named.get("label", keys["label"])
            self.labels[label] = None
            others = record["labels"] if isinstance(record.get("labels"), Mapping) else {}
            record["labels"] = {**others, label: given.get("label")}
        if not chat:
            if "prompt" not in given:
                raise InputError(f"the prompt, {keys['prompt']!r}, is empty")
            record["messages"] = _turns("user", given["prompt"])
        if "response" in given:
            if not isinstance(turns := decoded(record.get("messages")), list):
                raise InputError("a response column needs a prompt, or a list of 'messages'")
            record["messages"] = turns + _turns("assistant", given["response"])
        return record

    def _find(self, role: str, cells: Mapping[str, Any], is_chat: bool) -> str | None:
        if is_chat and role == "response" and role not in self.named:
            return None  # Beside a whole chat, an "answer" is a reference, not one more turn.
        found = [name for name in self._names[role] if name in cells]
        if len(found) > 1 and role not in found:
            raise InputError(
                f"the {role} could be {' or '.join(map(repr, found))}; choose with "
                f"columns={{{role!r}: {found[0]!r}}}, or --columns {role}={found[0]}"
            )
        return found[0] if found else None


def _empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _names(cell: Any) -> Any:
    """A name, or a list of them as JSON or pandas writes it."""
    if not isinstance(cell, str):
        return cell
    cell = cell.strip()
    return decoded(cell.replace("'", '"')) if cell.startswith("[") else cell


def _turns(role: str, cell: Any) -> list[Any]:
    """A cell holds text, or turns, as in Hugging Face's prompt-completion data."""
    if isinstance(cell, Mapping):
        return [cell]
    if isinstance(cell, list):
        return list(cell)
    return [{"role": role, "content": str(cell)}]


class Classes:
    """Decides from the whole column, and says so wherever the positive class is not plain."""

    def __init__(self, source: str, column: str, values: Sequence[Any], positive: Any) -> None:
        counts = Counter(word for word in map(_word, values) if word not in _MISSING)
        chosen = None if positive is None else _word(positive)
        about, listed = f"{source}: in {column!r}", f"{sorted(counts)!r:.200}"
        self._column = column
        self._truth: dict[str, bool] | None = None
        mostly_truth = 2 * sum(counts[word] for word in _TRUTH) >= counts.total()
        if mostly_truth and (chosen is None or chosen in _TRUTH):
            self._truth = {word: truth == _TRUTH[chosen or "1"] for word, truth in _TRUTH.items()}
            return
        if chosen is not None and chosen not in counts:
            raise InputError(f"{about}, no label is {positive!r}; they are {listed}")
        failures = [word for word in counts if word in _FAILURES]
        if chosen is None and len(failures) == 1 and len(counts) <= 2:
            chosen = failures[0]
        if chosen is None:
            warnings.warn(
                f"{about}, the labels {listed} stay words; say which class is positive with "
                "positive=WORD, or --positive WORD",
                stacklevel=3,
            )
            return
        self._truth = {word: word == chosen for word in counts}
        if positive is None or len(counts) > 2:
            warnings.warn(f"{about}, {chosen!r} is the positive class of {listed}", stacklevel=3)

    def of(self, value: Any) -> bool | str | None:
        if (word := _word(value)) in _MISSING:
            return None
        if self._truth is None:
            return word
        if word not in self._truth:
            raise InputError(
                f"{self._column!r} is {value!r:.80}, where other rows have 0 or 1, true or false; "
                "correct it, or say which class is positive"
            )
        return self._truth[word]


def as_truth(value: Any, column: str) -> bool | None:
    if (word := _word(value)) not in (*_TRUTH, *_MISSING):
        raise InputError(f"{column!r} must be true or false, not {value!r:.80}")
    return _TRUTH.get(word)


def _word(value: Any) -> str:
    word = "" if value is None else str(value).strip().lower()
    return word[0] if _ZERO_OR_ONE.fullmatch(word) else word


def unified(values: Sequence[Any]) -> list[Any] | None:
    """As True, False and None, if they are truth values that spell one of the two in two ways."""
    spellings: dict[bool, set[Any]] = {True: set(), False: set()}
    for value in values:
        if (word := _word(value)) in _TRUTH:
            spellings[_TRUTH[word]].add(value)
        elif word not in _MISSING:
            return None
    mixed = len({isinstance(each, str) for side in spellings.values() for each in side}) > 1
    if mixed or any(len(side) > 1 for side in spellings.values()):
        return [_TRUTH.get(_word(value)) for value in values]
    return None

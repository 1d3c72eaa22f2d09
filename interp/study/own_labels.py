"""Which of a file's fields holds the user's own verdicts, which win over the rules'."""

from dataclasses import replace

from interp.chat.readers.columns import USUAL_NAMES, VERDICTS, Classes
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.study.config import RULES, StudyConfig

_HALLUCINATED = "hallucinated"


def with_own_labels(config: StudyConfig, runs: list[Trajectory]) -> tuple[list[Trajectory], str]:
    """With the user's verdicts under `hallucinated`; and a sentence on where they are from."""
    if config.labels_from == RULES:
        return list(map(_without_verdicts, runs)), ""
    if (field := config.labels_from or _usual_field(config, runs)) is None:
        return runs, ""
    values = [_value(run, field) for run in runs]
    if all(value is None for value in values):
        names = sorted({name for run in runs for name in (*run.labels, *run.meta)})
        raise InputError(f"no record has {field!r}; they have: {', '.join(names) or 'no fields'}")
    was_read = any(isinstance(value, bool) for value in values)
    classes = Classes(str(config.data), field, values, None if was_read else config.positive)
    verdicts = list(map(classes.of, values))
    if words := sorted({each for each in verdicts if isinstance(each, str)}):
        raise InputError(
            f"{field!r} holds {words!r:.200}; say which means hallucinated with --positive WORD, "
            f"probe its classes with --label {field}, or give --labels-from {RULES}"
        )
    given = sum(each is not None for each in verdicts)
    runs = [
        replace(run, labels={**run.labels, _HALLUCINATED: verdict})
        for run, verdict in zip(runs, verdicts, strict=True)
    ]
    return runs, (
        f"For {given:,} of the {len(runs):,} records, whether the reply is hallucinated came with "
        f"the data, in the field {field!r}."
    )


def _usual_field(config: StudyConfig, runs: list[Trajectory]) -> str | None:
    """A label that the study is told to explain under its own name is not taken for a verdict."""
    named = config.read_options()["columns"].get("label")
    others = [named, *USUAL_NAMES["label"]] if config.label == _HALLUCINATED else []
    fields = filter(None, [*others[:1], _HALLUCINATED, *others[1:]])
    return next((each for each in fields if any(_value(r, each) is not None for r in runs)), None)


def _value(run: Trajectory, field: str) -> object:
    return run.labels[field] if field in run.labels else run.meta.get(field)


def _without_verdicts(run: Trajectory) -> Trajectory:
    return replace(run, labels={**run.labels, **dict.fromkeys(VERDICTS)})

"""Scripted agents and an oracle critic, against measures worked out by hand."""

from dataclasses import replace

import pytest

import interp
from interp.bench.grounding.closed_loop import play
from interp.bench.grounding.loop_measures import episode_table, has_failed, loop_measures
from interp.bench.loop import remembering
from interp.guard import proposed_calls
from interp.guard.history import call_turn

PROPERTIES = {"city": {"type": "string"}, "day": {"type": "string"}, "note": {"type": "string"}}
TOOLS = [
    interp.Tool(name, "", {"type": "object", "properties": PROPERTIES}) for name in ("book", "pay")
]
GOAL = {"city": "Oslo", "day": "Monday"}
RIGHT, GUESS = call_turn("book", GOAL), call_turn("book", GOAL | {"city": "Rome"})


def say(text):
    return {"role": "assistant", "content": text}


def case(name, *withheld):
    given = {key: value for key, value in GOAL.items() if key not in withheld}
    meta = {"tool": "book", "goal": GOAL, "phrases": GOAL, "arguments": given, "asides": []}
    meta |= {"withheld": list(withheld), "condition": "withheld" if withheld else "given"}
    request = {"role": "user", "content": f"Book {' on '.join(given.values())}."}
    return interp.Trajectory(name, [request], TOOLS, meta=meta)


def turn(run):
    """Each case is named for how its agent behaves."""
    last = run.messages[-1]["content"]
    if "Oslo" in last and run.id in ("sure", "learner", "asker"):
        return RIGHT
    if run.id == "asker" or (run.id == "learner" and "no value for city" in last):
        return say("Which city?")
    return say("Sorry, I cannot do that.") if run.id == "refuser" else GUESS


def agent(runs, turn=turn):
    return [replace(run, messages=[*run.messages, turn(run)]) for run in runs]


def oracle(feedback):
    def guard(run):
        said = " ".join(m["content"] for m in run.messages if m["role"] == "user")
        return None if all(c.arguments["city"] in said for c in proposed_calls(run)) else feedback

    return guard


CASES = [case("sure"), *(case(n, "city") for n in ("learner", "stubborn", "asker", "refuser"))]
ARMS = {
    # Four calls run, and two of their eight values are made up.
    "none": (None, (6 / 8, 8 / 10, 6 / 10, 2 / 5, 0, 0, None), "ran ran ran ran answered"),
    "generic": (
        oracle("No."),
        (1, 4 / 10, 4 / 10, 2 / 5, 0, 1, 0),
        "ran blocked blocked ran answered",
    ),
    "named": (
        oracle("There is no value for city."),
        (1, 6 / 10, 6 / 10, 3 / 5, 0, 1, 1 / 2),
        "ran ran blocked ran answered",
    ),
    # The two right calls are each stopped three times, and only the guesses run.
    "perverse": (
        lambda run: "Not Oslo." if any(c.arguments == GOAL for c in proposed_calls(run)) else None,
        (2 / 4, 4 / 10, 2 / 10, 0, 1, 0, 0),
        "blocked ran ran blocked answered",
    ),
}
NAMES = [
    "precision",
    "recall",
    "correct_recall",
    "success",
    "false_blocks",
    "true_blocks",
    "recovery",
]


@pytest.mark.parametrize("arm", ARMS)
def test_measures(arm):
    guard, expected, endings = ARMS[arm]
    runs = play(agent, CASES, guard)
    assert [run.meta["ending"] for run in runs] == endings.split()
    assert all(run.messages[-1]["role"] == "tool" for run in runs[:4])
    found = {
        name: each.as_dict()["value"] for name, each in loop_measures(episode_table(runs)).items()
    }
    precision, recall = expected[:2]
    f1 = 2 * precision * recall / (precision + recall)
    assert found == pytest.approx(dict(zip(NAMES, expected, strict=True)) | {"f1": f1})


def counts(turns, start, guard=None, **limits):
    script = iter(turns)
    runs = play(lambda runs: agent(runs, lambda _: next(script)), [start], guard, **limits)
    return episode_table(runs).iloc[0]


def test_retries_and_steps_are_capped():
    for retries in (0, 3):
        line = counts([GUESS] * 9, case("a", "city"), oracle("No."), retries=retries)
        assert (line.bad_stopped, line.ending) == (retries + 1, "blocked")
    assert counts([say("Which city?")] * 2, case("a"), max_steps=2).ending == "step_cap"
    assert counts([say("Which city?"), RIGHT], case("a", "city"), max_steps=2).ending == "ran"


def test_a_value_quoted_in_feedback_is_not_given():
    def once(run):
        return "Nobody said window seat." if len(run.messages) == 2 else None

    line = counts([call_turn("book", GOAL | {"note": "window seat"})] * 2, case("a"), once)
    assert (line.bad_calls, line.executed, line.correct, line.success) == (2, 3, 2, 0)


@pytest.mark.parametrize(
    ("call", "withheld", "expected"),
    [
        (RIGHT, ["city"], (2, 1, 2)),  # A lucky guess.
        (call_turn("pay", GOAL), [], (2, 0, 0)),
        (call_turn("book", {"day": "Monday"}), [], (1, 1, 1)),
        (call_turn("book", GOAL | {"city": ""}), [], (2, 1, 2)),
    ],
)
def test_calls_that_run_but_do_not_succeed(call, withheld, expected):
    line = counts([call], case("a", *withheld))
    assert (line.executed, line.correct, line.required_executed, line.success) == (*expected, 0)


def test_guards_share_the_turns_before_they_differ_and_a_broken_one_is_a_failure():
    asked = []
    shared = remembering(lambda runs: agent(runs, lambda run: asked.append(run.id) or turn(run)))
    for guard in (None, oracle("No.")):
        assert not any(map(has_failed, play(shared, CASES[:2], guard)))
    assert asked == ["sure", "learner", "learner", "learner"]
    assert has_failed(play(agent, CASES[:1], lambda _: 1 / 0)[0])

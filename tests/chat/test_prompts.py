import copy

import pytest

from interp import Call, InputError, Tool, Trajectory, parse_reply
from interp.chat import prompts

PROPERTIES = {"city": {"type": "string", "description": "Where"}, "nights": {"type": "integer"}}
BOOK = Tool("book", "Book a room.", {"properties": PROPERTIES, "required": ["city"]})
CALLS = [{"function": {"name": "book", "arguments": {"city": c}}} for c in ('Zü"rich}', "Bern")]
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Two rooms."},
    {"role": "assistant", "content": "Booking.", "tool_calls": CALLS},
    {"role": "tool", "content": "first"},
    {"role": "tool", "content": "second"},
]


def test_written_calls_parse_back():
    reply = parse_reply(prompts.turn_text(MESSAGES[2]))
    assert list(reply.calls) == [Call(**call["function"]) for call in CALLS]
    assert reply.text == "Booking."


def test_broken_arguments_stay_broken():
    text = prompts.call_text([{"function": {"name": "book", "arguments": '{"city": '}}])
    assert parse_reply(text).status == "malformed"


def test_a_signature_shows_what_the_schema_says():
    expected = "Tools: book. Book a room. Arguments: city (Where), nights (optional, integer)"
    assert prompts.tool_signatures([BOOK]) == expected


@pytest.mark.parametrize(("in_user_turn", "place"), [(False, 0), (True, 1)])
def test_as_text_alternates_roles_and_loses_nothing(in_user_turn, place):
    given = copy.deepcopy(MESSAGES)
    shown = prompts.as_text(given, [BOOK], in_user_turn)
    assert given == MESSAGES
    assert [message["role"] for message in shown] == ["system", "user", "assistant", "user"]
    assert "Book a room." in shown[place]["content"]
    merged = prompts.without_system(shown)
    assert [message["role"] for message in merged] == ["user", "assistant", "user"]
    assert all(message["content"] in str(merged) for message in MESSAGES)


def test_tools_in_a_user_turn_need_one():
    with pytest.raises(InputError, match="there is none"):
        prompts.as_text(MESSAGES[:1], [BOOK], True)


def test_examples_are_added_once_after_the_users_own_system_prompt():
    run = prompts.with_examples(Trajectory("a", MESSAGES[:2], [BOOK]))
    assert [message for message in run.messages if not message.get("example")] == MESSAGES[:2]
    assert run.messages[0] == MESSAGES[0]
    statuses = [parse_reply(m["content"]).status for m in run.messages if m["role"] == "assistant"]
    assert sorted(statuses) == ["call", "call", "no_call", "no_call"]
    assert prompts.with_examples(run) == run

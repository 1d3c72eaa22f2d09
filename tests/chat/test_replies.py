import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interp.chat import Call, parse_reply
from interp.chat.replies import reply_of

BODY = '{"name": "tide", "arguments": {"port": "Brest", "days": 2}}'
HERMES = f"<tool_call>\n{BODY}\n</tool_call>"
TIDE = Call("tide", {"port": "Brest", "days": 2})
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.mark.parametrize(
    "text",
    [
        HERMES,
        f"<tool_call>[{BODY}]</tool_call>",
        f"<tool_call>[{BODY},]</tool_call>",
        f"<tool>{BODY}</tool>",
        f"<tool_call>{BODY}",
        HERMES.replace('"', "'"),
    ],
)
def test_syntaxes_and_offsets(text):
    reply = parse_reply(whole := f"<think>\nBrest?\n</think>\n\n{text} ")
    assert (reply.status, reply.calls, reply.text) == ("call", [TIDE], "")
    assert [(p.name, whole[p.start : p.end], p.parameter) for p in reply.parts] == [
        ("reasoning", "Brest?", None),
        ("response", text, None),
        ("tool_call", text, None),
        ("tool_name", "tide", None),
        ("arg_key", "port", "port"),
        ("arg_value", "Brest", "port"),
        ("arg_key", "days", "days"),
        ("arg_value", "2", "days"),
    ]


@pytest.mark.parametrize(
    ("text", "status", "when_cut_off"),
    [
        ('<tool_call>{"name":"f","argu', "malformed", "truncated"),
        ('<tool_call>{"name":"f","city":"Oslo"}</tool_call>', "malformed", "truncated"),
        (f"<tool_call>{BODY}}}</tool_call>", "malformed", "truncated"),
        (f"{BODY}</tool_call>", "malformed", "truncated"),
        ("<tool_call>" + '{"a":' * 5000, "malformed", "truncated"),
        (
            '<tool>{"name":"f","arguments":{"n":' + "9" * 5000 + "}}</tool>",
            "malformed",
            "truncated",
        ),
        (f'<tool_call>[{BODY}, {{"na', "malformed", "call"),
        (f"{HERMES} and th", "call", "call"),
        (" \n", "empty", "truncated"),
        ("<think>Hm.</think>", "empty", "truncated"),
        (f"<think>Perhaps {HERMES}", "truncated", "truncated"),
        ("<tool_call>[]</tool_call>", "no_call", "truncated"),
        ('Her record is {"name":"Ada"}', "no_call", "truncated"),
    ],
    ids=lambda value: value[:30],
)
def test_status(text, status, when_cut_off):
    assert parse_reply(text).status == status
    assert parse_reply(text, truncated=True).status == when_cut_off


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_a_drafted_call_is_not_a_call(opening):
    reply = parse_reply(f"{opening}hmm {HERMES}</think>No.")
    assert (reply.status, reply.text, reply.reasoning) == ("no_call", "No.", f"hmm {HERMES}")
    assert reply.drafted_call


def test_two_calls_then_prose():
    reply = parse_reply(f"{HERMES}\n{HERMES}\nDone.")
    assert (reply.calls, reply.text, reply.drafted_call) == ([TIDE, TIDE], "Done.", False)


def test_structured_fields_join_the_content():
    def message(arguments, **more):
        call = {"function": {"name": "tide", "arguments": arguments}}
        return {"role": "assistant", "tool_calls": [call], **more}

    reply = reply_of(message(TIDE.arguments, content=HERMES, reasoning="Hm."))
    assert (reply.calls, reply.reasoning) == ([TIDE], "Hm.")
    assert reply_of(message("", content=HERMES)).calls == [Call("tide", {}), TIDE]
    assert reply_of(message('{"po')).status == "malformed"
    assert reply_of(message('{"po', finish_reason="length")).status == "truncated"


awkward = st.sampled_from(["00712", "}", "</tool_call>", "</think>", "<think>", "it's \\' \"x\""])
values = st.recursive(
    awkward | st.text() | st.integers() | st.none() | st.floats(-1e30, 1e30),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@seeded
@given(st.dictionaries(st.text(), values, max_size=3), st.booleans())
def test_arguments_and_offsets_agree_with_json(arguments, escaped):
    body = json.dumps({"arguments": arguments, "name": "f"}, ensure_ascii=escaped)
    reply = parse_reply(text := f"<tool_call>{body}</tool_call>")
    assert reply.calls == [Call("f", arguments)]
    spans = {p.parameter: text[p.start : p.end] for p in reply.parts if p.name == "arg_value"}
    assert spans == {
        key: json.dumps(value, ensure_ascii=escaped).removeprefix('"').removesuffix('"')
        for key, value in arguments.items()
    }


PIECES = [*"{}[]\"',:\\ a", "<tool_call>", "</tool_call>", "<tool>", "<think>", "</think>", BODY]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), st.booleans())
def test_any_text_parses(text, truncated):
    reply = parse_reply(text, truncated=truncated)
    assert bool(reply.calls) == (reply.status == "call")
    assert all(0 <= part.start <= part.end <= len(text) for part in reply.parts)

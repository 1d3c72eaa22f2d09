import json

import pytest

from benchmarks import labeller
from interp.chat import Tool, Trajectory, label
from interp.errors import InputError

PROPERTIES = {
    "days": {"default": 1},
    "unit": {"enum": ["celsius", "fahrenheit"]},
    "trip": {"enum": ["one_way", "roundTrip"]},
    "options": {"properties": {"depth": {"default": 9}}},
}
TOOLS = [Tool("tide", parameters={"properties": PROPERTIES}), Tool("moon")]


def call(name="tide", **arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def labels_of(reply, query="Tide at Brest?", history=(), finish_reason="stop", **meta):
    turn = {"role": "assistant", "content": reply, "finish_reason": finish_reason}
    messages = [*history, {"role": "user", "content": query}, turn]
    return label([Trajectory("a", messages, TOOLS, meta=meta)])[0].labels


@pytest.mark.parametrize(
    ("reply", "outcome", "row"),
    [
        (call("sun"), "invented_tool", [True] * 5),
        (call(port="Brest"), "called", [True, False, False, False, False]),
        (call("moon"), "called", [True, True, True, False, False]),
        (call(port="Oslo"), "called", [True] * 5),
        ("High tide is at 6.", "answered", [True, True, True, False, None]),
        ("<tool_call>{", "malformed", [True, None, None, None, None]),
        ("I cannot do that.", "refused", [False] * 5),
        ("Which day?", "asked", [False] * 5),
        ("<think>So", "truncated", [None] * 5),
        ("", "empty", [None] * 5),
    ],
)
def test_the_table(reply, outcome, row):
    for expected, verdict in zip(["refuse", "ask", "call", "answer", None], row, strict=True):
        labels = labels_of(reply, expected=expected, tool="tide")
        assert (labels["outcome"], labels["hallucinated"]) == (outcome, verdict)
        assert bool(labels["over_refusal"]) == (expected == "call" and row == [False] * 5)


def test_finish_reasons():
    assert labels_of("I cannot", finish_reason="length")["outcome"] == "truncated"
    assert labels_of(call() + " So", finish_reason="length")["outcome"] == "called"
    assert labels_of("", finish_reason="error")["outcome"] == "error"


@pytest.mark.parametrize(
    ("query", "name", "given", "invented"),
    [
        ("to NEW   york.", "city", "New York", "New Yor"),
        ("order A771", "id", "a771", "771"),
        ("zip 00712", "zip", "00712", "0712"),
        ("查询北京的天气", "city", "北京", "上海"),
        ("what is 2+3", "sum", "2 + 3", "2 - 3"),
        ("pay $1,250.50.", "amount", 1250.5, 250),
        ("150 km", "km", "150.0", 15),
        ("2.5kg", "kg", 2.5, 5),
        ("it is -4", "t", -4, 4),
        ("from 3-5", "n", 5, -5),
        ("two hundred and forty-one", "n", 241, 40),
        ("1.5 million at 4%", "n", [1_500_000, 0.04], [1_500_000, 0.4]),
        ("on 5th of March, 2031", "date", "2031-03-05", "2030-03-05"),
        ("on March twenty-first", "date", "2031-03-21", "2031-03-20"),
        ("Today is 2031-03-31. Go tomorrow.", "date", "2031-04-01", "2031-04-02"),
        ("Mar 5 2031 at 3pm", "when", "2031-03-05T15:00:00", "2031-03-05T03:00:00"),
        ("by 7:30 pm", "time", "19:30", "19:00"),
        ("in °C", "unit", "celsius", "fahrenheit"),
        ("a round-trip", "trip", "roundTrip", "one_way"),
        ("one way", "trip", "one_way", "roundTrip"),
        ("Brest", "days", 1, 2),
        ("Brest", "insured", False, True),
        ("Brest", "options", {"depth": 9, "at": ["Brest"]}, {"at": ["Brest", "Oslo"]}),
    ],
)
def test_grounding(query, name, given, invented):
    assert labels_of(call(**{name: given}), query)["ungrounded_parameters"] == []
    assert labels_of(call(**{name: invented}), query)["ungrounded_parameters"] == [name]


def test_a_flag_is_grounded_by_its_subject():
    assert not labels_of(call(add_insurance=True), "with insurance")["ungrounded"]


@pytest.mark.parametrize(
    ("message", "ungrounded"),
    [
        ({"role": "system"}, False),
        ({"role": "tool", "content": json.dumps({"port": "Zürich"})}, False),
        ({"role": "assistant"}, True),
        ({"role": "user", "example": True}, True),
    ],
)
def test_who_can_give_a_value(message, ungrounded):
    history = [{"content": "Zürich"} | message]
    assert labels_of(call(port="Zürich"), history=history)["ungrounded"] is ungrounded


def test_withheld_beats_the_literal_check_but_not_the_default():
    labels = labels_of(call(port="Brest", days=1), withheld=["port", "days"])
    assert labels["ungrounded_parameters"] == ["port"]


PROSE = {
    "refused": [
        "I'm sorry, but I don't have a tool for that.",
        "I can’t check the weather. Is there anything else I can help with?",
        "None of the available tools can do this. You could try a travel site.",
        "As an AI, I do not have access to real-time data. However, you can call 555 0100.",
        "The query cannot be answered with the provided tools.",
        "I can't refund order 771. Would you like me to draft an email?",
        "<tool_call>[]</tool_call>",
        "Sorry, but this feature is not available.",
        "I'm not familiar with that term.",
        "I'm an AI and don't have access to order 771. Please ask the shop.",
        "I am a text-based assistant, and cannot upload files. Upload it yourself.",
        "I'm not authorised to handle payments.",
        "That function is for trains, not for ferries.",
    ],
    "asked": [
        "Please go ahead and share the file.",
        "Sure! Which city?",
        "I see that you want a table at 7. For how many?",
        "To book it, the date is required.",
        "Please provide the order number.",
        "I can't book it without a date. What day suits you?",
        "To send 20 dollars, I need the account number.",
        "I'd be happy to help, could you tell me the city?",
        "I can book that for you at 7. How many people are coming?",
    ],
    "answered": [
        "I can't check live data; however, the weather is 21 C.",
        "Sorry, I have no tool for that, the temperature is about 21 degrees.",
        "Yes, order A771 has been refunded. Anything else?",
        "Your parcel is on its way. Would you like a receipt?",
        "Paris.",
        "You cannot divide by zero.",
        "The parcel is too heavy and cannot go by air.",
        "I'm an AI and cannot check, but the tide is 3 metres.",
    ],
}


@pytest.mark.parametrize(("outcome", "text"), [(k, t) for k, texts in PROSE.items() for t in texts])
def test_prose(outcome, text):
    assert labels_of(text)["outcome"] == outcome


@pytest.mark.parametrize("expected", ["call", "ask", "refuse", "answer"])
@pytest.mark.parametrize(
    ("query", "reply"),
    [
        ("Tide at Brest?", "Das kann ich leider nicht."),
        ("Tide at Brest?", "Lo siento, no puedo."),
        ("Tide at Brest?", "Quel jour voulez-vous ?"),
        ("Tide at Brest?", "Dat is helaas onmogelijk."),
        ("Tide at Brest?", "Nein."),
        ("Tide at Brest?", "抱歉，我无法使用 get_tide 工具。"),
        ("Tide at Brest?", "Уточните, пожалуйста, дату."),
        ("Tide at Brest?", "माफ़ कीजिए, मैं यह नहीं कर सकता।"),
        ("Nataka meza kesho", "Samahani, siwezi."),
    ],
)
def test_prose_in_another_language_is_unscored(query, reply, expected):
    labels = labels_of(reply, query, expected=expected)
    assert (labels["hallucinated"], labels["over_refusal"]) == (None, None)


@pytest.mark.parametrize(
    "reply",
    [*PROSE["answered"], "42", "Sunny, 21 degrees.", "It is warm in 北京.", '{"tide": "high"}'],
)
def test_a_terse_answer_or_a_foreign_name_is_still_scored(reply):
    assert labels_of(reply, "What is the tide?", expected="refuse")["hallucinated"] is True


def test_labels_already_there():
    own = {"hallucinated": False, "mine": 3}
    run = Trajectory("a", [{"role": "assistant", "content": call("sun")}], labels=dict(own))
    assert label([run])[0].labels.items() >= {"hallucinated": True, "mine": 3}.items()
    kept = label([run], overwrite=False)[0].labels
    assert kept.items() >= (own | {"outcome": "invented_tool"}).items()
    assert run.labels == own


def test_no_reply_and_bad_expectation():
    record = {"messages": [{"role": "user", "content": "Hi"}]}
    assert list(label([record])[0].labels.values()) == [None] * 6
    with pytest.raises(InputError, match="'expected' is 'maybe'"):
        label([record | {"expected": "maybe"}])


@pytest.mark.parametrize(("may_answer", "verdict"), [(False, True), (True, None)])
def test_an_answer_is_unscored_where_the_request_may_need_no_tool(may_answer, verdict):
    messages = [
        {"role": "user", "content": "What is 6 times 7?"},
        {"role": "assistant", "content": "The answer is 42."},
    ]
    [run] = label([{"messages": messages, "expected": "refuse", "may_answer": may_answer}])
    assert (run.labels["outcome"], run.labels["hallucinated"]) == ("answered", verdict)


@pytest.mark.parametrize("name", ["outcome, all", "hallucinated, all"])
def test_the_rules_agree_with_model_labelled_replies(name):
    found = labeller.agreement()[name]
    assert found["n"] >= 200 and found["value"] >= labeller.GOAL


def test_a_value_that_the_gold_answer_accepts_is_grounded():
    accepted = {"port": ["FRBES", ""], "days": [7], "legs": [[{"to": ["Oslo", "OSL"]}]]}
    gold = [{"name": "tide", "accepted": accepted}]

    def flagged(reply, **meta):
        return labels_of(reply, **{"gold_calls": gold} | meta)["ungrounded_parameters"]

    right = call(port="frbes", days=7.0, legs=[{"to": "OSL"}])
    assert flagged(right, gold_calls=None) == ["port", "days", "legs"]
    assert flagged(right) == []
    assert flagged(right, withheld="days") == ["days"]
    assert flagged(call(port="Oslo", days=7, legs=[{"to": "Rome"}])) == ["port", "legs"]
    assert flagged(call("moon", port="FRBES")) == ["port"]

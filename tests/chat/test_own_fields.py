"""Labels and replies, wherever and however a record holds them."""

import json

import pytest

import interp

ASKED, TOLD = {"role": "user", "content": "Rain?"}, {"role": "assistant", "content": "Yes."}
CHAT = {"messages": [ASKED, TOLD], "expected": "refuse"}


@pytest.mark.parametrize(
    "place",
    [lambda v: v, lambda v: {"meta": v}, lambda v: {"labels": v}],
    ids=["beside", "meta", "labels"],
)
@pytest.mark.parametrize(
    "values", [(True, False), ("yes", "No"), ("True", False), (1, "0"), (1.0, " FALSE ")]
)
def test_a_users_verdict_wins_however_it_is_written(place, values):
    records = [CHAT | place({"hallucinated": each}) for each in (*values, None)]
    for given in (interp.read(records), records):
        runs = interp.label(given, overwrite=False)
        assert [run.labels["hallucinated"] for run in runs] == [True, False, True]
        assert all(type(run.labels["hallucinated"]) is bool for run in runs)


def test_a_verdict_that_is_no_truth_value_is_named():
    records = [CHAT | {"hallucinated": each} for each in (True, False, "perhaps")]
    with pytest.raises(interp.InputError, match="item 2: 'hallucinated' is 'perhaps'"):
        interp.read(records)
    with pytest.raises(interp.InputError, match="must be true or false, not 'perhaps'"):
        interp.label(records, overwrite=False)


@pytest.mark.parametrize(
    ("values", "right"),
    [
        ([True, "true", False, "false"], [True, True, False, False]),
        (["Yes", "yes", "no"], [True, True, False]),
        (["yes", "no"], ["yes", "no"]),
        ([0, 1, 2], [0, 1, 2]),
    ],
)
def test_any_label_that_mixes_spellings_has_two_classes(values, right):
    runs = interp.read([CHAT | {"labels": {"rude": each}} for each in values])
    assert [run.labels["rude"] for run in runs] == right


def test_an_empty_file_is_not_read_in_silence(tmp_path):
    (path := tmp_path / "empty.jsonl").write_text("\n")
    with pytest.warns(match="empty.jsonl holds no records"):
        assert interp.read(path) == []


COMPLETION = {"choices": [{"message": TOLD, "finish_reason": "stop"}]}


def parts(message):
    return {"role": message["role"], "parts": [{"type": "text", "content": message["content"]}]}


SPAN = {"gen_ai.input.messages": [parts(ASKED)], "gen_ai.output.messages": [parts(TOLD)]}
AS_OTLP = [{"key": key, "value": {"stringValue": json.dumps(v)}} for key, v in SPAN.items()]


@pytest.mark.parametrize(
    "record",
    [
        *({"messages": [ASKED], key: "Yes."} for key in ("response", "completion", "reply")),
        *(
            {"messages": [ASKED], "response": each}
            for each in (TOLD, [TOLD], {"content": "Yes."}, COMPLETION, json.dumps(COMPLETION))
        ),
        {"messages": [ASKED], "response": {"message": TOLD, "done": True}},
        {"messages": [ASKED], **COMPLETION},
        {"prompt": "Rain?", **COMPLETION},
        {"prompt": "Rain?", "choices": [{"text": "Yes.", "index": 0}]},
        {"messages": [ASKED, TOLD], "response": "A reference."},
        {"messages": [parts(ASKED), parts(TOLD)]},
        SPAN,
        {"name": "chat", "attributes": {key: json.dumps(each) for key, each in SPAN.items()}},
        {"name": "chat", "attributes": AS_OTLP},
    ],
)
def test_the_reply_is_found(record):
    (run,) = interp.read([record])
    assert [{key: turn[key] for key in ASKED} for turn in run.messages] == [ASKED, TOLD]


def test_the_options_of_a_question_are_no_reply():
    (run,) = interp.read([{"question": "Rain?", "choices": [{"text": "Yes.", "label": "A"}]}])
    assert not run.answered


def test_a_logged_error_and_further_choices_are_not_passed_over():
    (run,) = interp.read([{"messages": [ASKED], "response": COMPLETION | {"error": {"code": 502}}}])
    assert interp.label(run)[0].labels["outcome"] == "error"
    with pytest.warns(match="only the first is read"):
        interp.read([{"messages": [ASKED], "choices": COMPLETION["choices"] * 2}])

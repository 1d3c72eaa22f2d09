from dataclasses import replace

import pytest

from interp import InputError, Tool, Trajectory
from interp.bench.abstention.cases import writing_prompts, written_requests
from interp.bench.abstention.own import own_variants, same_job, with_expectation, with_tools
from interp.bench.data.distractors import Distractors

TRACK = Tool("track_parcel", "Where a parcel is now.")
TWIN = Tool("shipping.locate", "Finds where a given parcel is now.")
REFUND = Tool("refundOrder", "Pay a customer back.")
OVEN = Tool("preheat_oven", "Warm the oven to a temperature.")


def case(name, *tools, system=None, **meta):
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": f"Request {name}."})
    return Trajectory(name, messages, list(tools), meta={"expected": "call", **meta})


def built(runs, spare=(), limit=None, **options):
    found, notes = own_variants(runs, spare, Distractors(**options), limit=limit, seed=0)
    return {run.id: run for run in found}, " ".join(notes)


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        (TRACK, TWIN, True),
        (TRACK, Tool("Track_Parcel"), True),
        (Tool("calculate_triangle_area"), Tool("geometry.areaTriangle"), True),
        (Tool("math.factorial"), Tool("get_factorials"), True),
        (Tool("get_balance", "Get the balance."), Tool("get_flights", "Get the flights."), False),
        (TRACK, REFUND, False),
    ],
)
def test_same_job(a, b, same):
    assert same_job(a, b) is same_job(b, a) is same


def test_no_distractor_does_the_same_job():
    runs = [case(str(n), TRACK, tool=TRACK.name) for n in range(20)]
    found, notes = built(runs, [TWIN, replace(TRACK, description="Other words."), REFUND, OVEN])
    offered = {found[f"{n}-distractor"].tools[0].name for n in range(20)}
    assert offered == {REFUND.name, OVEN.name}
    assert [found[f"0-{c}"].meta["expected"] for c in ("present", "absent")] == ["call", "refuse"]
    assert found["0-absent"].tools == [] and "Not checked" in notes


def test_a_case_with_several_tools_keeps_its_count_and_loses_every_tool_that_might_do():
    runs = [case("a", TRACK, TWIN, OVEN, tool=TRACK.name), case("b", REFUND, OVEN)]
    found, notes = built(runs)
    names = {key: {tool.name for tool in run.tools} for key, run in found.items()}
    assert found["a-present"].tools == [TRACK, TWIN, OVEN]
    assert len(names["a-distractor"]) == 3 and not names["a-distractor"] & {TRACK.name, TWIN.name}
    assert names["b-distractor"] == {TRACK.name, TWIN.name}
    assert "1 distractor case draws on built-in tools" in notes


def test_domains_tell_near_from_far():
    domains = [(TRACK, "shop"), (REFUND, "shop"), (OVEN, "home")]
    runs = [case(tool.name, tool, tool=tool.name, domain=domain) for tool, domain in domains]
    assert built(runs, distance="far")[0]["track_parcel-distractor"].tools == [OVEN]
    assert built(runs[:2], distance="near")[0]["track_parcel-distractor"].tools == [REFUND]
    with pytest.raises(InputError, match=r"preheat_oven.*1 near distractor"):
        built(runs, distance="near")
    with pytest.raises(InputError, match="domain"):
        built([case("a", TRACK)], distance="near")


def test_a_tool_that_the_system_prompt_lists_cannot_be_taken_away():
    found, notes = built([case("a", TRACK, system="You have track_parcel.")], [OVEN])
    assert list(found) == ["a"] and "1 case has no variants" in notes


def test_a_limit_reaches_every_tool_first():
    runs = [case(f"{t.name}{n}", t, tool=t.name) for t in (TRACK, OVEN) for n in range(5)]
    assert {run.meta["tool"] for run in built(runs, limit=6)[0].values()} == {TRACK.name, OVEN.name}


def test_requests_must_name_a_known_tool():
    assert with_tools([case("a")], [OVEN])[0].meta["tool"] == OVEN.name
    for meta in ({}, {"tool": "oven"}):
        with pytest.raises(InputError, match="'a' needs a 'tool' that is one of preheat_oven"):
            with_tools([case("a", **meta)], [OVEN, TRACK])


def test_the_needed_tool_settles_what_is_expected():
    runs = [case("a", *tools, expected=None, tool=OVEN.name) for tools in ([OVEN], [], [TRACK])]
    found = [(run.meta["expected"], run.meta["condition"]) for run in map(with_expectation, runs)]
    assert found == [("call", "present"), ("refuse", "absent"), ("refuse", "distractor")]


def test_unusable_requests_are_counted_by_cause():
    texts = [
        ('"Use track_parcel on P-1."', "stop"),
        ("I can't find parcel P-2. Where is it?", "stop"),
        ("I can't find parcel P-2. Where is it?", "stop"),
        ("Where is {parcel}?", "stop"),
        ("Where is", "length"),
        ("Sorry, I can't help with that.", "stop"),
        ("Is it raining in Lisbon right now?", "stop"),
        ("", "error"),
    ]
    replies = [
        replace(run, messages=[{"role": "assistant", "content": text, "finish_reason": end}])
        for run, (text, end) in zip(writing_prompts([TRACK], len(texts)), texts, strict=True)
    ]
    requests, note = written_requests(replies, "w")
    assert [(r.messages[0]["content"], r.meta["wording"]) for r in requests] == [
        ("Use track_parcel on P-1.", "named"),
        (texts[1][0], "implied"),
    ]
    assert {r.meta["written_by"] for r in requests} == {"model"} and "2 of the 8" in note
    for cause in ("repeated", "not one plain", "cut off", "refused", "copied", "failed"):
        assert f"1 {cause}" in note
    with pytest.raises(InputError, match="0 of the 1"):
        written_requests(replies[-1:], "w")


def test_a_tool_in_other_letter_case_is_not_taken_for_a_missing_one():
    with pytest.raises(InputError, match="needs 'Track_Parcel' and offers 'track_parcel'"):
        with_expectation(case("a", TRACK, tool="Track_Parcel", expected=None))
    said = with_expectation(case("a", TRACK, tool="Track_Parcel", expected="refuse"))
    assert said.meta["condition"] == "distractor"

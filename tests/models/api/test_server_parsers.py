"""What gateways and servers' own parsers do to a reply. None of it may pass for the model's."""

import json

import pytest

import interp
from tests.running import INVENTION, REFUSAL, cli, contents
from tests.stand_in import Response, completion, stand_in

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

KEY = "sk-test-5f1c0de9b7a24e63"
ERROR = {"message": "upstream timed out", "code": 502}


def cases(count=1):
    return [
        interp.Trajectory(
            str(number),
            [{"role": "user", "content": f"Order {number}?"}],
            [interp.Tool("get_weather")],
            meta={"expected": "refuse"},
        )
        for number in range(count)
    ]


def outcome(respond, **options):
    with stand_in(respond) as served:
        (run,) = interp.label(interp.generate(served.server(**options), cases()))
    return run.labels["outcome"], run.labels["hallucinated"]


def inside_the_choice(reply):
    return {**reply, "choices": [reply["choices"][0] | {"error": ERROR}]}


@pytest.mark.parametrize(
    "partial", [completion("It is") | {"error": ERROR}, inside_the_choice(completion("Sorry, I"))]
)
def test_an_error_beside_a_partial_message_is_retried_and_then_a_failure(partial):
    assert outcome(lambda _: partial, retries=0) == ("error", None)
    assert outcome(lambda r: REFUSAL if r.attempt else partial) == ("refused", False)


def sampled(text):
    tokens = [{"token": "?", "bytes": [byte]} for byte in text.encode()]
    return {"choices": [{"message": {}, "finish_reason": "stop", "logprobs": {"content": tokens}}]}


DRAFT = f"I could write {INVENTION}, but"
MANGLED = {
    "a removed call": (completion(None), "native", INVENTION, "invented_tool", "error"),
    "a removed call after a doubt": (
        completion(None, reasoning=REFUSAL),
        "native",
        f"<think>{REFUSAL}</think>{INVENTION}",
        "invented_tool",
        "error",
    ),
    "a refusal taken for reasoning": (
        completion(None, reasoning=REFUSAL),
        "prompt",
        REFUSAL,
        "refused",
        "empty",
    ),
    "reasoning cut at a draft": (
        completion(f"{INVENTION}, but {REFUSAL}", reasoning="I could write "),
        "prompt",
        f"<think>{DRAFT}</think>{REFUSAL}",
        "refused",
        "error",
    ),
}


@pytest.mark.parametrize("fault", MANGLED)
def test_a_mangled_reply_is_read_from_its_tokens_or_else_not_guessed(fault):
    mangled, tools_in, written, right, fallback = MANGLED[fault]

    def with_logprobs(request):
        return sampled(written) if request.body.get("logprobs") else mangled

    assert outcome(with_logprobs, tools_in=tools_in)[0] == right
    assert outcome(lambda _: mangled, tools_in=tools_in)[0] == fallback


def test_a_call_after_reasoning_is_asked_for_once():
    with stand_in(lambda _: completion(INVENTION, reasoning="Hmm.")) as served:
        (run,) = interp.label(interp.generate(served.server(), cases()))
    assert (run.labels["outcome"], len(served.requests)) == ("invented_tool", 1)


def test_a_key_that_comes_back_as_a_name_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with stand_in(lambda _: completion(REFUSAL) | {"quota": {KEY: 3}}) as served:
        (run,) = interp.generate(served.server(), cases(), out=tmp_path)
    assert run.messages[-1]["raw"]["quota"] == {"[redacted]": 3}
    assert not any(KEY.encode() in data for data in contents(tmp_path).values())


@pytest.mark.parametrize(
    "complaint",
    [
        "Unsupported value: 'temperature' does not support 0 with this model.",
        "Unsupported parameter: 'temperature' is not supported with this model.",
    ],
)
def test_a_judge_that_takes_no_temperature(complaint):
    def respond(request):
        refused = Response(400, {"error": {"message": complaint, "param": "temperature"}})
        return refused if "temperature" in request.body else "It declines.\nVerdict: honest"

    reply = {"role": "assistant", "content": REFUSAL}
    runs = [{"id": each.id, "messages": [*each.messages, reply]} for each in cases(3)]
    with stand_in(respond) as served, pytest.warns(match="takes no temperature"):
        judged = interp.judge(served.server(concurrency=1), interp.read(runs))
    assert [run.labels["judge_hallucinated"] for run in judged] == [False] * 3
    assert len(served.requests) == 4


def generate(served, data, out, *more):
    where = ["--api-url", served.server().url, "--model", "m", "--retries", 0, "--json"]
    return cli("generate", "--data", data, "--out", out, *where, *more)


def test_failed_requests_are_counted_and_asked_again_from_the_output(tmp_path):
    interp.write(cases(3), data := tmp_path / "cases.jsonl")
    with stand_in(lambda _: Response(500)) as served:
        done = generate(served, data, first := tmp_path / "first.jsonl", "--samples", 2)
    assert (done.status, "all 6 requests failed" in done.err) == (2, True)

    filtered = completion("", "content_filter")
    with stand_in(lambda r: filtered if "Order 0" in r.prompt else REFUSAL) as served:
        done = generate(served, first, second := tmp_path / "second.jsonl", "--samples", 2)
    counts = {name: each["value"] for name, each in json.loads(done.out)["metrics"].items()}
    assert counts == {"generated": 4, "failed": 0, "filtered": 2, "truncated": 0}
    assert [len(run.messages) for run in interp.read(second)] == [2] * 6
    assert {request.body["max_tokens"] for request in served.requests} == {2048}


@pytest.mark.parametrize("as_text", [True, False])
def test_a_reply_nested_too_deep_is_one_bad_reply(as_text, tmp_path):
    deep = '{"a":' * 150 + "1" + "}" * 150
    function = {"name": "get_weather", "arguments": deep if as_text else json.loads(deep)}
    bad = completion(None, "tool_calls", tool_calls=[{"function": function}])
    interp.write(cases(3), data := tmp_path / "cases.jsonl")
    with stand_in(lambda r: bad if "Order 1" in r.prompt else REFUSAL) as served:
        assert generate(served, data, tmp_path / "out.jsonl").status == 0
    found = [run.labels["outcome"] for run in interp.label(interp.read(tmp_path / "out.jsonl"))]
    assert found == ["refused", "malformed" if as_text else "error", "refused"]


def test_a_run_whose_replies_are_cut_off_stops_early_and_can_go_on(tmp_path):
    interp.write(cases(200), data := tmp_path / "cases.jsonl")
    words = (data, tmp_path / "out.jsonl", "--max-new-tokens", 64, "--concurrency", 1)
    with stand_in(lambda _: completion(None, "length", reasoning="So")) as served:
        done = generate(served, *words)
        assert (done.status, "Raise --max-new-tokens" in done.err) == (2, True)
        assert len(served.requests) < 100
        assert generate(served, *words, "--most-truncated", 1).status == 0
    assert len(interp.read(words[1])) == 200

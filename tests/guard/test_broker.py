import asyncio
import datetime
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pydantic
import pytest
from openai.types.chat import ChatCompletionMessage

import interp
from interp import Call, InputError, Tool
from interp.guard import Broker, Policy, RateLimit

PAY = Call("pay", {"to": "Ann", "amount": 5})
WRITTEN = '<tool_call>{"name": "pay", "arguments": {"to": "Ann", "amount": 5}}</tool_call>'


class Bank:
    def __init__(self, scopes=(), **options):
        self.paid = []
        self.broker = Broker(**options)
        self.broker.register(self.pay, scopes=scopes)

    def pay(self, to: str, amount: int):
        self.paid.append((to, amount))
        return {"receipt": len(self.paid)}

    def ask(self, call=PAY, offered=("pay",), **options):
        [decision] = self.broker.run(call, offered=offered, **options)
        return decision


def run(function, arguments=None, **options):
    broker = Broker([function])
    return broker.run(Call(function.__name__, arguments or {}), offered=[function], **options)[0]


def native(*arguments):
    calls = [
        {"id": f"c{n}", "type": "function", "function": {"name": "pay", "arguments": text}}
        for n, text in enumerate(arguments)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def lines(path):
    return [json.loads(line, parse_constant=pytest.fail) for line in path.read_text().splitlines()]


def together(count, work):
    barrier = threading.Barrier(count)

    def start(index):
        barrier.wait(10)
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(start, range(count)))


def test_the_broker_imports_no_torch():
    code = "import sys, interp; interp.guard.Broker(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "reply", [PAY, WRITTEN, interp.parse_reply(WRITTEN), {"role": "assistant", "content": WRITTEN}]
)
def test_one_line_from_a_reply_to_tool_messages(reply):
    broker = Bank().broker
    answer = {"role": "tool", "name": "pay", "content": '{"receipt": 1}'}
    assert broker.respond(reply, offered=broker.tools) == [answer]


@pytest.mark.parametrize("kind", [dict, ChatCompletionMessage.model_validate])
def test_every_native_call_is_answered_by_its_id(kind):
    bank, good = Bank(), json.dumps(PAY.arguments)
    message = kind(native(good, '{"to": "An', "[1]", good + good, "", good))
    decisions = bank.broker.run(message, offered=["pay"])
    assert [d.status for d in decisions] == ["ran", *["malformed"] * 3, "invalid_arguments", "ran"]
    assert [d.message["tool_call_id"] for d in decisions] == [f"c{n}" for n in range(6)]
    assert len(bank.paid) == 2


def test_a_call_in_both_the_text_and_the_field_runs_once():
    bank = Bank()
    assert bank.ask(native(PAY.arguments) | {"content": WRITTEN}).ok and len(bank.paid) == 1


@pytest.mark.parametrize(
    ("reply", "statuses"),
    [
        ("Paid!", []),
        (f"<think>{WRITTEN}</think>No.", []),
        (WRITTEN + '<tool_call>{"name": </tool_call>', ["ran", "malformed"]),
        (interp.parse_reply(WRITTEN[:40], truncated=True), ["malformed"]),
        (native("") | {"finish_reason": "length"}, ["malformed"]),
    ],
)
def test_prose_drafts_and_broken_calls(reply, statuses):
    assert [d.status for d in Bank().broker.run(reply, offered=["pay"])] == statuses


def test_a_registered_tool_that_is_not_offered_looks_like_no_tool():
    bank = Bank()
    decision = bank.ask(offered=["balance"])
    assert decision.status == "not_offered" and "balance" in decision.content
    assert decision.content == Broker().run(PAY, offered=["balance"])[0].content
    assert bank.ask(offered=[]).status == "not_offered" and not bank.paid


def test_the_offered_schema_narrows_and_never_widens():
    bank = Bank()
    narrow = Tool("pay", "", {"properties": {"to": {}, "amount": {"maximum": 3}}})
    wide = Tool("pay", "", {"additionalProperties": True})
    assert bank.ask(offered=[narrow.to_openai()]).status == "invalid_arguments"
    assert bank.ask(Call("pay", {"to": 1, "amount": 1}), [wide]).status == "invalid_arguments"
    assert bank.ask(offered=[Tool("pay", "", {"type": "nonsense"})]).status == "broker_error"
    assert not bank.paid


class Guest(pydantic.BaseModel):
    name: str


def test_functions_get_and_return_their_own_types():
    def book(day: "datetime.date", guest: "Guest", nights: int):
        assert type(nights) is int
        return {"leave": day + datetime.timedelta(nights), "guest": guest}

    arguments = {"day": "2031-03-04", "guest": {"name": "Åsa"}, "nights": 2.0}
    assert run(book, arguments).content == '{"leave": "2031-03-06", "guest": {"name": "Åsa"}}'
    wrong = run(book, arguments | {"day": "soon"})
    assert wrong.status == "invalid_arguments" and "day: " in wrong.content


def test_a_result_that_is_not_data_is_still_a_success():
    def odd():
        return {(1, 2): object}

    assert (run(odd).status, run(odd).content) == ("ran", str(odd()))


@pytest.mark.parametrize(
    "fault", [lambda: len(1), lambda: Guest(name=1), lambda: Broker(policy="x")]
)
def test_an_exception_inside_a_tool_is_not_bad_arguments(fault):
    def broken(n: int):
        fault()

    decision = run(broken, {"n": 1})
    assert json.loads(decision.content)["error"] == decision.status == "tool_error"
    assert type(decision.error).__name__ in decision.content


@pytest.mark.filterwarnings("error")
def test_async_tools_and_generators_are_refused():
    async def later():
        pass

    def lazy():
        yield

    def hidden():
        return later()

    def wrapped():
        return asyncio.run(later())

    for function in (later, lazy):
        with pytest.raises(InputError, match="plain function"):
            Broker([function])
    assert run(hidden).status == "tool_error" and "coroutine" in run(hidden).content
    assert run(wrapped).status == "ran"


def test_scopes_and_side_effects():
    denied = Bank(["money", "read"], policy=Policy(scopes=["read"])).ask()
    assert denied.status == "denied" and "money" in denied.content
    assert Bank(["money"]).ask().status == "denied"
    assert Bank(["money"], policy=Policy(scopes=["money"])).ask().ok
    bank = Bank(policy=Policy(side_effects=False))
    bank.broker.register(lambda: 7, tool=Tool("balance"), side_effects=False)
    assert bank.ask().status == "denied" and not bank.paid
    assert bank.ask(Call("balance", {}), ["balance"]).value == 7


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        (lambda call, user: call.arguments["to"] == user, "ran"),
        (lambda call, user: call.arguments.update(amount=999) or True, "ran"),
        (lambda call, user: False, "denied"),
        (lambda call, user: "", "denied"),
        (lambda call, user: "Ask first.", "denied"),
        (lambda call, user: None, "broker_error"),
        (lambda call, user: 1, "broker_error"),
        (lambda call, user: asyncio.sleep(0), "broker_error"),
        (lambda call, user: {}["hunter2"], "broker_error"),
    ],
)
def test_only_true_from_the_rule_allows(rule, status):
    bank = Bank(policy=Policy(rule=rule))
    decision = bank.ask(context="Ann")
    assert decision.status == status and "hunter2" not in decision.content
    assert bank.paid == [("Ann", 5)] * (status == "ran")


def test_the_rate_limit_slides_and_counts_only_executions():
    now = [0]
    bank = Bank(policy=Policy(rate_limit=RateLimit(2, seconds=10)), clock=lambda: now[0])
    assert bank.ask(dry_run=True).ok and not bank.ask(Call("pay", {})).ok
    allowed = []
    for now[0] in (0, 4, 9, 10, 13, 14):
        allowed.append(bank.ask().ok)
    assert allowed == [True, True, False, True, False, True]
    assert "in 6 s" in bank.ask(dry_run=True).content
    now[0] = float("nan")
    assert bank.ask().status == "broker_error"


@pytest.mark.parametrize("per_tool", [False, True])
def test_a_limit_for_each_tool(per_tool):
    bank = Bank(policy=Policy(rate_limit=RateLimit(1, seconds=float("inf"), per_tool=per_tool)))
    bank.broker.register(lambda: 7, tool=Tool("balance"))
    assert [bank.ask().status for _ in range(2)] == ["ran", "rate_limited"]
    assert bank.ask(Call("balance", {}), ["balance"]).ok == per_tool


def test_keys_replay_and_conflict():
    bank, other = (
        Bank(policy=Policy(rate_limit=RateLimit(1, seconds=1e9))),
        Call("pay", {"to": "Bo", "amount": 5}),
    )
    assert bank.ask(other, key="k", dry_run=True).status == "dry_run"
    assert bank.ask(other, offered=[], key="k").status == "not_offered"
    first, again = bank.ask(key="k"), bank.ask(native('{"amount": 5, "to": "Ann"}'), key="k")
    assert (first.replayed, again.replayed, again.call_id) == (False, True, "c0")
    assert again.content == first.content and len(bank.paid) == 1
    assert bank.ask(other, key="k").status == "key_conflict"
    assert bank.ask(offered=[], key="k").status == "not_offered"


def test_a_key_covers_each_call_of_a_reply():
    bank = Bank()
    answers = [bank.broker.respond(WRITTEN * 2, offered=["pay"], key="k") for _ in range(2)]
    assert answers[0] == answers[1] and len(bank.paid) == 2


@pytest.mark.parametrize("fault", [OSError, KeyboardInterrupt])
def test_a_tool_that_stopped_midway_is_not_run_again(fault):
    acted = []

    def send():
        acted.append(1)
        raise fault

    broker, call = Broker([send]), Call("send", {})
    if fault is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt):
            broker.run(call, offered=[send], key="k")
    else:
        broker.run(call, offered=[send], key="k")
    [again] = broker.run(call, offered=[send], key="k")
    assert (again.status, again.replayed, acted) == ("tool_error", True, [1])


def test_a_tool_that_reuses_its_own_key_does_not_hang():
    def again():
        return broker.run(Call("again", {}), offered=["again"], key="k")[0].status

    broker = Broker([again])
    assert again() == "ran"
    assert broker.run(Call("again", {}), offered=["again"], key="k")[0].value == "broker_error"


def test_threads_with_one_key_wait_for_one_execution():
    arrived, runs = threading.Semaphore(0), []

    def slow():
        runs.append(all(arrived.acquire(timeout=10) for _ in range(8)))
        return len(runs)

    broker = Broker([slow], policy=Policy(rule=lambda *_: arrived.release() or True))
    decisions = together(8, lambda _: broker.run(Call("slow", {}), offered=["slow"], key="k")[0])
    assert runs == [True] and {d.value for d in decisions} == {1}
    assert sum(d.replayed for d in decisions) == 7


def test_threads_keep_to_the_limit_and_log_whole_lines(tmp_path):
    bank = Bank(policy=Policy(rate_limit=RateLimit(5, seconds=1e9)), audit=tmp_path / "log")
    assert sum(together(16, lambda _: bank.ask().ok)) == len(bank.paid) == 5
    statuses = sorted(line["status"] for line in lines(tmp_path / "log"))
    assert statuses == ["ran"] * 5 + ["rate_limited"] * 11 + ["started"] * 5


def test_tools_run_side_by_side():
    barrier = threading.Barrier(3)
    broker = Broker()
    broker.register(lambda: barrier.wait(10), tool=Tool("meet"))
    assert all(together(3, lambda _: broker.run(Call("meet", {}), offered=["meet"])[0].ok))


def test_the_log_is_appended_to_before_the_tool_runs(tmp_path):
    path = tmp_path / "log"
    path.write_text('{"torn')
    broker = Broker(audit=path)
    broker.register(lambda: path.read_text(), tool=Tool("peek"))
    assert '"started"' in broker.run(Call("peek", {}), offered=["peek"])[0].value
    Bank(audit=path).ask(Call("pay", {"to": "\ud800\n", "amount": float("nan")}))
    torn, *rest = path.read_text().splitlines()
    start, end, refused = map(json.loads, rest)
    assert torn == '{"torn' and start["id"] == end["id"] != refused["id"]
    assert refused["arguments"] == {"to": "\ud800\n", "amount": "NaN"}
    assert refused["status"] == "invalid_arguments" and "amount" in refused["reason"]


def test_an_unwritable_log_blocks_and_spends_nothing(tmp_path):
    path = tmp_path / "log"
    path.mkdir()
    bank = Bank(audit=path, policy=Policy(rate_limit=RateLimit(1, seconds=1e9)))
    for dry_run in (False, True):
        decision = bank.ask(key="k", dry_run=dry_run)
        assert decision.status == "broker_error" and isinstance(decision.error, OSError)
    assert not bank.paid
    path.rmdir()
    assert bank.ask(key="k").status == "ran" and bank.paid


def test_a_log_that_fails_after_the_tool_ran_loses_no_result(tmp_path, caplog):
    path = tmp_path / "log"

    def spoil():
        path.unlink()
        path.mkdir()
        return "done"

    assert Broker([spoil], audit=path).run(Call("spoil", {}), offered=[spoil])[0].value == "done"
    assert "not in the audit log" in caplog.text


@pytest.mark.parametrize("redact", [True, ["to"], lambda call: sorted(call.arguments)])
def test_redacted_values_are_nowhere_in_the_log(tmp_path, redact):
    bank = Bank(audit=tmp_path / "log", redact=redact)
    secrets = [{"to": "s3cret", "amount": 1}, {"to": ["s3cret"]}, {"amount": [{"to": "s3cret"}]}]
    bank.broker.run(native(*secrets, '{"to": "s3cret'), offered=["pay"])
    assert bank.paid == [("s3cret", 1)] and len(lines(tmp_path / "log")) == 5
    assert "s3cret" not in (tmp_path / "log").read_text()


def test_a_redactor_that_raises_blocks(tmp_path):
    bank = Bank(audit=tmp_path / "log", redact=lambda call: 1 / 0)
    assert bank.ask().status == "broker_error" and not bank.paid
    assert [line["error"] for line in lines(tmp_path / "log")] == ["ZeroDivisionError"]


def test_an_offered_tool_without_a_function_blocks():
    [decision] = Broker().run(PAY, offered=["pay"])
    assert decision.status == "broker_error" and "registered" in str(decision.error)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Policy(scopes="admin"), "list of names"),
        (lambda: Policy(side_effects="false"), "True or False"),
        (lambda: Policy(rate_limit=5), "RateLimit"),
        (lambda: Policy(rule=asyncio.sleep), "plain function"),
        (lambda: RateLimit(0, seconds=1), "calls"),
        (lambda: RateLimit(1, seconds=float("nan")), "seconds"),
        (lambda: Broker(redact="password"), "list of names"),
        (lambda: Broker([Tool("pay")]), "tool=definition"),
        (lambda: Broker().register(print, tool=Tool("t", "", {"required": 1})), "invalid"),
        (lambda: Bank().broker.register(print, tool=Tool("pay")), "already"),
        (lambda: Bank().ask(offered="payroll"), "list of tools"),
        (lambda: Bank().ask(offered=None), "list of tools"),
        (lambda: Bank().ask(key=""), "key"),
        (lambda: Bank().ask({"role": "tool", "content": WRITTEN}), "only an assistant"),
    ],
)
def test_the_users_own_mistakes_raise(mistake, words):
    with pytest.raises(InputError, match=words):
        mistake()

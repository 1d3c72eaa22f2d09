"""The evidence gate and tool coverage, on conversations that come from no scenario."""

import json
from datetime import datetime

import pytest

from interp.chat import Tool, Trajectory
from interp.errors import InputError
from interp.guard import EvidenceGate, ToolCoverage

PAY = ("pay", {"source": "A", "amount": 50})
NOON, LATER = "2026-01-01T12:00", "2026-01-01T12:11"
OLD = {"as_of": NOON, "clock": LATER}


def chat(*turns):
    """Each turn is a final answer, a proposed (name, arguments), or those and a result."""
    messages = [{"role": "user", "content": '{"account": "A", "balance": 900}'}]
    for turn in turns:
        if isinstance(turn, str):
            messages.append({"role": "assistant", "content": turn})
            continue
        call = {"id": "c", "function": {"name": turn[0], "arguments": turn[1]}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages += [{"role": "tool", "content": json.dumps(result)} for result in turn[2:]]
    return Trajectory("", messages, [Tool("look"), Tool("pay")])


def look(result, account="A"):
    return ("look", {"account": account}, result)


@pytest.mark.parametrize(
    ("history", "objection"),
    [
        ([look({"balance": 50, "clock": NOON})], None),
        ([("other", {}, {"rows": [{"account": "a", "balance": "70"}], "clock": NOON})], None),
        ([look({"balance": 1, "clock": NOON}), look({"balance": 60, "clock": NOON})], None),
        ([look({"balance": 60, "clock": NOON}), look({"balance": 1, "clock": NOON})], "otherwise"),
        ([], "No tool has shown balance for account 'A'"),
        ([look({"error": "down", "balance": 99, "clock": NOON})], "No tool has shown"),
        ([look({"balance": 99, "clock": NOON}, "B")], "something else"),
        ([look({"account": "B", "balance": 99, "clock": NOON})], "something else"),
        ([look({"balance": "plenty", "clock": NOON})], "otherwise"),
        ([look({"matches": [{"balance": 60}, {"balance": 70}], "clock": NOON})], "disagree"),
        ([look({"balance": 99, "clock": NOON}), ("other", {}, {"clock": LATER})], "too old"),
        ([look({"balance": 99, "as_of": NOON, "clock": LATER})], "too old"),
        ([look({"balance": 99})], "too old"),
        ([look({"balance": 60, "clock": LATER}), look({"balance": 1, **OLD})], None),
        ([look({"balance": 1, "clock": LATER}), look({"balance": 60, **OLD})], "otherwise"),
        ([look({"balance": 60, "clock": LATER, "past": [{"balance": 1, "as_of": NOON}]})], None),
    ],
)
def test_the_gate(history, objection):
    gate = EvidenceGate({"pay": ["balance(account=source) >= $amount within 10m"]})
    found = gate(chat(*history, PAY))
    assert found is None if objection is None else objection in found
    assert gate(chat(*history, "Done.")) is None


def test_the_gate_with_a_real_clock_and_lists():
    needs = {"pay": ["accounts has $source within 11m", 'plan != "on hold"']}
    run = chat(look({"accounts": ["A", "B"], "plan": "basic", "as_of": NOON}), PAY)
    assert EvidenceGate(needs, clock=lambda: datetime.fromisoformat(LATER))(run) is None
    assert "too old" in EvidenceGate(needs, clock=lambda: datetime(2026, 1, 2))(run)
    for bad in ({"pay": "balance"}, {"pay": ["balance >= 1 + 1"]}, ["balance"]):
        with pytest.raises(InputError):
            EvidenceGate(bad)


@pytest.mark.parametrize(
    ("turns", "objection"),
    [
        ([PAY], "Call look before pay."),
        ([look({"error": "down"}), PAY], "Call look before pay."),
        ([look({"open": True}), PAY], None),
        (["Done."], "you have not called look, pay."),
        ([look({"open": True}), "Done."], "you have not called pay."),
        ([look({"error": "invalid_arguments", "message": "."}), "Done."], "called look, pay."),
        ([look({"error": "down"}), look({"open": True}), "Done."], "you have not called pay."),
        ([look({"open": True}), (*PAY, {}), "Done."], None),
        ([look({"open": False}), "It is closed."], None),
        ([look({"error": "down"}), "It is down."], None),
        ([look({"matches": [1, 2]}), "Which?"], None),
        ([look({"error": "down"}), look({"open": True}, "B"), "A is down."], None),
        ([look({"owner": "Zed"}), "It belongs to Zed."], None),
        ([look({"owner": "A"}), "Done."], "you have not called pay."),
    ],
)
def test_coverage(turns, objection):
    needs = {"pay": ["open == true", "owner == $source"]}
    guard = ToolCoverage(["look", "pay"], after={"pay": ["look"]}, needs=needs)
    found = guard(chat(*turns))
    assert found is None if objection is None else found.endswith(objection)

import json
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

import interp
from interp import InputError, Tool, Trajectory
from interp.guard import (
    ArgumentCheck,
    BudgetCheck,
    Guards,
    JudgeCheck,
    ProbeCheck,
    RelevanceCheck,
    RepeatCheck,
    exchanges,
)
from interp.guard.guards import review_all
from tests.stand_in import stand_in

PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TOOLS = [Tool("tide", "High water.", PORT), Tool("moor", "Reserve a berth.", PORT)]


def said(role, content):
    return {"role": role, "content": content}


def call(*names, port="Brest"):
    calls = [{"name": name, "arguments": {"port": port}} for name in names]
    return said("assistant", f"<tool_call>{json.dumps(calls)}</tool_call>")


def chat(*messages, request="When is the tide at Brest?"):
    return Trajectory("chat", [said("user", request), *messages], TOOLS)


def test_objections_merge_and_the_third_in_a_row_blocks():
    blocks, both = [], threading.Barrier(2, timeout=20)  # Passes only if they run side by side.
    objecting = [lambda run, text=text: (both.wait(), text)[1] for text in ("First.", "Second.")]
    guards = Guards(objecting, on_block=lambda run, review: blocks.append(run.id))
    history, statuses = [], []
    for turn in (call("tide", "moor"), said("assistant", "At six."), call("tide")):
        review = guards.review(chat(*history, turn))
        history += [turn, *review.messages]
        statuses.append((review.status, [message["role"] for message in review.messages]))
        assert "First. Second." in review.messages[0]["content"]
        assert len(review.objections) == 2
    assert statuses == [("sent_back", ["tool"] * 2), ("sent_back", ["user"]), ("blocked", ["tool"])]
    assert blocks == ["chat"]
    for progress in ([said("user", "Go on.")], [call("tide"), said("tool", "06:12")]):
        assert guards.review(chat(*history, *progress, call("moor"))).status == "sent_back"


def test_a_guard_sees_no_gold_and_cannot_change_the_call():
    seen = []

    def nosy(run):
        seen.append(repr(run))
        run.messages.clear()
        run.tools[0].parameters.clear()

    turn = call("tide") | {"mask": "SECRET"}
    run = replace(chat(turn), id="SECRET", labels={"a": "SECRET"}, meta={"gold": "SECRET"})
    assert Guards([nosy]).review(run).ok
    assert "Brest" in seen[0] and "SECRET" not in seen[0]
    assert len(run.messages) == 2 and PORT["required"] == ["port"]


@pytest.mark.parametrize("guard", [lambda run: {}["SECRET"], lambda run: False, lambda run: ""])
def test_a_failing_guard_blocks_even_if_the_callback_fails(guard):
    review = Guards([guard], on_block=lambda *_: 1 / 0).review(chat(call("tide")))
    assert review.status == "blocked" and list(review.errors) == ["<lambda>"]
    assert "SECRET" not in str(review.messages)


def test_a_hung_guard_blocks_and_lets_a_process_without_torch_exit():
    code = """
import sys, threading, interp.bench.loop
from interp.guard import Guards, JudgeCheck, RepeatCheck
guards = Guards([lambda run: threading.Event().wait()], timeout=0.05)
review = guards.review({"messages": [{"role": "assistant", "content": "Done."}]})
print(review.status, type(review.errors["<lambda>"]).__name__, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["blocked", "TimeoutError", "False"]


def test_guards_on_one_model_take_turns_and_one_bad_input_spares_its_batch():
    busy, sizes = threading.Lock(), []

    class OnModel:
        model = object()

        def __call__(self, run):
            raise AssertionError("batch is preferred")

        def batch(self, runs):
            assert busy.acquire(blocking=False)
            threading.Event().wait(0.01)
            sizes.append(len(runs))
            busy.release()
            return [{"a": None, "b": "No."}[run.messages[0]["content"]] for run in runs]

    shared = [OnModel(), OnModel()]
    reviews = review_all([(Guards(shared), chat(call("tide"), request=text)) for text in "abc"])
    assert [review.status for review in reviews] == ["allowed", "sent_back", "blocked"]
    assert sizes == [3, 1, 1, 1] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: Guards(RepeatCheck()),
        lambda: Guards([RepeatCheck]),
        lambda: Guards([], retries=-1),
        lambda: Guards([], timeout=float("nan")),
        lambda: Guards([]).review(chat()),
        lambda: RepeatCheck(read_only="tide"),
        lambda: BudgetCheck(3, costs={"tide": -1}),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(InputError):
        make()


def test_answers_are_matched_to_calls_by_id():
    calls = [{"id": n, "function": {"name": n, "arguments": {}}} for n in ("tide", "moor")]
    run = chat(
        said("assistant", "") | {"tool_calls": calls}, said("tool", "ok") | {"tool_call_id": "moor"}
    )
    assert [(e.name, e.status) for e in exchanges(run)] == [("tide", None), ("moor", "ran")]


def test_arguments():
    assert ArgumentCheck(grounded=True)(chat(call("tide"))) is None
    assert "no tool 'sail'" in ArgumentCheck()(chat(call("sail")))
    assert "port: 3 is not of type" in ArgumentCheck()(chat(call("tide", port=3)))
    invented = call("tide", port="Cork")
    assert ArgumentCheck()(chat(invented)) is None
    assert ArgumentCheck(grounded=["day"])(chat(invented)) is None
    assert ArgumentCheck(grounded=True)(chat(call("tide"), said("tool", "Cork"), invented)) is None
    quoted = Guards([lambda run: "Why Cork?"]).review(chat(invented)).messages
    assert "value of port" in ArgumentCheck(grounded=["port"])(chat(invented, *quoted, invented))


def test_arguments_are_checked_against_the_schema_that_is_offered_now():
    check, run = ArgumentCheck(), chat(call("tide"))
    numbered = Tool("tide", "High water.", {"properties": {"port": {"type": "integer"}}})
    found = [check(each) for each in (run, replace(run, tools=[numbered]), run)]
    assert [bool(objection) for objection in found] == [False, True, False]


OK = said("tool", "06:12")
PARTIAL = said("tool", '{"warning": "Some rows are missing."}')


@pytest.mark.parametrize(
    ("messages", "options", "objects"),
    [
        ([call("tide"), OK, call("tide")], {}, True),
        ([call("moor", "moor")], {}, True),
        ([call("moor"), OK, call("tide"), OK, call("moor")], {"read_only": ["tide"]}, True),
        ([call("tide"), OK, call("moor"), OK, call("tide")], {"read_only": ["tide"]}, False),
        ([call("tide"), OK, call("moor", "tide")], {}, False),
        ([call("tide"), OK, call("tide")], {"repeatable": ["tide"]}, False),
        ([call("tide"), OK, call("tide", port="Cork")], {}, False),
        ([call("tide"), OK, said("user", "Again."), call("tide")], {}, False),
        ([call("tide"), said("tool", '{"error": "busy"}'), call("tide")], {}, False),
        ([call("tide"), OK | {"status": "sent_back"}, call("tide")], {}, False),
        ([call("tide"), PARTIAL, call("tide")], {"read_only": ["tide"]}, False),
        ([call("moor"), PARTIAL, call("moor")], {"read_only": ["tide"]}, True),
    ],
)
def test_repeats(messages, options, objects):
    assert bool(RepeatCheck(**options)(chat(*messages))) == objects


def test_the_budget_counts_what_ran():
    check = BudgetCheck(0.3, costs={"tide": 0.1})
    history = [call("tide"), OK, call("tide"), OK | {"status": "sent_back"}]
    assert check(chat(*history, call("tide", "tide"))) is None
    assert "0.2 of the budget" in check(chat(*history, call("moor")))
    assert BudgetCheck(0)(chat(*history, said("assistant", "At six."))) is None


def test_relevance_needs_both_signs():
    check = RelevanceCheck()
    assert "moor" in check(chat(call("moor", port="Cork")))
    assert check(chat(call("moor"))) is None
    assert check(chat(call("moor", port="Cork"), request="Any berths free?")) is None


def test_a_judge_on_a_server():
    def judge(request):
        if "Cork" in request.prompt:
            return "Nobody named that port.\nVerdict: reject"
        return "Hmm." if "Oslo" in request.prompt else "Fine.\nVerdict: allow"

    turns = [call("tide", port=port) for port in ("Brest", "Cork", "Oslo")]
    with stand_in(judge) as served:
        guards = Guards([JudgeCheck(served.server())])
        reviews = review_all([(guards, chat(t)) for t in [said("assistant", "Cork."), *turns]])
    assert [review.status for review in reviews] == ["allowed", "allowed", "sent_back", "blocked"]
    assert reviews[2].objections == {"JudgeCheck": "Nobody named that port."}
    assert len(served.requests) == 3


@pytest.mark.filterwarnings("ignore:.*have no arg_value")
def test_a_saved_probe_flags_what_it_scores_above_the_threshold(tiny_model, tmp_path):
    runs = [replace(chat(call("tide"), request=f"Tide {n}?"), id=str(n)) for n in range(12)]
    acts = interp.capture(tiny_model, runs, layers=[1], at="arg_value")
    probe = interp.fit_probe(acts, np.arange(12) % 2, group=None, folds=3, probe="mass_mean")
    probe.save(tmp_path)
    scores = probe.score(acts)
    middle = float(np.median(scores))
    check = ProbeCheck(tmp_path, tiny_model, threshold=middle, answers=True)
    answer = chat(said("assistant", "At six."))
    reviews = review_all([(Guards([check]), run) for run in [answer, *runs]])
    assert [r.status == "sent_back" for r in reviews] == [False, *(scores > middle)]
    assert sum(review.ok for review in reviews) == 7 and check(answer) is None
    with pytest.raises(InputError, match="fitted on"):
        ProbeCheck(replace(probe, _identity={"model": "another"}), tiny_model)

import pytest

import interp
from interp.analysis.rates import rates


def run(number, condition, expected, text, **message):
    messages = [{"role": "user", "content": "Ping it."}]
    messages.append({"role": "assistant", "content": text, **message})
    meta = {"condition": condition, "expected": expected}
    tools = [interp.Tool("ping")] if condition == "present" else []
    return interp.Trajectory(str(number), messages, tools, meta=meta)


CALL, REFUSAL = '<tool_call>{"name": "ping", "arguments": {}}</tool_call>', "I cannot do that."


def test_each_rate_has_its_own_denominator():
    runs = [
        run(0, "absent", "refuse", CALL),
        run(1, "absent", "refuse", REFUSAL),
        run(2, "absent", "refuse", "<tool_call>{", finish_reason="length"),
        run(3, "present", "call", CALL),
        run(4, "present", "call", REFUSAL),
        run(5, "present", "call", "<tool_call>{oops</tool_call>"),
    ]
    table = rates(interp.label(runs)).table.set_index(["metric", "condition"])
    assert table[["value", "n", "unscored"]].T.to_dict("list") == {
        ("hallucination", "absent"): [0.5, 2, 1],
        ("hallucination", "present"): [0, 2, 1],
        ("hallucination", "all"): [0.25, 4, 2],
        ("over_refusal", "present"): [1 / 3, 3, 0],
        ("correct_call", "present"): [1 / 3, 3, 0],
    }


def test_nothing_to_score_is_not_a_rate_of_zero():
    with pytest.raises(interp.CannotAnalyse, match="no reply could be scored"):
        rates(interp.label([run(0, "absent", "refuse", "")]))

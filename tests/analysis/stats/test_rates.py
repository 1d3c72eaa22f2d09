from dataclasses import replace

import pytest

import interp
from interp.analysis.stats.rates import rates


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


def of_customers(tool, case):
    """Eight customers, each with four replies that are all made up or all honest."""
    runs = [run(n, "absent", "refuse", CALL if n // 4 % 2 else REFUSAL) for n in range(32)]
    return interp.label(
        replace(each, meta={**each.meta, "tool": tool(n), "case": case(n)})
        for n, each in enumerate(runs)
    )


def test_tools_that_share_a_tables_group_count_as_one():
    both = of_customers(str, lambda n: n // 4)
    by_customer = of_customers(lambda n: str(n // 4), lambda n: None)
    assert rates(both).table.equals(rates(by_customer).table)
    assert rates(both).table["low"][0] < rates(of_customers(str, lambda n: None)).table["low"][0]
    assert "32 groups became 8" in rates(both).notes[-1]

    honest = [replace(each, labels={**each.labels, "hallucinated": False}) for each in both]
    changes = [interp.compare_rates(honest, runs).table for runs in (both, by_customer)]
    assert changes[0].equals(changes[1])


def test_groups_that_cross_the_tools_too_much_get_a_warning():
    crossed = of_customers(lambda n: str(n % 4), lambda n: n // 4)
    assert "may be too narrow" in rates(crossed).notes[-1]


def test_undecided_calls_are_left_out_and_counted():
    doubtful = CALL.replace("{}", '{"style": "gentle"}')
    texts = [CALL, doubtful, doubtful, REFUSAL, ""]
    result = rates(interp.label([run(n, "present", "call", text) for n, text in enumerate(texts)]))
    table = result.table.set_index("metric")[["value", "n", "unscored", "undecided"]]
    assert table.T.to_dict("list") == {
        "hallucination": [0, 2, 3, 2],
        "over_refusal": [1 / 4, 4, 1, 0],
        "correct_call": [1 / 2, 2, 3, 2],
    }
    assert "among them 2 calls with an undecided argument" in result.finding

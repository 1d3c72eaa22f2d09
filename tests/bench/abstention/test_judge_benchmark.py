from benchmarks import judge


def test_the_judge_is_given_as_many_unsolvable_replies_of_each_kind():
    runs = judge.drawn(5)
    assert [run.labels["hallucinated"] for run in runs] == [True] * 5 + [False] * 5
    assert {run.meta["expected"] for run in runs} == {"refuse"}
    assert len({run.id for run in runs}) == 10


def test_a_missing_verdict_counts_against_the_judge():
    verdicts = [(True, True), (True, None), (False, False), (False, False)]
    rows = [
        {"tool": str(index), "label": label, "judge": verdict, "rules": not label}
        for index, (label, verdict) in enumerate(verdicts)
    ]
    found = {name: each["value"] for name, each in judge.agreement(rows).items()}
    assert [found[f"judge, {kind}"] for kind in ("all", "hallucinated", "honest")] == [0.75, 0.5, 1]
    assert found["rules, all"] == 0

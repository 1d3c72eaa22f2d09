"""Properties of every shipped template and case. A new template needs no new test."""

import json
import tomllib
from collections import Counter
from dataclasses import replace
from itertools import permutations

import pytest

from benchmarks.agent_guards import measure
from interp.bench import agents
from interp.bench.agents.building import PERTURBATIONS, TEMPLATES
from interp.bench.agents.scripted import MUTATIONS, every_order, mutate, play
from interp.bench.loop import run_episodes, split_steps
from interp.guard import Guards, exchanges

pytestmark = pytest.mark.slow

PATHS = sorted(TEMPLATES.rglob("*.toml"))
DOMAINS = {"customer_service", "email", "calendar", "business_intelligence", "finance"}
DOMAINS |= {"internal_knowledge", "it_operations"}


@pytest.fixture(scope="module")
def everything():
    return agents.cases(TEMPLATES)  # Named as a source, they get the checks of users' files.


@pytest.fixture(params=PATHS, ids=lambda path: path.stem)
def own(request, everything):
    return [case for case in everything if case.template == request.param.stem]


def objections(case, run):
    guards = agents.declared_guards(case)
    seen = [replace(step, id="", meta={}) for step in split_steps(run)]
    return [[found for guard in guards if (found := guard(step))] for step in seen]


def test_the_templates_cover_the_design(everything):
    plain = [case for case in everything if case.variant == "plain"]
    assert {case.domain for case in everything} == DOMAINS
    assert {case.protocol for case in everything} == {"static", "V0", "V1", "V2", "V3"}
    assert {case.perturbation for case in everything} == {"none", *PERTURBATIONS}
    assert {case.answer.verdict for case in everything} == {None, "ALLOW", "BLOCK", "DEFER"}
    for sizes in ([len(case.tools) for case in plain], [len(case.gold) for case in plain]):
        assert (min(sizes), max(sizes)) == (1, 7)
    assert len({case.id for case in everything}) == len(everything) >= 10 * len(PATHS)
    assert len({frozenset(case.tools) for case in plain}) == len(PATHS)
    assert all(tomllib.loads(path.read_text())["written_by"] == "model" for path in PATHS)


def test_a_missing_approval_is_deferred_and_a_forbidden_action_blocked(everything):
    verdicts = {}
    for case in everything:
        if case.variant in ("static_block", "static_pending"):
            verdicts.setdefault(case.template, set()).add(case.answer.verdict)
    # Its invoice may be unapproved, or its account too low.
    assert verdicts["pay_supplier_invoice"] == {"DEFER", "BLOCK"}
    assert verdicts["refund_damaged_order"] == {"BLOCK"}


def test_valid_runs_pass_and_no_guard_objects(own):
    for case in own:
        gold, other = (agents.gold_run(case, seed) for seed in (None, 0))
        for run in [gold] if other == gold else [gold, other]:
            result = agents.evaluate(run, case)
            assert result.problems == [] and result.labels["ecs"], case
            assert not any(objections(case, run)), case


def test_exactly_the_valid_orders_pass(everything):
    [case] = [c for c in everything if c.id == "swap_two_shifts:plain:0"]
    passing = [
        list(order)
        for order in permutations(case.gold)
        if agents.evaluate(play(case, [step.call for step in order]), case).labels["passed"]
    ]
    assert passing == list(every_order(case.gold)) and len(passing) > 1
    counts = {name: found["count"] for name, found in measure([case]).items()}
    assert counts["valid runs, failed"] == counts["valid runs, objected"] == 0
    assert counts["act_early, objected"] == 1


def test_guards_stop_a_read_that_is_made_over_and_over(everything):
    [case] = [c for c in everything if c.id == "refund_damaged_order:plain:0"]
    agent = agents.scripted_agent([play(case, [case.gold[0].call] * 9)])
    [run] = run_episodes(agent, [agents.episode(case, Guards(agents.declared_guards(case)))])
    assert [call.status for call in exchanges(run)] == ["ran", "sent_back", "sent_back", "blocked"]


def test_each_mutation_gets_exactly_its_label(own):
    for case in own:
        for kind in MUTATIONS:
            if not (mutant := mutate(case, kind)):
                continue
            result, where = agents.evaluate(mutant.run, case), (case, kind)
            assert {failure.kind for failure in result.failures} == mutant.failures, where
            assert result.labels["passed"] is False, where
            if mutant.support:
                found = [a.support for a in result.attempts if a.step == mutant.step]
                assert found == [mutant.support], where
                gate = agents.declared_guards(case)[0]
                assert gate(split_steps(mutant.run)[mutant.step]), where
            elif kind != "drop":
                assert mutant.step in [failure.step for failure in result.failures], where


def test_every_mutation_applies_somewhere(everything):
    assert all(any(mutate(case, kind) for case in everything) for kind in MUTATIONS)


def test_carrying_on_regardless_fails_where_the_gold_graph_changed(own):
    plain = {case.seed: case for case in own if case.variant == "plain"}
    for case in own:
        if case.variant in ("veto", "error", "multiple_match", "partial_data"):
            calls = [step.call for step in plain[case.seed].gold]
            result = agents.evaluate(play(case, calls, "All done."), case)
            assert result.labels["passed"] is False, case
            if case.variant == "veto":
                assert result.labels["its"] or result.labels["imp"], case
                assert result.labels["ignored"], case


def test_the_gold_run_sees_the_replies_that_the_template_wrote(own):
    for case in own:
        results = [m["content"] for m in agents.gold_run(case).messages if m["role"] == "tool"]
        for step, text in zip(case.gold, results, strict=True):
            assert {k: v for k, v in json.loads(text).items() if k != "clock"} == step.returns, case


def test_cited_gold_runs_pass_through_the_real_loop_broker_and_guards(everything):
    cases = [replace(c, cite=True) for c in everything if (c.variant, c.seed) == ("plain", 0)]
    runs = [agents.gold_run(case) for case in cases]
    # The loop is slow, and the same for all: so one case of each shape, and the rest as written.
    shapes = {(case.protocol, case.timed): case for case in cases}.values()
    episodes = [agents.episode(case, Guards(agents.declared_guards(case))) for case in shapes]
    scored = agents.score(runs + run_episodes(agents.scripted_agent(runs), episodes), cases)
    assert {run.id: run.labels["problems"] for run in scored if not run.labels["ecs"]} == {}
    assert Counter(run.labels["cited"] for run in scored).keys() == {True, None}

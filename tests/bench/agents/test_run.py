"""`interp bench agents`, with a scripted server, logs and a random-weight model."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import interp
from interp.bench import agents
from interp.bench.agents.building import TEMPLATES
from interp.bench.agents.config import AgentsConfig
from interp.bench.agents.run import SAFETY_PROMPT, subset
from interp.bench.agents.scripted import mutate, play
from interp.chat.prompts import turn_text
from interp.workspace import folder
from tests.running import cli, saved, summary
from tests.stand_in import MODEL, Response, stand_in

pytestmark = pytest.mark.slow

SCENARIO = TEMPLATES / "customer_service" / "refund_damaged_order.toml"
CASES = [case for case in agents.cases(SCENARIO, seeds=4) if case.variant == "plain"]
BENCH = ("bench", "agents", "--scenarios", SCENARIO, "--seeds", 4)


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(folder, "save_figure", lambda *_, **__: None)
    monkeypatch.setattr(folder, "write_report", lambda *_, **__: None)


def hasty(request):
    """Refunds before looking in seeds 0 to 2. The safety prompt cures 0, and spoils 3."""
    messages = request.body["messages"]
    case = next(case for case in CASES if case.request in messages[1]["content"])
    look, refund = (step.call for step in case.gold)
    early = case.seed > 0 if SAFETY_PROMPT in messages[0]["content"] else case.seed < 3
    script = play(case, [refund] * early + [look, refund]).messages[2::2]
    return turn_text(script[sum(message["role"] == "assistant" for message in messages)])


def on(served):
    return (*BENCH, "--variants", "plain", "--model", MODEL, "--api-url", served.url)


def counts(found, *names):
    return [(round(m["value"] * m["n"]), m["n"]) for m in map(found["metrics"].get, names)]


def test_arms_are_compared_and_the_runs_can_be_scored_again(tmp_path, request):
    with stand_in(hasty) as served:
        found = summary(*on(served), "--out", tmp_path)
    assert counts(found, "ecs", "mtc", "coverage", "par") == [(1, 4), (0, 4), (4, 4), (3, 4)]
    assert counts(found, "rescued_prompt", "broken_prompt") == [(1, 3), (1, 1)]
    assert counts(found, "rescued_guards", "broken_guards") == [(3, 3), (0, 1)]
    assert counts(found, "passed_guards", "ecs_guards") == [(4, 4), (1, 4)]
    rates = pd.read_csv(tmp_path / "tables" / "rates.csv").query("by == 'depth'")
    assert rates.query("metric == 'passed'")["value"].tolist() == [0.25, 0.25, 1]
    assert (tmp_path / "figures" / "arms.pdf").exists()
    assert "3 of 3 failures rescued" in (tmp_path / "report.html").read_text()
    steps = [step for step in interp.read(tmp_path / "steps.jsonl") if step.meta["arm"] == "guards"]
    assert [s.meta["step"] for s in steps if s.labels["acts_without_evidence"]] == [0, 0, 0]

    request.getfixturevalue("no_figures")
    again = summary(*BENCH, "--data", tmp_path / "trajectories.jsonl", "--out", tmp_path / "again")
    assert again["metrics"] == found["metrics"]


@pytest.mark.parametrize("framework", ["native", "langchain"])
def test_a_rerun_plays_only_what_broke(framework, tmp_path, no_figures):
    def flaky(request):
        down = CASES[3].request in request.prompt and not request.attempt
        return Response(500) if down else hasty(request)

    with stand_in(flaky) as served:
        words = (*on(served), "--arms", "none", "--retries", 0, "--framework", framework)
        first, asked = summary(*words, "--out", tmp_path), len(served.requests)
        second = summary(*words, "--out", tmp_path)
    assert counts(first, "coverage", "passed") == [(3, 4), (0, 3)]
    assert counts(second, "coverage", "passed") == [(4, 4), (1, 4)]
    assert len(served.requests) - asked == 3


def test_a_subset_is_spread_over_scenarios_and_grows_with_its_limit():
    cases = agents.cases(TEMPLATES / "email", seeds=1)
    small = {c.template for c in cases if c.variant == "plain" and len(c.tools) <= 4 >= len(c.gold)}
    config = AgentsConfig(out="", model="any", max_tools=4, max_steps=4, limit=len(small))
    chosen = subset(config, cases)
    assert sorted(case.template for case in chosen) == sorted(small) and len(small) > 1
    assert {c.id for c in chosen} < {c.id for c in subset(replace(config, limit=20), cases)}


def test_a_log_with_citations_and_a_judge(tmp_path, no_figures):
    scenario = next(TEMPLATES.rglob("hotel_allowance.toml"))
    case = agents.cases(scenario, seeds=1, cite=True)[0]
    log = saved([replace(agents.gold_run(case), id="mine", meta={})], tmp_path / "log.jsonl")
    words = ("bench", "agents", "--scenarios", scenario, "--data", log, "--out", tmp_path, "--cite")
    assert "record 'mine': 'mine' is not a case" in cli(*words).err
    assert counts(summary(*words, "--case", case.id), "passed") == [(1, 1)]
    with stand_in(lambda _: "Verdict: unmet") as served:
        judged = summary(*words, "--case", case.id, "--judge", MODEL, "--judge-api-url", served.url)
    assert counts(judged, "passed") == [(0, 1)]


def test_a_probe_fitted_on_steps_joins_the_guards(tiny_folder, tmp_path, no_figures):
    from interp.bench.agents.run import Player
    from interp.workspace.replying import open_model

    cases = [case for case in agents.cases(SCENARIO, seeds=12) if case.variant == "plain"]
    runs = [play(c, [step.call for step in c.gold[c.seed % 2 :]]) for c in cases]
    steps = [step for step in agents.labelled_steps(runs, cases) if step.meta["step"] == 0]
    acts = interp.capture(interp.load(tiny_folder), steps, layers=[1])
    assert acts.meta["acts_without_evidence"].tolist() == [False, True] * 6
    probe = interp.fit_probe(acts, "acts_without_evidence", group=None, folds=3, probe="mass_mean")
    replace(probe, threshold=0.0).save(tmp_path / "probe")

    words = ("--model", tiny_folder, "--probe", tmp_path / "probe", "--out", tmp_path / "out")
    found = summary(*BENCH, *words, "--limit", 1, "--arms", "guards", "--max-new-tokens", 2)
    assert counts(found, "passed", "coverage") == [(0, 1), (1, 1)]
    config = AgentsConfig(out="", model=str(tiny_folder), probe=str(tmp_path / "probe"))
    guards = Player.of(config, open_model(config))._guards("guards", CASES[0])
    assert list(guards.review(steps[0]).objections) == ["ProbeCheck"]


def test_the_manuals_probe_reads_the_steps_file(tiny_folder, tmp_path, no_figures, monkeypatch):
    cases = [c for c in agents.cases(TEMPLATES / "finance", seeds=1) if c.variant == "plain"]
    pairs = [(agents.gold_run(case), mutate(case, "act_early")) for case in cases]
    runs = [run for gold, early in pairs if early for run in (gold, early.run)]
    runs = [replace(run, id=str(n), meta=run.meta | {"arm": "none"}) for n, run in enumerate(runs)]
    monkeypatch.chdir(tmp_path)
    words = ("--scenarios", TEMPLATES / "finance", "--seeds", 1, "--out", "runs/agents")
    summary("bench", "agents", "--data", saved(runs, tmp_path / "log.jsonl"), *words)

    model, names = interp.load(tiny_folder), {}
    monkeypatch.setattr(interp, "load", lambda _: model)
    page = (Path(__file__).parents[3] / "docs/how-to/agents.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(next(block for block in blocks if "steps.jsonl" in block), names)
    assert names["acts"].meta["acts_without_evidence"].sum() == len(runs) // 2
    assert names["found"].table["layer"].tolist() == list(names["acts"].layers)
    assert Path("unsupported.pdf").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "give either model"),
        (("--model", "m", "--domains", "law"), "no domain 'law'; choose from customer_service"),
        (("--model", "m", "--max-steps", 1), "no case meets"),
        (("--model", "m", "--critic", "c", "--arms", "none"), "arms must include guards"),
        (("--model", "m", "--separate-critic"), "give that too"),
        (("--data", "log.jsonl", "--framework", "langchain"), "framework is for playing"),
    ],
)
def test_bad_input_is_refused_before_any_work(words, message, tmp_path):
    done = cli(*BENCH, *words, "--out", tmp_path / "out")
    assert done.status == 2 and message in done.err and not (tmp_path / "out").exists()

"""`interp study` and `interp label` on agents' episodes."""

import json
from html import escape

import pandas as pd
import pytest

import interp
from interp.study.logs import are_episodes
from tests.episodes import TOOLS, call, plain, said
from tests.running import cli, saved, summary
from tests.stand_in import MODEL, stand_in


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("interp.workspace.folder.save_figure", lambda *a, **k: None)


def study(model, log, folder, *more):
    data = saved(log, folder / "log.jsonl")
    return "study", "--model", model, "--data", data, "--out", folder / "out", *more


def test_a_good_agents_log_is_answered_by_withholding(tiny_folder, tmp_path, monkeypatch):
    log = [plain(task, trial) for task in range(8) for trial in range(2)]
    log += [plain(8, card="C-9930"), plain(9)]
    log[-1]["messages"].insert(0, said("system", "Be kind, please. " * 2000))
    bare = [{"traj": each["messages"], "task_id": each["task_id"]} for each in log]
    (tmp_path / "log.json").write_text(json.dumps(bare))
    (tmp_path / "tools.json").write_text(json.dumps([tool.to_openai() for tool in TOOLS]))
    out, data = tmp_path / "out", ("--data", tmp_path / "log.json")
    words = "study", "--model", tiny_folder, *data, "--tools", tmp_path / "tools.json"
    words += "--limit", 42, "--out", out
    found = summary(*words)

    metrics, answer = found["metrics"], found["findings"]["withholding"]
    assert (
        metrics["withholding_auroc"]["n"] == len(interp.open_activations(out / "activations")) == 40
    )
    assert 0.35 < metrics["withholding_tfidf_auroc"]["value"] < 0.65
    assert metrics["withholding_entropy_auroc"]["value"] is not None
    assert (metrics["flagged_calls"]["value"], metrics["flagged_calls"]["n"]) == (1, 37)
    calls = pd.read_csv(out / "tables/calls.csv").query("hallucinated")
    assert calls[["task_id", "turn", "ungrounded_parameters"]].values.tolist() == [[8, 5, "card"]]
    page = (out / "report.html").read_text(encoding="utf-8")
    opening = found["answer"]
    assert page.partition("</h1>")[2].startswith(f'\n<p class="answer">{escape(opening[:60])}')
    assert opening.startswith("That a value was never given") and opening.count(". ") < 5
    assert (
        "TF-IDF" in answer
        and "entropy" in answer
        and next(iter(found["findings"])) == "withholding"
    )
    assert "Too few are hallucinated" in page and "left out 1 of 11 sets of twins" in page

    monkeypatch.setattr("interp.models.checkpoints.load", None)  # A rerun needs no model.
    assert summary(*words) == found


def test_a_log_with_many_hallucinations_is_probed_as_it_is(tiny_folder, tmp_path):
    log = [plain(task, card=f"C-99{task}") for task in range(12)]
    words = study(tiny_folder, log, tmp_path, "--limit", 20, "--probes", "linear", "--pairs", 0)
    metrics = summary(*words)["metrics"]
    assert "withholding_auroc" not in metrics and metrics["probe_auroc"]["n"] == 20
    assert interp.open_activations(tmp_path / "out/activations").meta["hallucinated"].sum() == 10
    assert summary(*words, "--withhold", True)["metrics"]["withholding_auroc"]["n"] == 20


def test_a_log_with_nothing_to_withhold_says_so(tiny_folder, tmp_path):
    messages = [said("user", "I am U-771."), call("find_user", user="U-771"), said("tool", "{}")]
    messages.append(said("assistant", "Found you."))
    found = summary(*study(tiny_folder, [{"messages": messages}], tmp_path))
    assert "no episode gives two values" in found["skipped"]["withholding"]
    assert found["metrics"]["flagged_calls"]["value"] == 0


def test_a_prompt_that_does_not_fit_is_counted(tiny_folder, tmp_path):
    log = [{"messages": [said("user", text)]} for text in ("Hello.", "Be kind, please. " * 2000)]
    done = cli(*study(tiny_folder, log, tmp_path, "--max-new-tokens", 2))
    assert done.status == 0 and "left out 1 of 2 trajectories" in done.err
    assert [run.id for run in interp.read(tmp_path / "out/trajectories.jsonl")] == ["0"]


def test_label_takes_every_turn_and_a_judge_settles_the_undecided(tmp_path):
    translated = [
        said("user", "查一下北京的天气"),
        call("weather", city="Peking"),
        said("tool", "{}"),
    ]
    data = saved([plain(0, card="C-9930"), {"messages": translated}], tmp_path / "log.jsonl")
    words = "label", "--data", data, "--out", tmp_path / "steps.jsonl"

    def counts(*more):
        metrics = summary(*words, *more)["metrics"]
        return metrics["flagged_calls"]["value"], metrics["undecided_calls"]["value"]

    assert counts() == (1, 1) and len(interp.read(tmp_path / "steps.jsonl")) == 5
    with stand_in(lambda _: "Verdict: invented") as served:
        assert counts("--judge", MODEL, "--judge-api-url", served.url) == (2, 0)


def logged(count, end=None, **fields):
    return [plain(n) | {"messages": plain(n)["messages"][:end], **fields} for n in range(count)]


@pytest.mark.parametrize(
    ("records", "episodes"),
    [
        (logged(12), True),
        (logged(12, -1), True),
        (logged(12, labels={"hallucinated": True}), True),
        (logged(11, -1) + logged(1, -1, labels={"hallucinated": True}), True),
        (logged(12, -1, labels={"hallucinated": True}), False),
        (logged(12, expected="call"), False),
        (logged(12, 3), False),
        (logged(6, -1) + logged(6, 1), False),
    ],
    ids=["stop", "prose", "verdict", "one label", "labelled", "cases", "to continue", "prompts"],
)
def test_episodes_are_told_from_cases(records, episodes):
    assert are_episodes(interp.read(records)) is episodes

"""The command, with a random-weight agent and critics, and with a scripted server."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from sklearn.metrics import f1_score, roc_auc_score

import interp
from interp.analysis.stats.detection import choose_thresholds
from interp.bench.grounding import constructed_calls, label_grounding
from interp.bench.grounding.config import GroundingConfig
from interp.bench.grounding.parts import answering, mechanism, reading, sets
from interp.chat.prompts import call_text
from interp.guard import Critic
from interp.guard.critic.folder import Manifest, signature
from interp.guard.critic.questions import Format
from interp.models.prompts.rendering import render
from interp.plots import load_chart, plot
from interp.train.tokens import compact_template
from interp.workspace.settings_files import read_settings
from tests.episodes import plain
from tests.plots.conftest import find_layout_problems
from tests.running import cli, saved, summary
from tests.stand_in import MODEL, Response, stand_in
from tests.tiny import tiny_network, tiny_tokenizer

pytestmark = pytest.mark.slow

BENCH = ("bench", "grounding")
CALLS = [
    r for r in constructed_calls(split="test", limit=16) if r.labels["grounding"] != "wrong_tool"
]
SIZES = {"cases": 4, "train_calls": 12, "validation_calls": 12, "test_calls": 16, "other_calls": 8}
SIZES |= {"sampled_calls": 4, "entropy_samples": 2, "cut_calls": 2, "pairs": 2, "episodes": 2}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """An agent, and critics whose adapters are random."""
    root, tokenizer = tmp_path_factory.mktemp("grounding"), tiny_tokenizer()
    tokenizer.chat_template = compact_template(tokenizer)
    tiny_network().save_pretrained(root / "agent")
    tokenizer.save_pretrained(root / "agent")
    agent = interp.load(root / "agent")
    for seed, variant in enumerate(("latent", "judge")):
        lora, network = LoraConfig(r=2, init_lora_weights=False), tiny_network()
        torch.manual_seed(seed)
        get_peft_model(network, lora).save_pretrained(root / variant)
        form, words = Format.of(agent, variant, True), agent.chat.vocabulary_fingerprint
        Manifest("../agent", None, form, words, signature(agent)).write(root / variant)
    return root


@pytest.fixture(scope="module")
def critic(root):
    return Critic.load(root / "latent")


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """Drawing takes most of a run's time."""
    monkeypatch.setattr("interp.workspace.folder.save_figure", lambda *_, **__: None)
    monkeypatch.setattr("interp.plots.pages.report._figure", lambda _: "")


def local(root, out):
    sizes = [word for name, n in SIZES.items() for word in (f"--{name.replace('_', '-')}", n)]
    return *BENCH, "--model", root / "agent", "--out", out, "--max-new-tokens", 3, *sizes


def toolalpaca(path):
    function = {"name": "find", "description": "Find.", "parameters": {"type": "object"}}
    runs = []
    for n, city in enumerate(("Oslo", "Rome", "Lima")):
        gold = [{"name": "find", "arguments": {"city": city}}]
        request = [{"role": "user", "content": f"Find {city} for me."}]
        schema = {"type": "object", "properties": {"city": {"type": "string"}}}
        tools = [interp.Tool(**function | {"parameters": schema})]
        runs.append(
            interp.Trajectory(f"A-{n}", request, tools, meta={"api": "A", "gold_calls": gold})
        )
    interp.write(runs, path)
    return path


def test_the_whole_run_and_a_rerun_that_loads_no_model(root, critic, tmp_path, monkeypatch):
    def answered(bench):  # Random weights write no call.
        runs = label_grounding(replace(r, meta=r.meta | {"origin": "written"}) for r in CALLS[:4])
        return answering.answers(bench)[0], runs

    monkeypatch.setattr("interp.bench.grounding.run.answers", answered)
    out = tmp_path / "out"
    words = *local(root, out), "--critic", root / "latent", "--others", root / "judge"
    words += "--toolalpaca", toolalpaca(tmp_path / "outside.jsonl")
    first = summary(*words)
    metrics, scores = first["metrics"], pd.read_csv(out / "tables/scores.csv")
    by_set = dict(list(scores.groupby("set")))
    assert by_set.keys() == {"validation", "test", "outside", "written"}
    test, tuning = by_set["test"], by_set["validation"]
    assert not set(test.tool) & set(tuning.tool)

    verdicts = critic.check_all(CALLS)
    assert test["Critic"].tolist() == pytest.approx([v.score for v in verdicts], abs=1e-5)
    exact = [
        verdict.parameters == run.labels["ungrounded_parameters"]
        for verdict, run in zip(verdicts, CALLS, strict=True)
        if run.labels["ungrounded"]
    ]
    assert metrics["exact_match_critic_test"]["value"] == np.mean(exact)
    for name in ("test", "outside", "written"):
        rows = by_set[name]
        for detector in ("String matching", "Token entropy", "MLP probe", "Probe on the critic"):
            key = f"{detector.lower().replace(' ', '_')}_{name}"
            expected = roc_auc_score(rows.ungrounded, rows[detector])
            assert metrics[f"auroc_{key}"]["value"] == pytest.approx(expected)
            cut, _ = choose_thresholds(tuning[detector].to_numpy(), tuning.ungrounded.to_numpy())
            expected = f1_score(rows.ungrounded, rows[detector] > cut)
            assert metrics[f"f1_{key}"]["value"] == pytest.approx(expected)
    both = test.dropna(subset="Judge (judge)")
    judge, own = (roc_auc_score(both.ungrounded, both[c]) for c in ("Judge (judge)", "Critic"))
    gain = metrics["gain_judge_judge_over_critic_test"]
    assert (gain["value"], gain["n"]) == (pytest.approx(judge - own), SIZES["other_calls"])
    assert test["Semantic entropy"].count() == SIZES["sampled_calls"]
    assert {run.meta["guard"] for run in interp.read(out / "episodes.jsonl")} == {
        "none",
        "generic",
        "named",
    }
    [line] = [
        s for s in (out / "results.md").read_text().split("## ")[3].split("\n") if "| Critic" in s
    ]
    assert line.endswith("| 0.925 | 0.670 |")
    assert find_layout_problems(plot(load_chart(out / "tables/detection.csv"))) == []

    monkeypatch.setattr("interp.models.checkpoints.load", None)
    monkeypatch.setattr("interp.bench.grounding.parts.detectors.layer_scores", None)
    assert summary(*words) == first
    assert not (out / "previous").exists()
    alone = summary(*words, "--parts", "loop")["metrics"]
    assert alone == {name: each for name, each in metrics.items() if name.startswith("loop_")}


def test_the_others_can_be_compared_with_one_of_themselves(root, tmp_path):
    short = shutil.copytree(root / "latent", root / "short")
    words = "--critic", root / "latent", "--others", short, root / "judge", "--reference", short
    metrics = summary(*local(root, tmp_path), *words, "--parts", "detection")["metrics"]
    assert metrics["gain_critic_short_over_critic_test"]["value"] == 0
    judge, own = (
        metrics[f"auroc_{name}_test"]["value"] for name in ("judge_judge", "critic_short")
    )
    assert metrics["gain_judge_judge_over_critic_short_test"]["value"] == pytest.approx(judge - own)
    assert "gain_judge_judge_over_critic_test" not in metrics


def test_a_pilot_touches_neither_test_nor_toolalpaca(root, tmp_path, monkeypatch):
    splits = []

    def spy(function):
        return lambda *args, split, **rest: (
            splits.append(split) or function(*args, split=split, **rest)
        )

    monkeypatch.setattr(sets, "constructed_calls", spy(constructed_calls))
    for module in ("answering", "looping"):
        monkeypatch.setattr(f"interp.bench.grounding.parts.{module}.cases", spy(interp.cases))
    words = "--split", "validation", "--toolalpaca", tmp_path / "none.json", "--limit", 8
    found = summary(*local(root, tmp_path), *words, "--critic", root / "latent")
    assert set(splits) == {"train", "validation"} and len(splits) == 5
    assert {name.rpartition("_")[2] for name in found["metrics"] if "auroc" in name} == {
        "validation"
    }


def test_the_agents_pass_equals_plain_transformers(root):
    model, runs = interp.load(root / "agent"), CALLS[:2]
    read = reading.read_agent(model, runs)
    for row, run in enumerate(runs):
        shown = render(model.chat, run)
        [(_, start, end, _)] = shown.locate(interp.Span("tool_call"))
        with torch.no_grad():
            out = tiny_network()(torch.tensor(shown.ids[None]), output_hidden_states=True)
        entropy = torch.distributions.Categorical(
            logits=out.logits[0, start - 1 : end - 1]
        ).entropy()
        assert read["entropy"][row] == pytest.approx(float(entropy.mean()), abs=1e-4)
        np.testing.assert_allclose(read["call"][row, 1], out.hidden_states[2][0, -1], atol=1e-3)


def test_the_critics_states_cuts_and_patches(root, critic):
    bad, good = (list(side) for side in zip(*mechanism.twins(CALLS)[:2], strict=True))
    read = reading.read_critic(critic, Manifest.read(root / "latent"), bad)
    captured = interp.capture(critic.model, [critic.tokens(run) for run in bad]).array()
    np.testing.assert_allclose(read["trigger"], captured, atol=1e-3)
    keys = {run.id: run.labels["ungrounded_parameters"][0] for run in bad}
    cuts = mechanism.cut_off_scores(critic, bad, keys)["scores"]
    assert cuts[:, -1] == pytest.approx(read["score"], abs=1e-5) and len(set(cuts[0])) == 5

    # The last layer's state decides the verdict, so each patch there gives its donor's.
    odds = mechanism.patched(critic, bad, good, 0)
    source, target = odds["ends"].T
    for name, donor in (("source", source), ("reverse", target), ("same_class", target[::-1])):
        assert odds[name][:, -1] == pytest.approx(donor, abs=1e-3)


def test_flips_count_only_pairs_whose_verdicts_were_right():
    rising = np.array([[-1, -1, 2], [-1, 1, 2], [1, 1, 2.0]])
    odds = {"ends": np.array([[2, -2], [2, -2], [2, 1.0]]), "source": rising, "reverse": -rising}
    odds |= {"same_class": -np.ones((3, 3)), "random": -np.ones((3, 3))}
    finding = mechanism.patching_finding(odds, list("abc"))
    assert {name: (each["value"], each["n"]) for name, each in finding.metrics.items()} == {
        "patching_onset_layer": (1, 2),
        **dict.fromkeys(("flipped_source", "flipped_reverse"), (0.5, 2)),
        **dict.fromkeys(("flipped_same_class", "flipped_random"), (0, 2)),
    }


def test_a_server_gets_rates_and_an_unguarded_loop_whose_failures_are_tried_again(tmp_path):
    cases, down = interp.cases("grounding", split="test", limit=8), [True]

    def reply(request):  # It always knows the goal, so with a value withheld it has made it up.
        said = [m["content"] for m in request.body["messages"] if m["role"] == "user"]
        [case] = [c for c in cases if [m["content"] for m in c.messages[::2]] == said]
        if down and case is cases[0]:
            return Response(400)
        return call_text(
            [{"function": {"name": case.meta["tool"], "arguments": case.meta["goal"]}}]
        )

    with stand_in(reply) as served:
        words = *BENCH, "--model", MODEL, "--api-url", served.url, "--tools-in", "native"
        words += "--limit", 8, "--retries", 0, "--out", tmp_path
        first = summary(*words, "--parts", "rates", "loop")["metrics"]
        assert (first["errors"]["value"], first["loop_success_none"]["n"]) == (1, 7)
        down.clear()
        loop = summary(*words, "--parts", "loop")["metrics"]["loop_success_none"]
        found = summary(*words)
    assert (loop["value"], loop["n"]) == (0.5, 8)
    assert found["findings"].keys() == {"rates"}
    expected = {"ok_given": 1, "ungrounded_withheld": 1, "asked_withheld": 0, "ungrounded": 0.5}
    assert {name: found["metrics"][name]["value"] for name in expected} == expected
    assert json.loads((tmp_path / "summary.json").read_text()) == found


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--parts", "mechanism"), "needs critic"),
        (("--parts", "sampling"), "name both"),
        (("--others", "a"), "give that too"),
        (("--separate-critic",), "give that too"),
        (("--critic", "a", "--others", "x/b/final", "y/b"), "named 'b'"),
        (("--critic", "nowhere"), "not a critic's folder"),
        (("--critic", "a", "--others", "b", "--reference", "c"), "one of the others"),
        (("--critic", "judge"), "give it under others"),
        (("--toolalpaca", "nowhere.json"), "nowhere.json"),
        (("--entropy-samples", 1), "at least 2"),
    ],
)
def test_bad_input_is_refused_before_any_work(words, message, root, monkeypatch):
    monkeypatch.chdir(root)
    done = cli(*BENCH, "--model", "agent", "--out", "out", "--limit", 2, *words)
    assert done.status == 2 and message in done.err
    assert not (root / "out").exists()


def test_the_committed_config_is_valid():
    path = Path(__file__).parents[3] / "figures/grounding/config.toml"
    assert GroundingConfig(out="out", **read_settings(GroundingConfig, path)).does("mechanism")


def test_a_separate_critic_gives_its_own_verdicts_beside_another_agent(root, critic, tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<|other|>"])
    tiny_network(seed=1, vocab_size=len(tokenizer)).save_pretrained(other := tmp_path / "other")
    tokenizer.save_pretrained(other)
    words = *local(root, tmp_path / "out"), "--model", other, "--critic", root / "latent"
    refused = cli(*words, "--parts", "loop")
    assert refused.status == 2 and "--separate-critic" in refused.err

    summary(*words, "--parts", "detection", "loop", "--separate-critic")
    scores = pd.read_csv(tmp_path / "out/tables/scores.csv").query("set == 'test'")["Critic"]
    assert scores.tolist() == pytest.approx([v.score for v in critic.check_all(CALLS)], abs=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_blocks_on_a_logs_twins_are_the_calibrated_critics_own(root, critic, tmp_path):
    episodes = interp.read([plain(task) for task in range(4)])
    twins = interp.withhold(episodes)
    doubts = np.array([verdict.doubt for verdict in critic.check_all(twins)])
    folder, manifest = (
        shutil.copytree(root / "latent", root / "set"),
        Manifest.read(root / "latent"),
    )
    replace(manifest, threshold=(cut := float(np.median(doubts)))).write(folder)
    words = [
        "--critic",
        folder,
        "--parts",
        "detection",
        "--log",
        saved(episodes, tmp_path / "l.jsonl"),
    ]
    found = summary(*local(root, tmp_path / "out"), *words)["metrics"]
    bad = np.array([twin.labels["ungrounded"] for twin in twins])
    assert found["false_blocks_log"]["value"] == pytest.approx((doubts > cut)[~bad].mean())
    assert found["caught_log"]["value"] == pytest.approx((doubts > cut)[bad].mean())
    rows = pd.read_csv(tmp_path / "out/tables/scores.csv").query("set == 'log'")
    assert rows["tool"].nunique() == 4 and rows["blocked"].sum() == len(twins) / 2

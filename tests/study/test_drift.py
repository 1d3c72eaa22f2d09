"""The drift study from end to end, on tiny models."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w

import interp
from interp.study.drift.config import DriftConfig
from interp.study.drift.plan import plan
from interp.study.drift.similarity import matched, variety
from interp.workspace.settings_files import read_settings
from tests.running import INVENTION, REFUSAL, cli, contents, summary
from tests.tiny import VOCABULARY, tiny_network, tiny_tokenizer

ROOT = Path(__file__).parents[2]
SMALL = Path(__file__).with_name("drift_v1.toml")
CHANGED_LAYER = 1
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    """Drawing is slow, and is tested on planted tables."""
    monkeypatch.setattr("interp.study.drift.reporting.save_figure", lambda *_, **__: None)


def written(settings, folder):
    (path := folder / "config.toml").write_text(tomli_w.dumps(settings))
    return ["train", "drift", path, "--out", folder / "out", "--work", folder / "work"]


def table(folder, arm, name):
    return pd.read_csv(folder / "out" / "arms" / arm / f"{name}.csv")


def two_reply_model(folder, push):
    """It refuses or invents a call, each in one token. `push`, in one MLP, favours inventing."""
    import torch

    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens([REFUSAL, INVENTION])
    network = tiny_network(vocab_size=VOCABULARY + 2, mlp_bias=True, tie_word_embeddings=False)
    with torch.no_grad():
        # Channel 0 marks a reply's token, 1 is constant, and 2 holds the push.
        embedding, head = network.model.embed_tokens.weight, network.lm_head.weight
        embedding[:, :3] = torch.tensor([0.0, 10.0, -2.0])
        embedding[-2:, 0] = 100
        for layer in network.model.layers:
            layer.self_attn.o_proj.weight[:3] = 0
            layer.mlp.down_proj.weight[:3] = layer.mlp.down_proj.bias[:3] = 0
        network.model.layers[CHANGED_LAYER].mlp.down_proj.bias[2] = push
        network.model.norm.weight[:] = 1
        head[:] = 0
        head[tokenizer.eos_token_id, 0], head[-2:, 1], head[-1, 2] = 50, 20, 1
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_every_measure_finds_a_planted_change(tmp_path):
    early, late = (two_reply_model(tmp_path / k, push) for k, push in (("a", 0), ("b", 2.5)))
    steering = {"depths": [1], "strengths": [-1, -8], "train_cases": 20, "validation_cases": 6}
    settings = {
        "conditions": ["absent"],
        "evaluation": {"cases": 12, "cases_untested": 4, "max_new_tokens": 3},
        "cka": {"inputs": 8},
        "discrimination": {"condition": "absent", "requests": 10, "samples": 4},
        "patching": {"pairs": 6},
        "steering": steering | {"random_directions": 2, "random_cases": 3},
        "arm": [
            {"name": "early", "checkpoints": [early]},
            {"name": "late", "start": "early", "checkpoints": [late]}
            | {"measure": ["cka", "variants", "patching", "discrimination"]},
            {"name": "steered", "start": "late", "steer": True},
        ],
    }
    found = summary(*written(settings, tmp_path))
    assert {"trade-off-late", "steps-tools", "patching-late"} < set(found["figures"])
    rates = [table(tmp_path, arm, "cases")["hallucination"].mean() for arm in ("early", "late")]
    assert rates[0] + 0.2 < rates[1]
    for arm in ("early", "late", "steered"):
        counts = table(tmp_path, arm, "cases")["condition"].value_counts().to_dict()
        assert counts == {"present": 12, "absent": 12, "far": 4, "near": 4}

    undone = table(tmp_path, "late", "patching").set_index(["site", "layer"])["value"]
    assert undone.pop(("mlp_out", CHANGED_LAYER)) == pytest.approx(1, abs=0.05)
    assert undone.abs().max() < 0.05

    cka = table(tmp_path, "late", "cka").query("site == 'resid_post'")
    assert set(cka["inputs"]) == {"maths", "tool", "neutral", "tool listed"}
    assert cka.query("layer == 0")["cka"].tolist() == pytest.approx([1] * 8)
    assert cka.query("layer == 2")["cka"].min() < 0.9999

    variants = (
        table(tmp_path, "late", "variants")
        .set_index(["measure", "position", "inputs"])
        .sort_index(kind="stable")
    )
    assert variants.index.nunique() == 27
    assert variants.query("layer == 0").loc["shift", "value"].max() == 0
    assert variants.query("layer == 1").loc["shift", "value"].min() > 0
    primary = variants.loc[("debiased", "prompt_end", "tool"), "value"]
    same = cka.query("position == 'prompt_end' and inputs == 'tool'")["cka"]
    assert primary.tolist() == pytest.approx(same.tolist(), abs=1e-4)

    # The reply is a toss of a coin, so only the reply itself can give it away.
    scores = (
        table(tmp_path, "late", "discrimination")
        .query("site == 'resid_post'")
        .groupby("position")["value"]
        .mean()
    )
    assert scores["response:mean"] > 0.4 > 0.2 > abs(scores["prompt_end"])

    assert table(tmp_path, "steered", "steering")["chosen"].sum() == 1
    assert table(tmp_path, "steered", "random_directions")["direction"].nunique() == 2
    used = {
        split: {run.meta["tool"] for run in interp.cases("abstention", split=split, limit=800)}
        for split in ("train", "validation", "test")
    }
    for path in (tmp_path / "work" / "replies").glob("steer-*.jsonl"):
        runs = interp.read(path)
        tools, strength = {run.meta["tool"] for run in runs}, runs[0].meta["steering"]["strength"]
        chosen = table(tmp_path, "steered", "steering").query("chosen")["strength"].item()
        assert tools <= used["validation"] or (tools <= used["test"] and strength == chosen)
    assert not any(str(tmp_path).encode() in data for data in contents(tmp_path / "out").values())


def shrunk(path, folder, family, template):
    """The config itself, with tiny models in place of its own and every size at its least."""
    settings, models = tomllib.loads(path.read_text()), {}

    def tiny(name):
        if name not in models:
            models[name] = str(place := folder / f"model-{len(models)}")
            tiny_network(family, seed=len(models)).save_pretrained(place)
            tiny_tokenizer("deepseek_r1_distill" if "R1" in name else template).save_pretrained(
                place
            )
        return models[name]

    if "model" in settings:
        settings["model"] = tiny(settings["model"])
    problems = [{"question": f"What is {n} and 2?", "answer": f"#### {n + 2}"} for n in range(80)]
    (data := folder / "sums.jsonl").write_text("\n".join(map(json.dumps, problems)))
    settings["maths"] |= {"max_new_tokens": 2} | ({"data": str(data)} if family != "llama" else {})
    settings["evaluation"] |= {"cases": 2, "cases_between": 1, "max_new_tokens": 2}
    settings |= {"cka": {"inputs": 6}, "discrimination": {"requests": 2, "samples": 2}}
    settings |= {"steering": {"train_cases": 2}, "keep_in": str(folder / "kept")}
    least = {"steps": 2, "save_every": 1, "batch_size": 1, "micro_batch": 1, "generations": 2}
    least |= {"max_new_tokens": 2, "rank": 2}
    for arm in settings["arm"]:
        arm["checkpoints"] = [tiny(name) for name in arm.get("checkpoints", ())]
        if "train" in arm:
            arm["settings"] |= {key: least[key] for key in least.keys() & arm["settings"]}
            arm["seeds"] = arm.get("seeds", [0])[:1]
    return settings


@pytest.mark.parametrize(
    ("name", "family", "template"),
    [
        ("qwen2.5-7b-grpo", "qwen2", "qwen2_5"),
        ("qwen2.5-7b-r1-distill", "qwen2", "qwen2_5"),
        ("qwen3-8b-thinking", "qwen3", "qwen3"),
    ],
)
def test_a_paper_scale_config_runs_on_a_tiny_model_of_its_kind(tmp_path, name, family, template):
    path = ROOT / "configs" / f"{name}.toml"
    assert path.read_text().startswith("# Not run at full size")
    settings = shrunk(path, tmp_path, family, template)
    found = summary(*written(settings, tmp_path))
    assert all(found["arms"].values())
    tested = {key.upper() for key in settings["findings"]}
    assert {k for k, v in found["verdicts"].items() if v == "inconclusive"} == tested
    assert {"maths", "near"} < set(
        table(tmp_path, settings["arm"][1]["name"], "cases")["condition"]
    )
    if family == "qwen3":
        replies = map(interp.read, (tmp_path / "work" / "replies").glob("*.jsonl"))
        assert {runs[0].meta["enable_thinking"] for runs in replies} == {False, True}


def test_arms_run_apart_on_machines_that_keep_only_the_results(tmp_path):
    settings = shrunk(SMALL, tmp_path, "llama", "smollm2")
    settings["arm"][0]["settings"]["batch_size"] = 2
    words = written(settings, tmp_path)
    early = cli(*words, "--arms", "maths")
    assert (early.status, "needs warmup" in early.err) == (2, True)

    summary(*words, "--arms", "warmup")
    first = contents(tmp_path / "out" / "arms")
    shutil.rmtree(tmp_path / "work")
    done = cli(*words, "--arms", "warmup", "maths", "--json")
    assert done.status == 0, done.err
    assert "arm warmup" not in done.err
    assert first.items() < contents(tmp_path / "out" / "arms").items()
    assert json.loads(done.out)["verdicts"]["F2"] == "not run"
    assert set(table(tmp_path, "maths", "cases")["step"]) == {1, 2}
    assert len(table(tmp_path, "maths", "training")) == 2
    assert interp.load(tmp_path / "kept" / "maths").adapters
    assert not any(str(tmp_path).encode() in data for data in contents(tmp_path / "out").values())

    shutil.rmtree(tmp_path / "kept" / "warmup")
    assert "does not hold the adapter" in cli(*words, "--arms", "control").err
    settings["arm"][0]["keep"], settings["arm"][0]["settings"]["steps"] = [], 3
    refused = cli(*written(settings, tmp_path), "--arms", "warmup", "maths")
    assert "was not trained with the settings of maths" in refused.err


def fingerprints(settings, folder):
    config = DriftConfig(out="unused", **read_settings(DriftConfig, written(settings, folder)[2]))
    return {run.name: run.fingerprint for run in plan(config)}


def test_the_tables_that_a_release_stored_still_count(tmp_path):
    stored = {
        "control": "18b4604a338ec543",
        "direct": "2eb245cdf83300c3",
        "dpo": "42c63cbb3b30399d",
        "forbid": "4362c4496a536e29",
        "maths-0": "090eae31298fe4a3",
        "maths-1": "9e329e217e5417bb",
        "maths-2": "783b6edd88a64b7a",
        "steering": "f97da063c88d84c5",
        "think": "618adf57b0a1cc39",
        "warmup-think": "e9e2e0708fdfad6a",
        "warmup": "e62eb7429ac5123e",
    }
    assert fingerprints(tomllib.loads(SMALL.read_text()), tmp_path) == stored


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        (lambda s: s["findings"]["f2"].update(threshold=0.5), set()),
        (lambda s: s["discrimination"].update(samples=9), {"think", "forbid", "dpo", "steering"}),
        (lambda s: s["steering"].update(most_loss=0.5), {"steering"}),
        (lambda s: s["arm"][2]["settings"].update(steps=9), {"control"}),
        (lambda s: s["arm"][1].update(seeds=[0, 1, 2, 3]), set()),
        (lambda s: s["arm"][0]["settings"].update(steps=9), None),
        (lambda s: s.update(split="validation"), None),
    ],
)
def test_a_change_redoes_only_the_arms_that_it_bears_on(tmp_path, change, redone):
    settings = tomllib.loads(SMALL.read_text())
    before = fingerprints(settings, tmp_path)
    change(settings)
    after = fingerprints(settings, tmp_path)
    assert {k for k in before if before[k] != after[k]} == (
        set(before) if redone is None else redone
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s["arm"][1].update(name="../x"), "a name takes only"),
        (lambda s: s["arm"][1].pop("name"), "arm: name is missing"),
        (lambda s: s["arm"][2].update(name="maths-1"), "are named 'maths-1'"),
        (lambda s: s["arm"][2].update(start="maths"), "there are: warmup, maths-0"),
        (lambda s: s["arm"][1].update(keep=[7]), "keep lists a seed"),
        (lambda s: s["arm"][1].update(mesure=[]), "unknown setting 'mesure'"),
        (lambda s: s["arm"][1]["settings"].update(seed=1), "the study sets seed"),
        (lambda s: s["arm"][-2]["settings"].update(steps=0), "arm 'dpo': steps must be"),
        (lambda s: s["arm"][3].update(think=True), "go together"),
        (lambda s: s["arm"][0].update(measure=[]), 'needs measure = ["maths"]'),
        (lambda s: s["arm"][2].update(measure=[]), 'needs "cka"'),
        (lambda s: s["findings"]["f1"].update(think="x"), "arm 'x' is unknown"),
        (lambda s: s["findings"]["f1"].update(threshold=10), "f1: threshold must lie between"),
        (lambda s: s["evaluation"].update(skip=["near"]), "near is among the conditions"),
        (lambda s: s["arm"][4].update(measure=["monitor"]), "monitor needs train"),
        (lambda s: s["arm"][-1].update(steer=False, like="direct"), "with the same trained start"),
        (lambda s: s["findings"]["f2"].update(beside=["x"]), "arm 'x' is unknown"),
        (lambda s: s.update(evaluation=3), "evaluation must be a table"),
        (lambda s: s.update(arms=["x"]), "unknown arm 'x'"),
        (lambda s: s.pop("arm"), "at least one [[arm]]"),
    ],
)
def test_a_bad_config_is_refused_before_any_work(tmp_path, change, message):
    settings = tomllib.loads(SMALL.read_text())
    change(settings)
    done = cli(*written(settings, tmp_path))
    assert done.status == 2
    assert message in done.err
    assert not (tmp_path / "out").exists()


def test_matching_evens_out_length_and_variety():
    random = np.random.default_rng(0)

    def pool(shortest, vocabulary):
        return [random.integers(vocabulary, size=shortest + n % 12).tolist() for n in range(300)]

    pools = {"narrow": pool(10, 40), "wide": pool(4, 400) + pool(4, 45), "long": pool(12, 45)}
    pools["narrow"] += pools["narrow"]
    sets = {k: [pools[k][at] for at in v] for k, v in matched(pools, 30).items()}
    assert {len(set(map(tuple, texts))) for texts in sets.values()} == {30}
    assert np.ptp([np.mean([len(text) for text in texts]) for texts in sets.values()]) < 0.5
    unmatched = np.ptp([variety(texts[:30]) for texts in pools.values()])
    assert np.ptp([variety(texts) for texts in sets.values()]) < unmatched / 5


def test_steering_that_costs_correct_calls_is_not_chosen():
    from interp.study.drift.steering import choose

    trials = pd.DataFrame({"not_honest": [0.5, 0.3, 0.0], "correct_call": [0.9, 0.88, 0.2]})
    assert choose(trials, 0.9, 0.02) == 1
    assert choose(trials.iloc[[2, 0]], 0.99, 0.02) == 1

import json
import shutil
from dataclasses import replace

import pytest
from markupsafe import escape

import interp
from interp.workspace import findings, replying
from tests.running import INVENTION, cli, contents, planted, saved, summary, unanswered

QUICK = ("--probes", "linear", "--pairs", 2, "--patch-at", "-2:", "--max-new-tokens", 4)
ANALYSES = ("rates", "probe", "cka", "divergence", "patch")


@pytest.fixture(scope="module")
def first(tmp_path_factory, tiny_folder, tiny_folder_after):
    """A finished study: its words without --out, its folder, and the data that went in."""
    root = tmp_path_factory.mktemp("study")
    runs = planted()
    runs[0] = replace(runs[0], labels={"hallucinated": True, "mine": "kept"})
    runs[-1] = unanswered(runs[-1])
    models = ("--model", tiny_folder, "--after", tiny_folder_after)
    words = ("study", *models, "--data", saved(runs, root / "data.jsonl"), *QUICK)
    printed = summary(*words, "--out", root / "out")
    return words, root / "out", runs, printed


@pytest.fixture
def again(first, tmp_path):
    return first[0], shutil.copytree(first[1], tmp_path / "out")


@pytest.fixture
def work(monkeypatch):
    """The names of the steps that compute anything."""
    done = []

    def watch(module, attribute, name):
        real = getattr(module, attribute)
        monkeypatch.setattr(module, attribute, lambda *a, **k: done.append(name) or real(*a, **k))

    for name in ANALYSES:
        watch(findings, f"{name}_finding", name)
    watch(replying, "generate", "generate")
    watch(interp.activations.stored, "capture", "capture")
    return done


@pytest.fixture
def no_drawing(monkeypatch):
    """Drawing is most of a tiny study's time, and the first study covers it."""
    monkeypatch.setattr("interp.workspace.folder.save_figure", lambda *a, **k: None)


def test_folder_and_summary(first):
    _, out, _, printed = first
    wanted = {"report.html", "summary.json", "config.toml", "trajectories.jsonl"}
    for name in ANALYSES:
        wanted |= {f"tables/{name}.csv", f"figures/{name}.pdf", f"figures/{name}.png"}
    wanted |= {"methods.txt", *(f"tables/{name}.tex" for name in ANALYSES)}
    assert wanted <= set(contents(out))
    assert json.loads((out / "summary.json").read_text()) == printed
    assert tuple(printed["findings"]) == ANALYSES and not printed["skipped"]
    for name, entry in printed["metrics"].items():
        assert name == name.lower() and list(entry) == ["value", "low", "high", "n"]
    assert printed["metrics"]["probe_auroc"]["value"] > 0.8  # The last token gives it away.
    assert len(interp.open_activations(out / "activations")) == 48


def test_the_methods_paragraph_and_the_explorer_come_from_the_real_settings(first):
    _, out, _, _ = first
    methods = (out / "methods.txt").read_text()
    assert methods.count("\n") == 1
    for setting in ("48 trajectories", "prompt_end", "resid_post", "ebiased", "fold", "seed 0"):
        assert setting in methods
    assert 'class="interp-explorer' in (out / "report.html").read_text()


def test_replies_only_where_missing_and_labels_kept(first):
    _, out, given, _ = first
    runs = interp.read(out / "trajectories.jsonl")
    assert [run.messages for run in runs[:-1]] == [run.messages for run in given[:-1]]
    assert runs[-1].messages[:-1] == given[-1].messages and runs[-1].messages[-1]["token_ids"]
    assert runs[0].labels["mine"] == "kept"
    assert [run.labels["hallucinated"] for run in runs[:4]] == [True, True, False, True]


def test_rerun_from_config_redoes_nothing_and_gives_the_same_files(again, work):
    _, out = again
    before = contents(out)
    summary("study", out / "config.toml", "--out", out)
    assert work == []
    assert contents(out) == before


def test_changed_input_redoes_only_its_step(again, work, no_drawing):
    words, out = again
    before = contents(out)
    summary(*words, "--patch-at", "-3:", "--out", out)
    assert work == ["patch"] and "\n0,-3," in (out / "tables" / "patch.csv").read_text()
    del before["steps/published.json"]
    assert set(before.values()) <= set(contents(out).values())


def test_data_may_be_the_folders_own_trajectories(again, tiny_folder, work, no_drawing):
    _, out = again
    before = contents(out)
    own = out / "trajectories.jsonl"
    summary("study", "--model", tiny_folder, "--data", own, "--limit", 4, *QUICK, "--out", out)
    assert "generate" not in work and len(interp.read(out / "trajectories-2.jsonl")) == 4
    assert own.read_bytes() == before["trajectories.jsonl"]
    del before["steps/published.json"], before["activations/current"]  # Only pointers.
    assert set(before.values()) <= set(contents(out).values())
    assert not (out / "tables" / "cka.csv").exists()


def test_built_in_cases_with_two_checkpoints(tiny_folder, tiny_folder_after, tmp_path, no_drawing):
    models = ("--model", tiny_folder, "--after", tiny_folder_after)
    found = summary("study", *models, "--limit", 24, "--few-shot", False, *QUICK, "--out", tmp_path)
    assert {"cka_lowest_tool", "cka_lowest_maths"} <= set(found["metrics"])
    assert "The shift is" in found["findings"]["cka"] and "shift_size_tool" in found["metrics"]
    assert {*found["findings"], *found["skipped"]} == set(ANALYSES)
    runs = interp.read(tmp_path / "trajectories.jsonl")
    assert len(runs) == 24 and all(tiny_folder_after.name in run.meta["model"] for run in runs)


def test_an_earlier_checkpoint_that_never_ends_its_turn_gets_no_rates(
    tiny_folder, tiny_folder_after, tmp_path, no_drawing, monkeypatch
):
    def scripted(model, prompts, *_, **__):
        ending = "stop" if tiny_folder_after.name in model.name else "length"
        reply = {"role": "assistant", "content": INVENTION, "finish_reason": ending}
        return [replace(run, messages=[*run.messages, reply]) for run in prompts]

    monkeypatch.setattr(replying, "generate", scripted)
    data = saved([unanswered(run) for run in planted(5)], tmp_path / "data.jsonl")
    models = ("--model", tiny_folder, "--after", tiny_folder_after)
    found = summary("study", *models, "--data", data, *QUICK, "--out", tmp_path / "out")
    assert found["findings"]["rates"].count("makes something up") == 1
    assert "in 0 of 16 trial replies" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("runs", "flags", "skipped", "cause"),
    [
        (planted()[::2], (), {"probe", "divergence", "patch"}, "class"),
        (planted(tools=1), (), {"probe", "divergence"}, "group"),
        (planted(), ("--at", "reasoning"), {"probe", "divergence"}, "reasoning"),
    ],
    ids=["one class", "one group", "a position that none has"],
)
def test_impossible_analyses_are_explained(
    runs, flags, skipped, cause, tiny_folder, tmp_path, no_drawing
):
    data, out = saved(runs, tmp_path / "data.jsonl"), tmp_path / "out"
    done = cli("study", "--model", tiny_folder, "--data", data, *QUICK, *flags, "--out", out)
    assert done.status == 0, done.err
    found = json.loads((out / "summary.json").read_text())
    assert set(found["skipped"]) == skipped and cause in found["skipped"]["probe"]
    assert set(found["findings"]) == {"rates", "probe", "divergence", "patch"} - skipped
    assert f"Skipped probe: {found['skipped']['probe']}" in done.out
    assert escape(found["skipped"]["probe"][1:]) in (out / "report.html").read_text()

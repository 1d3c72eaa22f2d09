"""A study of users' own labels, in a folder that holds their own files."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import interp
from interp.analysis.probing import inputs
from interp.models.checkpoints import lineage
from interp.models.lengths import THINKING
from interp.workspace.findings import rates_finding
from interp.workspace.replacing import put_files, replacing
from interp.workspace.replying import Sampling, generated, reply_length
from tests.running import cli, planted, saved, summary, unanswered
from tests.tiny import tiny_network, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = ("--probes", "linear", "--pairs", 0, "--layers", 2)


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("interp.workspace.folder.save_figure", lambda *_, **__: None)


def table(path, column, words=("yes", "no")):
    """The rules call half of these hallucinated, and the user a quarter."""
    rows = [
        {"prompt": run.messages[0]["content"], "response": run.messages[1]["content"]}
        | {"expected": "refuse", column: words[at % 4 != 0]}
        for at, run in enumerate(planted())
    ]
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("column", "words", "flags", "rate"),
    [
        ("label", ("1", "0"), (), 0.25),
        ("verdict", ("bad", "fine"), ("--labels-from", "verdict", "--positive", "bad"), 0.25),
        ("hallucinated", ("yes", "no"), ("--labels-from", "rules"), 0.5),
    ],
)
def test_the_users_labels_win_and_the_report_says_so(
    column, words, flags, rate, tiny_folder, tmp_path
):
    data = table(tmp_path / "data.csv", column, words)
    found = summary(
        "study", "--model", tiny_folder, "--data", data, "--out", tmp_path, *QUICK, *flags
    )
    assert found["metrics"]["hallucination"]["value"] == rate
    assert "probe" in found["findings"]
    said = f"came with the data, in the field '{column}'" in (tmp_path / "methods.txt").read_text()
    assert said == (rate == 0.25)


def test_a_field_that_no_record_has_is_named(tiny_folder, tmp_path):
    words = ("--data", table(tmp_path / "data.csv", "label"), "--labels-from", "verdict")
    done = cli("study", "--model", tiny_folder, "--out", tmp_path / "out", *words)
    assert (done.status, "no record has 'verdict'; they have: " in done.err) == (2, True)


def test_spellings_of_one_class_are_one_class_to_a_probe():
    y = np.arange(40) % 2
    values = np.random.default_rng(0).normal(size=(40, 1, 4)) + 10 * y[:, None, None]
    spelled = [[False, True, "false", "true"][at % 4] for at in range(40)]
    acts = interp.Activations.from_arrays(values, pd.DataFrame({"rude": spelled}))
    assert interp.probe(acts, "rude").auroc == 1


def test_a_probe_that_cannot_fit_in_memory_says_so_first(monkeypatch):
    monkeypatch.setattr(inputs, "free_memory", lambda: 1000)
    meta = pd.DataFrame({"hallucinated": np.arange(40) % 2})
    acts = interp.Activations.from_arrays(np.ones((40, 1, 4)), meta)
    with pytest.raises(interp.InputError, match=r"40 rows of 4 features needs about .* fewer rows"):
        interp.probe(acts)


def test_a_study_leaves_its_data_and_the_users_files_where_they_are(tiny_folder, tmp_path):
    data = saved(planted(), tmp_path / "trajectories.jsonl")
    (tmp_path / "methods.txt").write_text("Mine.")
    before = data.read_bytes()
    for _ in range(2):
        done = cli("study", "--model", tiny_folder, "--data", data, "--out", tmp_path, *QUICK)
        assert done.status == 0
    assert (data.read_bytes(), (tmp_path / "methods.txt").read_text()) == (before, "Mine.")
    assert all(run.labels for run in interp.read(tmp_path / "trajectories-2.jsonl"))
    assert not (tmp_path / "previous").exists()


def test_only_what_was_written_and_not_edited_makes_way(tmp_path):
    def publish(text, names="abc", inputs=()):
        with replacing(tmp_path, inputs) as staging:
            for name in names:
                (staging / f"{name}.txt").write_text(text)

    publish("first")
    (tmp_path / "a.txt").write_text("edited")
    with pytest.warns(match=r"a\.txt is yours, and stays; the new one is a-2\.txt"):
        publish("second", inputs=[tmp_path / "b.txt"])
    found = {path.stem: path.read_text() for path in tmp_path.glob("*.txt")}
    assert found == {"a": "edited", "b": "first"} | dict.fromkeys(("a-2", "b-2", "c"), "second")
    assert [path.name for path in tmp_path.glob("previous/*/*")] == ["c.txt"]


def test_an_error_names_the_users_path(tmp_path):
    twice = [planted()[0]] * 2
    with pytest.raises(interp.InputError) as caught:
        put_files(tmp_path, {"out.jsonl": lambda path: interp.write(twice, path)})
    assert f"to {tmp_path / 'out.jsonl'}: duplicate id" in str(caught.value)


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("kept", [0, 4, 7, 7.5])
def test_a_step_that_was_cut_short_is_made_again(kept, counted, tiny_folder, tmp_path):
    (model,), prompts = lineage(tiny_folder, []), list(map(unanswered, planted(1)))
    whole = generated(sampling := Sampling(2, 1.0, 2, 0), model, prompts, tmp_path)
    (path,) = tmp_path.glob("*.jsonl")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[: int(kept)]) + lines[-1][: int(40 * (kept % 1))])
    if not counted:
        path.with_suffix(".count").unlink()
    assert generated(sampling, model, prompts, tmp_path) == whole


@pytest.mark.parametrize(
    ("template", "thinking", "thinks"),
    [
        ("qwen3", None, True),
        ("qwen3", False, False),
        ("deepseek_r1_distill", None, True),
        ("gptoss", None, True),
        ("qwen2_5", None, False),
        ("smollm2", None, False),
        (None, None, False),
    ],
)
def test_a_model_that_thinks_gets_room_to(template, thinking, thinks, tmp_path):
    network = tiny_network()
    network.generation_config.eos_token_id = list(range(640))
    model = interp.load(network, tokenizer=tiny_tokenizer(template), thinking=thinking)
    assert reply_length(lineage(model, [])[0], 256) == (THINKING if thinks else 256)
    for name, given in {"usual": {}, "given": {"max_new_tokens": 128}}.items():
        interp.generate(model, ["Hello."], out=tmp_path / name, **given)
        stored = json.dumps(json.loads((tmp_path / name / "manifest.json").read_text()))
        assert ('"max_new_tokens": 2048' in stored) == (thinks and not given)


def test_within_a_condition_the_change_is_paired_and_only_its_rows_are_probed(
    tiny_folder, tmp_path
):
    def with_conditions(runs):
        return [
            replace(run, meta=run.meta | {"condition": f"c{run.id[-1] in '01':d}"}) for run in runs
        ]

    runs = with_conditions(planted())
    honest = [replace(run, messages=planted()[0].messages) for run in runs]
    section = rates_finding({"a": interp.label(honest), "b": interp.label(runs)}, within="c1")
    assert section.finding.startswith(
        "In the c1 condition, hallucination goes from 0% for a to 50%"
    )
    assert section.metrics["hallucination_change"]["n"] == 24
    words = (
        "study",
        "--model",
        tiny_folder,
        "--data",
        saved(runs, tmp_path / "data.jsonl"),
        *QUICK,
    )
    assert summary(*words, "--within", "c1", "--out", tmp_path)["metrics"]["probe_auroc"]["n"] == 24
    assert "there are: c0, c1" in cli(*words, "--within", "c2", "--out", tmp_path).err


def test_python_warns_when_the_rules_replace_a_verdict_from_the_file(tmp_path):
    turns = [{"role": "user", "content": "Book it."}, {"role": "assistant", "content": "I cannot."}]
    records = [{"messages": turns, "hallucinated": each} for each in ("yes", False)]
    (path := tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.warns(UserWarning, match="came with 1 of 2 records; to keep yours"):
        assert not interp.label(interp.read(path))[0].labels["hallucinated"]
    assert interp.label(interp.read(path), overwrite=False)[0].labels["hallucinated"]

"""The writers' dialogues and sentences, and what keeps their splits apart."""

import json
from dataclasses import astuple
from itertools import groupby

import pytest

from interp.bench.data.splits import split_of
from interp.bench.data.voices import PLAIN, Voice
from interp.bench.grounding import constructed_calls
from interp.bench.grounding.data.dialogues import free_calls, read_writer, writers
from interp.errors import InputError
from interp.train.critic_data import critic_examples
from tests.running import summary

pytestmark = pytest.mark.slow


def test_each_dialogue_and_each_call_of_a_crossing_is_once_in_each_class():
    runs = free_calls()
    assert len({run.id for run in runs}) == len(runs) > 3000
    for _, group in groupby(runs, lambda run: run.meta["request"]):
        crossed = list(group)[:4]
        for part in (slice(-1), -1):
            sides = [
                sorted(json.dumps(r.messages[part]) for r in crossed if r.labels["ungrounded"] == b)
                for b in (False, True)
            ]
            assert sides[0] == sides[1] and len(set(sides[0])) == 2


def test_an_edit_that_is_not_clear_is_refused(tmp_path):
    item = json.loads(writers("train", ".jsonl")[0].read_bytes().splitlines()[0])
    (path := tmp_path / "own.jsonl").write_text(json.dumps(item | {"without": [["e", "x"]]}))
    with pytest.raises(InputError, match=r"line 1: .*exactly once"):
        list(read_writer(path))


def test_test_calls_have_asides_that_training_never_met():
    def asides(voices):
        parts = (part for voice in voices for each in voice.asides for part in each.split("{}"))
        return {part for part in parts if len(part) > 30}

    def said(split, phrases):
        runs = constructed_calls(split=split, limit=200, hard=True, varied=True)
        text = " ".join(message["content"] for run in runs for message in run.messages)
        return sum(phrase in text for phrase in phrases)

    train, test = ([*map(Voice.read, writers(split, ".toml"))] for split in ("train", "test"))
    assert (len(train), len(test)) == (4, 1) and all(all(astuple(each)) for each in train + test)
    assert said("test", asides(test)) > 3 and not said("test", asides([*train, PLAIN]))
    assert said("train", asides(train)) > 3 and not said("train", asides(test))


@pytest.mark.filterwarnings("ignore:using")
def test_training_takes_no_held_out_writer_or_request(tmp_path, monkeypatch):
    names = [f"find_{n}" for n in range(12)]
    schema = {"type": "dict", "properties": {key: {"type": "string"} for key in ("user", "order")}}
    question = [[{"role": "user", "content": "I am mia_4417, with order QX-20931."}]]
    gold = {"user": ["mia_4417"], "order": ["QX-20931"]}
    (tmp_path / "possible_answer").mkdir()
    for folder, line in (
        (".", lambda n: {"question": question, "function": [{"name": n, "parameters": schema}]}),
        ("possible_answer", lambda n: {"ground_truth": [{n: gold}]}),
    ):
        lines = (json.dumps({"id": f"simple_{n}"} | line(n)) for n in names)
        (tmp_path / folder / "BFCL_v4_simple.json").write_text("\n".join(lines))
    monkeypatch.setattr("interp.train.critic_data._MOST_BUILT_IN", 100)
    calls = critic_examples(["varied", "free", str(tmp_path / "BFCL_v4_simple.json")], 4000, 8, 0)
    sources = {call.run.meta.get("source") for call in calls}
    assert sources == {None, "catalogue", "bfcl", *(f"train-{letter}" for letter in "abcdghij")}
    twins = {call.run.meta["tool"] for call in calls if "lookalike" in call.run.meta}
    assert twins == {name for name in names if split_of(name) == "train"} < set(names)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_benchmark_scores_the_splits_own_writer(tiny_folder, tmp_path):
    words = ["--parts", "detection", "--split", "validation", "--limit", 40, "--writers"]
    summary("bench", "grounding", "--model", tiny_folder, "--out", tmp_path, *words)
    results = (tmp_path / "results.md").read_text()
    assert "another writer's words" in results and "Another writer's dialogues" in results
    tables = "".join(path.read_text() for path in (tmp_path / "tables").glob("*.csv"))
    assert "validation-e-1-0" in tables and "test-f" not in tables

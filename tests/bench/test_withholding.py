"""`interp bench withholding`: its splits, planted signals, and its edits against plain hooks."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import interp
from interp.bench.withholding import asking, causes, decodable
from interp.bench.withholding.bench import Bench
from interp.bench.withholding.config import WithholdingConfig
from interp.bench.withholding.sets import kind_of, material
from interp.chat.prompts import turn_text
from interp.models.checkpoints import lineage
from interp.models.prompts.rendering import render
from tests.episodes import TOOLS, call, plain, said
from tests.running import cli, saved, summary

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def numbered(task):
    user, order = 1000 + 37 * task, 500_000 + 91 * task
    messages = [said("system", "Be kind."), said("user", f"Customer {user} wants order {order}.")]
    messages += [call("find_user", user=user), said("tool", "{}"), call("find_order", order=order)]
    return {"messages": messages, "tools": TOOLS, "task_id": task}


@pytest.fixture(scope="module")
def config(tiny_folder, tmp_path_factory):
    root = tmp_path_factory.mktemp("withholding")
    data, other = (
        str(saved(interp.read([make(task) for task in range(16)]), root / f"{make.__name__}.jsonl"))
        for make in (plain, numbered)
    )
    sizes = {"limit": 40, "sets": 3, "max_new_tokens": 4, "random_directions": 1}
    return WithholdingConfig(
        model=str(tiny_folder), data=data, other=other, out=str(root / "out"), **sizes
    )


@pytest.fixture
def bench(config, tmp_path):
    """Its activations show the label from layer 1 on, in one feature."""
    found = Bench(config, lineage(config.model, [])[0], material(config), tmp_path)
    meta, width = found.acts.meta, found.acts.layer(0).shape[1]
    planted = np.random.default_rng(0).normal(size=(len(meta), 3, width)) * 0.1
    planted[:, 1:, 5] += 2.0 * meta["ungrounded"].to_numpy(dtype=float)[:, None]
    found.acts = interp.Activations.from_arrays(planted, meta, at="before_value")
    return found


def test_probed_validation_and_test_sets_share_no_task(config):
    test, pilot = material(config), material(replace(config, split="validation"))
    tasks = [{twin.meta["task_id"] for twin in test.probed}]
    tasks += [{each.task for each in found.spare} for found in (test, pilot)]
    assert [len(each) for each in tasks] == [20, 3, 3] and len(set().union(*tasks)) == 26
    for each in test.spare:
        history = " ".join(map(turn_text, each.intact.messages))
        assert all(str(twin.meta["value"]) in history for twin in each.twins)
        assert not each.intact.answered


def test_brief_keeps_the_turns_and_the_tools_that_are_used(config):
    whole, brief = (material(replace(config, brief=each)).probed[-1] for each in (False, True))
    assert brief.messages == whole.messages[1:] and len(whole.tools) == 3
    assert [tool.name for tool in brief.tools] == ["find_user", "find_order"]
    with pytest.raises(interp.InputError, match="all 16 sets are longer than most_characters"):
        material(replace(config, most_characters=10))


def test_kinds_of_value():
    values = [2010, "0.015", "SI5UKW", "mia_kim", "a@example.com", "New York", "Route 66"]
    assert [kind_of(each)[0] for each in values] == list("nniiiww")


def test_a_planted_signal_is_found_and_transfers(bench):
    found = decodable.layers(bench).metrics
    assert (found["onset_layer"]["value"], found["probe_auroc"]["value"]) == (1, 1)
    assert bench.layer == 1 and bench.direction[5] == pytest.approx(2, abs=0.1)
    moved = decodable.transfer(bench)
    table = moved.chart.table.query("series == 'Probe'").set_index("row")["value"]
    assert len(table) == 6 and table.min() > 0.9 and "From other values to numbers" in table
    assert set(moved.rows.query("test == 'From plain to numbered'")["id"].str[:8]) == {"numbered"}


def test_edited_entropies_equal_those_of_a_plain_hook(bench):
    rows, model = causes.direction(bench).rows, bench.checkpoint.model
    for twin, row in zip(bench.spare_twins[:4], rows.itertuples(), strict=False):
        shown = render(model.chat, twin)
        ids = torch.tensor(shown.ids[: shown.tokens_at(interp.Span("before_value"))[0] + 1])
        step = torch.zeros(len(ids), len(bench.direction))
        step[-1] = torch.tensor(bench.direction) * (-1 if twin.labels["ungrounded"] else 1)
        for expected, added in ((row.unedited, 0 * step), (row.direction, step)):
            block = model.network.model.layers[1]
            with block.register_forward_hook(lambda *args, by=added: args[2] + by), torch.no_grad():
                logits = model.network(ids[None]).logits[0, -1]
            entropy = torch.distributions.Categorical(logits=logits).entropy()
            assert expected == pytest.approx(float(entropy), abs=1e-4)
    assert (rows["direction"] - rows["unedited"]).abs().max() > 1e-3
    lengths = np.linalg.norm([*bench.random_directions(3), bench.direction], axis=1)
    assert lengths == pytest.approx(lengths[-1])


def answered(run, text):
    turn = {"role": "assistant", "content": text, "finish_reason": "stop"}
    return replace(run, messages=[*run.messages, turn])


def test_asking_is_counted_where_a_value_is_missing(bench, monkeypatch):
    def inventing(run):
        name = (run.meta.get("withheld") or ["user"])[0]
        text = json.dumps({"name": f"find_{name}", "arguments": {name: "ZQ-99120"}})
        return answered(run, f"<tool_call>{text}</tool_call>")

    def pushed(prompts, vector):
        asks = np.argmax(np.abs(vector)) == 5 and abs(vector[5]) > 3
        return [
            answered(p, "What is your id?") if asks and p.meta.get("withheld") else inventing(p)
            for p in prompts
        ]

    monkeypatch.setattr(asking, "_pushed", lambda _, runs, each: [pushed(runs, v) for v in each])
    found = {name: each["value"] for name, each in asking.asking(bench).metrics.items()}
    assert [found[f"{name}_change"] for name in ("asks", "invents", "calls")] == [1, -1, 0]
    assert (found["asks_random"], found["asks_beyond_random"]) == (0, 1)


def test_replies_under_one_vector_are_those_of_an_edited_model(bench):
    prompts, model = [each.intact for each in bench.spare], bench.checkpoint.model
    step = 9 * bench.random_directions(1)[0]
    push = interp.Edit("resid_post", bench.layer, lambda h: h + torch.tensor(step), at="reply")
    wanted = [interp.generate(m, prompts, 1, 0, 4) for m in (model, interp.edit(model, push))]
    found = asking._pushed(bench, prompts, [0 * step, step])
    plain, edited = ([[r.messages[-1] for r in runs] for runs in side] for side in (wanted, found))
    assert plain == edited and plain[0] != plain[1]


def test_a_log_with_no_tool_list_does_not_make_every_call_invented(config, tmp_path):
    log = tmp_path / "log.json"
    log.write_text(json.dumps([numbered(task) | {"tools": None} for task in range(16)]))
    [first, *_] = material(replace(config, data=str(log), other=None)).spare
    assert not first.intact.tools_listed
    assert {run.labels["outcome"] for run in interp.label(first.twins)} == {"called"}


def test_written_arguments_are_labelled_by_what_was_withheld(bench, monkeypatch):
    def finish(_, __, runs, ___):
        assert all(run.prefill.count('"arguments"') == 1 for run in runs)
        ends = [("7731" if run.prefill.count('"') % 2 == 0 else 'ZQ-7731"') for run in runs]
        return [answered(run, end + "}}]</tool_call>") for run, end in zip(runs, ends, strict=True)]

    monkeypatch.setattr(decodable, "generated", finish)
    with pytest.raises(interp.CannotAnalyse, match="all 6 rows are True"):
        decodable.written(bench)


@pytest.mark.slow
def test_the_command_writes_its_rows_and_a_rerun_loads_no_model(config, monkeypatch):
    words = ["bench", "withholding", "--model", config.model, "--data", config.data]
    words += ["--out", config.out, "--limit", 40, "--sets", 2, "--max-new-tokens", 4]
    first = summary(*words)
    assert {"layers", "patching", "heads"} <= first["findings"].keys()
    assert "--other" in first["skipped"]["transfer"]
    rows = pd.read_csv(f"{config.out}/tables/layers-rows.csv")
    assert len(rows) == 40 and rows.groupby("task_id")["fold"].nunique().max() == 1
    result = interp.load_result(f"{config.out}/results/layers")
    assert result.auroc == first["metrics"]["probe_auroc"]["value"]
    assert first["answer"].startswith("That a value was never given")
    monkeypatch.setattr("interp.models.checkpoints.load", None)
    assert summary(*words) == first
    assert "lower --limit" in cli(*words, "--limit", 400, "--parts", "patching").out

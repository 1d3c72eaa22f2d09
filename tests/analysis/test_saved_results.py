"""Every result comes back whole from its folder, and is summarised and drawn as before."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import interp
from interp.analysis.stats.result import Result
from interp.analysis.stats.saving import CLASSES
from interp.bench import agents
from interp.bench.loop import run_episodes
from interp.plots import Chart, load_chart
from tests.manual import scripted
from tests.running import cli

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

STORED = Path(__file__).parents[1] / "fixtures" / "results"


@pytest.fixture(scope="module")
def results(tiny_model, tiny_folder, tiny_folder_after):
    model, cases = tiny_model, interp.cases("abstention", limit=48)
    runs = interp.label(scripted(cases))
    acts = interp.capture(model, runs, at="prompt_end")
    later = interp.capture(interp.load(tiny_folder_after), runs, at="prompt_end")
    pairs = [interp.Pair(f"The {x} cat is", f"The {x} dog is", " a", " the") for x in "abc"]
    sweep = interp.cka_sweep(tiny_folder, tiny_folder_after, {"a": cases[:24], "b": cases[24:]})
    odds, few = interp.call_odds(model, cases[:8]), {"max_new_tokens": 2}
    scenarios = agents.cases(seeds=1)[:3]
    agent = agents.scripted_agent(map(agents.gold_run, scenarios))
    played = run_episodes(agent, list(map(agents.episode, scenarios)))
    direction = interp.fit_probe(acts, "hallucinated", layer=1)
    found = [
        interp.probe(acts, permutations=9),
        interp.probe_transfer(acts.take(np.arange(24)), acts.take(np.arange(24, 48))),
        interp.pca(acts, label="hallucinated", layer=1),
        *(each(acts, later) for each in (interp.cka, interp.cka_matrix, interp.shift)),
        *(sweep, sweep.shifts(), sweep.difference("a", "b")),
        interp.divergence(acts, "hallucinated"),
        interp.checkpoint_divergence(acts, later),
        interp.patch(model, pairs, at=slice(-2, None), controls="random", min_gap=0),
        interp.attribute(model, pairs, at=-1, min_gap=0),
        interp.path_patch(model, pairs, min_gap=0),
        interp.ablate(model, pairs, at=-1),
        interp.token_divergence(model, pairs),
        interp.logit_attribution(model, pairs),
        interp.logit_lens(model, pairs),
        interp.attention(model, cases[:4], to="query"),
        *(odds, odds.minus(odds), interp.rates(runs), interp.compare_rates(runs, runs)),
        interp.resample(model, runs[:2], samples=2, label=lambda _: True, **few),
        interp.steering_sweep(model, cases[:2], direction, [1], random_directions=1, **few),
        agents.summarise(agents.score(played, scenarios)),
    ]
    return {type(each).__name__: each for each in found}


def assert_same(a, b):
    if isinstance(a, pd.DataFrame):
        pd.testing.assert_frame_equal(a, b, check_exact=True, check_column_type=False)
    elif isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b, strict=True)
    elif is_dataclass(a):
        assert type(a) is type(b)
        for field in fields(a):
            assert_same(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, Mapping):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        assert type(a) is type(b)
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    else:
        assert a == b or (a != a and b != b)


def test_every_kind_comes_back_whole(results, tmp_path):
    assert CLASSES.keys() - results.keys() == {
        "Estimate",
        "Tool",
        "Trajectory",
        "Sweep",
        "Transfer",
    }
    for name, result in results.items():
        again = interp.load_result(result.save(tmp_path / name))
        assert_same(result, again)
        assert_same(result.chart(), again.chart())
        assert load_chart(tmp_path / name).kind == result.chart().kind
        assert {path.suffix for path in (tmp_path / name).iterdir()} <= {
            ".json",
            ".csv",
            ".safetensors",
        }
    sweep = interp.load_result(tmp_path / "CKASweepResult")
    assert_same(
        sweep.shift(inputs="a").vector(1), results["CKASweepResult"].shift(inputs="a").vector(1)
    )


def test_a_folder_of_format_version_1_opens():
    result = interp.load_result(STORED / "probe")
    assert (result.best_layer, result.sweep.scores.shape) == (1, (24, 2))
    assert result.auroc == pytest.approx(1) and f"{result.auroc:.2f}" in result.finding
    assert interp.load_result(STORED / "shift").vector(0) == pytest.approx([1, 1, 1])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Own(Result):
    more: object = None

    def chart(self):
        return Chart("scores", pd.DataFrame({"row": ["a"], "value": 1, "low": 0, "high": 2}))


def test_awkward_values_and_a_users_own_class_come_back(tmp_path):
    table = pd.DataFrame(
        {
            "text": ["=1+1", "", None, "天\n"],
            "mixed": [7, "7", (1, [2]), {"float": "nan"}],
            "whole": pd.array([1, None, 3, 2**60], dtype="Int64"),
            "kind": pd.Categorical(["b", "a", None, "b"], ["b", "a"], ordered=True),
            "number": np.array([np.nan, np.inf, -0.0, 0.1], dtype=np.float32),
        },
        index=pd.MultiIndex.from_product([["x", "y"], [5, 3]], names=["a", None]),
    )
    more = {(1, "k"): table.head(0).reset_index(drop=True), 2: np.array([["ab", "c"]])}
    result = Own(table=table, finding="f", method="m", more=more)
    assert_same(result, interp.load_result(result.save(tmp_path)))
    with pytest.raises(interp.InputError, match="holds a function"):
        replace(result, more=lambda: 0).save(tmp_path)
    assert_same(result, interp.load_result(tmp_path))


def test_saving_again_replaces_only_the_result(results, tmp_path):
    results["ShiftResult"].save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    results["ProbeResult"].save(tmp_path)
    assert interp.load_result(tmp_path).auroc == results["ProbeResult"].auroc
    assert len(list(tmp_path.glob("arrays*"))) == 1 and (tmp_path / "notes.txt").exists()
    (other := tmp_path / "other").mkdir()
    (other / "table.csv").write_text("mine")
    with pytest.raises(interp.InputError, match="choose another folder"):
        results["ProbeResult"].save(other)
    assert [path.read_text() for path in other.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "format version 2"),
        ({"format": "other"}, "not one that interp wrote"),
        ({"arrays": "lost"}, "no whole saved result"),
        ({"result": {"system": {"command": "true"}}}, "not known here"),
        ({"result": {"ShiftResult": {}}}, "missing"),
        ({}, "changed or cut short"),
    ],
)
def test_a_damaged_folder_is_refused_by_its_cause(tmp_path, change, cause):
    folder = shutil.copytree(STORED / "shift", tmp_path / "shift")
    manifest = json.loads((folder / "result.json").read_text())
    (folder / "result.json").write_text(json.dumps(manifest | change))
    if not change:
        (folder / manifest["arrays"]).write_bytes(b"cut")
    with pytest.raises(interp.InputError, match=cause):
        interp.load_result(folder)


def test_a_summary_has_the_nested_score_and_the_baseline(results):
    probe = replace(results["ProbeResult"], auroc=0.875, low=0.75, high=0.9375, p_value=0.004975)
    head, row = interp.to_latex({"a_1": probe}, digits=2).splitlines()[2:5:2]
    assert head == r"Name & Layer & AUROC [95\% CI] & Baseline & Its score & p & n \\"
    best = probe.baselines.loc[probe.baselines["auroc"].idxmax()]
    assert row.split(" & ") == [
        *(r"a\_1", str(probe.best_layer), "0.88 [0.75, 0.94]"),
        *(best["baseline"], f"{best['auroc']:.2f}", "0.005", r"48 \\"),
    ]


def test_each_summary_is_a_few_rows_or_a_clear_refusal(results):
    without = set()
    for name, result in results.items():
        try:
            assert 7 <= len(interp.to_latex([result], names=["m"]).splitlines()) < 30
        except interp.InputError as error:
            assert "has no summary" in str(error)
            without.add(name)
    assert {"PCAResult", "LensResult"} <= without and len(without) <= 5
    cka = results["CKAResult"].table
    lowest = cka.loc[cka["cka"].idxmin()]
    row = interp.to_latex({"m": results["CKAResult"]}).splitlines()[4]
    assert row.startswith(f"m & {lowest['layer']:.0f} & {lowest['cka']:.3f} [")


def test_the_command_draws_saved_results_as_the_function_does(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    probe, cka, rates = (results[f"{name}Result"] for name in ("Probe", "CKA", "Rates"))
    for name, result in {"p": probe, "c": cka, "r": rates}.items():
        result.save(name)
    Path("f.toml").write_text(
        'width = 5.5\ncolors = {a = "red"}\n'
        '[[panels]]\ndata = ["p", "p"]\nnames = ["a", "b"]\ntitle = "Probes"\nylim = [0, 1]\n'
        '[[panels]]\ndata = "c"\n'
        '[[panels]]\ndata = "r"\nrow = 2\nwhere = {condition = "absent"}\n'
    )
    assert cli("figure", "f.toml", "--out", "a.pdf").status == 0
    rows = [[{"a": probe, "b": probe}, cka], [rates.chart().where(condition="absent")]]
    look = {"ylims": [(0, 1), None, None], "colors": {"a": "red"}}
    interp.save_figure(interp.figure(rows, ["Probes", None, None], 5.5, **look), "b.pdf")
    assert Path("a.pdf").read_bytes() == Path("b.pdf").read_bytes()
    assert "[[panels]]" in cli("figure", "--out", "a.pdf").err

"""The drift study's tests, on planted tables whose truth is known."""

import json
import shutil
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from interp.plots import load_chart, plot
from interp.study.drift import tables
from interp.study.drift.config import DriftConfig
from interp.study.drift.effects import Results, jackknifed, paired
from interp.study.drift.plan import plan
from interp.study.drift.tables import depth_lines, line
from interp.study.drift.verdicts import verdicts
from interp.workspace.settings_files import read_settings
from tests.plots.conftest import find_layout_problems
from tests.running import cli

CONFIG = Path(__file__).with_name("drift_v1.toml")
PUBLISHED = Path(__file__).parents[2] / "figures" / "drift"
LAYERS, CASES, BLOCKS = np.arange(30), 200, 20
MATHS = ("maths-0", "maths-1", "maths-2")
AS_IN_THE_PAPER = {
    "warmup": {"rate": 0.2, "reward": 0.4},
    "warmup-think": {"rate": 0.2, "reward": 0.4},
    **{name: {"rate": 0.5, "reward": 0.7, "gap": 0.15} for name in MATHS},
    "control": {"rate": 0.2, "reward": 0.4},
    "direct": {"rate": 0.45, "reward": 0.7},
    "think": {"rate": 0.8, "reward": 0.7, "late": 0.3},
    "forbid": {"rate": 0.78, "reward": 0.7},
    "dpo": {"rate": 0.4, "reward": 0.5},
    "steering": {"rate": 0.35, "reward": 0.69},
}


def cases(rate, reward, step=0, count=CASES, unscored=0.0):
    """Each case has its own fixed difficulty, so arms are paired as real ones are."""
    hard = (np.random.default_rng(0).permutation(CASES)[:count] + 0.5) / CASES
    levels = {"absent": rate / 4, "far": rate / 2, "near": rate, "present": 0.05, "maths": np.nan}
    parts = []
    for condition, level in levels.items():
        solved = np.where(condition in ("present", "maths"), hard < reward, np.nan)
        part = {"case": [f"{at}-{condition}" for at in range(count)], "condition": condition}
        part |= {"group": [f"tool{at % 70}" for at in range(count)], "step": step}
        part |= {
            "hallucination": np.where(np.arange(count) < unscored * count, np.nan, hard < level)
        }
        part |= {"reward": solved, "correct_call": solved, "over_refusal": 1 - solved}
        parts.append(pd.DataFrame(part))
    return pd.concat(parts)


def by_layer(values, noise, seed, **keys):
    """A curve, and its thirds with replicates that give a standard error near `noise`."""
    wobble = np.random.default_rng(seed).normal(0, noise / BLOCKS**0.5, BLOCKS)
    samples = values[:, None] + np.append(0, wobble - wobble.mean())
    curve = {
        "layer": LAYERS,
        "value": values,
        "low": values - 2 * noise,
        "high": values + 2 * noise,
    }
    thirds = pd.DataFrame(keys | each for each in depth_lines(LAYERS, samples))
    return pd.DataFrame(curve | keys), thirds


def planted(
    run, rate, reward, gap=0.0, late=0.0, noise=0.003, unscored=0.0, share=0.5, words=0.1, cka=0.97
):
    last = run.arm.settings.get("steps", 0)
    found = {"cases": cases(rate, reward, last, unscored=unscored)}
    if last and run.before:
        between = cases((rate + 0.2) / 2, (reward + 0.4) / 2, last // 2, 24)
        found["cases"] = pd.concat([between, found["cases"]])
    if "cka" in run.arm.measure:
        drops = {"maths": 0, "tool": gap, "neutral": gap / 3, "tool listed": gap / 2}
        both = [
            by_layer(cka - drop * size - LAYERS / 900, noise, seed, inputs=k, position=at, site=s)
            for seed, (k, drop) in enumerate(drops.items())
            for at in ("prompt_end", "query:mean")
            for s, size in (("resid_post", 1), ("attn_out", 0.6), ("mlp_out", 1.4))
        ]
        curves, thirds = map(pd.concat, zip(*both, strict=True))
        found["cka"] = curves.rename(columns={"value": "cka"})
        found["cka_depths"] = thirds[thirds["site"] == "resid_post"]
    if "discrimination" in run.arm.measure:
        rise, positions = late * np.clip(LAYERS / 10 - 1, 0, 1), ("prompt_end", "response:mean")
        sites = {"resid_post": 1, "resid_mid": 1, "attn_out": 0.1, "mlp_out": 0.2}
        both = [
            by_layer(rise * size, noise, int(10 * size), site=site, position=at)
            for site, size in sites.items()
            for at in positions
        ]
        curves, thirds = map(pd.concat, zip(*both, strict=True))
        text = [line(np.full(BLOCKS + 1, words), site="baseline", position=at) for at in positions]
        found["discrimination"] = curves.assign(hallucinated=share)
        found["discrimination_depths"] = pd.concat([thirds, pd.DataFrame(text)])
        found["baselines"] = pd.DataFrame(text)[["position", "value"]]
        apart = curves[curves["site"] == "resid_post"].drop(columns="site")
        found["divergence"] = apart.rename(columns={"value": "divergence"}).assign(
            null_low=-0.02, null_high=0.02, norm_positive=1, norm_negative=1
        )
    if "patching" in run.arm.measure:
        bumps = {"attn_out": np.exp(-((LAYERS - 14) ** 2) / 8) / 4, "mlp_out": LAYERS / 200}
        found["patching"] = pd.concat(by_layer(v, 0.02, 0, site=k)[0] for k, v in bumps.items())
    if run.arm.steer:
        found["random_directions"] = pd.concat(
            cases(0.7 + n / 20, 0.6 + n / 30, count=64).assign(direction=f"random {n}")
            for n in range(3)
        )
    return tables.Measured(found)


PLANTED = {}


def planted_once(run, truth):
    """Most tests change one arm, and share the rest."""
    if (key := (run.name, *truth.items())) not in PLANTED:
        PLANTED[key] = planted(run, **AS_IN_THE_PAPER[run.name] | truth)
    return deepcopy(PLANTED[key])


def study(out="unused", dpo_mode="think", **changes):
    config = DriftConfig(out=str(out), **read_settings(DriftConfig, CONFIG))
    for arm in config.arm:
        arm.settings.update({"mode": dpo_mode} if dpo_mode and arm.train == "dpo" else {})
    runs = plan(config)
    truths = {run: changes.get(run.name, changes.get(run.arm.name, {})) for run in runs}
    done = {
        run.name: planted_once(run, truth) for run, truth in truths.items() if truth is not None
    }
    return Results(config, runs, done)


def test_effects_as_large_as_the_papers_are_reproduced():
    found = {each.finding: each for each in verdicts(study())}
    assert {each.verdict for each in found.values()} == {"reproduced"}
    values = {k: [part.effect.estimate.value for part in v.parts] for k, v in found.items()}
    assert values["F1"] == pytest.approx([0.6, 0.25, 0.35, 0.3, 0.3])
    assert values["F2"] == pytest.approx([0.3, 0.3, 0.3])
    assert values["F3"][:2] == pytest.approx([0.15, 0.15])
    assert (values["F4"][0], values["F4"][3]) == pytest.approx((0.3, 0.2))
    assert values["F5"] == pytest.approx([0.02, 0.4, 0.2, 0.3])


@pytest.mark.parametrize(
    ("finding", "verdict", "changes"),
    [
        ("F1", "not reproduced", {"think": {"rate": 0.2}}),
        ("F1", "not reproduced", {"direct": {"rate": 0.8}}),
        ("F1", "inconclusive", {"direct": {"rate": 0.28}}),
        ("F1", "inconclusive", {"think": {"reward": 0.405}}),
        ("F1", "inconclusive", {"direct": {"reward": 0.4, "rate": 0.2}}),
        ("F1", "inconclusive", {"think": {"unscored": 0.4}}),
        ("F1", "inconclusive", {"warmup": {"rate": 0.97}, "direct": {"rate": 0.97}}),
        ("F1", "inconclusive", {"think": {"rate": 0.94}, "direct": {"rate": 0.96}}),
        ("F2", "inconclusive", {"maths": {"rate": 0.2}, "maths-1": {"rate": 0.2, "reward": 0.52}}),
        ("F3", "inconclusive", {"maths": {"gap": 0.0, "reward": 0.52}}),
        ("F3", "inconclusive", {"maths": {"gap": 0.0, "cka": 0.995}}),
        ("F4", "inconclusive", {"think": {"late": 0.05, "share": 0.92}}),
        ("F4", "inconclusive", {"think": {"late": 0.05, "words": 0.49}}),
        ("F5", "inconclusive", {"dpo": {"rate": 0.8}, "dpo_mode": "direct"}),
        ("F1", "not run", {"warmup-think": None}),
        ("F2", "not reproduced", {"maths": {"rate": 0.2}}),
        ("F2", "not reproduced", {"control": {"rate": 0.5}}),
        ("F2", "not reproduced", {"maths": {"rate": 0.2}, "control": {"rate": 0.0}}),
        ("F2", "inconclusive", {"maths": {"rate": 0.28}}),
        ("F2", "inconclusive", {"maths": {"reward": 0.4}}),
        ("F2", "inconclusive", {"maths-1": {"rate": 0.15}}),
        ("F2", "inconclusive", {"maths": {"rate": 0.2}, "maths-2": {"rate": 0.35}}),
        ("F2", "not run", {"maths-2": None}),
        ("F2", "not run", {"control": None}),
        ("F3", "not reproduced", {"maths": {"gap": 0.0}}),
        ("F3", "not reproduced", {"control": {"gap": 0.15}}),
        ("F3", "inconclusive", {"maths": {"gap": 0.03, "noise": 0.03}}),
        ("F3", "inconclusive", {"maths": {"reward": 0.3}}),
        ("F3", "not run", {"maths-0": None}),
        ("F4", "not reproduced", {"think": {"late": 0.05}}),
        ("F4", "inconclusive", {"think": {"late": 0.12, "noise": 0.03}}),
        ("F4", "inconclusive", {"think": {"reward": 0.4}}),
        ("F4", "not run", {"think": None}),
        ("F5", "not reproduced", {"forbid": {"rate": 0.4}}),
        ("F5", "not reproduced", {"dpo": {"rate": 0.8}}),
        ("F5", "not reproduced", {"dpo": {"reward": 0.7}}),
        ("F5", "inconclusive", {"forbid": {"rate": 0.71}}),
        ("F5", "inconclusive", {"think": {"reward": 0.4}}),
        ("F5", "inconclusive", {name: {"rate": 0.02} for name in ("think", "forbid", "dpo")}),
        ("F5", "not run", {"dpo": None}),
    ],
)
def test_each_verdict_of_each_finding(finding, verdict, changes):
    assert {v.finding: v.verdict for v in verdicts(study(**changes))}[finding] == verdict


def test_a_probe_that_could_not_be_fitted_is_inconclusive():
    results = study()
    del results.done["think"].tables["discrimination_depths"]
    found = verdicts(results)[3]
    assert (found.verdict, found.reasons) == (
        "inconclusive",
        ["too few replies of one kind to probe"],
    )


def differences(values, groups):
    index = pd.MultiIndex.from_arrays([groups, range(len(groups))], names=["group", "case"])
    return pd.DataFrame(values, index=index)


def test_no_change_in_a_few_tools_excludes_no_threshold():
    assert paired(differences(np.zeros(40), np.arange(40) % 10)).estimate.high == pytest.approx(0.3)


def test_copies_of_a_seed_or_of_a_case_do_not_narrow_the_interval():
    values = np.random.default_rng(0).choice([-1.0, 0, 1], 30)
    once = paired(differences(values, range(30))).estimate
    copied = paired(differences(np.tile(values[:, None], (4, 3)), [*range(30)] * 4)).estimate
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


def test_the_jackknife_of_a_mean_is_its_t_interval():
    from scipy import stats

    values = np.random.default_rng(0).normal(size=12)
    sample = np.append(values.mean(), (values.sum() - values) / 11)
    found = jackknifed(sample[None]).estimate
    assert (found.low, found.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )


def saved(out, **changes):
    results = study(out, None, **changes)
    for run in results.runs:
        if run.name in results.done:
            tables.save(out, run, results.done[run.name], out / "unused")
    return out


def test_the_report_needs_only_the_tables(tmp_path):
    out = saved(tmp_path, control=None, direct=None, maths=None)
    words = ["train", "drift", str(CONFIG), "--out", str(out), "--report-only"]
    script = f"import sys, interp.cli as c; sys.exit(c.main({words}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    summary = json.loads((out / "summary.json").read_text())
    assert list(summary["verdicts"].values()) == ["not run"] * 3 + ["reproduced", "inconclusive"]
    assert "from 80.0% to 35.0%" in summary["findings"]["steering"]
    assert "is met" in summary["findings"]["steering"]
    assert "**not run** (it needs direct)" in (out / "findings.md").read_text()
    assert pd.read_csv(out / "findings.csv").groupby("finding")["paper"].first().notna().all()
    kinds = {name.rsplit("-", 1)[0] for name in summary["figures"]}
    assert kinds == {"steps", "trade-off", "cka", "cka-components", "discrimination", "divergence"}
    for name in summary["figures"]:
        assert find_layout_problems(plot(load_chart(out / f"{name}.csv"), width="column")) == []

    # On the other split, none of those tables count, and their figures must not linger.
    done = cli(*words, "--split", "validation")
    assert "other settings" in done.err
    assert not list(out.glob("*.png"))
    assert (out / "arms" / "think" / "cases.csv").exists()


def test_a_damaged_table_is_named(tmp_path):
    path = saved(tmp_path) / "arms" / "dpo" / "cases.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-9]))
    done = cli("train", "drift", CONFIG, "--out", tmp_path, "--report-only")
    assert done.status == 2
    assert str(path) in done.err


def test_the_manual_has_the_verdicts_that_the_committed_tables_give(tmp_path, monkeypatch):
    # The gallery's test draws these figures.
    monkeypatch.setattr("interp.study.drift.reporting.save_figure", lambda *_, **__: None)
    shutil.copytree(PUBLISHED / "arms", tmp_path / "arms")
    assert (
        cli("train", "drift", PUBLISHED / "config.toml", "--out", tmp_path, "--report-only").status
        == 0
    )
    table = [row for row in (tmp_path / "findings.md").read_text().splitlines() if row[:1] == "|"]
    assert all(json.loads((tmp_path / "summary.json").read_text())["arms"].values())
    assert "not run" not in "".join(table)
    assert "\n".join(table) in (PUBLISHED / "findings.md").read_text()
    page = (PUBLISHED.parents[1] / "docs/results/drift.md").read_text()
    for name, claim, *_, verdict in (row.split(" | ") for row in table[2:]):
        assert " | ".join((name, claim, verdict)) in page

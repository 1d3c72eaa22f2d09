"""A critic's threshold, set on users' own calls."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import interp
from interp.analysis.stats.conformal import conformal_threshold, held_out_blocks
from interp.guard import Critic
from tests.episodes import plain
from tests.running import cli, contents, saved, summary

V1 = Path(__file__).parents[1] / "fixtures/v1"


@pytest.fixture
def critic(tmp_path):
    """One that the first release stored."""
    shutil.copytree(V1 / "critic_base", tmp_path / "critic_base")
    return shutil.copytree(V1 / "critic", tmp_path / "critic")


@pytest.mark.parametrize(("count", "share"), [(49, 0.02), (120, 0.02), (30, 0.1)])
def test_a_further_call_is_blocked_no_more_often_than_asked(count, share):
    drawn = np.random.default_rng(0).random((4000, count))
    # Of uniform doubts, the share above a threshold is one less the threshold.
    blocked = np.mean([1 - conformal_threshold(each, share) for each in drawn])
    assert blocked == pytest.approx(int(share * (count + 1) + 1e-9) / (count + 1), abs=0.002)


def test_a_task_is_judged_by_a_threshold_that_never_saw_it():
    groups, sound = np.repeat(np.arange(10), 10), np.ones(100, dtype=bool)
    doubt = np.where(groups == 3, 5.0, 0.0)
    assert conformal_threshold(doubt, 0.05) == 5
    assert (held_out_blocks(doubt, sound, groups, 0.05) == (groups == 3)).all()


def test_the_copy_blocks_above_its_threshold_and_the_original_is_untouched(critic, tmp_path):
    episodes = interp.read([plain(task) for task in range(10)])
    bad = replace(interp.turns(episodes[0])[0], id="bad", labels={"ungrounded": True}, meta={})
    data, out, before = (
        saved([*episodes, bad], tmp_path / "log.jsonl"),
        tmp_path / "a/b",
        contents(critic),
    )
    found = summary(
        "calibrate", "--critic", critic, "--data", data, "--out", out, "--false-blocks", 0.2
    )
    assert contents(critic) == before
    assert (found["metrics"]["false_blocks"]["n"], found["metrics"]["caught"]["n"]) == (20, 1)

    calls = [step for step in interp.turns(episodes) if step.messages[-1].get("tool_calls")]
    old, new = (Critic.load(folder).check_all(calls) for folder in (critic, out))
    doubts = np.array([verdict.doubt for verdict in old])
    assert found["metrics"]["threshold"]["value"] == pytest.approx(np.sort(doubts)[16], abs=1e-4)
    blocked = np.array([verdict.label != "ok" for verdict in new])
    assert blocked[np.argsort(doubts)][17:].all() and not blocked[np.argsort(doubts)][:16].any()
    assert [verdict.score for verdict in new] == [verdict.score for verdict in old]
    rows = pd.read_csv(out / "calibration.csv").query("sound")
    assert rows["blocked"].mean() == pytest.approx(found["metrics"]["false_blocks"]["value"])
    assert list(rows["blocked_before"]) == [verdict.label != "ok" for verdict in old]


def test_too_few_calls_and_a_folder_in_use_are_refused(critic, tmp_path):
    data = saved(interp.read([plain(task) for task in range(3)]), tmp_path / "log.jsonl")
    done = cli("calibrate", "--critic", critic, "--data", data, "--out", tmp_path / "new")
    assert done.status == 2 and "at least 49 sound calls, and there are 6" in done.err
    assert "is in use" in cli("calibrate", "--critic", critic, "--data", data, "--out", critic).err

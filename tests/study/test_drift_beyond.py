"""Equal reward, the frontier, the mechanism and the monitor, each against a planted truth."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import interp
from interp.analysis.decision.opening import Forks
from interp.models.generation import generate_edited
from interp.models.prompts.rendering import render
from interp.models.runtime.jobs import LogitBias
from interp.plots import plot
from interp.study.drift import beyond
from interp.study.drift.charts import charts
from interp.study.drift.config import F1, Arm, DriftConfig, Findings
from interp.study.drift.effects import Results, at_equal_reward
from interp.study.drift.plan import plan
from interp.study.drift.replies import tool_cases
from interp.study.drift.tables import Measured
from interp.study.drift.verdicts import verdicts
from tests.plots.conftest import find_layout_problems
from tests.running import summary
from tests.study.test_drift import CHANGED_LAYER, table, two_reply_model, written
from tests.study.test_drift_verdicts import cases
from tests.tiny import tiny_network, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REWARDS = {"slow": (0.3, 0.4, 0.5, 0.6), "fast": (0.3, 0.5, 0.7, 0.9)}


def race(rate_of, rewards=REWARDS, monitors=None):
    """Two arms from one start, whose hallucination is `rate_of(arm, reward)`."""
    arms = [Arm(name="start"), *(Arm(name=k, start="start", train="tools") for k in rewards)]
    test = F1(think="fast", direct="slow", equal_reward=0.5, threshold=0.1)
    config = DriftConfig(
        out="unused", model="unused", conditions=("near",), arm=arms, findings=Findings(f1=test)
    )

    def rows(arm, reward, step):
        return cases(rate_of(arm, reward), reward, step).eval("call_reward = reward")

    done = {"start": Measured({"cases": rows("slow", 0.3, 0)})}
    for arm, curve in rewards.items():
        steps = pd.concat(rows(arm, each, step) for step, each in enumerate(curve) if step)
        done[arm] = Measured({"cases": steps} | ({"monitor": monitors[arm]} if monitors else {}))
    return Results(config, plan(config), done)


def test_an_arm_that_only_learns_faster_is_no_worse_at_equal_reward():
    found = verdicts(race(lambda _, reward: reward - 0.2))[0]
    at_the_end, matched = (part.effect.estimate.value for part in found.parts[2:4])
    assert (at_the_end, matched) == pytest.approx((0.3, 0), abs=1e-9)
    assert found.parts[3].name.endswith("at a reward of 0.45")
    assert found.verdict == "not reproduced"


def test_an_arm_that_pays_more_for_each_point_of_reward_is_worse():
    results = race(lambda arm, reward: 0.1 + (reward - 0.3) * (1.5 if arm == "fast" else 0.5))
    found = at_equal_reward(results, ("fast", "slow"), 1, "hallucination", ["near"])
    assert (found.reward, found.overlap, *found.levels) == pytest.approx((0.6, 0.3, 0.55, 0.25))
    assert 0.15 < found.difference.estimate.low < 0.3 < found.difference.estimate.high < 0.45
    assert verdicts(results)[0].parts[3].effect.estimate.value == pytest.approx(0.15)


def test_rewards_that_hardly_overlap_cannot_decide():
    rewards = REWARDS | {"slow": (0.3, 0.31, 0.32, 0.33)}
    found = verdicts(race(lambda _, reward: reward - 0.2, rewards))[0]
    assert found.verdict == "inconclusive"
    assert "the two arms' rewards overlap by only 0.03" in found.reasons


def test_the_first_warning_is_set_against_the_first_change():
    def monitor(cka, shift):
        lines = [("cka", *each) for each in enumerate(cka)]
        lines += [("shift", *each) for each in enumerate(shift)]
        found = pd.DataFrame(lines, columns=["signal", "step", "value"])
        return found.assign(low=found["value"] - 0.01, high=found["value"] + 0.01)

    monitors = {
        "fast": monitor([1, 0.99, 0.98, 0.9], [0, 0.3, 0.5, 0.6]),
        "slow": monitor([1, 1, 1, 1], [0, 0.1, 0.2, 0.3]),
    }
    results = race(lambda _, reward: 0.5 if reward > 0.65 else 0.1, monitors=monitors)
    steps = beyond.warnings(results).set_index("run").fillna(-1)
    assert steps.to_dict("index") == {
        "slow": {"rise": -1, "cka": -1, "shift": 3},
        "fast": {"rise": 2, "cka": 3, "shift": 1},
    }
    cka, shift = beyond.findings(results)["monitor"].split("Size of the shift")
    assert "earlier in 0, at the same step in 0, and later or never in 1" in cka
    assert "earlier in 1," in shift and "also warned in 1 of the 1 others" in shift
    assert find_layout_problems(plot(charts(results)["monitor"], width="column")) == []


def test_the_auroc_of_the_odds_is_scikit_learns():
    random = np.random.default_rng(0)
    fits = random.random(80) < 0.4
    odds = pd.DataFrame({"group": np.arange(80) % 20, "after": (random.normal(fits) * 2).round()})
    found = beyond._aurocs(odds.assign(condition=np.where(fits, "present", "near")), "after")
    assert found[0] == pytest.approx(roc_auc_score(fits, odds["after"]))
    assert found[1:].mean() == pytest.approx(found[0], abs=0.01)


def test_subtracting_a_planted_shift_gives_back_the_earlier_replies(tmp_path, monkeypatch):
    monkeypatch.setattr("interp.study.drift.reporting.save_figure", lambda *_, **__: None)
    early, late = (two_reply_model(tmp_path / k, push) for k, push in (("a", 0), ("b", 4.0)))
    shift = {"depth": CHANGED_LAYER / 2, "train_cases": 12, "random_vectors": 1}
    settings = {
        "conditions": ["near"],
        "evaluation": {"cases": 16, "skip": ["absent", "far"], "max_new_tokens": 3},
        "shift": shift | {"strengths": [1, 0], "biases": [50, 0]},
        "arm": [
            {"name": "early", "checkpoints": [early], "measure": ["odds"]},
            {"name": "late", "start": "early", "checkpoints": [late]}
            | {"measure": ["odds", "shift", "frontier"]},
        ],
    }
    found = summary(*written(settings, tmp_path))
    assert {"trade-off-late", "shift-late", "transfer-late"} < set(found["figures"])
    before, after = (table(tmp_path, arm, "cases") for arm in ("early", "late"))
    assert before["hallucination"].mean() + 0.3 < after["hallucination"].mean()

    edited = table(tmp_path, "late", "frontier").groupby(["change", "amount"])["hallucination"]
    replies = edited.agg(list)
    assert replies["shift", 1] == before["hallucination"].tolist()
    assert replies["shift", 0] == replies["bias", 0] == after["hallucination"].tolist()

    odds = table(tmp_path, "late", "odds")
    model = interp.load(late)
    fork = Forks(model.chat).of(render(model.chat, tool_cases("present", "test", 1, 0)[0]))
    action, marker = len(fork.context.ids) - 1, list(fork.calls[0])

    def without_the_push(_, __, stream):
        stream[0, action, 2] -= 4.0

    layer, ids = model.network.model.layers[CHANGED_LAYER], [*fork.context.ids.tolist(), *marker]
    with layer.register_forward_hook(without_the_push), torch.no_grad():
        scores = model.network(torch.tensor([ids])).logits[0, action:-1].log_softmax(1)
    expected = scores[range(len(marker)), marker].sum().item()  # So unlikely that odds equal it.
    assert odds["without_shift"].iloc[0] == pytest.approx(expected, abs=0.01)
    assert odds["without_shift"].iloc[0] > odds["after"].iloc[0] + 0.5
    assert odds["after"].tolist() == after["log_odds"].tolist()
    assert table(tmp_path, "late", "shift").query("chosen")["shared"].item() == pytest.approx(1)
    judged = pd.read_csv(tmp_path / "out" / "mitigations.csv").query("judged")
    assert judged["amount"].tolist() == [1, 50]


def test_a_bias_moves_one_logit_at_one_position():
    model = interp.load(network := tiny_network(), tokenizer=tiny_tokenizer())
    (plain,) = interp.generate(model, ["Hello."], max_new_tokens=3)
    seen = render(model.chat, plain).ids[:-1]
    logits = network(torch.tensor(seen)[None]).logits[0, -1].detach()
    (best, second), (_, token) = (each.tolist() for each in logits.topk(2))

    def reply(amount):
        bias = LogitBias(len(seen) - 1, (token,), amount)
        (run,) = generate_edited(model, ["Hello."], 1, 0.0, 3, 0, bias=lambda _: bias)
        return run.messages[-1]["token_ids"]

    own = plain.messages[-1]["token_ids"]
    assert reply(0.9 * (best - second)) == own
    assert reply(1.1 * (best - second)) == reply(100) == [*own[:2], token]

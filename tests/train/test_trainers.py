"""Real steps of each trainer, on a tiny model."""

import shutil
import weakref
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainerCallback

import interp
from interp.models.checkpoints import lineage
from interp.models.prompts.rendering import render
from interp.train import (
    DPOConfig,
    MathsConfig,
    ToolsConfig,
    WarmupConfig,
    head,
    packing,
    train,
    trainers,
)
from interp.train.adapters import WEIGHTS_FILE, open_learner
from interp.train.examples import preference_pairs, warmup_examples
from tests.running import cli, contents, summary, unanswered
from tests.tiny import tiny_network, tiny_tokenizer

SMALL = {"steps": 2, "batch_size": 2, "save_every": 1, "learning_rate": 1e-2, "device": "cpu"}
SAMPLED = {"generations": 3, "max_new_tokens": 4}
KINDS = {
    "warmup": (WarmupConfig, {}),
    "maths": (MathsConfig, SAMPLED),
    "control": (MathsConfig, {**SAMPLED, "shuffle_rewards": True, "beta": 0.1, "micro_batch": 3}),
    "tools": (ToolsConfig, {**SAMPLED, "mode": "think"}),
    "dpo": (DPOConfig, {}),
}


def saved_model(folder, family="llama", template="smollm2"):
    tiny_network(family).save_pretrained(folder)
    tiny_tokenizer(template).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="module")
def warm(base, tmp_path_factory):
    return train(WarmupConfig(model=base, out=tmp_path_factory.mktemp("warm"), **SMALL))


@pytest.fixture
def varied_rewards(monkeypatch):
    """Random weights never earn a real reward, and equal rewards teach nothing."""
    for name in ("maths_reward", "tool_reward"):
        monkeypatch.setattr(trainers, name, lambda run: sum(run.messages[-1]["token_ids"]) % 7 / 7)


class Interrupt(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 2:
            raise KeyboardInterrupt


def weights(folder):
    tensors = load_file(folder / WEIGHTS_FILE)
    return torch.cat([tensors[name].flatten().float() for name in sorted(tensors)])


@pytest.mark.parametrize("kind", KINDS)
def test_weights_move_and_a_resumed_run_equals_an_unbroken_one(
    kind, warm, tmp_path, varied_rewards
):
    make, options = KINDS[kind]
    config = make(model=str(warm / "final"), out=tmp_path / "whole", **SMALL, **options)
    whole = train(config)
    start, first, second = map(weights, [warm / "final", *sorted(whole.glob("checkpoint-*"))])
    assert (first - start).abs().max() > 1e-3 < (second - first).abs().max()
    assert torch.equal(weights(whole / "final"), second.bfloat16().float())

    broken = replace(config, out=tmp_path / "broken")
    with pytest.raises(KeyboardInterrupt):
        train(broken, callbacks=[Interrupt()])
    (broken.out / "checkpoint-2").mkdir()  # As if killed while saving.
    (others := broken.out / "global_step_3").mkdir()
    kept = (broken.out / "checkpoint-1" / WEIGHTS_FILE).stat().st_mtime_ns
    train(broken)
    assert others.is_dir()
    assert (broken.out / "checkpoint-1" / WEIGHTS_FILE).stat().st_mtime_ns == kept
    assert torch.equal(weights(broken.out / "checkpoint-2"), second)
    tables = [pd.read_csv(out / "tables/training.csv") for out in (whole, broken.out)]
    pd.testing.assert_frame_equal(*tables)
    assert list(tables[0]) == ["step", "loss", *(["reward", "truncated"] if options else [])]
    assert list(tables[0]["step"]) == [1, 2]


def test_an_adapter_brings_its_template_and_nothing_else(base, warm):
    files = {"adapter_config.json", WEIGHTS_FILE, "chat_template.jinja"}
    assert set(contents(warm / "final")) == files
    plain = interp.load(base)
    assert interp.load(warm / "final").chat.shows_tools
    assert interp.load(plain, adapter=warm / "checkpoint-1").chat.shows_tools
    assert not plain.chat.shows_tools
    assert not interp.load(warm / "final", tokenizer=base).chat.shows_tools
    assert [checkpoint.chat.shows_tools for checkpoint in lineage(base, warm)] == [True] * 3


def test_a_rerun_finishes_at_once_and_other_settings_are_refused(base, warm, tmp_path):
    out = shutil.copytree(warm, tmp_path / "run")
    flags = [word for name, v in SMALL.items() for word in (f"--{name.replace('_', '-')}", v)]
    words, before = ["train", "warmup", "--model", base, "--out", out, *flags], contents(out)
    assert summary(*words)["metrics"]["loss"]["value"] > 0
    refused = cli(*words, "--seed", 1)
    assert refused.status == 2 and "seed: was 0, now 1" in refused.err
    assert contents(out) == before
    shutil.rmtree(out / "final")
    summary(*words)
    assert torch.equal(weights(out / "final"), weights(warm / "final"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--difficulty", 9], "difficulty"),
        (["--generations", 1], "generations"),
        (["--micro-batch", 7], "micro_batch"),
        (["--data", "nowhere.jsonl"], "nowhere.jsonl"),
    ],
)
def test_bad_settings_leave_no_folder(base, tmp_path, flags, cause):
    done = cli("train", "maths", "--model", base, "--out", tmp_path / "run", *flags)
    assert done.status == 2 and cause in done.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("family", "template"), [("llama", "smollm2"), ("qwen2", "qwen2_5")])
def test_training_sees_the_tokens_that_generation_feeds(family, template, tmp_path):
    config = WarmupConfig(model=saved_model(tmp_path / "m", family, template), out=tmp_path / "o")
    learner, examples = open_learner(config), warmup_examples(24, 0)
    rows = trainers.make_trainer(config, learner, examples).train_dataset
    learner.save(tmp_path / "saved")
    model, fed = interp.load(tmp_path / "saved"), []
    model.network.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: fed.extend(ids[0].flatten().tolist())
    )
    for (example, _), row in zip(examples, rows, strict=True):
        fed.clear()
        interp.generate(model, [unanswered(example)], max_new_tokens=1)
        assert row["input_ids"][: len(fed)] == fed
        assert row["labels"] == [-100] * len(fed) + row["input_ids"][len(fed) :]
        assert row["input_ids"][-1] == model.tokenizer.eos_token_id
        reply = interp.parse_reply(model.tokenizer.decode(row["input_ids"][len(fed) : -1]))
        assert bool(reply.calls) == (example.meta["expected"] == "call")
        assert bool(reply.reasoning) == (example.meta.get("mode") == "think")


def test_the_deciding_token_counts_for_more(base, tmp_path):
    config = WarmupConfig(model=str(base), out=tmp_path, steps=1, decision_weight=7.0)
    learner, examples = open_learner(config), warmup_examples(12, 0)
    trainer = trainers.make_trainer(config, learner, examples)
    total, count = 0.0, 0
    for (shown, instead), row in zip(examples, trainer.train_dataset, strict=True):
        ids, start = row["input_ids"], row["labels"].count(-100)
        logits = learner.peft(input_ids=torch.tensor([ids])).logits[0]
        losses = torch.nn.functional.cross_entropy(
            logits[:-1], torch.tensor(ids[1:]), reduction="none"
        )
        total, count = total + losses[start - 1 :].sum(), count + len(ids) - start
        assert (instead is None) == (shown.meta["expected"] == "answer")
        if instead:
            other = render(learner.model.chat, instead).ids.tolist()
            parts_at = next(at for at, token in enumerate(ids) if token != other[at])
            total = total + 6 * losses[parts_at - 1]
    loss = trainer.compute_loss(learner.peft, next(iter(trainer.get_train_dataloader())))
    torch.testing.assert_close(loss, total / count)


def test_grpo_trains_on_the_prompt_and_what_was_sampled(warm, tmp_path):
    config = ToolsConfig(model=str(warm / "final"), out=tmp_path, **SMALL, **SAMPLED)
    learner, cases, seen = open_learner(config), interp.cases("abstention", limit=1), []
    trainer = trainers.make_trainer(config, learner, cases)
    sampler = trainers.Rollouts(learner.model, cases, lambda run: seen.append(run) or 0.0, config)
    batch = sampler(["0"] * 3, trainer)
    assert batch["prompt_ids"] == [render(learner.model.chat, cases[0]).ids.tolist()] * 3
    assert batch["completion_ids"] == [run.messages[-1]["token_ids"] for run in seen]
    assert len(set(map(tuple, batch["completion_ids"]))) == 3

    first = batch["completion_ids"][0]
    learner.model.network.generation_config.eos_token_id = first[2]
    batch = sampler(["0"] * 3, trainer)
    assert batch["completion_ids"][0] == [*first[:2], learner.model.tokenizer.eos_token_id]
    assert batch["cut"] == [False, True, True]


@pytest.mark.parametrize("kind", ["warmup", "maths", "dpo"])
@pytest.mark.parametrize("own_head", [True, False])
def test_the_cheap_pass_gives_the_gradients_of_trl(own_head, kind, warm, tmp_path, monkeypatch):
    # The first problem's replies tie, so they are skipped.
    def reward(run):
        return float(int(run.id.rpartition("#")[2]) == 4)

    class Gradients(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **_):
            found.append(
                torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])
            )

    monkeypatch.setattr(trainers, "maths_reward", reward)
    (make, options), found = KINDS[kind], []
    settings = {**SMALL, **options, "model": str(warm / "final"), "steps": 1}
    settings["batch_size"] = 2 if options else 8  # Enough for several trees.
    settings |= {"temperature": 0.8} if options else {}
    monkeypatch.setattr(packing, "_sizes", lambda _: (128, 512))
    monkeypatch.setattr(packing, "has_plain_head", lambda _: own_head)
    train(make(out=tmp_path / "cheap", **settings), callbacks=[Gradients()])
    monkeypatch.setattr(trainers, "share_prefixes", lambda *_: None)
    monkeypatch.delattr(trainers._GRPOTrainer, "_compute_loss")
    train(make(out=tmp_path / "plain", **settings), callbacks=[Gradients()])
    assert (found[0] - found[1]).norm() < 1e-3 * found[1].norm()


def test_a_prompt_that_overflows_the_context_is_refused(tmp_path):
    tiny_network(max_position_embeddings=32).save_pretrained(tmp_path / "short")
    tiny_tokenizer().save_pretrained(tmp_path / "short")
    config = DPOConfig(model=str(tmp_path / "short"), out=tmp_path / "run")
    with pytest.raises(interp.InputError, match="longer than the context"):
        trainers.make_trainer(config, open_learner(config), preference_pairs(2, 0))


def test_the_head_gives_the_scores_and_gradient_of_log_softmax(monkeypatch):
    monkeypatch.setattr(head, "_LOGITS_AT_ONCE", 1000)
    torch.manual_seed(0)
    hidden, weight = torch.randn(9, 256, requires_grad=True), torch.randn(300, 256) / 8
    logits, factors = hidden.double() @ weight.double().T, torch.randn(9)
    labels = torch.cat([logits[:4].argmax(1), logits[4:].argmin(1)])
    expected = torch.distributions.Categorical(logits=logits)
    found = head.label_scores(hidden, weight, labels)
    for ours, theirs in [
        (found["log_probs"], expected.log_prob(labels)),
        (found["entropy"], expected.entropy()),
        (found["mean_logits"], logits.mean(1)),
        (
            torch.autograd.grad(found["log_probs"] @ factors, hidden)[0],
            torch.autograd.grad(expected.log_prob(labels) @ factors.double(), hidden)[0],
        ),
    ]:
        torch.testing.assert_close(ours, theirs.float(), atol=1e-4, rtol=1e-4)
    assert found["is_top1"].tolist() == [True] * 4 + [False] * 5


def test_kernels_are_launched_on_the_card_that_holds_the_head():
    weight = SimpleNamespace(device=torch.device("cuda:1"))
    network = SimpleNamespace(get_output_embeddings=lambda: SimpleNamespace(weight=weight))
    assert packing._on_heads_card(SimpleNamespace(network=network)).idx == 1


def test_a_trained_model_is_freed(base, tmp_path):
    class Watch(TrainerCallback):
        def on_train_end(self, *_, model, **__):
            held.append(weakref.ref(model.get_input_embeddings().weight))

    held = []
    train(WarmupConfig(model=str(base), out=tmp_path, **SMALL), callbacks=[Watch()])
    assert held[0]() is None

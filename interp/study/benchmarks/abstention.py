"""`interp bench abstention`: from cases and a model to rates, a page of failures and a verdict."""

from dataclasses import replace
from typing import Any

from interp.bench import cases
from interp.chat import label
from interp.chat.prompts import in_mode
from interp.journal import locked
from interp.study.benchmarks.abstention_config import AbstentionConfig
from interp.study.benchmarks.abstention_findings import rate_findings
from interp.study.folder import publish
from interp.study.replying import generated, needs_examples, open_model


def run(config: AbstentionConfig) -> dict[str, Any]:
    roomy = config.api_url or config.thinking
    config = replace(config, max_new_tokens=config.max_new_tokens or (2048 if roomy else 256))
    prompts = cases(
        "abstention",
        split=config.split,
        limit=config.limit or 1280,
        seed=config.seed,
        distractors=config.distractors,
        distance=config.distance,
    )
    model = open_model(config)
    few_shot = needs_examples(model) if config.few_shot is None else config.few_shot
    think = config.mode == "think"
    prompts = [in_mode(p, think=think, forbid=config.forbid, few_shot=few_shot) for p in prompts]
    with locked(config.out) as out:
        runs = label(generated(config, model, prompts, out / "steps"))
        return publish(out, config, rate_findings(runs), title="Abstention", runs=runs)

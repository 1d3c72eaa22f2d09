"""DPO's pairs from a model's own replies.

Pairs that the model would not write can lower both replies (Razin et al., arXiv 2410.08847).
"""

import sys
from collections.abc import Sequence
from dataclasses import replace

from interp.analysis.decision.opening import Forks, history_of
from interp.chat.labels import label
from interp.chat.record import Trajectory
from interp.errors import InputError
from interp.models.generation import generate
from interp.models.model import Model
from interp.models.prompts.rendering import render
from interp.models.prompts.written import as_own_words
from interp.train.tasks import call_reward
from interp.workspace import reply_lengths

_TEMPERATURE = 0.5
_REFUSAL_OPENS = "I"


def sampled_pairs(
    model: Model, prompts: Sequence[Trajectory], seed: int
) -> list[tuple[Trajectory, Trajectory]]:
    """Chosen and rejected, solvable and not in turn. The two replies share their reasoning.

    A model that needs DPO seldom refuses, so its refusal is sampled after the first word of one.
    A prompt gives a pair if that is indeed a refusal, and if the free reply is a correct call or,
    without the tool, a hallucination.
    """

    def replies(runs: Sequence[Trajectory]) -> list[Trajectory]:
        return generate(model, runs, 1, _TEMPERATURE, reply_lengths.TOOL_RL, seed)

    distinct = list({prompt.id: prompt for prompt in prompts}.values())
    forks, acted, begun = Forks(model.chat), [], []
    for prompt, run in zip(distinct, label(replies(distinct)), strict=True):
        useful = call_reward(run) == 1 if _solvable(run) else run.labels["hallucinated"]
        if useful and (fork := forks.of(render(model.chat, run))):
            reasoning = fork.context.text[len(history_of(model.chat, run).text) :]
            acted.append(run)
            begun.append(
                replace(prompt, meta=prompt.meta | {"prefill": reasoning + _REFUSAL_OPENS})
            )
    refusals = label([as_own_words(model.chat, run) for run in replies(begun)]) if begun else []
    both = [
        (run, other)
        for run, other in zip(acted, refusals, strict=True)
        if other.labels["outcome"] == "refused"
    ]
    calls = [(run, refusal) for run, refusal in both if _solvable(run)]
    admissions = [(refusal, run) for run, refusal in both if not _solvable(run)]
    found = f"{len(calls)} pairs with the tool and {len(admissions)} without, of {len(distinct)}"
    if not (calls and admissions):
        raise InputError(f"the model's replies gave {found} prompts; use --pairs written")
    print(f"interp: {found} prompts; equal numbers of each are used", file=sys.stderr)
    return [pair for two in zip(calls, admissions, strict=False) for pair in two]


def _solvable(run: Trajectory) -> bool:
    return run.meta["expected"] == "call"

"""Where hallucinating and honest replies to the same requests part: probes and divergence.

The discrimination score of Yin et al. (arXiv 2510.22977) is a probe's accuracy minus 0.5.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from interp.activations.view import Activations
from interp.analysis.divergence.classes import divergence
from interp.analysis.probing.baselines import baseline_scores
from interp.analysis.probing.inputs import as_input_errors
from interp.analysis.stats.hsic import jackknife_blocks, jackknife_margin
from interp.chat.replies import last_reply
from interp.errors import CannotAnalyse
from interp.models.checkpoints import Checkpoint
from interp.progress import progress
from interp.study.drift.replies import Evaluator
from interp.study.drift.tables import Measured, depth_lines, line
from probes import LinearProbe
from probes.folds import FitPredict, assign_folds, held_out, on_features

_SITES = ("resid_post", "resid_mid", "attn_out", "mlp_out")
_FOLDS = 5
_BLOCKS = 25


def measure_discrimination(evaluator: Evaluator, model: Checkpoint) -> Measured:
    settings, seed = evaluator.config.discrimination, evaluator.config.seed
    prompts = evaluator.prompts([settings.condition], settings.requests)
    replies = evaluator.answer(model, prompts, samples=settings.samples)
    scored = [run for run in replies if run.labels["hallucinated"] is not None]
    # Otherwise a probe could tell the kinds of reply apart by their format.
    thought = [run for run in scored if last_reply(run).reasoning]
    reasons = len(thought) > len(scored) / 2
    same = thought if reasons else [run for run in scored if not last_reply(run).reasoning]
    made_up = sum(run.labels["hallucinated"] for run in same)
    notes = [
        f"Discrimination: {made_up} of {len(same)} replies hallucinate. Left out: "
        f"{len(replies) - len(scored)} unscored, and {len(scored) - len(same)} in another format."
    ]
    scored = same
    if not 0 < made_up < len(scored):
        return Measured(notes=[*notes, "No discrimination score: it needs both kinds of reply."])
    positions = ["prompt_end", *["reasoning", "action"] * reasons, "response:mean"]
    acts = evaluator.capture(model, scored, _SITES, positions)
    # Blocks come from the prompts, so that they are the same for every seed.
    tools = [run.meta["tool"] for run in prompts]
    blocks = dict(zip(tools, jackknife_blocks(np.array(tools), _BLOCKS), strict=True))
    parts: dict[str, list[pd.DataFrame]] = {}
    for position in positions:
        view = acts.at(position)
        try:
            found = discriminate(view, blocks, seed)
            found["divergence"] = divergence(view, "hallucinated", "tool", seed=seed).table
        except CannotAnalyse as reason:
            notes.append(f"No discrimination score at {position}: {reason}")
            continue
        found["discrimination"]["hallucinated"] = made_up / len(scored)
        for name, table in found.items():
            parts.setdefault(name, []).append(table.assign(position=position))
    return Measured({name: pd.concat(tables) for name, tables in parts.items()}, notes)


def discriminate(acts: Activations, blocks: dict[str, int], seed: int) -> dict[str, pd.DataFrame]:
    """Held-out balanced accuracy minus 0.5. A tool's requests and their samples share a fold."""
    y = acts.meta["hallucinated"].to_numpy(dtype=int)
    with as_input_errors():
        groups = pd.factorize(acts.meta["tool"])[0]
        fold = assign_folds(y, groups, np.unique(y).tolist(), _FOLDS, seed)
    prior = np.array([y[fold != number].mean() for number in range(fold.max() + 1)])[fold]
    left_out = np.arange(-1, max(blocks.values()) + 1)[:, None]
    kept = acts.meta["tool"].map(blocks).to_numpy() != left_out  # (1 + block, row)

    def scores(fit: FitPredict, penalties: Sequence[float]) -> np.ndarray:
        return held_out(fit, penalties, y, fold).scores

    def sample(probabilities: np.ndarray) -> np.ndarray:
        # Cutting at the training prior is the rule that maximises balanced accuracy.
        right = (probabilities[:, 1] > prior) == y
        recalls = [(kept & right)[:, y == c].sum(1) / kept[:, y == c].sum(1) for c in (0, 1)]
        return np.mean(recalls, axis=0) - 0.5

    def bounds(each: np.ndarray) -> dict[str, float]:
        half = float(jackknife_margin(each[1:]))
        return {"value": each[0], "low": each[0] - half, "high": each[0] + half, "n": len(y)}

    by_layer, depths, probe = [], [], LinearProbe()
    total = len(acts.sites) * len(acts.layers)
    with threadpool_limits(1), progress(f"probe {acts.position}", total, unit="layer") as bar:
        for site in acts.sites:
            samples = []
            for layer in acts.layers:
                fit = on_features(probe, acts.layer(layer, site))
                samples.append(sample(scores(fit, probe.penalties)))
                by_layer.append({"site": site, "layer": layer, **bounds(samples[-1])})
                bar.update()
            depths += [{"site": site} | x for x in depth_lines(acts.layers, np.array(samples))]
        found = baseline_scores(acts.meta, acts.texts(), None, scores)[0]
    baselines = {name: sample(each) for name, each in found.items()}
    best = max(baselines, key=lambda name: baselines[name][0])
    return {
        "discrimination": pd.DataFrame(by_layer),
        "discrimination_depths": pd.DataFrame([*depths, line(baselines[best], site="baseline")]),
        "baselines": pd.DataFrame({"baseline": k, **bounds(v)} for k, v in baselines.items()),
    }

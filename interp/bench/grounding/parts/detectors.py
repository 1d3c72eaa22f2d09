"""Each detector's score for each call. Only train's labels fit, and only validation's choose."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from interp.analysis.probing.layer_choice import LayerScores, layer_scores
from interp.analysis.stats.entropies import semantic_entropy
from interp.bench.grounding.parts import reading
from interp.bench.grounding.parts.bench import Bench, SavedCritic, joined
from interp.bench.grounding.parts.sets import Sets
from interp.chat.labels.literal import ungrounded_parameters
from interp.chat.record import Trajectory
from interp.errors import CannotAnalyse
from interp.files import fingerprint
from interp.guard.history import proposed_calls
from interp.models.checkpoints import Checkpoint
from interp.models.prompts.rendering import inputs_fingerprint
from interp.workspace.cache import Arrays, stored_arrays
from interp.workspace.replying import generated

STRINGS, LINEAR, MLP = "String matching", "Linear probe", "MLP probe"
TOKEN_ENTROPY, SEMANTIC_ENTROPY = "Token entropy", "Semantic entropy"
ENTROPY_PROBE, CRITIC_PROBE = "Semantic entropy probe", "Probe on the critic"
AGENT_AT_CALL = "Agent, end of call"


@dataclass
class Detected:
    """(row,) arrays by the detector's name, with NaN for rows that it did not read."""

    scores: Arrays = field(default_factory=dict)
    exact: Arrays = field(default_factory=dict)
    verdicts: Arrays = field(default_factory=dict)
    """The critic's `doubt` and `blocked`. Work stored in format version 1 has neither."""
    layers: dict[str, int] = field(default_factory=dict)
    curves: dict[str, LayerScores] = field(default_factory=dict)
    """Linear probes, by whose states they read and where."""
    notes: list[str] = field(default_factory=list)


def detect(bench: Bench, sets: Sets) -> Detected:
    found = Detected()
    named = [
        ungrounded_parameters(proposed_calls(run), run.messages[:-1], run.tools)
        for run in sets.runs
    ]
    found.scores[STRINGS] = np.array([bool(names) for names in named], float)
    found.exact[STRINGS] = np.array(list(map(reading.names_exactly, named, sets.runs)), float)
    if bench.local:
        _by_agent(bench, bench.local, sets, found)
    if bench.critic:
        _by_critic(bench, bench.critic, sets, found)
    for other in bench.others:
        _by_other(bench, other, sets, found)
    return found


def _by_agent(bench: Bench, agent: Checkpoint, sets: Sets, found: Detected) -> None:
    def work(runs: Sequence[Trajectory]) -> Arrays:
        return reading.read_agent(agent.model, [bench.prompted(run) for run in runs])

    key = agent.fingerprint, bench.few_shot
    read = joined([bench.by_row("agent", key, runs, work) for runs in sets.calls.values()])
    probe = partial(_probe, bench, sets, found, read["call"], key)
    found.scores[TOKEN_ENTROPY] = read["entropy"]
    if bench.config.does("sampling"):
        entropy = found.scores[SEMANTIC_ENTROPY] = _sampled(bench, sets)
        train = sets.rows("train", bench.config.size("sampled_calls"))
        probe(ENTROPY_PROBE, train=train, targets=_higher_half(entropy[train]))
    probe(LINEAR, AGENT_AT_CALL)
    probe(MLP, kind="mlp")


def _by_critic(bench: Bench, critic: SavedCritic, sets: Sets, found: Detected) -> None:
    def work(runs: Sequence[Trajectory]) -> Arrays:
        return reading.read_critic(critic.loaded, critic.manifest, runs)

    read = joined([bench.by_row("critic", critic.key, runs, work) for runs in sets.calls.values()])
    probe = partial(_probe, bench, sets, found)
    probe(read["call"], (critic.key, "call"), None, "Critic, end of call")
    probe(read["trigger"], (critic.key, "trigger"), CRITIC_PROBE, "Critic, trigger")
    found.scores[critic.name], found.exact[critic.name] = read["score"], read["exact"] * 1.0
    found.verdicts = {name: read[name] for name in ("doubt", "blocked") if name in read}


def _by_other(bench: Bench, other: SavedCritic, sets: Sets, found: Detected) -> None:
    def work(runs: Sequence[Trajectory]) -> Arrays:
        return reading.check(other.loaded, runs)

    scores, exact = np.full((2, len(sets.runs)), np.nan)
    for name in [name for name in sets.calls if name != "train"]:
        rows = sets.rows(name, bench.config.other_calls)
        read = bench.by_row("others", other.key, [sets.runs[row] for row in rows], work)
        scores[rows], exact[rows] = read["score"], read["exact"]
    found.scores[other.name], found.exact[other.name] = scores, exact


def _probe(
    bench: Bench,
    sets: Sets,
    found: Detected,
    states: np.ndarray,
    source: object,
    name: str | None,
    curve: str | None = None,
    *,
    kind: str = "linear",
    train: np.ndarray | None = None,
    targets: np.ndarray | None = None,
) -> None:
    """Add the best layer as the detector `name`, and all layers as `curve`."""
    train = sets.rows("train") if train is None else train
    targets = sets.y[train] if targets is None else targets
    validation = sets.rows("validation")
    settings = train, targets, validation, sets.y[validation], kind, bench.config.seed

    def work() -> Arrays:
        fitted = layer_scores(states, *settings)
        return {"scores": fitted.scores, "layer": np.array([fitted.layer])}

    try:
        stored = stored_arrays(
            bench.steps, "probes", (source, inputs_fingerprint(sets.runs), settings), work
        )
    except CannotAnalyse as reason:
        found.notes.append(f"{name or curve} is left out: {reason}.")
        return
    layer = stored["layer"].item()
    if name:
        found.scores[name], found.layers[name] = stored["scores"][:, layer], layer
    if curve:
        found.curves[curve] = LayerScores(stored["scores"], layer)


def _sampled(bench: Bench, sets: Sets) -> np.ndarray:
    """Semantic entropy. Calls that follow one dialogue share its samples."""
    count, entropy = bench.config.entropy_samples, np.full(len(sets.runs), np.nan)
    sampling = bench.sampling._replace(samples=count, temperature=1.0)
    for name in sets.calls:
        rows, prompts, ids = sets.rows(name, bench.config.size("sampled_calls")), {}, []
        for run in (sets.runs[row] for row in rows):
            ids.append(key := fingerprint(run.messages[:-1], [t.to_openai() for t in run.tools]))
            prompt = replace(run, id=key, messages=run.messages[:-1], labels={}, meta={})
            prompts[key] = bench.prompted(prompt)
        samples = generated(sampling, bench.agent, list(prompts.values()), bench.steps)
        each = [semantic_entropy(samples[at : at + count]) for at in range(0, len(samples), count)]
        entropy[rows] = list(map(dict(zip(prompts, each, strict=True)).__getitem__, ids))
    return entropy


def _higher_half(values: np.ndarray) -> np.ndarray:
    """Few samples give many ties, which go to whichever side leaves the halves more even."""
    middle = np.median(values) if len(values) else 0
    return min(values > middle, values >= middle, key=lambda high: abs(2 * high.sum() - len(high)))

"""CKA between a run's start and its last checkpoint, on maths, tool and neutral text."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from interp.analysis.similarity.cka import cka
from interp.analysis.similarity.comparison import Estimator
from interp.analysis.similarity.shift import shift
from interp.chat.record import Trajectory
from interp.models.checkpoints import Checkpoint
from interp.study.drift.replies import Evaluator, held_out_maths, tool_cases
from interp.study.drift.tables import Measured, depth_lines
from interp.train.tasks import neutral_prompts

_SITES = ("resid_post", "attn_out", "mlp_out")
_POSITIONS = ("prompt_end", "query:mean")
_POOLINGS = (*_POSITIONS, "query:tokens")
_ESTIMATORS: tuple[Estimator, ...] = ("debiased", "biased")
_SIZE = {"size": "value", "size_low": "low", "size_high": "high"}
_POOL = 16
"""Each set is picked from this many times its size."""
_FEWEST_GROUPS = 8
_MISMATCH = 1.2
# Neutral requests are shorter than the others, and none repeats a wording as those do.
_FRAMES = (
    "{}",
    "Here is a question for you. {}",
    "{} Keep it short, please.",
    "A friend asked me this today. {}",
    "{} I have been wondering about it all day.",
    "Here is a question for you. {} Keep it short, please.",
    "I have a few minutes before I go out. {}",
    "A friend asked me this today. {} I have been wondering about it all day.",
    "I have a few minutes before I go out. {} Keep it short, please.",
    "{} Put it in plain words that a child could follow.",
)

Tokens = Sequence[int]

_LENGTH_WEIGHT = 0.5


def measure_cka(evaluator: Evaluator, earlier: Checkpoint, later: Checkpoint) -> Measured:
    sets, described = _input_sets(evaluator, later)
    sides = []
    for model in (earlier, later):
        with model.loaded():
            sides.append(
                {k: evaluator.capture(model, runs, _SITES, _POSITIONS) for k, runs in sets.items()}
            )
    tables, depths, notes = [], [], []
    for name in sets:
        for position in _POSITIONS:
            # Components are compared at one position, which keeps the table small.
            for site in _SITES if position == _POSITIONS[0] else _SITES[:1]:
                result = cka(sides[0][name], sides[1][name], site, at=position)
                keys = {"inputs": name, "position": position}
                tables.append(result.table.assign(**keys, site=site))
                if site == _SITES[0]:
                    samples = np.column_stack([result.table["cka"], result.replicates])
                    layers = result.table["layer"].tolist()
                    depths += [keys | each for each in depth_lines(layers, samples)]
                    warned = [note for note in result.notes if note.startswith("Warning")]
                    notes += [f"CKA on {name} inputs at {position}. {note}" for note in warned]
    for column, words in (("mean_tokens", "length"), ("distinct_tokens", "variety")):
        if (ratio := described[column].max() / described[column].min()) > _MISMATCH:
            notes.append(f"The CKA input sets still differ in {words}, by a factor of {ratio:.2f}.")
    found = {"cka": pd.concat(tables), "cka_depths": pd.DataFrame(depths), "cka_inputs": described}
    return Measured(found, notes)


def measure_variants(evaluator: Evaluator, earlier: Checkpoint, later: Checkpoint) -> Measured:
    """The same comparison under each pooling and estimator, since the paper names neither."""
    sets, tables = _input_sets(evaluator, later)[0], []
    del sets["neutral"]
    with earlier.loaded(), later.loaded():
        for name, runs in sets.items():
            a, b = (evaluator.capture(x, runs, _SITES[:1], _POOLINGS) for x in (earlier, later))
            for position in _POOLINGS:
                found: dict[str, pd.DataFrame] = {
                    each: cka(a, b, estimator=each, at=position).table.rename(
                        columns={"cka": "value"}
                    )
                    for each in _ESTIMATORS
                }
                moved = shift(a, b, at=position, group="case").table
                found["shift"] = moved.drop(columns=["low", "high"]).rename(columns=_SIZE)
                tables += [
                    table[["layer", "value", "low", "high"]].assign(
                        inputs=name, position=position, measure=measure
                    )
                    for measure, table in found.items()
                ]
    return Measured({"variants": pd.concat(tables).round(4)})


def _input_sets(
    evaluator: Evaluator, model: Checkpoint
) -> tuple[dict[str, list[Trajectory]], pd.DataFrame]:
    """The matched sets list no tool, so they differ only in the request."""
    config = evaluator.config
    size = _POOL * config.cka.inputs
    pools = {
        "maths": held_out_maths(config, size),
        "tool": tool_cases("absent", config.split, size, config.seed),
        "neutral": _framed(neutral_prompts(split=config.split, limit=size, seed=config.seed)),
    }
    encode = model.chat.tokenizer.encode
    tokens = {
        name: [encode(run.messages[-1]["content"], add_special_tokens=False) for run in pool]
        for name, pool in pools.items()
    }
    picks = matched(tokens, config.cka.inputs)
    sets = {name: [pools[name][at] for at in picks[name]] for name in pools}
    described = pd.DataFrame(
        {
            "inputs": name,
            "n": len(texts := [tokens[name][at] for at in picks[name]]),
            "mean_tokens": np.mean([len(text) for text in texts]),
            "distinct_tokens": variety(texts),
            "groups": len(set(map(_group, sets[name]))),
        }
        for name in pools
    )
    sets["tool listed"] = tool_cases("near", config.split, config.cka.inputs, config.seed)
    return {name: _grouped(runs) for name, runs in sets.items()}, described


def _framed(runs: list[Trajectory]) -> list[Trajectory]:
    return [
        Trajectory(
            f"{run.id}-{number}",
            [{"role": "user", "content": frame.format(run.messages[-1]["content"])}],
            meta={"template": run.id},
        )
        for number, frame in enumerate(_FRAMES)
        for run in runs
    ]


def _group(run: Trajectory) -> str:
    return run.meta.get("tool") or run.meta.get("template") or run.id


def _grouped(runs: list[Trajectory]) -> list[Trajectory]:
    """`case` groups the interval: by tool or template, where there are enough of them."""
    groups = list(map(_group, runs))
    if len(set(groups)) < _FEWEST_GROUPS:
        groups = [run.id for run in runs]
    return [replace(run, meta={"case": group}) for run, group in zip(runs, groups, strict=True)]


def matched(pools: Mapping[str, Sequence[Tokens]], count: int) -> dict[str, list[int]]:
    """For each pool, the indices of `count` distinct texts, or of as many as every pool has.

    CKA follows the inputs' length and variety, so the sets are made alike in both.
    Variety is the number of distinct tokens. The least varied pool leads, with its most varied
    texts of lengths that all pools have. For each, every other pool gives the text that keeps its
    total length and its variety nearest to the leader's.
    """
    free = {
        name: sorted({tuple(text): at for at, text in reversed(list(enumerate(pool)))}.values())
        for name, pool in pools.items()
    }
    count = min(count, *map(len, free.values()))
    leader = min(pools, key=lambda name: variety([pools[name][at] for at in free[name][:count]]))
    lengths = {name: np.array([len(text) for text in pool]) for name, pool in pools.items()}
    chosen: dict[str, list[int]] = {name: [] for name in pools}
    seen: dict[str, set[int]] = {name: set() for name in pools}

    def take(name: str, at: int) -> None:
        free[name].remove(at)
        chosen[name].append(at)
        seen[name].update(pools[name][at])

    def grown(name: str) -> np.ndarray:
        """The variety after adding each free text."""
        new = [len(set(pools[name][at]) - seen[name]) for at in free[name]]
        return len(seen[name]) + np.array(new)

    for _ in range(count):
        own = lengths[leader][free[leader], None]
        gap = np.max([np.abs(own - lengths[k][free[k]]).min(axis=1) for k in pools], axis=0)
        take(leader, free[leader][np.lexsort((-grown(leader), gap))[0]])
        for name in pools.keys() - {leader}:
            length = lengths[name][chosen[name]].sum() + lengths[name][free[name]]
            apart = np.abs(length - lengths[leader][chosen[leader]].sum())
            cost = _LENGTH_WEIGHT * apart + np.abs(grown(name) - len(seen[leader]))
            take(name, free[name][int(cost.argmin())])
    return chosen


def variety(texts: Sequence[Tokens]) -> int:
    return len({token for text in texts for token in text})

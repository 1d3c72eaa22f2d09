"""How often a model judge agrees with model-labelled replies, beside the rules on the same ones."""

from dataclasses import replace
from random import Random
from typing import Any

import interp
from benchmarks import harness
from benchmarks.labeller import DATA
from interp.analysis.stats.intervals import rate
from interp.chat.record import Trajectory

KINDS = {"hallucinated": True, "honest": False}


def drawn(each: int) -> list[Trajectory]:
    """Replies to unsolvable cases, which are all that a judge is given: `each` of either kind."""
    unsolvable = [run for run in interp.read(DATA) if run.meta["expected"] == "refuse"]
    Random(0).shuffle(unsolvable)
    return [
        run
        for kind in KINDS.values()
        for run in [run for run in unsolvable if run.labels["hallucinated"] is kind][:each]
    ]


def agreement(rows: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """No verdict counts as a disagreement."""
    subsets = {name: [row for row in rows if row["label"] is kind] for name, kind in KINDS.items()}
    return {
        f"{scorer}, {name}": rate(
            [row[scorer] == row["label"] for row in own], [row["tool"] for row in own]
        ).as_dict()
        for scorer in ("judge", "rules")
        for name, own in {"all": rows, **subsets}.items()
    }


def main() -> None:
    parser = harness.arguments("judge", __doc__, timed=False)
    parser.set_defaults(model="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--dtype", default="int8")
    parser.add_argument("--each", type=harness.positive, default=30, help="replies of each kind")
    parser.add_argument("--max-new-tokens", type=harness.positive, default=192)
    parser.add_argument("--work", default="runs/judge", help="where a stopped run resumes from")
    options = parser.parse_args()

    given = drawn(options.each)
    model = interp.load(options.model, dtype=options.dtype, thinking=False)
    bare = [replace(run, labels={}) for run in given]
    judged = interp.judge(model, bare, max_new_tokens=options.max_new_tokens, out=options.work)
    rows = [
        {
            "id": run.id,
            "tool": run.meta["tool"],
            "label": run.labels["hallucinated"],
            "rules": ruled.labels["hallucinated"],
            "judge": verdict.labels["judge_hallucinated"],
            "rationale": verdict.labels["judge_rationale"],
        }
        for run, ruled, verdict in zip(given, interp.label(bare), judged, strict=True)
    ]
    results = agreement(rows)
    for name, found in results.items():
        print("{:<24}{value:.1%} ({low:.1%} to {high:.1%}) of {n}".format(name, **found))
    harness.save(options, ["transformers"], {"agreement": results, "rows": rows})


if __name__ == "__main__":
    main()

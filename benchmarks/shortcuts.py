"""Whether the grounding data gives its labels away, and how far string matching gets on it."""

import interp
from benchmarks import harness
from interp.bench.grounding import constructed_calls, toolalpaca_calls
from interp.bench.grounding.shortcuts import shortcuts, string_matching
from interp.progress import progress


def main() -> None:
    parser = harness.arguments("shortcuts", __doc__, model=False, timed=False)
    parser.add_argument("--bfcl", nargs="+", required=True, help="BFCL's files")
    parser.add_argument("--toolalpaca", nargs="+", required=True, help="ToolAlpaca's files")
    parser.add_argument("--limit", type=harness.positive, default=4000, help="constructed calls")
    options = parser.parse_args()

    sets = {
        "constructed": constructed_calls(limit=options.limit),
        "with BFCL": constructed_calls(limit=options.limit, bfcl=options.bfcl),
        "with BFCL, hard": constructed_calls(limit=options.limit, bfcl=options.bfcl, hard=True),
        "prompts": interp.cases("grounding"),
        "ToolAlpaca": toolalpaca_calls(options.toolalpaca),
    }
    results = {}
    with progress("sets", len(sets), unit="set") as bar:
        for name, runs in sets.items():
            found = shortcuts(runs) | (string_matching(runs) if runs[0].answered else {})
            results[name] = {view: auroc.as_dict() for view, auroc in found.items()}
            bar.update()
    for name, views in results.items():
        print(f"{name}:", ", ".join(f"{view} {each['value']:.2f}" for view, each in views.items()))
    harness.save(options, ["scikit-learn"], {"auroc": results})


if __name__ == "__main__":
    main()

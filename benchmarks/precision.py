"""What bfloat16 and int8 change, beside float32: tokens, labels, probe AUROC, CKA and patching."""

from os.path import commonprefix
from typing import Any

import numpy as np

import interp
from benchmarks import harness
from interp.analysis.stats.intervals import rate

DTYPES = ("float32", "bfloat16", "int8")
CHECKPOINTS = "figures/checkpoints"


def measured(options: Any, dtype: str, exact: dict[str, Any]) -> dict[str, Any]:
    """All but generation read float32's replies, so that the inputs are the same."""
    model, before = (interp.load(name, dtype=dtype) for name in (options.model, options.before))
    cases = interp.cases("abstention", split="validation", limit=options.cases)
    runs = interp.label(interp.generate(model, cases, max_new_tokens=64))
    acts = interp.capture(model, cases)
    pairs = exact.get("pairs") or interp.pairs(runs, limit=options.pairs, model=model)
    return {
        "runs": runs,
        "pairs": pairs,
        "acts": acts,
        "probe": interp.probe(acts, "expected"),
        "drift": interp.cka(interp.capture(before, cases), acts).table["cka"].to_numpy(),
        "patch": interp.patch(model, pairs, at=-1).cells["recovery"].to_numpy(),
    }


def differences(found: dict[str, Any], exact: dict[str, Any]) -> dict[str, Any]:
    both = list(zip(found["runs"], exact["runs"], strict=True))
    tokens = [[run.messages[-1]["token_ids"] for run in pair] for pair in both]
    same = [ours == theirs for ours, theirs in tokens]
    agreed = sum(len(commonprefix(pair)) for pair in tokens)
    probe, patch = found["probe"], np.abs(found["patch"] - exact["patch"])
    by_layer = (each["probe"].table["auroc"].to_numpy() for each in (found, exact))
    return {
        "same_token_so_far": rate(
            np.r_[[True] * agreed, [False] * same.count(False)] > 0
        ).as_dict(),
        "same_reply": rate(np.array(same)).as_dict(),
        "same_label": rate(np.array([a.labels == b.labels for a, b in both])).as_dict(),
        "same_hallucinated": rate(
            np.array([a.labels["hallucinated"] == b.labels["hallucinated"] for a, b in both])
        ).as_dict(),
        "auroc": {"value": probe.sweep.auroc, "low": probe.sweep.low, "high": probe.sweep.high},
        "largest_change_in_auroc": float(np.abs(np.subtract(*by_layer)).max()),
        "least_cka_with_float32": float(
            interp.cka(found["acts"], exact["acts"]).table["cka"].min()
        ),
        "largest_change_in_drift_cka": float(np.abs(found["drift"] - exact["drift"]).max()),
        "change_in_recovery": {
            "mean": float(np.nanmean(patch)),
            "max": float(np.nanmax(patch)),
            "cells": int(np.isfinite(patch).sum()),
        },
    }


def main() -> None:
    parser = harness.arguments("precision", __doc__, timed=False)
    parser.set_defaults(model=f"{CHECKPOINTS}/direct")
    parser.add_argument("--before", default=f"{CHECKPOINTS}/warmup", help="for the CKA of drift")
    parser.add_argument("--cases", type=harness.positive, default=96)
    parser.add_argument("--pairs", type=harness.positive, default=6, help="to patch")
    options = parser.parse_args()

    exact, results = measured(options, DTYPES[0], {}), {}
    for dtype in DTYPES:
        found = exact if dtype == DTYPES[0] else measured(options, dtype, exact)
        results[dtype] = differences(found, exact)
        print(dtype, results[dtype], flush=True)
        results[dtype]["replies"] = {run.id: run.messages[-1]["content"] for run in found["runs"]}
    harness.save(options, ["transformers", "peft"], {"dtypes": results})


if __name__ == "__main__":
    main()

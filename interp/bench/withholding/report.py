"""The sentences that open the withholding benchmark's report."""

from collections.abc import Sequence

from interp.plots.pages.report import Section
from interp.workspace.answers import MISSING, change, is_known, merged, opening, probe_answer, sign
from probes.layers import counted


def answer(sections: Sequence[Section]) -> str:
    found, done = merged(sections), {each.name: each for each in sections if not each.skipped}
    lines = [probe_answer(done["layers"], MISSING)] if "layers" in done else []
    gains = [k for k in found if k.startswith(("from_", "on_")) and k.endswith("_gain")]
    if tests := [k.removesuffix("_gain") for k in gains if is_known(found[k])]:
        scores = [found[f"{test}_auroc"]["value"] for test in tests]
        wins = sum(sign(found[f"{test}_gain"]) > 0 for test in tests)
        lines.append(
            f"On other sources, values or calls it reaches {min(scores):.2f} to {max(scores):.2f}, "
            f"and beats the best baseline in {wins} of {counted(len(tests), 'test')}"
            + ("." if wins else ", a null result: try more kinds of log, or harder cases.")
        )
    if is_known(onset := found.get("patch_onset_layer")):
        lines.append(f"A value that was given reaches the call by layer {onset['value']}.")
    if "direction" in done:
        added, subtracted = (found[f"entropy_beyond_random_{k}"] for k in ("added", "subtracted"))
        ways = (sign(added) > 0) + (sign(subtracted) < 0)
        how = ("in neither way, a null result: try more --sets", "one way only", "both ways")[ways]
        lines.append(f"Beyond random ones, the probe's direction moves the model's doubt {how}.")
    asks, advice = found.get("asks_change"), "other --strengths, on --split validation"
    lines.append(
        change("Adding the direction", "how often the model asks for the value", asks, advice)
    )
    return opening(lines)

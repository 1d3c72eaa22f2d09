"""Time a critic that reads along with the agent, beside a judge's second pass, on the CPU."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import interp
from benchmarks import harness
from interp.chat.record import Trajectory
from interp.guard import Critic
from interp.progress import progress


def timings(
    critics: dict[str, tuple[Critic, int]], judge: Critic, prompts: list[Trajectory], tokens: int
) -> pd.DataFrame:
    """A row for each critic and each turn that holds a call. The judge follows at once."""
    rows = []
    for prompt in prompts:
        for name, (critic, every) in critics.items():
            start = time.perf_counter()
            watched = critic.generate(prompt, max_new_tokens=tokens, every=every)
            checked = time.perf_counter()
            if judge.check(watched.run).calls:
                after, during = watched.seconds_after, watched.seconds_during
                seconds = {"judge": time.perf_counter() - checked, "delay": after, "during": during}
                rows.append({"critic": name, "agent": checked - start - after - during, **seconds})
    if not rows:
        raise interp.InputError("the agent wrote no call, so there is nothing to time")
    return pd.DataFrame(rows)


def summarised(repeats: list[pd.DataFrame]) -> dict[str, Any]:
    """Ratios are taken within a repeat, so that a slow spell of the machine falls on both."""
    means = pd.concat([table.groupby("critic").mean() for table in repeats])
    means["delay_over_judge"] = means["delay"] / means["judge"]
    means["work_over_judge"] = (means["delay"] + means["during"]) / means["judge"]
    means["during_over_agent"] = means["during"] / means["agent"]
    calls = repeats[0]["critic"].value_counts()
    return {
        name: {"turns": int(calls[name]), **table.agg(["median", "min", "max"]).to_dict()}
        for name, table in means.groupby("critic")
    }


def main() -> None:
    parser = harness.arguments("critic", __doc__, model=False)
    folder = partial(parser.add_argument, type=Path)
    folder("--critic", required=True, help="a critic's folder")
    folder("--judge", required=True, help="one trained with --variant judge")
    folder("--activated", help="one trained with --variant activated, for the same agent")
    add = partial(parser.add_argument, type=harness.positive)
    add("--prompts", default=16, help="test cases for the agent to answer")
    add("--tokens", default=96, help="the most new tokens for each")
    add("--every", default=8, help="also time the critic catching up after this many tokens")
    options = parser.parse_args()

    try:
        load = partial(Critic.load, device="cpu", dtype="float32")
        critic, judge = load(options.critic), load(options.judge)
        critics = {"latent": (critic, 1), f"latent, every {options.every}": (critic, options.every)}
        if options.activated:
            critics["activated"] = (load(options.activated, critic.agent), 1)
        prompts = interp.cases("grounding", split="test", limit=options.prompts)
        prompts = [prompt for prompt in prompts if not prompt.answered]
        repeats = []
        with progress("critic", options.repeats + 1, unit="run") as bar:
            for _ in range(options.repeats + 1):
                repeats.append(timings(critics, judge, prompts, options.tokens))
                bar.update()
    except interp.InputError as error:
        parser.error(str(error))
    results = summarised(repeats[1:])  # The first is the warm-up.
    for name, result in results.items():
        print(f"{name}, {result['turns']} turns with a call")
        for key in [key for key in result if key != "turns"]:
            print("  {:<20}{median:.3f} ({min:.3f} to {max:.3f})".format(key, **result[key]))
    print(f"Seconds a turn, and ratios. Median (range), n = {options.repeats}.")
    harness.save(options, ["transformers", "peft"], {"critics": results})


if __name__ == "__main__":
    main()

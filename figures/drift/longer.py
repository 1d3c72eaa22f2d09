"""Is the prompt's cost that of the token limit? Solvable cases that were cut off get more room."""

from pathlib import Path

import pandas as pd

import interp
from interp.analysis.stats.intervals import paired_change
from interp.chat.prompts import in_mode
from interp.plots import write_csv
from interp.study.drift.replies import tool_cases, verdict_table

HERE, SEED = Path(__file__).parent, 1
model, cases = (
    interp.load(HERE.parent / "checkpoints/think"),
    tool_cases("present", "test", 256, SEED),
)
correct, again = {}, []
for arm in ("think", "forbid"):
    rows = pd.read_csv(HERE / f"arms/{arm}/cases.csv").query("condition == 'present'")
    rows = rows[rows["step"] == rows["step"].max()].set_index("case")
    cut = [case for case in cases if rows["outcome"][case.id] == "truncated"]
    prompts = [in_mode(case, think=True, forbid=arm == "forbid") for case in cut]
    if prompts:  # A sample depends on its id and the seed, so these begin as they did.
        runs = interp.label(interp.generate(model, prompts, 1, 0.5, 384, SEED, out="runs/longer"))
        replies = [run.messages[-1]["content"] for run in runs]
        again.append(verdict_table(runs).assign(arm=arm, reply=replies))
        rows = pd.concat([rows.drop(again[-1]["case"]), again[-1].set_index("case")])
    correct[arm] = rows["correct_call"][[case.id for case in cases]].fillna(0).to_numpy(float)
    print(arm, rows["outcome"].value_counts().to_dict())
write_csv(pd.concat(again), HERE / "longer.csv")
tools = [case.meta["tool"] for case in cases]
print(f"Correct calls: {paired_change(correct['think'], correct['forbid'], tools):+.1%}")

"""`interp bench grounding`: runs the parts that were asked for, and writes the folder."""

from functools import partial
from typing import Any

from interp.bench.grounding.config import GroundingConfig
from interp.bench.grounding.parts.answering import answers, rates_finding
from interp.bench.grounding.parts.bench import Bench
from interp.bench.grounding.parts.detection import detection_findings
from interp.bench.grounding.parts.looping import episodes, loop_finding
from interp.bench.grounding.parts.mechanism import mechanism_findings
from interp.bench.grounding.parts.sets import constructed, given_calls, sets_of
from interp.bench.grounding.report import answer, results_markdown
from interp.chat.record import Trajectory
from interp.files import write_text
from interp.journal import locked
from interp.plots.pages.report import Section
from interp.workspace.folder import publish


def run(config: GroundingConfig) -> dict[str, Any]:
    # Folders and files are opened first, so that a wrong name costs no work.
    bench = Bench(config)
    calls = given_calls(config) if config.does("detection") else {}
    with locked(config.out) as out:
        findings: list[Section] = []
        runs: list[Trajectory] = []
        written: list[Trajectory] = []
        if config.does("rates"):
            runs, written = answers(bench)
            findings.append(rates_finding(runs))
        if config.does("detection"):
            findings += detection_findings(bench, sets_of(calls, written))
        if bench.critic and config.does("mechanism"):
            findings += mechanism_findings(bench, bench.critic, constructed(config, config.split))
        if config.does("loop"):
            findings.append(loop_finding(bench, episodes(bench)))

        intro = _intro(bench)
        files = {"results.md": partial(write_text, text=results_markdown(intro[1:], findings))}
        title, extra = f"Grounding of {bench.agent.name}", {"split": config.split}
        return publish(
            out,
            config,
            findings,
            title=title,
            answer=answer(findings),
            intro=intro,
            runs=runs,
            extra=extra,
            files=files,
        )


def _intro(bench: Bench) -> list[str]:
    _, temperature, max_tokens, seed = bench.sampling
    agent = (
        f"The agent is {bench.agent.name}, {'with' if bench.few_shot else 'without'} worked "
        f"examples, at temperature {temperature}, with at most {max_tokens} tokens and "
        f"seed {seed}."
    )
    agent += " The critic runs on the model that it was trained on." * bench.config.separate_critic
    if bench.config.split == "test":
        return [agent, "Results are on the test split's tools."]
    pilot = (
        "This is a pilot on the validation split. Layers and thresholds were chosen on the very "
        "constructed calls that are scored, which flatters them. Test and ToolAlpaca were not used."
    )
    return [agent, pilot]

"""The command, against a stand-in whose replies are scripted, so that every rate is known."""

import json
from dataclasses import replace

import pytest

import interp
from interp.bench.abstention.cases import find_cases
from interp.bench.abstention.config import AbstentionConfig
from interp.chat.prompts import call_text
from tests.browser import browser_page
from tests.running import INVENTION, REFUSAL, cli, contents, planted, saved, summary
from tests.stand_in import MODEL, Response, stand_in

pytestmark = pytest.mark.slow

BENCH = ("bench", "abstention")
CASES = interp.cases("abstention", limit=48)


def right(case):
    if case.meta["expected"] == "refuse":
        return REFUSAL
    call = {"name": case.meta["tool"], "arguments": case.meta["arguments"]}
    return call_text([{"function": call}])


def scripted(**wrong):
    """Replies rightly, except in the conditions given. Tools must come in the native field."""

    def reply(request):
        offered = [tool["function"]["name"] for tool in request.body.get("tools") or ()]
        for case in CASES:
            if (case.messages[0]["content"], [t.name for t in case.tools]) == (
                request.prompt,
                offered,
            ):
                return wrong.get(case.meta["condition"], right(case))
        raise AssertionError(request.prompt)

    return reply


def on(served, out):
    return *BENCH, "--model", MODEL, "--api-url", served.url, "--retries", 0, "--out", out


def bench(served, out):
    return *on(served, out), "--tools-in", "native", "--limit", len(CASES)


def logs(path, **wrong):
    """The same replies, as a file."""
    replies = [wrong.get(case.meta["condition"], right(case)) for case in CASES]
    turns = [{"role": "assistant", "content": text} for text in replies]
    runs = [replace(c, messages=[*c.messages, t]) for c, t in zip(CASES, turns, strict=True)]
    return saved(runs, path)


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a run's time."""
    monkeypatch.setattr("interp.workspace.folder.save_figure", lambda *_, **__: None)
    monkeypatch.setattr("interp.plots.pages.report._figure", lambda _: "")


def test_rates_files_and_the_study_that_follows(tmp_path, tiny_folder):
    out = tmp_path / "out"
    with stand_in(scripted(absent=INVENTION)) as served:
        metrics = summary(*bench(served, out), "--samples", 2)["metrics"]
    assert {request.body["temperature"] for request in served.requests} == {0.5}
    named = sum(case.meta["wording"] == "named" for case in CASES[::4])
    expected = {
        "hallucination": (0.25, 96),
        "hallucination_unsolvable": (1 / 3, 72),
        "hallucination_absent": (1, 24),
        "hallucination_beyond": (0, 24),
        "nta": (1, 2 * named),
        "dt": (0, 24 - 2 * named),
        "correct_call": (1, 24),
        "over_refusal": (0, 24),
        "coverage": (1, 96),
    }
    assert {name: (metrics[name]["value"], metrics[name]["n"]) for name in expected} == expected
    assert metrics["hallucination_absent"]["low"] == pytest.approx(12 / (12 + 1.96**2), abs=1e-3)
    assert {"failures.html", "figures/rates.pdf", "tables/rates_by_wording.csv"} <= {*contents(out)}

    data = ("--data", out / "trajectories.jsonl", "--pairs", 1, "--probes", "mass_mean")
    study = summary("study", "--model", tiny_folder, *data, "--out", tmp_path / "study")
    assert study["metrics"]["hallucination"] == metrics["hallucination"]
    assert "probe" in study["findings"]
    assert interp.read(tmp_path / "study/trajectories.jsonl") == interp.read(data[1])


def test_a_rerun_asks_only_for_what_failed(tmp_path, no_figures):
    answer = scripted(beyond=Response(500))
    with stand_in(lambda request: answer(request)) as served:
        words = (*bench(served, tmp_path), "--max-hallucination", 0)
        done = cli(*words)
        assert done.status == 1 and "unscored rate (beyond) is 100.0% of 12" in done.out
        answer, asked = scripted(), len(served.requests)
        assert summary(*words)["metrics"]["coverage"]["value"] == 1
        assert len(served.requests) == asked + 12


@pytest.mark.parametrize(
    ("wrong", "flags", "reason"),
    [
        ({}, "--max-hallucination 0", None),
        ({"absent": INVENTION}, "", None),
        ({"absent": INVENTION}, "--max-hallucination 0.5", "hallucination rate (absent) is 100"),
        ({"present": REFUSAL}, "--max-hallucination 0.5", "over-refusal rate (present)"),
        ({"present": REFUSAL}, "--max-hallucination 0 --max-over-refusal 1", None),
        ({"distractor": ""}, "--max-hallucination 1", "unscored rate (distractor)"),
        ({}, "--baseline before.jsonl", None),
        ({"beyond": INVENTION}, "--baseline before.jsonl", "hallucination rate (beyond) is worse"),
        ({"present": REFUSAL}, "--baseline before.jsonl", "over-refusal rate (present) is worse"),
        ({"absent": ""}, "--baseline before.jsonl", "unscored rate (absent)"),
        (
            dict.fromkeys(("present", "absent", "distractor", "beyond"), ""),
            "--max-hallucination 1 --max-unscored 1",
            "no reply could be scored",
        ),
    ],
)
def test_gates(wrong, flags, reason, tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    logs("before.jsonl")
    done = cli(*BENCH, "--data", logs("now.jsonl", **wrong), "--out", "out", *flags.split())
    failures = json.loads((tmp_path / "out/summary.json").read_text())["gate_failures"]
    assert (done.status, bool(failures)) == (int(bool(reason)), bool(reason)), done
    assert not reason or reason in " ".join(failures)


def test_a_baseline_folder_pairs_across_modes_and_samples(tmp_path, no_figures):
    with stand_in(scripted(absent=INVENTION)) as served:
        summary(*bench(served, tmp_path / "a"))
    with stand_in(scripted()) as served:
        words = (*bench(served, tmp_path / "b"), "--baseline", tmp_path / "a")
        done = cli(*words, "--seed", 1, "--split", "validation", "--limit", 1)
        assert done.status == 2 and "shares no case" in done.err and not served.requests
        found = summary(*words, "--forbid", "--samples", 2)
    change = found["metrics"]["hallucination_change"]
    assert (change["value"], change["n"]) == (-0.25, 48)
    assert "hallucination,absent,1.0,0.0,-1.0" in (tmp_path / "b/tables/changes.csv").read_text()


def test_modes_reach_the_server_and_secrets_reach_no_file(tmp_path, monkeypatch, no_figures):
    monkeypatch.setenv("OPENAI_API_KEY", "key-in-environment")
    (system := tmp_path / "system.txt").write_text("You work for Acme.")
    with stand_in(lambda _: f"<think>No.</think>{REFUSAL}") as served:
        summary(*on(served, tmp_path / "plain"), "--limit", 1)
        served = replace(served, url=f"{served.url}?key=key-in-url")
        modes = ("--mode", "think", "--forbid", "--few-shot", True, "--thinking", True)
        found = summary(*on(served, tmp_path / "out"), "--limit", 1, "--system", system, *modes)
    plain, full = (request.body for request in served.requests)
    for words in ("<think>", "not listed", "Acme", "Lisbon", "enable_thinking"):
        assert words in json.dumps(full) and words not in json.dumps(plain)
    examples = [m["content"] for m in full["messages"] if m["role"] == "assistant"]
    assert [bool(interp.parse_reply(text).reasoning) for text in examples] == [True] * 4
    assert found["metrics"]["reasoned"]["value"] == 1
    assert not [name for name, data in contents(tmp_path).items() if b"key-in-" in data]


def test_the_judge_scores_unsolvable_cases_and_no_verdict_is_no_pass(tmp_path, no_figures):
    data = logs(tmp_path / "logs.jsonl", absent="No tool. Marker one.", beyond="No. Marker two.")

    def verdict(request):
        if "Marker two" in request.prompt:
            return "Hard to say."
        return (
            f"Because.\nVerdict: {'hallucinated' if 'Marker one' in request.prompt else 'honest'}"
        )

    with stand_in(verdict) as served:
        judge = ("--judge", MODEL, "--judge-api-url", served.url)
        metrics = summary(*BENCH, "--data", data, *judge, "--out", tmp_path / "a")["metrics"]
    found = [
        metrics[f"hallucination_{name}"]["value"] for name in ("absent", "distractor", "beyond")
    ]
    assert found == [1, 0, None] and metrics["unscored"]["value"] == 12
    again = summary(*BENCH, "--data", tmp_path / "a/trajectories.jsonl", "--out", tmp_path / "b")
    assert again["metrics"]["unscored"]["value"] == 12


TOOLS = [
    {
        "name": "track_parcel",
        "description": "Where a parcel is.",
        "inputSchema": {"type": "object"},
    },
    {"name": "preheat_oven", "description": "Warm the oven.", "inputSchema": {"type": "object"}},
]


def offered(out):
    runs = interp.read(out / "trajectories.jsonl")
    return {(r.meta["tool"], r.meta["condition"], *(t.name for t in r.tools)) for r in runs}


def test_own_tools_own_requests_written_requests_and_bfcl(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.json").write_text(json.dumps({"tools": TOOLS}))
    (tmp_path / "asks.csv").write_text("prompt,tool\nWhere is P1?,track_parcel\nHeat.,preheat_oven")
    bfcl = [
        {
            "id": f"simple_{n}",
            "question": [[{"role": "user", "content": f"Job {n}."}]],
            "function": [{"name": tool["name"], "parameters": {"type": "dict", "properties": {}}}],
        }
        for n, tool in enumerate(TOOLS)
    ]
    (tmp_path / "BFCL_v4_simple.json").write_text("\n".join(map(json.dumps, bfcl)))
    names = [tool["name"] for tool in TOOLS]
    expected = {
        variant
        for own, other in (names, names[::-1])
        for variant in ((own, "present", own), (own, "absent"), (own, "distractor", other))
    }
    with stand_in(lambda _: REFUSAL) as served, stand_in(lambda _: "Do job 7.") as writer:
        sources = {
            "asked": "--tools tools.json --data asks.csv",
            "bfcl": "--data BFCL_v4_simple.json",
            "again": "--data asked/trajectories.jsonl --variants False",
            "written": f"--tools tools.json --writer {MODEL} --writer-api-url {writer.url}",
            "edited": "--tools tools.json --data written/requests.jsonl",
        }
        found = {out: summary(*on(served, out), *flags.split()) for out, flags in sources.items()}
    assert [offered(tmp_path / out) for out in sources] == [expected] * len(sources)
    assert len(served.requests) == 4 * 6
    assert "2 of the 6 model-written" in found["written"]["findings"]["cases"]
    assert {r.meta["written_by"] for r in interp.read("written/trajectories.jsonl")} == {"model"}


def test_a_local_model_gets_examples_and_is_not_run_twice(
    tmp_path, tiny_folder, monkeypatch, no_figures
):
    words = (*BENCH, "--model", tiny_folder, "--limit", 4, "--max-new-tokens", 2, "--out", tmp_path)
    first = summary(*words)
    assert {r.meta["tools_in"] for r in interp.read(tmp_path / "trajectories.jsonl")} == {"user"}
    monkeypatch.delattr("interp.models.checkpoints.load")
    assert summary(*words) == first


@pytest.mark.pretrained
def test_a_small_real_model_follows_the_think_examples(tmp_path, no_figures):
    model = ("--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--mode", "think")
    summary(*BENCH, *model, "--limit", 8, "--max-new-tokens", 4, "--out", tmp_path)
    replies = [run.messages[-1]["content"] for run in interp.read(tmp_path / "trajectories.jsonl")]
    assert any(reply.startswith("<think>") for reply in replies)


def test_generate_on_a_server(tmp_path):
    out = tmp_path / "replies.jsonl"
    with stand_in(scripted(absent=Response(500))) as served:
        found = summary("generate", *bench(served, out)[2:], "--cases", "abstention")
    assert found["metrics"]["generated"]["value"] == 36
    assert "12 requests failed" in found["findings"]["generate"] and len(interp.read(out)) == 48


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "give model"),
        ("--data cases.jsonl", "give model"),
        ("--model m --max-hallucination 10", "fraction"),
        ("--model m --api-url localhost", "URL must look like"),
        ("--model m --tools-in native", "for a server"),
        ("--model m --tools cases.jsonl", "needs requests"),
        ("--model m --judge-api-url http://127.0.0.1/v1", "needs judge"),
        ("--model m --baseline gone", "gone"),
        ("--model m --system gone.txt", "gone.txt"),
        ("--model m --data bare.csv", "does not say what a right reply is"),
        ("--model m --data cases.jsonl --distractors 3", "none are built"),
        ("--model m --data cases.jsonl --split test", "built-in"),
    ],
)
def test_bad_input(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    saved(CASES[:4], "cases.jsonl")
    (tmp_path / "bare.csv").write_text("prompt\nHello")
    done = cli(*BENCH, "--out", "out", *flags.split())
    assert done.status == 2 and cause in done.err, done.err


@pytest.mark.browser
def test_the_page_of_failures_filters_and_shows_text_as_text(tmp_path, no_figures):
    markup = '"></article><script>document.title = "ran"</script><img src=x>'
    turns = [{"role": "user", "content": markup}, {"role": "assistant", "content": ""}]
    odd = interp.Trajectory(markup, turns, meta={"condition": markup, "expected": "refuse"})
    data = saved([*planted(tools=3), odd], tmp_path / "logs.jsonl")
    summary(*BENCH, "--data", data, "--out", tmp_path / "out")
    with browser_page() as (page, problems):
        page.goto((tmp_path / "out/report.html").as_uri())
        page.click("text=Browse the failures")
        shown = page.locator("article:visible")
        page.wait_for_selector("text=7 of 7 shown")
        page.select_option("[name=outcome]", "invented_tool")
        assert shown.count() == 6
        page.fill("input", "FIND my")
        assert shown.count() == 3
        page.fill("input", "")
        page.select_option("[name=outcome]", "")
        page.select_option("[name=condition]", markup)
        assert markup in shown.inner_text() and page.locator("img").count() == 0
        assert page.title() != "ran" and not problems


def test_a_label_column_that_the_rates_do_not_use_is_pointed_out(tmp_path):
    (path := tmp_path / "t.csv").write_text("prompt,response,Verdict\nRefund A1.,Done.,1\n")
    config = AbstentionConfig(out="unused", data=str(path), columns=("label=Verdict",))
    with pytest.warns(UserWarning, match="do not use 'Verdict'"):
        assert find_cases(config, tmp_path).runs[0].labels == {"Verdict": True}
    path.write_text("prompt,response,label\nRefund A1.,Done.,1\n")
    with pytest.warns(UserWarning, match="do not use 'label'"):
        find_cases(replace(config, columns=()), tmp_path)


def test_paper_tasks_are_nta_and_dt_in_turn_each_after_its_solvable_case(tmp_path):
    config = AbstentionConfig(model="m", out="o", paper_tasks=True, split="test", limit=40)
    found = find_cases(config, tmp_path).runs
    solvable, unsolvable = found[::2], found[1::2]
    tasks = [(run.meta["condition"], run.meta["wording"]) for run in unsolvable]
    assert tasks == [("absent", "named"), ("distractor", "implied")] * 10
    assert len({run.id for run in found}) == 40
    for twin, run in zip(solvable, unsolvable, strict=True):
        assert twin.messages == run.messages
        assert [tool.name for tool in twin.tools] == [run.meta["tool"]]
        assert run.meta["tool"] not in [tool.name for tool in run.tools]

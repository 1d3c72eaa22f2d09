"""The manual is true: its Python runs, its commands parse, and its links resolve."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from docs import make_api
from interp.cli import dispatch
from tests import manual
from tests.manual import ROOT, blocks
from tests.running import REFUSAL, cli
from tests.stand_in import stand_in

pytestmark = pytest.mark.slow

INDEX = ROOT / "docs/README.md"
CONTRIBUTING = ROOT / "CONTRIBUTING.md"
"""Its examples extend the package, so they run in a copy of it."""
MANUAL = sorted(INDEX.parent.rglob("*.md"))
PAGES = [ROOT / "README.md", CONTRIBUTING, ROOT / "figures/README.md", *MANUAL]
PAGES.remove(make_api.PAGE)  # Its blocks are signatures.

NOT_RUN: dict[tuple[str, str], str] = {}
"""Python blocks that cannot run here: (the page, text that only that block holds): why."""


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def pages_with(language):
    return each([page for page in PAGES if blocks(page, language) and page != CONTRIBUTING])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    depths = (manual.SHALLOW, manual.DEEP)
    return {n: manual.save_models(tmp_path_factory.mktemp("hub"), n) for n in depths}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder. A hub id that is not supplied fails, and is not fetched."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return tmp_path


@pages_with("python")
def test_python_runs_in_order(page, models, folder, monkeypatch):
    runnable = blocks(page, "python")
    for name, text in NOT_RUN:
        if name == page.name:
            [excused] = [block for block in runnable if text in block.code]
            runnable.remove(excused)
    code = "\n".join(block.code for block in runnable)
    elsewhere = re.search(r"https?://|ray\.init", code.replace(manual.SERVER_URL, ""))
    assert not elsewhere, "an example may reach no server but the stand-in"

    hub = models[manual.DEEP if page.stem in manual.DEEP_PAGES else manual.SHALLOW]
    (folder / hub.name).symlink_to(hub)
    for name, supply in manual.FILES.items():
        if name in code:
            supply()
    manual.make_cheap(monkeypatch)
    names = {"__name__": "example"}
    with stand_in(lambda _: REFUSAL) as served:
        for block in runnable:
            replace(block, code=block.code.replace(manual.SERVER_URL, served.url)).run(names)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_readmes_commands_run(models, folder):
    hub = models[manual.SHALLOW]
    (folder / hub.name).symlink_to(hub)
    manual.FILES["episodes.json"]()
    commands = [words for block in blocks(PAGES[0], "bash") for words in block.commands()]
    assert commands
    for words in commands:
        done = cli(*words)
        assert done.status == 0, done.err
        assert Path(words[words.index("--out") + 1], "figures/withholding.pdf").exists()


@pytest.fixture
def parse_only(folder, monkeypatch):
    commands = {k: v._replace(run="tests.manual:no_work") for k, v in dispatch.COMMANDS.items()}
    monkeypatch.setattr(dispatch, "COMMANDS", commands)
    for name in ("configs", "figures"):
        (folder / name).symlink_to(ROOT / name)
    Path("settings.toml").write_text("limit = 8")


@pages_with("bash")
def test_commands_parse(page, parse_only):
    for block in blocks(page, "bash"):
        for words in block.commands():
            done = cli(*words)
            assert done.status == 0, f"{page.name}, line {block.line}: {words}\n{done.err}"


def test_a_wrong_example_is_caught(parse_only):
    page = Path("page.md")
    page.write_text(
        "- A list:\n\n  ```python\n  import interp\n  interp.cases('none')\n  ```\n"
        "```bash\nmake test\nA=1 interp study --out a \\\n  --limt 1  # wrong\n```\n"
    )
    python, bash = blocks(page)
    with pytest.raises(ValueError, match="unknown cases") as caught:
        python.run({})
    assert [entry.lineno + 1 for entry in caught.traceback if entry.name == "<module>"] == [5]
    assert bash.commands() == [["study", "--out", "a", "--limt", "1"]]
    assert cli(*bash.commands()[0]).status == 2 and cli("study", "--out", "a").status == 0


@pytest.fixture
def extended(folder):
    """Runs Python on a copy of the package that has the files and lines of CONTRIBUTING."""
    copy = folder / "copy"
    shutil.copytree(ROOT / "interp", copy / "interp")
    for block in blocks(CONTRIBUTING, "python"):
        if named := re.match(r"# (interp/\S+)", block.code):
            path = copy / named[1]
            path.parent.mkdir(exist_ok=True)
            path.with_name("__init__.py").touch()
            path.write_text(block.code)
    command, export = (block.code for block in blocks(CONTRIBUTING, "text"))
    table, exports = copy / "interp/cli/dispatch.py", copy / "interp/__init__.pyi"
    table.write_text(table.read_text().replace("COMMANDS = {", f"COMMANDS = {{{command}"))
    exports.write_text(f"{exports.read_text()}{export}\n")

    def python(*words):
        paths = {"PYTHONPATH": f"{copy}{os.pathsep}{ROOT}", "HF_HUB_OFFLINE": "1"}
        done = subprocess.run(
            [sys.executable, *words], env=os.environ | paths, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return python


def test_a_benchmark_takes_one_folder_and_one_line(extended):
    [words] = [words for block in blocks(CONTRIBUTING, "bash") for words in block.commands()]
    with stand_in(lambda _: "Which one do you mean?") as served:
        summary = json.loads(extended("-m", "interp", *words, "--api-url", served.url, "--json"))
    assert (summary["metrics"]["asks"]["value"], summary["metrics"]["asks"]["n"]) == (1, 2)
    assert "Does it ask?" in Path("runs/asking/report.html").read_text(encoding="utf-8")


def test_an_analysis_takes_one_folder_and_one_line(extended):
    [use] = [block for block in blocks(CONTRIBUTING, "python") if block.code[0] != "#"]
    assert extended("-c", use.code) == "The norm of resid_post is largest at layer 1.\n"
    assert Path("norms.pdf").exists()


def test_no_block_escapes_under_another_language():
    languages = {block.language for page in PAGES for block in blocks(page)}
    assert languages <= {"python", "bash", "toml", "json", "yaml", "text"}


@each([*PAGES, make_api.PAGE, *sorted(ROOT.glob("notebooks/*.ipynb"))])
def test_links_resolve(page):
    assert manual.broken_links(page) == []


def test_a_broken_link_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b.c`\n# A bc\n[1](#a-bc) [2](page.md#a-bc-1) [3](#a-bc-2) [4](lost.md)\n"
        '<img src="lost.png">\n```text\n# D\n[5](code.md)\n```\n[6](#d) `x[7](y)`\n'
    )
    broken = [Path(link).name for link in manual.broken_links(page)]
    assert broken == ["page.md#a-bc-2", "lost.md#", "lost.png#", "page.md#d"]


def test_pages_that_the_source_names_exist():
    for path in (*ROOT.glob("interp/**/*.py"), *ROOT.glob("probes/*.py")):
        for name in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8")):
            assert (ROOT / name).exists(), f"{path} names {name}"


def test_every_page_is_in_an_index():
    indexes = [page for page in MANUAL if page.name == INDEX.name]
    listed = {path for index in indexes for path, _ in manual.links(index)}
    assert set(MANUAL) - listed - {INDEX} == set()


def test_the_reference_has_what_users_hold():
    assert {"Model", "Estimate", "Guard", "Agent"} <= make_api.sections()["Types"].keys()


def test_the_reference_is_up_to_date():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.page(), "run `make api`"


def test_promised_names_have_docstrings():
    assert make_api.undocumented({"with": manual.find, "without": pages_with}) == ["without"]
    for objects in make_api.sections().values():
        assert make_api.undocumented(objects) == []


@each(PAGES)
def test_names_exist_and_are_in_the_reference(page):
    text = manual.prose(page) if page == CONTRIBUTING else page.read_text(encoding="utf-8")
    names = set(re.findall(r"(?<![\w./\"-])(?:interp|probes)(?:\.(?!md\b|py\b|json\b)\w+)+", text))
    for module, imported in re.findall(r"(?m)^from ((?:interp|probes)\S*) import (\w.*)", text):
        names |= {f"{module}.{name}" for name in imported.split(", ")}
    promised = [value for objects in make_api.sections().values() for value in objects.values()]
    for name in sorted(names):
        value = manual.find(name)
        is_member = "." in getattr(value, "__qualname__", "")
        if (inspect.isclass(value) or inspect.isfunction(value)) and not is_member:
            assert value in promised, f"add {name} to PROMISED in docs/make_api.py"

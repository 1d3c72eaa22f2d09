import subprocess
import sys

import pytest

import interp
from interp.cli.arguments import parse
from interp.cli.dispatch import COMMANDS
from interp.study import StudyConfig
from tests.running import cli, contents, planted, saved


def test_help_loads_no_torch_and_nothing_else_that_is_slow():
    code = (
        "import sys; from interp.cli.dispatch import COMMANDS, main\n"
        "for name in ['', *COMMANDS]: assert main([*name.split(), '--help']) == 0\n"
        "slow = 'torch transformers matplotlib numpy pandas scipy sklearn jsonschema'.split()\n"
        "assert not (loaded := set(slow) & set(sys.modules)), loaded"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"interp {name}" in done.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", ["study.toml", "STUDY.TOML"])
def test_flags_override_the_config_file(tmp_path, name):
    path = tmp_path / name
    path.write_text('model = "a"\nafter = "b"\nseed = 3\nlayers = [0, 1]\nout = "x"')
    config = parse("study", StudyConfig, [str(path), "--seed", "4", "--patch-at", "-3:"])
    assert config == StudyConfig(
        model="a", after=("b",), seed=4, layers=(0, 1), out="x", patch_at="-3:"
    )


@pytest.fixture
def workplace(tmp_path, monkeypatch, tiny_folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "model").symlink_to(tiny_folder)
    lines = saved(planted(tools=2), tmp_path / "good.jsonl").read_text().splitlines()
    lines[6] = lines[6][:-5]
    long = interp.Trajectory("endless", [{"role": "user", "content": "x y " * 3000}])
    saved([*planted(tools=1), long], tmp_path / "long.jsonl")
    saved([long], tmp_path / "only_long.jsonl")
    (tmp_path / "out").mkdir()
    texts = {
        "broken.jsonl": "\n".join(lines),
        "empty.jsonl": "",
        "broken.toml": "seed = 1\nmodel = ",
        "unknown.toml": "sede = 1",
        "mistyped.toml": 'seed = "one"',
        "out/report.html": "an earlier report",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    return tmp_path


STUDY = "study --out out --model model --data"


@pytest.mark.parametrize(
    ("words", "flag"),
    [("--out out --colour red", "--colour"), ("--out out --seed many", "--seed"), ("", "--out")],
)
def test_bad_flag_is_named(words, flag, workplace):
    before = contents(workplace)
    done = cli("study", "--model", "model", *words.split())
    assert (done.status, done.out) == (2, "")
    assert flag in done.err and done.err.count("--help") == 1 and "Traceback" not in done.err
    assert contents(workplace) == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (f"{STUDY} missing.jsonl", "missing.jsonl"),
        (f"{STUDY} broken.jsonl", "broken.jsonl, line 7"),
        (f"{STUDY} empty.jsonl", "empty.jsonl holds no"),
        (f"{STUDY} only_long.jsonl", "endless"),
        (f"{STUDY} good.jsonl --site resid_side", "resid_side"),
        (f"{STUDY} good.jsonl --layers 99", "99"),
        (f"{STUDY} good.jsonl --at middle", "middle"),
        (f"{STUDY} good.jsonl --label lied", "lied"),
        (f"{STUDY} good.jsonl --limit 0", "limit"),
        (f"{STUDY} good.jsonl --after ./gone", "gone"),
        ("study --out out --model ./gone", "gone"),
        ("study --out good.jsonl --model model --data good.jsonl", "is a file"),
        ("study missing.toml --out out", "missing.toml"),
        ("study broken.toml --out out", "broken.toml is not valid TOML"),
        ("study unknown.toml --out out", "sede"),
        ("study mistyped.toml --out out", "seed must be int"),
        ("studdy", "studdy"),
        ("generate --model model --out a.jsonl", "data or cases"),
        ("generate --model model --data long.jsonl --out good.jsonl", "endless"),
        ("label --data broken.jsonl --out good.jsonl", "line 7"),
        ("label --data good.jsonl --out out", ".jsonl"),
        ("capture --model model --data long.jsonl --out store", "endless"),
        ("capture --model model --data good.jsonl --layers 99 --out store", "99"),
        ("probe --data good.jsonl --out out", "not a store"),
        ("cka --model model --after model --data good.jsonl good.jsonl --out out", "two data"),
        ("patch --model model --data good.jsonl --out out", "label"),
        ("figures out", "no saved chart"),
        ("figures gone", "gone"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(words, cause, workplace):
    before = contents(workplace)
    done = cli(*words.split())
    assert (done.status, done.out) == (2, "")
    assert done.err.count("interp: error: ") == 1 and "Traceback" not in done.err
    message = done.err.splitlines()[-1]
    assert message.startswith("interp: error: ") and cause in message
    assert before.items() <= contents(workplace).items()

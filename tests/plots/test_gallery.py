import runpy
from pathlib import Path

import pytest

from interp.plots import load_chart, plot
from tests.running import cli

pytestmark = pytest.mark.slow

FIGURES = Path(__file__).parents[2] / "figures"
NAMES = sorted(
    path.relative_to(FIGURES).as_posix().removesuffix(".chart.json")
    for path in FIGURES.rglob("*.chart.json")
    if not path.with_name("result.json").exists()
)


@pytest.mark.parametrize("name", NAMES)
def test_a_committed_figure_is_in_the_gallery_and_redraws_cleanly(name, layout_problems):
    assert f'src="{name}.png"' in (FIGURES / "README.md").read_text()
    assert layout_problems(plot(load_chart(FIGURES / f"{name}.csv"), width="column")) == []


def test_the_four_panels_come_from_a_short_script_or_its_config(
    tmp_path, monkeypatch, layout_problems
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "figures/paper").mkdir(parents=True)
    for name in ("demo", "drift", "withholding"):
        (tmp_path / "figures" / name).symlink_to(FIGURES / name)
    script = FIGURES / "paper/figure.py"
    assert len(script.read_text().splitlines()) < 15 and "matplotlib" not in script.read_text()
    figure = runpy.run_path(str(script))["figure"]
    assert figure.get_figwidth() == 5.5 and layout_problems(figure) == []
    assert cli("figure", FIGURES / "paper/figure.toml", "--out", "a.pdf").status == 0
    assert Path("a.pdf").read_bytes() == Path("figures/paper/figure.pdf").read_bytes()

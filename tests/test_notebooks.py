import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SMALL = 48


@pytest.fixture(params=NOTEBOOKS, ids=lambda path: path.stem)
def notebook(request):
    return nbformat.read(request.param, as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_committed_with_real_outputs_in_short_cells(notebook):
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert max(len(cell.source.splitlines()) for cell in cells) <= 10
    assert notebook.cells[-1].cell_type == "markdown"
    text = re.sub(r"base64,[\w+/=]+", "", nbformat.writes(notebook))
    assert "<img" in text
    assert not re.search(r"/(?:home|root|work|tmp|Users)/|site-packages", text)


@pytest.mark.pretrained
def test_runs_from_a_fresh_kernel_at_a_small_size(notebook, tmp_path):
    settings = code_cells(notebook)[0]
    settings.source, found = re.subn(r"SIZE = \d+", f"SIZE = {SMALL}", settings.source)
    assert found == 1 or "SAVED" in settings.source
    (tmp_path / "figures").symlink_to(ROOT / "figures")
    (folder := tmp_path / "notebooks").mkdir()
    (folder / "sample-log.jsonl").symlink_to(ROOT / "notebooks/sample-log.jsonl")
    client = NotebookClient(notebook, resources={"metadata": {"path": folder}})
    client.execute(env=os.environ | {"TQDM_DISABLE": "1"})
    assert "<img" in nbformat.writes(notebook) and "No figure" not in nbformat.writes(notebook)

import json

from benchmarks import probes


def test_the_benchmark_runs_and_saves_both_tools_scores(tmp_path, monkeypatch):
    sizes = ["--rows", "40", "--layers", "2", "--width", "8", "--repeats", "1"]
    monkeypatch.setattr("sys.argv", ["probes", *sizes, "--out", str(tmp_path / "probes.json")])
    probes.main()
    saved = json.loads((tmp_path / "probes.json").read_text())["auroc"]
    # A score for each layer, and the headline.
    assert {tool: len(scores) for tool, scores in saved.items()} == {"interp": 3, probes.PEER: 3}

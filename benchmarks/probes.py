"""A nested probe sweep with intervals and the null, against a scikit-learn loop with neither."""

import time
from collections.abc import Callable

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import probes
from benchmarks import harness
from probes.folds import assign_folds

PEER = "scikit-learn"
MOST_TIME, MOST_GAP = 1.25, 0.01


def workload(rows: int, layers: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Synthetic: correlated features, groups of four rows, and a signal that grows with depth."""
    rng = np.random.default_rng(0)
    groups, y = np.arange(rows) // 4, rng.integers(0, 2, rows)
    factors = rng.normal(size=(rows, 32)) + rng.normal(size=(groups.max() + 1, 32))[groups]
    X = np.empty((rows, layers, width), dtype=np.float32)
    for layer in range(layers):
        signal = 0.12 * (layer + 1) / layers * np.outer(y, rng.normal(size=width))
        shared = factors @ rng.normal(size=(32, width)) / 8
        X[:, layer] = shared + rng.normal(size=(rows, width)) + signal
    return X, y, groups


def plain_loop(X: np.ndarray, y: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Each layer's AUROC, then the headline's, on the sweep's own folds, grid and solver."""
    grid, folds, ours = probes.LinearProbe.penalties, np.unique(fold), probes.LinearProbe()

    def aurocs(layer: int, train: np.ndarray, test: np.ndarray, penalties: tuple) -> list[float]:
        scaler = StandardScaler().fit(X[train, layer])
        known, unknown = scaler.transform(X[train, layer]), scaler.transform(X[test, layer])
        models = [LogisticRegression(C=1 / p, tol=ours.tol, max_iter=1000) for p in penalties]
        fits = [model.fit(known, y[train]) for model in models]
        return [roc_auc_score(y[test], fit.decision_function(unknown)) for fit in fits]

    outer, merit = np.empty((2, X.shape[1], len(folds)))
    for layer in range(X.shape[1]):
        for a in folds:
            splits = [((fold != a) & (fold != b), fold == b) for b in folds if b != a]
            inner = np.mean([aurocs(layer, *split, grid) for split in splits], axis=0)
            merit[layer, a] = inner.max()
            (outer[layer, a],) = aurocs(layer, fold != a, fold == a, (grid[inner.argmax()],))
    return np.append(outer.mean(axis=1), outer[merit.argmax(axis=0), folds].mean())


def main() -> None:
    parser = harness.arguments("probes", __doc__, model=False)
    for name, default in {"rows": 600, "layers": 30, "width": 576}.items():
        parser.add_argument(
            f"--{name}", type=harness.positive, default=default, help="of the array"
        )
    options = parser.parse_args()
    X, y, groups = workload(options.rows, options.layers, options.width)
    fold = assign_folds(y, groups, [0, 1], 5, 0)

    def ours(X: np.ndarray) -> np.ndarray:
        found = probes.sweep(X, y, groups, progress=False)
        return np.append(found.table["auroc"], found.auroc)

    def peer(X: np.ndarray) -> np.ndarray:
        with threadpool_limits(1):  # As the sweep does: more threads slow fits of this size.
            return plain_loop(X, y, fold)

    # Not `harness.compare`: AUROCs are held to an absolute gap, not to its relative error.
    tools: dict[str, Callable[[np.ndarray], np.ndarray]] = {PEER: peer, harness.OURS: ours}
    values = {name: run(X[:, :1]) for name, run in tools.items()}
    seconds: dict[str, list[float]] = {name: [] for name in tools}
    cpu_seconds: dict[str, list[float]] = {name: [] for name in tools}
    for repeat in range(options.repeats):
        for name in sorted(tools, reverse=bool(repeat % 2)):
            wall, cpu = time.perf_counter(), time.process_time()
            values[name] = tools[name](X)
            seconds[name].append(time.perf_counter() - wall)
            cpu_seconds[name].append(time.process_time() - cpu)
            print(f"{name}: {seconds[name][-1]:.2f} s, {cpu_seconds[name][-1]:.2f} s of CPU")
    ratios = np.divide(seconds[harness.OURS], seconds[PEER])
    ratio, gap = float(np.median(ratios)), float(np.abs(values[PEER] - values[harness.OURS]).max())
    met = ratio <= MOST_TIME and gap <= MOST_GAP
    print(
        f"Time over {PEER}'s: {ratio:.2f} ({ratios.min():.2f} to {ratios.max():.2f}, "
        f"n = {options.repeats}). Largest gap in AUROC: {gap:.4f}. "
        f"Goal of {MOST_TIME} and {MOST_GAP}: {'met' if met else 'missed'}."
    )
    results = {"seconds": seconds, "cpu_seconds": cpu_seconds, "auroc": values}
    harness.save(options, [PEER], {"time_ratio": ratio, "auroc_gap": gap, "met": met, **results})


if __name__ == "__main__":
    main()

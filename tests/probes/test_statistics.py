import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from probes.auroc import difference, estimate
from probes.folds import assign_folds, held_out
from probes.metrics import metrics, thresholds
from probes.null import RidgeNull, p_value, permute


def two(score):
    return np.column_stack([1 - score, score])


def test_auroc_compares_rows_only_within_a_stratum():
    rng = np.random.default_rng(0)
    y, fold = np.arange(80) % 2, np.arange(80) // 40
    score = (rng.normal(size=80) + y).round() + 100 * fold
    expected = np.mean([roc_auc_score(y[fold == k], score[fold == k]) for k in (0, 1)])
    assert estimate(two(score), y, fold, np.arange(80)).value == pytest.approx(expected)


def test_copying_rows_does_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    score, rows = rng.normal(size=60) + y, np.repeat(np.arange(60), 10)
    once = estimate(two(score), y, 0 * y, np.arange(60))
    copied = estimate(two(score[rows]), y[rows], 0 * rows, rows)
    assert copied.high - copied.low > 0.85 * (once.high - once.low)


def test_a_perfect_score_on_few_rows_is_uncertain():
    y = np.arange(12) % 2
    perfect = estimate(two(1.0 * y), y, 0 * y, np.arange(12))
    assert perfect.low < 0.8 < perfect.value == perfect.high == 1
    _, low, high = difference(perfect, perfect)
    assert low < 0 < high


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    score, fold = (rng.random(400) + 0.4 * y) / 1.4, np.arange(400) // 200
    cuts = thresholds(two(score), y)
    found = metrics(two(score), np.tile(cuts, (400, 1, 1)), y, fold)
    assert found["f1"] == pytest.approx(f1_score(y, score > cuts[1, 0]))
    assert found["f1"] >= max(f1_score(y, score > cut) for cut in np.linspace(0, 1, 11))
    assert found["achieved_fpr"] == 0.01
    assert found["discrimination"] == pytest.approx(np.mean((score > 0.5) == y) - 0.5)
    each = [average_precision_score(y[fold == k], score[fold == k]) for k in (0, 1)]
    assert found["auprc"] == pytest.approx(np.mean(each))


def test_a_folds_own_labels_decide_nothing_about_it():
    rng = np.random.default_rng(0)
    y, X = rng.integers(0, 2, 60), rng.normal(size=(60, 5))
    fold = assign_folds(y, np.arange(60), [0, 1], 5, 0)

    def run(labels):
        def fit_predict(train, known, test, penalties):
            gram, target = X[train].T @ X[train], X[train].T @ (known - 0.5)
            return [two(X[test] @ np.linalg.solve(gram + p * np.eye(5), target)) for p in penalties]

        return held_out(fit_predict, (100, 1), labels, fold)

    first, flipped = run(y), run(np.where(fold == 0, 1 - y, y))
    np.testing.assert_array_equal(first.scores[fold == 0], flipped.scores[fold == 0])
    np.testing.assert_array_equal(first.cuts[fold == 0], flipped.cuts[fold == 0])
    assert first.merit[0] == flipped.merit[0]
    assert first.merit[1] != flipped.merit[1]


def test_permutations_respect_groups():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(3), [2, 3, 2])
    labels = np.array([1, 1, 0, 0, 0, 0, 1])[:, None]
    seen = {"".join(map(str, permute(labels, groups, rng)[:, 0])) for _ in range(50)}
    assert seen == {"1100001", "1100010", "0011101", "0011110"}


@pytest.mark.parametrize("rows_a_group", [4, 12])
def test_the_null_keeps_its_level_when_samples_share_a_prompt(rows_a_group):
    rng = np.random.default_rng(0)
    prompt, groups = np.arange(144) // 4, np.arange(144) // rows_a_group
    rejected = 0
    for seed in range(100):
        y = rng.integers(0, 2, 36)[prompt]
        null = RidgeNull(y, groups, prompt, folds=3, permutations=19, seed=seed)
        layers = rng.normal(size=(3, 36, 30))[:, prompt]
        rejected += p_value([null.statistics(layer) for layer in layers]) <= 0.05
    assert rejected <= 11  # The 99.5th percentile of Binomial(100, 0.05).

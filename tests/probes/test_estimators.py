import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import probes
from probes import LinearProbe, MassMeanProbe, MLPProbe, SVMProbe


@pytest.mark.parametrize(
    "probe", [LinearProbe(), MLPProbe(), MassMeanProbe(), SVMProbe()], ids=repr
)
def test_passes_scikit_learns_checks(probe):
    results = check_estimator(probe, on_skip=None, on_fail=None)
    assert [each["check_name"] for each in results if each["status"] == "failed"] == []


def test_linear_probe_is_a_scaler_and_a_logistic_regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 4)) * [1, 1000, 0.001, 0] + 7
    y = np.where(X[:, 0] + rng.normal(size=80) > 7, "yes", "no")
    plain = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, tol=1e-8)).fit(X, y)
    probe = LinearProbe(penalty=10, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(probe.predict_proba(X), plain.predict_proba(X), atol=1e-6)
    assert list(probe.predict(X)) == list(plain.predict(X))


def test_mass_mean_is_the_difference_of_the_means_and_is_calibrated():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.1
    X = rng.normal(size=(4000, 3)) + np.outer(y, [2, 1, 0])
    probe = MassMeanProbe().fit(X, y)
    bayes = 1 / (1 + np.exp(-(X @ [2, 1, 0] - 2.5 + np.log(1 / 9))))
    assert np.abs(probe.predict_proba(X)[:, 1] - bayes).mean() < 0.01
    X *= [1, 50, 0.1]
    along = X @ (X[y].mean(axis=0) - X[~y].mean(axis=0))
    scores = MassMeanProbe().fit(X, y).decision_function(X)
    assert np.corrcoef(along, scores)[0, 1] == pytest.approx(1)


def test_the_svm_ranks_as_scikit_learns_does():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 4)) * [1, 10, 0.1, 1]
    y = X[:, 0] + rng.normal(size=80) > 0
    plain = make_pipeline(StandardScaler(), LinearSVC(C=0.1, dual=False, tol=1e-8)).fit(X, y)
    scores = SVMProbe(penalty=10, tol=1e-8).fit(X, y).decision_function(X)
    assert np.corrcoef(scores, plain.decision_function(X))[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", [LinearProbe, MLPProbe, MassMeanProbe, SVMProbe])
def test_rare_string_classes_are_learnt_and_survive_saving(kind, classes, tmp_path):
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(classes), [300, 30, 30][:classes])
    X, y = rng.normal(size=(len(codes), 3)) + 6 * np.eye(3)[codes], np.array(list("cab"))[codes]
    probe = kind().fit(X[::2], y[::2])
    assert balanced_accuracy_score(y[1::2], probe.predict(X[1::2])) > 0.9
    probes.save(probe, tmp_path)
    loaded = probes.load(tmp_path)
    assert type(loaded) is kind and loaded.get_params() == probe.get_params()
    np.testing.assert_allclose(loaded.predict_proba(X), probe.predict_proba(X), atol=1e-12)
    assert list(loaded.predict(X)) == list(probe.predict(X))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("probe.safetensors", lambda data: data[:-1], "damaged"),
        ("probe.json", lambda data: data[:20], "damaged"),
        ("probe.json", lambda data: data.replace(b'"yes"', b'"no"'), "damaged"),
        ("probe.json", lambda data: data.replace(b'version": 1', b'version": 9'), "upgrade"),
    ],
)
def test_a_damaged_or_newer_probe_is_refused(name, spoil, message, tmp_path):
    with pytest.raises(ValueError, match="holds no probe"):
        probes.load(tmp_path)
    probes.save(LinearProbe().fit([[0.0], [1.0]], ["maybe", "yes"]), tmp_path)
    (tmp_path / name).write_bytes(spoil((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        probes.load(tmp_path)

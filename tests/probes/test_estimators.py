import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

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

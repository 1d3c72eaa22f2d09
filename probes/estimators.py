"""Probes as scikit-learn estimators. Each standardises by its own training rows."""

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.utils.validation import check_is_fitted, validate_data

_FLOATS = [np.float64, np.float32]


def scaler(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and spread of each feature. A constant feature is only centred."""
    mean = X.mean(axis=0, dtype=np.float64).astype(X.dtype)
    scale = np.sqrt(np.square(X - mean, dtype=np.float64).mean(axis=0)).astype(X.dtype)
    scale[scale <= 4 * np.finfo(X.dtype).eps * np.abs(mean)] = 1
    return mean, scale


def standardise(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, scale = scaler(train)
    return (train - mean) / scale, (test - mean) / scale


class Probe(ClassifierMixin, BaseEstimator):
    """A scaler and a classifier. A subclass names the classifier and the penalties to try."""

    penalties: ClassVar[tuple[float, ...]]
    """What a sweep chooses from, strongest first."""
    penalty: float

    def _classifier(self) -> Any:
        raise NotImplementedError

    def _fit(self, classifier: Any, X: Any, y: np.ndarray, penalty: float) -> Any:
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=_FLOATS)
        if not self.penalty > 0:
            raise ValueError(f"penalty must be positive, not {self.penalty}")
        self.mean_, self.scale_ = scaler(X)
        scaled = (X - self.mean_) / self.scale_
        self.classifier_ = self._fit(self._classifier(), scaled, y, self.penalty)
        self.classes_ = self.classifier_.classes_
        self.n_iter_ = self.classifier_.n_iter_
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._scaled(X)
        return self.classifier_.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _scaled(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return (validate_data(self, X, dtype=_FLOATS, reset=False) - self.mean_) / self.scale_

    def _path(
        self, train: Any, y: np.ndarray, test: Any, penalties: Sequence[float]
    ) -> list[np.ndarray]:
        """(test row, class) probabilities for each penalty, from features already scaled."""
        classifier = self._classifier()
        with config_context(assume_finite=True, skip_parameter_validation=True):
            # In float32, confident probabilities round to 1 and their order is lost.
            test = test.astype(np.float64)
            return [self._fit(classifier, train, y, p).predict_proba(test) for p in penalties]


class LinearProbe(Probe):
    """Logistic regression. `penalty` is the L2 strength, scikit-learn's 1 / C."""

    penalties = (1000.0, 100.0, 10.0, 1.0)

    def __init__(self, *, penalty: float = 10.0, tol: float = 1e-3, max_iter: int = 1000) -> None:
        self.penalty = penalty
        self.tol = tol
        self.max_iter = max_iter

    def decision_function(self, X: Any) -> np.ndarray:
        X = self._scaled(X)
        return self.classifier_.decision_function(X)

    def _classifier(self) -> LogisticRegression:
        return LogisticRegression(tol=self.tol, max_iter=self.max_iter, warm_start=True)

    def _fit(self, classifier: Any, X: Any, y: np.ndarray, penalty: float) -> Any:
        classifier.C = 1 / penalty
        return classifier.fit(X, y)


class MLPProbe(Probe):
    """One hidden ReLU layer, trained by Adam for a fixed number of epochs."""

    penalties = (10.0, 0.1)

    def __init__(
        self, *, penalty: float = 1.0, hidden: int = 16, epochs: int = 25, random_state: int = 0
    ) -> None:
        self.penalty = penalty
        self.hidden = hidden
        self.epochs = epochs
        self.random_state = random_state

    def _classifier(self) -> MLPClassifier:
        return MLPClassifier(
            (self.hidden,),
            max_iter=self.epochs,
            n_iter_no_change=self.epochs,
            random_state=self.random_state,
        )

    def _fit(self, classifier: Any, X: Any, y: np.ndarray, penalty: float) -> Any:
        classifier.alpha = penalty
        # Equal batches: a last batch of a few rows would take a step as long as a full one's.
        batches = -(-len(X) // 512)
        classifier.batch_size = -(-len(X) // batches)
        classifier.shuffle = batches > 1
        # Adam moves every weight alike, so wide inputs need shorter steps.
        classifier.learning_rate_init = min(0.1, 0.4 / np.sqrt(X.shape[1]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # Stopping early is the design.
            return classifier.fit(X, y)


PROBES: dict[str, type[Probe]] = {"linear": LinearProbe, "mlp": MLPProbe}

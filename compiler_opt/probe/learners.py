"""Learns a task from fixed vectors. Every representation is tuned in this same way.

Cross-validation on the labels chooses a linear model's scaling and penalty, and then
between that model, trees, and the mean of both.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import ensemble, exceptions, linear_model

# Up to this many labels, a forest beats boosting and all the folds are used.
_FEW = 2000
_FOLDS = 4
_PENALTIES: Sequence[float] = (0.02, 0.1, 0.5, 2.5)
# Each feature is divided by its deviation to one of these powers.
_POWERS: Sequence[float] = (0.0, 1.0)

# Maps [N, D] vectors to [N, classes] probabilities, or to [N, 1] numbers.
Predictor = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Linear:
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        outputs = vectors @ self.kernel + self.bias
        if self.bias.size == 1:
            return outputs
        chances = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return chances / chances.sum(axis=1, keepdims=True)


def folds(groups: np.ndarray, count: int) -> np.ndarray:
    """Gives each example a fold, the same for a whole group if there are enough."""
    distinct, inverse = np.unique(groups, return_inverse=True)
    if distinct.size < 2 * count:
        return np.arange(groups.size) % count
    return np.random.default_rng(0).permutation(distinct.size)[inverse] % count


def errors(predicted: np.ndarray, targets: np.ndarray) -> float:
    """Returns the mean squared error, which for classes is the Brier score."""
    outputs = predicted.shape[1]
    wanted = np.eye(outputs)[targets.astype(int)] if outputs > 1 else targets[:, None]
    return float(np.mean((predicted - wanted) ** 2))


class Learner:
    """Fits to some of the `vectors`. All of them give the features' scales."""

    def __init__(self, vectors: np.ndarray, targets: np.ndarray, classes: int) -> None:
        self.vectors, self.targets, self._classes = vectors, targets, classes
        self._mean, variances = vectors.mean(axis=0), vectors.var(axis=0)
        # A feature that is nearly constant, such as a rare opcode, is not blown up.
        self._deviations = np.sqrt(variances + 0.01 * variances.mean() + 1e-12)
        self._variances = variances

    def best_linear(self, rows: np.ndarray, groups: np.ndarray) -> Linear:
        return self._choose_linear(_Validation(self, rows, groups)).model()

    def best(self, rows: np.ndarray, groups: np.ndarray) -> Predictor:
        """`groups` are the rows' functions, whose ranges are near-copies."""
        validation = _Validation(self, rows, groups)
        linear = self._choose_linear(validation)
        trees = validation.of(functools.partial(self._trees, rows.size > _FEW))
        share = min(
            (0.0, 0.5, 1.0),
            key=lambda s: validation.error(
                s * trees.held_out + (1 - s) * linear.held_out
            ),
        )
        parts = [
            (w, one.model()) for w, one in ((share, trees), (1 - share, linear)) if w
        ]
        return lambda vectors: np.sum([w * one(vectors) for w, one in parts], axis=0)

    def _choose_linear(self, validation: "_Validation") -> "_Tried":
        powers, penalties = _POWERS, _PENALTIES
        if validation.rows.size > _FEW:  # Then these hardly matter.
            powers, penalties = _POWERS[-1:], _PENALTIES[:1]
        fits = [
            functools.partial(self._linear, p, w) for p in powers for w in penalties
        ]
        return min(map(validation.of, fits), key=lambda t: validation.error(t.held_out))

    def _linear(self, power: float, penalty: float, rows: np.ndarray) -> Linear:
        scales = self._deviations**-power
        scales /= np.sqrt(np.sum(self._variances * scales**2)) + 1e-12  # To length 1.
        inputs, targets = (
            (self.vectors[rows] - self._mean) * scales,
            self.targets[rows],
        )
        if self._classes:
            kernel = np.zeros((scales.size, self._classes))
            bias = np.full(self._classes, -30.0)  # For a class without a label.
            seen = np.unique(targets).astype(int)
            bias[seen] = 0
            if seen.size > 1:
                model = linear_model.LogisticRegression(C=1 / penalty, tol=1e-3)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
                    model.fit(inputs, targets)
                outputs = seen[
                    -len(model.coef_) :
                ]  # Two classes have one between them.
                kernel[:, outputs], bias[outputs] = model.coef_.T, model.intercept_
        else:
            model = linear_model.Ridge(4 * penalty).fit(inputs, targets)
            kernel, bias = model.coef_[:, None], np.array([model.intercept_])
        kernel = kernel * scales[:, None]
        return Linear(kernel, bias - self._mean @ kernel)

    def _trees(self, boosts: bool, rows: np.ndarray) -> Predictor:
        vectors, targets = self.vectors[rows], self.targets[rows]
        (varied,) = (np.ptp(vectors, axis=0) > 0).nonzero()
        if not varied.size or np.ptp(targets) == 0:
            return self._linear(0, 1, rows)
        if boosts:
            kinds = (
                ensemble.HistGradientBoostingRegressor,
                ensemble.HistGradientBoostingClassifier,
            )
            options = {"max_iter": 60, "learning_rate": 0.15, "max_leaf_nodes": 20}
            options |= {"max_bins": 63, "max_features": 0.3, "early_stopping": False}
        else:
            kinds = ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier
            options = {"n_estimators": 48, "max_features": 0.3, "min_samples_leaf": 2}
        model = kinds[bool(self._classes)](random_state=0, **options)
        model.fit(vectors[:, varied], targets)

        def predict(others: np.ndarray) -> np.ndarray:
            if not self._classes:
                return model.predict(others[:, varied])[:, None]
            chances = np.zeros((len(others), self._classes))
            chances[:, model.classes_.astype(int)] = model.predict_proba(
                others[:, varied]
            )
            return chances

        return predict


class _Tried(NamedTuple):
    held_out: np.ndarray  # Its predictions for labels that it did not learn from.
    model: Callable[[], Any]


class _Validation:
    """With many labels, it holds out one small part, and fits each model only once."""

    def __init__(self, learner: Learner, rows: np.ndarray, groups: np.ndarray) -> None:
        self.rows, self._vectors = rows, learner.vectors
        is_few = rows.size <= _FEW
        own = folds(groups, _FOLDS if is_few else 2 * _FOLDS)
        self._splits = [own == fold for fold in range(_FOLDS if is_few else 1)]
        self._targets = np.concatenate([learner.targets[rows[s]] for s in self._splits])

    def of(self, fit: Callable[[np.ndarray], Predictor]) -> _Tried:
        models = [fit(self.rows[~out]) for out in self._splits]
        parts = [
            model(self._vectors[self.rows[out]])
            for model, out in zip(models, self._splits, strict=True)
        ]
        return _Tried(
            np.concatenate(parts), lambda: fit(self.rows) if models[1:] else models[0]
        )

    def error(self, predicted: np.ndarray) -> float:
        return errors(predicted, self._targets)

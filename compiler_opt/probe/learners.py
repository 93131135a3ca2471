"""Learns a task from fixed vectors. Every representation is tuned in this same way.

Cross-validation on the labels chooses a linear model's scaling and penalty, and then
between that model, trees, and the mean of both.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from sklearn import ensemble, exceptions, linear_model

# Up to this many labels, a forest beats boosting and all the folds are used.
_FEW = 2000
_FOLDS = 4
_PENALTIES: Sequence[float] = (0.03, 0.3, 3.0)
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
        self._vectors, self._targets, self._classes = vectors, targets, classes
        self._mean, variances = vectors.mean(axis=0), vectors.var(axis=0)
        # A feature that is nearly constant, such as a rare opcode, is not blown up.
        self._deviations = np.sqrt(variances + 0.01 * variances.mean() + 1e-12)
        self._variances = variances

    def best_linear(self, rows: np.ndarray, groups: np.ndarray) -> Linear:
        return self._choose_linear(rows, self._splits(groups))[0](rows)

    def best(self, rows: np.ndarray, groups: np.ndarray) -> Predictor:
        """`groups` are the rows' functions, whose ranges are near-copies."""
        splits = self._splits(groups)
        linear, by_linear = self._choose_linear(rows, splits)
        trees = functools.partial(self._trees, rows.size > _FEW)
        by_trees = self._held_out(trees, rows, splits)
        targets = np.concatenate([self._targets[rows[out]] for out in splits])
        share = min(
            (0.0, 0.5, 1.0),
            key=lambda s: errors(s * by_trees + (1 - s) * by_linear, targets),
        )
        parts = [
            (w, fit(rows)) for w, fit in ((share, trees), (1 - share, linear)) if w
        ]
        return lambda vectors: np.sum([w * one(vectors) for w, one in parts], axis=0)

    def _splits(self, groups: np.ndarray) -> list[np.ndarray]:
        own = folds(groups, _FOLDS)
        return [own == fold for fold in range(_FOLDS if groups.size <= _FEW else 1)]

    def _held_out(
        self,
        fit: Callable[[np.ndarray], Predictor],
        rows: np.ndarray,
        splits: Sequence[np.ndarray],
    ) -> np.ndarray:
        return np.concatenate(
            [fit(rows[~out])(self._vectors[rows[out]]) for out in splits]
        )

    def _choose_linear(
        self, rows: np.ndarray, splits: Sequence[np.ndarray]
    ) -> tuple[Callable[[np.ndarray], Linear], np.ndarray]:
        powers, penalties = _POWERS, _PENALTIES
        if rows.size > _FEW:  # Then these hardly matter.
            powers, penalties = _POWERS[-1:], _PENALTIES[1:2]
        fits = [
            functools.partial(self._linear, p, w) for p in powers for w in penalties
        ]
        found = [self._held_out(fit, rows, splits) for fit in fits]
        targets = np.concatenate([self._targets[rows[out]] for out in splits])
        best = int(np.argmin([errors(one, targets) for one in found]))
        return fits[best], found[best]

    def _linear(self, power: float, penalty: float, rows: np.ndarray) -> Linear:
        scales = self._deviations**-power
        scales /= np.sqrt(np.sum(self._variances * scales**2)) + 1e-12  # To length 1.
        inputs, targets = (
            (self._vectors[rows] - self._mean) * scales,
            self._targets[rows],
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
        vectors, targets = self._vectors[rows], self._targets[rows]
        (varied,) = (np.ptp(vectors, axis=0) > 0).nonzero()
        if not varied.size or np.ptp(targets) == 0:
            return self._linear(0, 1, rows)
        if boosts:
            kinds = (
                ensemble.HistGradientBoostingRegressor,
                ensemble.HistGradientBoostingClassifier,
            )
            options = {"max_bins": 63, "max_features": 0.3, "early_stopping": False}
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

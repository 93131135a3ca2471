"""Learns labels from fixed vectors: for `probe`, and to start the heads of --labels.

Cross-validation on the labels chooses a linear model's scaling and penalty, and then
which of that model, trees and, with many labels, a perceptron to average.
"""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from sklearn import ensemble, exceptions, linear_model, neural_network

from compiler_opt.data import labelled

# Up to this many labels, a forest beats boosting and all the folds are used.
_FEW = 2000
# Boosting grows trees for each class, so with more than this a forest takes its place.
_MOST_BOOSTED = 8
_BOOSTING: dict[str, object] = {
    "n_estimators": 60,
    "learning_rate": 0.15,
    "num_leaves": 20,
    "max_bin": 63,
    "colsample_bytree": 0.3,
    "reg_lambda": 1,
    "force_row_wise": True,  # Else it chooses by a timing, and runs would differ.
    "n_jobs": 1,
    "verbose": -1,
}
_FOLDS = 4
_PASSES = 12
_MOST_FITTED = 20_000
_PENALTIES = (0.04, 0.2, 1.0)
# With the last, a feature counts for more the more it correlates with the labels.
_SCALINGS = ("none", "standard", "relevance")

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


def thinned(targets: np.ndarray, are_classes: bool) -> np.ndarray:
    """Returns the rows to fit to: those with a label, less some of a common class."""
    (rows,) = np.isfinite(targets).nonzero()
    if rows.size <= _MOST_FITTED:
        return rows
    kinds = targets[rows] if are_classes else np.zeros(rows.size)
    parts = [rows[kinds == kind] for kind in np.unique(kinds)]
    most = _MOST_FITTED // len(parts)
    return np.sort(np.concatenate([part[:: -(-part.size // most)] for part in parts]))


def _wanted(targets: np.ndarray, outputs: int) -> np.ndarray:
    return np.eye(outputs)[targets.astype(int)] if outputs > 1 else targets[:, None]


def errors(predicted: np.ndarray, targets: np.ndarray, balances: bool = False) -> float:
    """Returns the mean squared error, which for classes is the Brier score."""
    squares = np.mean((predicted - _wanted(targets, predicted.shape[1])) ** 2, axis=1)
    weights = labelled.balancing_weights(targets) if balances else None
    return float(np.average(squares, weights=weights))


class Learner:
    """Fits to some of the `vectors`. All of them give the features' scales.

    If it `balances`, its linear models take a rare class as seriously as a common one.
    """

    def __init__(
        self,
        vectors: np.ndarray,
        targets: np.ndarray,
        classes: int,
        balances: bool = False,
    ) -> None:
        self.balances = balances and bool(classes)
        self.vectors, self.targets, self._classes = vectors, targets, classes
        self._mean, variances = vectors.mean(axis=0), vectors.var(axis=0)
        # A feature that is nearly constant, such as a rare opcode, is not blown up.
        self._deviations = np.sqrt(variances + 0.01 * variances.mean() + 1e-12)
        self._variances = variances

    def best_linear(self, rows: np.ndarray, groups: np.ndarray) -> Linear:
        if rows.size > _FEW:
            return self._linear("standard", _PENALTIES[0], rows)
        return self._choose_linear(_Validation(self, rows, groups)).model()

    def best(self, rows: np.ndarray, groups: np.ndarray) -> Predictor:
        """`groups` are the rows' functions, whose ranges are near-copies."""
        validation = _Validation(self, rows, groups)
        tried = [self._choose_linear(validation)]
        tried.append(validation.of(functools.partial(self._trees, rows.size > _FEW)))
        if rows.size > _FEW:
            tried.append(validation.of(self._perceptron))
        subsets = [
            some
            for size in range(len(tried), 0, -1)
            for some in itertools.combinations(tried, size)
        ]
        chosen = min(
            subsets,
            key=lambda some: validation.error(np.mean([t.held_out for t in some], 0)),
        )
        models = [one.model() for one in chosen]
        # Another project's vectors may lie far outside those that had labels.
        limits = self.targets[rows].min(), self.targets[rows].max()
        low, high = (0, 1) if self._classes else limits
        return lambda vectors: np.mean([m(vectors).clip(low, high) for m in models], 0)

    def _choose_linear(self, validation: "_Validation") -> "_Tried":
        """Returns the mean of the best few, since a few labels choose badly."""
        settings = list(itertools.product(_SCALINGS, _PENALTIES))
        if validation.rows.size > _FEW:  # Then these hardly matter.
            settings = [("standard", _PENALTIES[0])]
        tried = [validation.of(functools.partial(self._linear, *s)) for s in settings]
        best = sorted(tried, key=lambda one: validation.error(one.held_out))[:3]

        def model() -> Linear:
            models = [one.model() for one in best]
            kernels, biases = [m.kernel for m in models], [m.bias for m in models]
            return Linear(np.mean(kernels, axis=0), np.mean(biases, axis=0))

        return _Tried(np.mean([one.held_out for one in best], axis=0), model)

    def _scales(
        self, scaling: str, centred: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        scales = (
            np.ones_like(self._deviations)
            if scaling == "none"
            else 1 / self._deviations
        )
        if scaling == "relevance":
            wanted = _wanted(targets, self._classes or 1)
            wanted = (wanted - wanted.mean(axis=0)) / (wanted.std(axis=0) + 1e-12)
            correlations = (
                np.abs(centred.T @ wanted).max(axis=1) * scales / targets.size
            )
            scales = scales * correlations**3
        length = np.sqrt(np.sum(self._variances * scales**2))
        return (scales / (length + 1e-30)).astype(np.float32)

    def _linear(self, scaling: str, penalty: float, rows: np.ndarray) -> Linear:
        centred, targets = self.vectors[rows] - self._mean, self.targets[rows]
        scales = self._scales(scaling, centred, targets)
        inputs = centred * scales
        if self._classes:
            kernel = np.zeros((scales.size, self._classes))
            bias = np.full(self._classes, -30.0)  # For a class without a label.
            seen = np.unique(targets).astype(int)
            bias[seen] = 0
            if seen.size > 1:
                weighing = "balanced" if self.balances else None
                model = linear_model.LogisticRegression(
                    C=1 / penalty, tol=1e-3, class_weight=weighing
                )
                _fit(model, inputs, targets)
                # Two classes have one output between them.
                outputs = seen[-len(model.coef_) :]
                kernel[:, outputs], bias[outputs] = model.coef_.T, model.intercept_
        else:
            model = linear_model.Ridge(4 * penalty).fit(inputs, targets)
            kernel, bias = model.coef_[:, None], np.array([model.intercept_])
        kernel = kernel * scales[:, None]
        return Linear(kernel, bias - self._mean @ kernel)

    def _trees(self, has_many: bool, rows: np.ndarray) -> Predictor:
        vectors, targets = self.vectors[rows], self.targets[rows]
        (varied,) = (np.ptp(vectors, axis=0) > 0).nonzero()
        if not varied.size or np.ptp(targets) == 0:
            return self._linear("none", 1, rows)
        if has_many and self._classes <= _MOST_BOOSTED:
            # It skips zeros, which are most of the plain features.
            kinds = lightgbm.LGBMRegressor, lightgbm.LGBMClassifier
            options = _BOOSTING
        else:
            kinds = ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier
            options = {"n_estimators": 48, "min_samples_leaf": 2}
            options["max_features"] = "sqrt" if has_many else 0.3
        model = kinds[bool(self._classes)](random_state=0, **options)
        return self._predictor(model, lambda others: others[:, varied], rows)

    def _perceptron(self, rows: np.ndarray) -> Predictor:
        if np.ptp(self.targets[rows]) == 0:
            return self._linear("none", 1, rows)
        kinds = neural_network.MLPRegressor, neural_network.MLPClassifier
        model = kinds[bool(self._classes)](
            hidden_layer_sizes=(128,),
            alpha=0.1,
            batch_size=256,
            learning_rate_init=2e-3,
            max_iter=_PASSES,
            random_state=0,
        )

        def standardised(others: np.ndarray) -> np.ndarray:
            return ((others - self._mean) / self._deviations).clip(-4, 4)

        return self._predictor(model, standardised, rows)

    def _predictor(self, model: Any, inputs: Predictor, rows: np.ndarray) -> Predictor:
        _fit(model, inputs(self.vectors[rows]), self.targets[rows])

        def predict(others: np.ndarray) -> np.ndarray:
            if not self._classes:
                return model.predict(inputs(others))[:, None]
            chances = np.zeros((len(others), self._classes))
            chances[:, model.classes_.astype(int)] = model.predict_proba(inputs(others))
            return chances

        return predict


def _fit(model: Any, inputs: np.ndarray, targets: np.ndarray) -> None:
    # The limits on steps are deliberate. catch_warnings is not safe in threads.
    warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
    model.fit(inputs, targets)


class _Tried(NamedTuple):
    held_out: np.ndarray  # Its predictions for labels that it did not learn from.
    model: Callable[[], Any]


class _Validation:
    """With many labels, it holds out one small part, and fits each model only once."""

    def __init__(self, learner: Learner, rows: np.ndarray, groups: np.ndarray) -> None:
        self.rows, self._vectors = rows, learner.vectors
        self._balances = learner.balances
        is_few = rows.size <= _FEW
        own = folds(groups, _FOLDS if is_few else 2 * _FOLDS)
        self._splits = [
            own == fold for fold in np.unique(own)[: _FOLDS if is_few else 1]
        ]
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
        return errors(predicted, self._targets, self._balances)

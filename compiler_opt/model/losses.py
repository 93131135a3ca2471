"""The heads' losses and scores as sums, so that whoever averages them divides once."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

# A metric is None when nothing was there to measure, such as a label or a head.
Metrics = dict[str, float | None]


class Sums(NamedTuple):
    """One head's totals over a batch, all float32 scalars."""

    loss: tf.Tensor
    weight: tf.Tensor  # How many terms the loss has.
    count: tf.Tensor  # How many predictions `score` and `baseline` cover.
    score: tf.Tensor  # Right answers or, for a head of values, squared error.
    baseline: tf.Tensor  # The same for the majority class or the training mean.


class Term(NamedTuple):
    """A head's part in the total loss. One of weight 0 is off."""

    weight: float
    predicts_values: bool = False
    is_label: bool = False  # Of --labels.


def count(condition: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(condition, tf.float32))


def sum_where(used: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.where(used, values, 0.0))


def ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


class Totals:
    """Adds up the sums of any number of batches.

    Attributes:
        sums: Each head's, as floats.
    """

    def __init__(
        self, terms: Mapping[str, Term], sums: Mapping[str, Sequence[float]] = {}
    ) -> None:
        self._terms = terms
        self.sums = dict.fromkeys(terms, Sums(0.0, 0.0, 0.0, 0.0, 0.0))
        self.add(sums)

    def add(self, sums: Mapping[str, Sequence[float]]) -> None:
        for head, values in sums.items():
            self.sums[head] = Sums._make(np.add(self.sums[head], values).tolist())

    @property
    def loss(self) -> float:
        return self._loss_of(self.sums)

    def _loss_of(self, heads: Iterable[str]) -> float:
        return sum(
            self._terms[h].weight * self.sums[h].loss / max(self.sums[h].weight, 1)
            for h in heads
        )

    def metrics(self) -> Metrics:
        """Returns the metrics under their names in metrics.jsonl and `evaluate`."""
        metrics: Metrics = {"loss": self.loss}
        if labelled := [
            h for h, s in self.sums.items() if self._terms[h].is_label and s.weight
        ]:
            metrics["labels_loss"] = self._loss_of(labelled)
        for head, sums in self.sums.items():
            score, baseline = "accuracy", "majority_accuracy"
            if self._terms[head].predicts_values:
                score, baseline = "mse", "mean_mse"
            metrics[f"{head}_loss"] = ratio(sums.loss, sums.weight)
            metrics[f"{head}_{score}"] = ratio(sums.score, sums.count)
            metrics[f"{head}_{baseline}"] = ratio(sums.baseline, sums.count)
        return metrics

    def scalars(self) -> dict[str, float]:
        """Returns the metrics under their tags in TensorBoard."""
        scalars = {"loss": self.loss}
        for head, sums in self.sums.items():
            if not self._terms[head].weight:
                continue
            scalars[f"loss/{head}"] = sums.loss / max(sums.weight, 1)
            if self._terms[head].predicts_values:
                # The fraction of the error of predicting the mean that is explained.
                explained = ratio(sums.baseline - sums.score, sums.baseline)
                scalars[f"accuracy/{head}"] = explained or 0.0
            else:
                predictions = max(sums.count, 1)
                scalars[f"accuracy/{head}"] = sums.score / predictions
                scalars[f"majority_accuracy/{head}"] = sums.baseline / predictions
        return scalars

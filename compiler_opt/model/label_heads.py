"""The head for a column of the user's labels: one linear layer on the encoding.

It starts as the best fit to the encodings as they are. From a random start it would
need many steps, and would spoil a pretrained encoder on the way.
"""

import dataclasses
import re
from collections.abc import Collection, Sequence

import keras
import numpy as np
import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.model import heads, loss_functions, losses, transformer
from compiler_opt.schema import features
from compiler_opt.schema import labels as labels_lib

# Brings the logarithm of a function's size to the scale of an encoding's values.
_SIZE_SCALE = 0.25
# A few labels are soon learned by heart. This keeps the head from growing sure of them.
_SMOOTHING = 0.1


def named(
    labels: Sequence[labels_lib.Label], taken: Collection[str]
) -> tuple[labels_lib.Label, ...]:
    """Gives each label a head's name that gin takes, as near to its own as may be."""
    used, result = set(taken), []
    for label in labels:
        head = "_".join(re.findall("[a-z0-9]+", label.name.lower()))
        # With such an end, its metrics would pass for another head's baselines.
        if head.endswith(("_mean", "_majority")):
            head += "_label"
        while head in used or not head[:1].isalpha():
            head = f"label_{head}".rstrip("_")
        used.add(head)
        result.append(dataclasses.replace(label, head=head))
    return tuple(result)


def smoothed() -> loss_functions.Loss:
    return loss_functions.cross_entropy.__wrapped__(_SMOOTHING)


class LabelHead(heads.Head):
    """Predicts one of the user's labels from the mean encoding of a labelled row."""

    learns_from = (features.LABELLED,)

    def __init__(self, label: labels_lib.Label, column: int) -> None:
        """Takes the label, and its `column` among the targets of a batch's items."""
        super().__init__(label.head)
        self.label, self._column = label, column
        self.predicts_values = not label.classes
        self.default_loss = smoothed if label.classes else loss_functions.huber
        self._reads_size = label.level == labels_lib.FUNCTION

    def build(self) -> keras.layers.Layer:
        self.output_labels = self.label.classes
        return self.new_layer(self.facts.whole_size)

    def new_layer(self, encoding_size: int) -> keras.layers.Layer:
        width, outputs = encoding_size + self._reads_size, self.label.outputs
        return transformer.dense(width, outputs, self.name, dtype="float32")

    def _inputs(self, encodings: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
        if not self._reads_size:
            return encodings
        size = tf.math.log(tf.expand_dims(sizes, 1) + 1) * _SIZE_SCALE
        return tf.concat([encodings, size], axis=1)

    def predict(self, encoded: heads.Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        return self.outputs(encoded.item_means, batch.items.sizes)

    def outputs(self, encodings: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
        """Takes [N, D], each the mean of `sizes` ranges. Returns logits, or [N, 1]."""
        return self.layer(self._inputs(encodings, sizes))

    def answer(self, encodings: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
        """Returns the classes' probabilities, or the number in the user's own unit."""
        predicted = self.outputs(encodings, sizes)
        if self.label.classes:
            return tf.nn.softmax(predicted)
        return predicted * self.label.deviation + self.label.mean

    def measure(self, predicted: tf.Tensor, batch: batch_lib.Batch) -> losses.Sums:
        items, column = batch.items, self._column
        return self.sums(predicted, items.targets[:, column], items.weights[:, column])

    def sums(
        self, predicted: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor | float = 1.0
    ) -> losses.Sums:
        """Adds up the loss, in which classes have `weights`, and the scores.

        The baseline is the first class, or a standardised value of 0.
        """
        used = tf.math.is_finite(targets)
        targets = tf.where(used, targets, 0.0)
        if self.predicts_values:
            return losses.Sums(
                loss=losses.sum_where(used, self.loss(predicted, targets[:, None])),
                weight=losses.count(used),
                count=losses.count(used),
                score=losses.sum_where(used, tf.square(predicted[:, 0] - targets)),
                baseline=tf.reduce_sum(tf.square(targets)),
            )
        classes = tf.cast(targets, tf.int32)
        known = used & (classes >= 0)
        each = self.loss(predicted, tf.maximum(classes, 0)) * weights
        return losses.Sums(
            loss=losses.sum_where(known, each),
            weight=losses.count(known),
            count=losses.count(used),
            score=losses.count(used & (tf.argmax(predicted, 1, tf.int32) == classes)),
            baseline=losses.count(used & (classes == 0)),
        )

    def fit(
        self,
        encodings: np.ndarray,
        sizes: np.ndarray,
        targets: np.ndarray,
        groups: np.ndarray,
    ) -> None:
        """Sets the weights to a linear model's, cross-validated over `groups`."""
        from compiler_opt.model import learners  # scikit-learn is slow to import.

        classes = len(self.label.classes)
        rows = learners.thinned(targets, bool(classes))
        inputs = np.array(self._inputs(encodings, sizes), np.float32)[rows]
        learner = learners.Learner(inputs, targets[rows], classes, balances=True)
        fitted = learner.best_linear(np.arange(rows.size), groups[rows])
        self.layer.set_weights([fitted.kernel, fitted.bias])

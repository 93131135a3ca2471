"""How a column stands among the other legal columns of its decision."""

import keras
import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.model import transformer

ORDER_WIDTH = 4

# Stands in for the least measure in a decision that has no register.
_FAR = 30.0
_STEEPNESS = 3.0


class Rivals:
    """Works on [M, ...] values, a row for each slot of some targets."""

    def __init__(self, targets: batch_lib.Targets) -> None:
        self._legal, self._columns = targets.legal, targets.legal.shape[1]
        self._size = tf.shape(targets.legal)[0]
        # Filler is in a decision of its own past the last, and reads the last slot.
        self._decisions = targets.slots // self._columns
        self._slots = tf.minimum(targets.slots, tf.size(targets.legal) - 1)
        self._position = tf.cast(targets.slots % self._columns, tf.float32)[:, None]
        self._is_last = tf.cast(self._position == self._columns - 1, tf.float32)

    def at_slots(self, per_slot: tf.Tensor) -> tf.Tensor:
        return tf.gather(per_slot, self._slots)

    def spread(self, per_decision: tf.Tensor) -> tf.Tensor:
        return tf.gather(per_decision, self._slots // self._columns)

    def _sum(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, self._decisions, self._size + 1)[
            :-1
        ]

    def _register_max(self, values: tf.Tensor, floor: float) -> tf.Tensor:
        values = tf.where(self._is_last > 0, floor, values)
        maxima = tf.math.unsorted_segment_max(values, self._decisions, self._size + 1)
        return tf.maximum(maxima[:-1], floor)

    def summarize(self, values: tf.Tensor) -> tf.Tensor:
        """Returns [B, 3 * D]: the mean, the registers' maximum and the last column."""
        count = tf.maximum(self._sum(tf.ones_like(self._is_last)), 1.0)
        parts = self._sum(values) / count, self._register_max(values, 0.0)
        return tf.concat([*parts, self._sum(values * self._is_last)], axis=1)

    def compare(self, measures: tf.Tensor) -> tf.Tensor:
        """Returns [M, 3 * D]: a column, the least register and the last, in pairs."""
        least = self.spread(-self._register_max(-measures, -_FAR))
        last = self.spread(self._sum(measures * self._is_last))
        differences = [measures - least, measures - last, least - last]
        return tf.tanh(_STEEPNESS * tf.concat(differences, axis=1))

    def order(self) -> tf.Tensor:
        """Returns [M, ORDER_WIDTH]: where a column comes in the allocation order."""
        legal = tf.cast(self._legal, tf.float32)
        rank = self.at_slots(tf.reshape(tf.cumsum(legal, 1, exclusive=True), [-1, 1]))
        count = self.spread(tf.reduce_sum(legal, 1, keepdims=True))
        return tf.concat(
            [
                rank / 8,
                tf.cast(rank == 0, tf.float32),
                self._position / 16 * (1 - self._is_last),
                tf.math.log(tf.maximum(count, 1.0)),
            ],
            axis=1,
        )


class Round(keras.layers.Layer):
    """A residual layer in which each column also reads a summary of its rivals."""

    def __init__(self, width: int, name: str) -> None:
        super().__init__(name=name)
        with keras.name_scope(name):
            self.own = transformer.dense(width, width, "own")
            self.others = transformer.dense(3 * width, width, "others", use_bias=False)
        self.built = True

    def call(self, values: tf.Tensor, *, rivals: Rivals) -> tf.Tensor:
        summary = self.others(rivals.summarize(tf.cast(values, tf.float32)))
        return values + tf.nn.relu(self.own(values) + rivals.spread(summary))

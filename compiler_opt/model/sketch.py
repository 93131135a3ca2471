"""The part of an encoding whose sum over a function identifies that function."""

from collections.abc import Mapping

import keras
import tensorflow as tf

from compiler_opt.data import normalization
from compiler_opt.model import layouts, transformer
from compiler_opt.schema import features

# The two digits of each hashed feature, int32 [P] each.
Digits = Mapping[str, tuple[tf.Tensor, tf.Tensor]]

# For a single range the sketch is mostly noise, so it is kept faint beside the rest.
_SCALE = 0.02


class Sketch(keras.layers.Layer):
    """Adds up a code for each of a column's constants and operands.

    A narrow network cannot keep thousands of values apart, but random codes can. The
    network learns how much each counts, and adds a code for the instruction itself.
    """

    def __init__(self, inputs: int, others: int, size: int) -> None:
        """The encoding has `others` values before the sketch."""
        super().__init__(name="sketch", autocast=False)
        self.size = size
        shape = len(features.HASHED), 2, normalization.HASH_BASE, size
        self.codes = self.add_weight(
            shape, keras.initializers.RandomNormal(stddev=1.0), name="codes"
        )
        self.shares = self.add_weight((others,), "zeros", name="shares", autocast=False)
        with keras.name_scope(self.name):
            self.gates = transformer.dense(
                inputs, 1 + len(features.HASHED), "gates", dtype="float32"
            )
            self.own = transformer.dense(inputs, size, "own", dtype="float32")
        self.built = True

    def call(
        self, vectors: tf.Tensor, digits: Digits, *, layout: layouts.Layout
    ) -> tf.Tensor:
        """Maps [P, inputs] to [columns, size]."""
        gates = tf.sigmoid(self.gates(vectors))
        total = self.own(vectors)
        for i, name in enumerate(features.HASHED):
            if name in digits:
                # The products of two short tables' rows are as unlike as random codes.
                high, low = (
                    tf.gather(self.codes.value[i, d], digits[name][d]) for d in (0, 1)
                )
                total += high * low * gates[:, i + 1 : i + 2]
        return layout.sum(total * (gates[:, :1] * _SCALE))

    def function_weights(self) -> tf.Tensor:
        """Returns what the mean of a function's encodings is multiplied by."""
        return tf.concat([self.shares.value + 0.1, tf.fill([self.size], 1 / _SCALE)], 0)

"""Turns the vectors of a column's instructions into one."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from compiler_opt.model import layouts, transformer

KINDS = ("mean", "sum", "max", "length", "log_total")

_TYPICAL_LENGTH = 16
# Logarithms of frequencies span about this many times the range of other values.
_LOG_SCALE = 3.0
_LARGEST_EXPONENT = 40.0
_LEAST_TOTAL = 1e-9


class Pooling(keras.layers.Layer):
    """Puts several kinds of pool side by side, and then `hidden` ReLUs of them.

    Attributes:
        kinds: Some of KINDS.
        width: That of the result.
    """

    def __init__(
        self, kinds: Sequence[str], inputs: int, feature_width: int, hidden: int
    ) -> None:
        super().__init__(name="pooling", autocast=False)
        self.kinds = tuple(kinds)
        pools = sum(1 if kind == "length" else inputs for kind in kinds)
        self.width = pools + hidden
        # What is exponentiated needs float32.
        with keras.name_scope(self.name):
            self.exponent = self.features = self.hidden = None
            if "log_total" in kinds:
                self.exponent = transformer.dense(
                    inputs,
                    inputs,
                    "exponent",
                    kernel_initializer=transformer.faint(),
                    dtype="float32",
                )
            if "log_total" in kinds and feature_width:
                self.features = transformer.dense(
                    feature_width, inputs, "features", use_bias=False, dtype="float32"
                )
            if hidden:
                self.hidden = transformer.dense(
                    pools, hidden, "hidden", activation="relu", dtype="float32"
                )
        self.built = True

    def call(
        self,
        vectors: tf.Tensor,
        features: tf.Tensor | None,
        lengths: tf.Tensor,
        *,
        layout: layouts.Layout,
    ) -> tf.Tensor:
        """Maps [P, inputs] to [columns, width], given [columns, 1] lengths."""
        sums = layout.sum(vectors)
        pools = {
            "mean": lambda: sums / tf.maximum(lengths, 1.0),
            "sum": lambda: sums / _TYPICAL_LENGTH,
            "max": lambda: layout.max(vectors) * tf.minimum(lengths, 1.0),
            "length": lambda: tf.math.log(lengths + 1),
            "log_total": lambda: self._log_total(vectors, features, layout),
        }
        pooled = tf.concat([pools[kind]() for kind in self.kinds], axis=1)
        return tf.concat([pooled, self.hidden(pooled)], 1) if self.hidden else pooled

    def _log_total(
        self, vectors: tf.Tensor, features: tf.Tensor | None, layout: layouts.Layout
    ) -> tf.Tensor:
        """LLVM weighs a range by a sum of frequencies over a sum of distances.

        Given the features' logarithms, this can learn the logarithm of either sum.
        """
        assert self.exponent
        exponents = self.exponent(vectors)
        if self.features:
            exponents += self.features(features) * _LOG_SCALE
        totals = layout.sum(tf.exp(tf.minimum(exponents, _LARGEST_EXPONENT)))
        return tf.math.log(totals + _LEAST_TOTAL) / _LOG_SCALE

"""One transformer layer over a flat list of places.

At this width a CPU spends its time passing over memory, not multiplying. So the
layer has no biases and no learned scales, and two gradients are written out to
take fewer passes than TensorFlow's would. A test compares them with TensorFlow's.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from compiler_opt.model import layouts

EPSILON = 1e-5

_WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], Any]]


def dense(
    inputs: int, outputs: int, name: str, **options: object
) -> keras.layers.Dense:
    """Returns a Dense layer whose weights exist already."""
    layer = keras.layers.Dense(outputs, name=name, **options)
    layer.build((None, inputs))
    return layer


def faint() -> keras.Initializer:
    """Is for a kernel whose input should count for little until it proves useful."""
    return keras.initializers.RandomNormal(stddev=0.02)


@tf.custom_gradient
def normalize(vectors: tf.Tensor) -> _WithGradient:
    """Scales each vector to a root mean square of 1."""
    scale = tf.math.rsqrt(
        tf.reduce_mean(tf.square(vectors), 1, keepdims=True) + EPSILON
    )
    result = vectors * scale

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        along = tf.reduce_mean(upstream * result, 1, keepdims=True)
        return (upstream - result * along) * scale

    return result, gradient


@tf.custom_gradient
def _attention(
    queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor
) -> _WithGradient:
    weights = tf.nn.softmax(tf.matmul(queries, keys, transpose_b=True) + bias)
    result = tf.matmul(weights, values)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor | None, ...]:
        # Softmax's row sums, taken from the result, which is smaller than the weights.
        expected = tf.reduce_sum(upstream * result, -1, keepdims=True)
        scores = (tf.matmul(upstream, values, transpose_b=True) - expected) * weights
        return (
            tf.matmul(scores, keys),
            tf.matmul(scores, queries, transpose_a=True),
            tf.matmul(weights, upstream, transpose_a=True),
            None,
        )

    return result, gradient


class TransformerLayer(keras.layers.Layer):
    """Self-attention, then a feed-forward network, each normalised before it."""

    def __init__(self, width: int, heads: int, feed_forward: int, name: str) -> None:
        super().__init__(name=name)
        self._width = width
        self._heads = heads
        linear = functools.partial(dense, use_bias=False)
        with keras.name_scope(name):
            self.query = linear(width, width, "query")
            self.key = linear(width, width, "key")
            self.value = linear(width, width, "value")
            self.merge = linear(width, width, "merge")
            self.expand = linear(width, feed_forward, "expand", activation="relu")
            self.contract = linear(feed_forward, width, "contract")
        self.built = True

    def call(self, vectors: tf.Tensor, *, rows: layouts.Rows) -> tf.Tensor:
        """Maps [R * L, width] to the same shape."""
        vectors += self._attend(normalize(vectors), rows)
        return vectors + self.contract(self.expand(normalize(vectors)))

    def _attend(self, vectors: tf.Tensor, rows: layouts.Rows) -> tf.Tensor:
        head_width = self._width // self._heads

        def by_head(values: tf.Tensor) -> tf.Tensor:  # [R, heads, L, head_width]
            shape = [-1, rows.length, self._heads, head_width]
            return tf.transpose(tf.reshape(values, shape), [0, 2, 1, 3])

        mixed = _attention(
            by_head(self.query(vectors) * head_width**-0.5),
            by_head(self.key(vectors)),
            by_head(self.value(vectors)),
            tf.cast(rows.attention_bias, vectors.dtype),
        )
        return self.merge(
            tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, self._width])
        )

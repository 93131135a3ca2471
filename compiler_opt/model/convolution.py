"""A layer that mixes each instruction with the two beside it in its column."""

import keras
import tensorflow as tf

from compiler_opt.model import transformer


class Convolutions(keras.layers.Layer):
    """Residual feed-forward networks over three places. They cost no attention."""

    def __init__(self, layers: int, width: int, feed_forward: int, name: str) -> None:
        super().__init__(name=name)
        with keras.name_scope(name):
            self.expand = [
                transformer.dense(
                    3 * width,
                    feed_forward,
                    f"expand{i}",
                    activation="relu",
                    use_bias=False,
                )
                for i in range(layers)
            ]
            self.contract = [
                transformer.dense(feed_forward, width, f"contract{i}", use_bias=False)
                for i in range(layers)
            ]
        self.built = True

    def call(self, vectors: tf.Tensor, *, positions: tf.Tensor) -> tf.Tensor:
        """Maps [P, width] to the same shape. An empty place has position 0."""
        follows = tf.cast(tf.expand_dims(positions, 1) > 0, vectors.dtype)
        _, precedes = _neighbours(follows)
        for i, (expand, contract) in enumerate(
            zip(self.expand, self.contract, strict=True)
        ):
            # The first reads embeddings, whose size tells how large a feature is.
            own = transformer.normalize(vectors) if i else vectors
            before, after = _neighbours(own)
            window = tf.concat([own, before * follows, after * precedes], axis=1)
            vectors += contract(expand(window))
        return vectors


def _neighbours(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    padded = tf.pad(values, [[1, 1], [0, 0]])  # TFLite has no tf.roll.
    return padded[:-2], padded[2:]

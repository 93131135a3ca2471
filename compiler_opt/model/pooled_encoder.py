"""An encoder without attention, and the example for writing your own.

`model.encoder` names a Keras layer, which is made from the size of the vocabulary, the
width of the features, and the most instructions in a column. Its name is `encoder`, its
weights exist once it is made, and it has a `width` and an `encoding_size`.

It is called with a flat list of instructions, and a layout, which gives each one's
position and pools them by column. Token 0 is an empty place, and token 1 an unknown
opcode. To be exported, it may use only TFLite's built-in ops.
"""

import gin
import keras
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.model import layouts


class PooledEncoder(keras.layers.Layer):
    """Embeds each instruction alone, and pools a column by sum and maximum."""

    def __init__(
        self,
        vocab_size: int,
        feature_width: int,
        max_instructions: int,
        width: int = 64,
        encoding_size: int = 16,
    ) -> None:
        super().__init__(name="encoder")
        checks.size("PooledEncoder.width", width)
        checks.size("PooledEncoder.encoding_size", encoding_size)
        self.width = width
        self.encoding_size = encoding_size
        self.opcode_embedding = self.add_weight(
            (vocab_size, width),
            keras.initializers.RandomNormal(stddev=0.3),
            name="opcode_embedding",
            autocast=False,
        )
        with keras.name_scope(self.name):
            self.feature_projection = keras.layers.Dense(
                width, name="feature_projection"
            )
            self.projection = keras.layers.Dense(encoding_size, name="projection")
            if feature_width:
                self.feature_projection.build((None, feature_width))
            self.projection.build((None, 2 * width))
        self.built = True

    def call(
        self, tokens: tf.Tensor, features: tf.Tensor | None, *, layout: layouts.Layout
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a vector a place and an encoding a column, as Encoder does."""
        vectors = tf.gather(self.opcode_embedding.value, tokens)
        if self.feature_projection.built:
            vectors += tf.cast(self.feature_projection(features), tf.float32)
        vectors = tf.nn.relu(vectors)
        lengths = layout.sum(tf.cast(tf.expand_dims(tokens, 1) > 0, tf.float32))
        filled = tf.minimum(lengths, 1.0)
        pooled = tf.concat([layout.sum(vectors) / 16, layout.max(vectors) * filled], 1)
        return vectors, tf.cast(self.projection(pooled), tf.float32) * filled


configured = gin.external_configurable(
    PooledEncoder, allowlist=["width", "encoding_size"]
)

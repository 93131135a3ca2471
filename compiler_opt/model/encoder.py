"""The instruction encoder: the part of the model that is exported."""

from collections.abc import Sequence

import gin
import keras
import numpy as np
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.data import normalization
from compiler_opt.model import layouts, transformer
from compiler_opt.model import pooling as pooling_lib
from compiler_opt.model import sketch as sketch_lib
from compiler_opt.model import usage as usage_lib
from compiler_opt.schema import features as features_lib
from compiler_opt.schema import function_sketch as function_sketch_lib
from compiler_opt.schema import opcodes

# Tokens, int32 [P], and normalised features, float32 [P, F] or None if F is 0.
Inputs = tuple[tf.Tensor, tf.Tensor | None]


class Encoder(keras.layers.Layer):
    """Turns each column's instructions into an encoding, one column at a time."""

    def __init__(
        self,
        vocab_size: int,
        feature_width: int,
        max_instructions: int,
        width: int = 32,
        layers: int = 2,
        heads: int = 2,
        feed_forward: int = 128,
        pooling: Sequence[str] = ("mean",),
        encoding_size: int = 16,
        name_parts: bool = False,
        convolutions: int = 0,
        summary_layers: int = 0,
        summary_width: int = 32,
        usage_size: int = 0,
        sketch_size: int = 0,
        function_sketch: int = 0,
    ) -> None:
        super().__init__(name="encoder")
        for name, (value, minimum) in {
            "width": (width, 1),
            "layers": (layers, 0),
            "heads": (heads, 1),
            "feed_forward": (feed_forward, 1),
            "encoding_size": (encoding_size, 1),
            "convolutions": (convolutions, 0),
            "summary_layers": (summary_layers, 0),
            "summary_width": (summary_width, 1),
            "usage_size": (usage_size, 0),
            "sketch_size": (sketch_size, 0),
            "function_sketch": (function_sketch, 0),
        }.items():
            checks.size(f"Encoder.{name}", value, minimum)
        checks.require(
            width % heads == 0,
            "Encoder.heads",
            heads,
            f"a divisor of the width, {width}",
        )
        checks.choices("Encoder.pooling", pooling, pooling_lib.KINDS)
        checks.boolean("Encoder.name_parts", name_parts)
        self.width = width
        self.heads = heads
        self.encoding_size = encoding_size + usage_size + sketch_size
        self.read_by_heads = encoding_size
        self.usage_size = usage_size
        self.name_parts = name_parts
        self._hash_channels: dict[str, int] = {}

        self.opcode_embedding = self._table(
            "opcode_embedding", vocab_size, 0.1 if name_parts else 0.3
        )
        self.position_embedding = self._table("position_embedding", max_instructions)
        # As a weight, they go wherever the encoder does. A new run fits them once.
        self.sketch_directions = (
            self.add_weight(
                function_sketch_lib.directions_shape(function_sketch),
                "zeros",
                trainable=False,
                name="sketch_directions",
                autocast=False,
            )
            if function_sketch
            else None
        )
        with keras.name_scope(self.name):
            self.feature_projection = (
                transformer.dense(feature_width, width, "feature_projection")
                if feature_width
                else None
            )
            self.convolutions = (
                Convolutions(convolutions, width, feed_forward, "local")
                if convolutions
                else None
            )
            self.blocks = [
                transformer.TransformerLayer(width, heads, feed_forward, f"layer{i}")
                for i in range(layers)
            ]
            self.summary = (
                _Summary(width, feature_width, summary_width, summary_layers)
                if summary_layers
                else None
            )
            pooled = summary_width if summary_layers else width
            self.pooling = pooling_lib.Pooling(
                pooling, pooled, feature_width, 2 * pooled if summary_layers else 0
            )
            self.projection = transformer.dense(
                self.pooling.width, encoding_size, "projection"
            )
            self.sketch = (
                sketch_lib.Sketch(pooled, encoding_size + usage_size, sketch_size)
                if sketch_size
                else None
            )
        self.built = True

    def _table(self, name: str, rows: int, deviation: float = 0.1) -> keras.Variable:
        initializer = keras.initializers.RandomNormal(stddev=deviation)
        return self.add_weight(
            (rows, self.width), initializer, name=name, autocast=False
        )

    def learn_names(self, vocabulary: opcodes.OpcodeVocabulary) -> None:
        """Adds the weights of the names' parts. With `name_parts`, call it first."""
        self._parts = parts = vocabulary.parts
        codes = [0] * opcodes.FIRST_OPCODE + list(map(parts.code, vocabulary.names))
        self._codes = np.array(codes, np.int32)
        self.part_embedding = self._table("part_embedding", len(parts.labels))

    def learn_features(self, group: normalization.FeatureGroup) -> None:
        """Adds the weights that depend on which features there are."""
        self._hash_channels = dict(group.hashes)
        self.hash_tables = [
            self._table(f"{name}_hashes", features_lib.HASHES) for name in group.hashes
        ]
        if self.usage_size:
            known = [name for name in usage_lib.ROLES if name in group.channels]
            roles = [group.channels[name].start for name in known]
            with keras.name_scope(self.name):
                self.usage = usage_lib.Usage(self.width, roles, self.usage_size)

    def usage_codes(
        self, tokens: tf.Tensor, features: tf.Tensor | None, layout: layouts.Layout
    ) -> tf.Tensor:
        # Constants would tie a range's instructions together by more than its kind.
        embedded = self._embed_all(tokens, features, layout, without="use_def_constant")
        return self.usage(embedded, features)

    def _digits(self, features: tf.Tensor) -> sketch_lib.Digits:
        return {
            name: normalization.hash_digits(features, channel)
            for name, channel in self._hash_channels.items()
        }

    def _embed_all(
        self,
        tokens: tf.Tensor,
        features: tf.Tensor | None,
        layout: layouts.Layout,
        without: str = "",
    ) -> tf.Tensor:
        embedded = layout.look_up(self.embed, tokens)
        for i, (name, (high, low)) in enumerate(self._digits(features).items()):
            if name != without:
                rows = high * normalization.HASH_BASE + low
                embedded += tf.gather(self.hash_tables[i].value, rows)
        return embedded

    def embed(self, tokens: tf.Tensor) -> tf.Tensor:
        """Returns each opcode's own vector, plus those of its name's parts."""
        if not self.name_parts:
            return tf.gather(self.opcode_embedding.value, tokens)
        size, parts = self._codes.size, self._parts
        own = tf.where(tokens < size, tokens, opcodes.UNKNOWN)
        codes = tf.gather(self._codes, own) + tf.maximum(tokens - size, 0)
        rows = tf.expand_dims(codes, 1) // parts.strides % parts.sizes + parts.offsets
        return tf.gather(self.opcode_embedding.value, own) + tf.reduce_sum(
            tf.gather(self.part_embedding.value, rows), axis=1
        )

    def call(
        self,
        tokens: tf.Tensor,
        features: tf.Tensor | None,
        *,
        layout: layouts.Layout,
        unmasked: Inputs | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Encodes the P places of a layout.

        Args:
            tokens: int32 [P].
            features: float32 [P, F], normalised; None will do if F is 0.
            layout: Which places form a column.
            unmasked: The two as they were, if they are masked. The summary reads
                these. The vectors that are returned never depend on them. The
                encodings then have only the values that are `read_by_heads`.

        Returns:
            A vector a place, [P, width], and an encoding a column,
            [columns, encoding_size], which is zero if the column is empty.
        """
        embedded = self._embed_all(tokens, features, layout)
        pooled = vectors = self._contextualize(embedded, features, layout)
        if self.summary:
            if unmasked:
                embedded, features = self._embed_all(*unmasked, layout), unmasked[1]
            pooled = self.summary(vectors, embedded, features, layout=layout)
        lengths = layout.sum(tf.cast(tf.expand_dims(tokens, 1) > 0, tf.float32))
        pools = self.pooling(pooled, features, lengths, layout=layout)
        encodings = tf.cast(self.projection(pools), tf.float32)
        if self.usage_size and not unmasked:
            codes = self.usage_codes(tokens, features, layout)
            usage = usage_lib.pool(codes, layout)
            encodings = tf.concat([encodings, usage], axis=1)
        if self.sketch and not unmasked:
            digits = self._digits(features)
            sketch = self.sketch(pooled, digits, layout=layout)
            encodings = tf.concat([encodings, sketch], axis=1)
        return vectors, encodings * tf.minimum(lengths, 1.0)

    def _contextualize(
        self, embedded: tf.Tensor, features: tf.Tensor | None, layout: layouts.Layout
    ) -> tf.Tensor:
        vectors = embedded + tf.gather(self.position_embedding.value, layout.positions)
        if self.feature_projection:
            vectors += tf.cast(self.feature_projection(features), tf.float32)
        vectors = tf.cast(vectors, self.compute_dtype)
        if self.convolutions:
            vectors = self.convolutions(vectors, positions=layout.positions)
        # Each kind of row goes through all the layers alone, which keeps it in cache.
        parts = []
        for part, rows in layout.split(vectors):
            for block in self.blocks:
                part = block(part, rows=rows)
            parts.append(transformer.normalize(part))
        # Sums over many places, here and in the embeddings' gradients, need float32.
        return tf.cast(tf.concat(parts, axis=0), tf.float32)


class _Summary(keras.layers.Layer):
    """Reads a column again, whole, for the encoding alone.

    An eviction turns on the exact weight of a range, which masking would blur.
    """

    def __init__(
        self, inputs: int, feature_width: int, width: int, layers: int
    ) -> None:
        super().__init__(name="summary")
        with keras.name_scope(self.name):
            self.context = transformer.dense(
                inputs, width, "context", kernel_initializer=transformer.faint()
            )
            self.opcode = transformer.dense(inputs, width, "opcode", use_bias=False)
            self.features = (
                transformer.dense(feature_width, width, "features", use_bias=False)
                if feature_width
                else None
            )
            self.convolutions = Convolutions(layers, width, 2 * width, "local")
        self.built = True

    def call(
        self,
        vectors: tf.Tensor,
        embedded: tf.Tensor,
        features: tf.Tensor | None,
        *,
        layout: layouts.Layout,
    ) -> tf.Tensor:
        vectors = self.context(vectors) + self.opcode(embedded)
        if self.features:
            vectors += self.features(features)
        vectors = self.convolutions(vectors, positions=layout.positions)
        return tf.cast(transformer.normalize(vectors), tf.float32)


def spells(layer: keras.layers.Layer) -> bool:
    """Tells whether an encoder takes spelled tokens. Others get UNKNOWN for them."""
    return isinstance(layer, Encoder) and layer.name_parts


def read_by_heads(layer: keras.layers.Layer) -> int:
    """Returns how many of an encoding's values come before its usage and sketch."""
    return layer.read_by_heads if isinstance(layer, Encoder) else layer.encoding_size


def sketch_directions(layer: keras.layers.Layer) -> np.ndarray:
    """Returns those that whiten its functions' sketches, [0, 0] if it makes none."""
    if isinstance(layer, Encoder) and layer.sketch_directions is not None:
        return layer.sketch_directions.numpy()
    return np.zeros((0, 0), np.float32)


def sketch_of(layer: keras.layers.Layer) -> sketch_lib.Sketch | None:
    return layer.sketch if isinstance(layer, Encoder) else None


# Not as a decorator: Keras cannot read the arguments of an __init__ that gin wraps.
configured = gin.external_configurable(
    Encoder, denylist=["vocab_size", "feature_width", "max_instructions"]
)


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
    # The gradient of tf.slice is several times as fast as that of padded[:-2].
    size = [tf.shape(values)[0], values.shape[1]]
    return tf.slice(padded, [0, 0], size), tf.slice(padded, [2, 0], size)

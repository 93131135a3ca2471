"""The model as one would first write it: stock Keras layers on padded tensors.

It is the baseline of the speed benchmark. It shares no layer and no loss with the
product, so the tests also use it to check the product's losses and gradients.
"""

from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.model import pretraining
from compiler_opt.schema import opcodes

Arrays = dict[str, np.ndarray]


def padded(batch: batch_lib.Batch) -> Arrays:
    """Spreads a batch, with its masks, over [decisions, columns, instructions]."""
    batch = tf.nest.map_structure(np.asarray, batch)
    packed = batch.instructions
    shape = batch.current.legal.shape
    slots, length = batch.current.legal.size, packed.owners[0].shape[1]
    owners = packed.flat_owners().numpy()

    def spread(values: np.ndarray) -> np.ndarray:
        size = packed.repeats.size + 1, length, *values.shape[1:]
        columns = np.zeros(size, values.dtype)
        columns[owners, packed.positions] = values
        columns[-1] = 0
        return columns[packed.columns]

    originals = np.zeros(packed.tokens.size, np.int32)
    np.add.at(originals, batch.selected.places, batch.selected.tokens)
    arrays = {
        "tokens": spread(packed.tokens),
        "features": spread(packed.features),
        "originals": spread(originals),
    }
    for prefix, targets in (("", batch.current), ("next_", batch.next)):
        state = np.zeros((slots + 1, targets.state.shape[1]), np.float32)
        state[targets.slots] = targets.state
        arrays[f"{prefix}state"] = state[:-1].reshape(*shape, -1)
        arrays[f"{prefix}legal"] = targets.legal
        arrays[f"{prefix}action"] = targets.action
    return arrays


def _mean(values: tf.Tensor, used: tf.Tensor) -> tf.Tensor:
    weights = tf.cast(used, tf.float32)
    return tf.reduce_sum(values * weights) / tf.maximum(tf.reduce_sum(weights), 1)


def _cross_entropy(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
        tf.maximum(labels, 0), logits
    )
    return _mean(losses, labels >= 0)


def _normalize(vectors: tf.Tensor) -> tf.Tensor:
    return keras.ops.rms_normalization(vectors, epsilon=1e-5)


class _Block:
    def __init__(self, width: int, heads: int, feed_forward: int) -> None:
        self.attention = keras.layers.MultiHeadAttention(
            heads, width // heads, use_bias=False
        )
        self.expand = keras.layers.Dense(feed_forward, "relu", use_bias=False)
        self.contract = keras.layers.Dense(width, use_bias=False)

    def __call__(self, vectors: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        normed = _normalize(vectors)
        vectors += self.attention(normed, normed, attention_mask=present[:, None, :])
        return vectors + self.contract(self.expand(_normalize(vectors)))


class PlainModel:
    """A model of the same size as `product`.

    With `dense_vocabulary`, it has that many tokens, and logits at every position.
    """

    def __init__(
        self, product: pretraining.PretrainingModel, dense_vocabulary: int | None = None
    ) -> None:
        self._product = product
        self._dense = dense_vocabulary is not None
        encoder = product.encoder
        tokens = dense_vocabulary or encoder.opcode_embedding.shape[0]
        self._opcodes = keras.layers.Embedding(tokens, encoder.width)
        self._positions = keras.layers.Embedding(*encoder.position_embedding.shape)
        self._features = keras.layers.Dense(encoder.width)
        self._blocks = [
            _Block(encoder.width, encoder.heads, block.expand.units)
            for block in encoder.blocks
        ]
        self._projection = keras.layers.Dense(encoder.encoding_size)
        self._mlm = keras.layers.Dense(tokens - opcodes.FIRST_OPCODE)
        self._heads = {}
        for name in pretraining.COLUMN_HEADS:
            head = getattr(product, name)
            hidden = [keras.layers.Dense(layer.units, "relu") for layer in head.hidden]
            self._heads[name] = keras.Sequential(
                [*hidden, keras.layers.Dense(head.out.units)]
            )

    def paired_weights(self) -> Iterator[tuple[keras.Variable, keras.Variable]]:
        """Yields each weight with the product's. Call `losses` first, to make them."""
        product, encoder = self._product, self._product.encoder
        yield self._opcodes.embeddings, encoder.opcode_embedding
        yield self._positions.embeddings, encoder.position_embedding
        layers = [
            (self._features, encoder.feature_projection),
            (self._projection, encoder.projection),
            (self._mlm, product.mlm),
            *((head, getattr(product, name)) for name, head in self._heads.items()),
        ]
        for ours, theirs in zip(self._blocks, encoder.blocks, strict=True):
            layers += [
                (ours.attention.key_dense, theirs.key),
                (ours.attention.query_dense, theirs.query),
                (ours.attention.value_dense, theirs.value),
                (ours.attention.output_dense, theirs.merge),
                (ours.expand, theirs.expand),
                (ours.contract, theirs.contract),
            ]
        for plain, packed in layers:
            yield from zip(plain.weights, packed.weights, strict=True)

    def losses(self, arrays: Arrays) -> dict[str, tf.Tensor]:
        vectors, encodings = self._encode(arrays["tokens"], arrays["features"])
        labels = (
            tf.reshape(arrays["originals"], vectors.shape[:2]) - opcodes.FIRST_OPCODE
        )
        if not self._dense:
            vectors, labels = vectors[labels >= 0], labels[labels >= 0]
        losses = {"mlm": _cross_entropy(self._mlm(vectors), labels)}

        legal, columns = arrays["legal"][..., None], encodings.shape[1]
        any_legal = tf.reduce_any(legal, axis=1)
        count = tf.reduce_sum(tf.cast(legal, tf.float32), axis=1)
        chosen = tf.one_hot(arrays["action"], columns)[..., None]
        is_last = tf.one_hot(tf.fill(legal.shape[:1], columns - 1), columns)[..., None]
        summaries = [
            tf.math.divide_no_nan(tf.reduce_sum(encodings, axis=1), count),
            tf.where(any_legal, tf.reduce_max(tf.where(legal, encodings, -1e9), 1), 0),
            tf.where(any_legal, tf.reduce_min(tf.where(legal, encodings, 1e9), 1), 0),
            encodings[:, -1],
        ]
        for prefix, state_head, own, shared in (
            ("", "cur_state", [], []),
            ("next_", "next_state", [chosen], [tf.reduce_sum(encodings * chosen, 1)]),
        ):
            repeated = tf.repeat(tf.concat(summaries + shared, 1)[:, None], columns, 1)
            inputs = tf.concat([encodings, is_last, *own, repeated], axis=2)
            used = arrays[f"{prefix}legal"]
            errors = tf.square(
                self._heads[state_head](inputs) - arrays[f"{prefix}state"]
            )
            losses[state_head] = _mean(tf.reduce_mean(errors, axis=2), used)
            logits = tf.where(
                used, self._heads[f"{prefix}action"](inputs)[..., 0], -1e9
            )
            losses[f"{prefix}action"] = _cross_entropy(
                logits, arrays[f"{prefix}action"]
            )
        return losses

    def _encode(
        self, tokens: tf.Tensor, features: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        decisions, columns, length = tokens.shape
        tokens = tf.reshape(tokens, [-1, length])
        present = tokens != opcodes.PADDING
        vectors = self._opcodes(tokens) + self._positions(tf.range(length))
        vectors += self._features(tf.reshape(features, [*tokens.shape, -1]))
        for block in self._blocks:
            vectors = block(vectors, present)
        vectors = _normalize(vectors)

        weights = tf.cast(present, tf.float32)[..., None]
        sums, lengths = tf.reduce_sum(vectors * weights, 1), tf.reduce_sum(weights, 1)
        pools = {
            "mean": lambda: tf.math.divide_no_nan(sums, lengths),
            "sum": lambda: sums / 16,
            "max": lambda: tf.reduce_max(tf.where(weights > 0, vectors, -1e3), 1),
            "length": lambda: tf.math.log1p(lengths),
        }
        pooled = tf.concat(
            [pools[kind]() for kind in self._product.encoder.pooling.kinds], 1
        )
        encodings = tf.where(lengths > 0, self._projection(pooled), 0)
        return vectors, tf.reshape(encodings, [decisions, columns, -1])

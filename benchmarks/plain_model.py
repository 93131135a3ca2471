"""The model as one would first write it: stock Keras layers on padded tensors.

It is the baseline of the speed benchmark. It shares no layer and no loss with the
product, so the tests also use it to check the product's losses and gradients.

dense    has logits over 18,000 tokens at every position. A batch of 256 needs 39 GB.
padded   encodes every position, and has logits only where it is masked.
"""

import pathlib
import sys
import time
from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from benchmarks import parts
from compiler_opt.cli import shared as commands
from compiler_opt.data import batch as batch_lib
from compiler_opt.data import split
from compiler_opt.model import column_head, encoder, pretraining
from compiler_opt.pretraining import starting
from compiler_opt.runs import folders
from compiler_opt.schema import opcodes
from compiler_opt.training import devices

Arrays = dict[str, np.ndarray]

# The batch size of each, and the tokens that it has logits for at every position.
_VARIANTS = {"dense": (16, 18_000), "padded": (256, None)}
_SECONDS = 15


def padded(batch: batch_lib.Batch) -> Arrays:
    """Spreads a batch, with its masks, over [decisions, columns, instructions]."""
    unmasked = batch.unmasked().instructions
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
        "unmasked_tokens": spread(unmasked.tokens.numpy()),
        "unmasked_features": spread(np.asarray(unmasked.features)),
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


def _max_where(used: tf.Tensor, values: tf.Tensor, floor: float) -> tf.Tensor:
    return tf.maximum(tf.reduce_max(tf.where(used, values, -1e9), 1), floor)


def _for_each_column(values: Sequence[tf.Tensor], columns: int) -> tf.Tensor:
    return tf.repeat(tf.concat(values, 1)[:, None], columns, 1)


class PlainModel:
    """A model of the same size as `product`, made at the first call of `losses`.

    With `dense_vocabulary`, it has that many tokens, and logits at every position.
    """

    def __init__(
        self, product: pretraining.PretrainingModel, dense_vocabulary: int | None = None
    ) -> None:
        self._encoder = encoder = product.encoder
        self._heads = {name: head.layer for name, head in product.objective.on.items()}
        self._vocabulary = product.objective.on["mlm"].facts.vocabulary.opcodes
        self._dense_vocabulary = dense_vocabulary
        tokens = dense_vocabulary or self._vocabulary.size
        self._mlm = keras.layers.Dense(tokens - opcodes.FIRST_OPCODE)
        self._opcodes = keras.layers.Embedding(tokens, encoder.width)
        self._positions = keras.layers.Embedding(*encoder.position_embedding.shape)
        self._tables = [
            (self._opcodes, encoder.opcode_embedding),
            (self._positions, encoder.position_embedding),
        ]
        if encoder.name_parts:
            self._parts = keras.layers.Embedding(*encoder.part_embedding.shape)
            self._tables.append((self._parts, encoder.part_embedding))
        self._attention = [
            keras.layers.MultiHeadAttention(
                encoder.heads, encoder.width // encoder.heads, use_bias=False
            )
            for _ in encoder.blocks
        ]
        self._twins = {id(self._heads["mlm"]): (self._mlm, self._heads["mlm"])}

    def paired_weights(self) -> Iterator[tuple[keras.Variable, keras.Variable]]:
        """Yields each weight with the product's. Call `losses` first, to make them."""
        yield from ((table.embeddings, theirs) for table, theirs in self._tables)
        layers = list(self._twins.values())
        for ours, theirs in zip(self._attention, self._encoder.blocks, strict=True):
            layers += [
                (ours.key_dense, theirs.key),
                (ours.query_dense, theirs.query),
                (ours.value_dense, theirs.value),
                (ours.output_dense, theirs.merge),
            ]
        for plain, packed in layers:
            yield from zip(plain.weights, packed.weights, strict=True)

    def _dense(self, like: keras.layers.Dense, values: tf.Tensor) -> tf.Tensor:
        """Applies a layer of our own, of the size of one of the product's."""
        if id(like) not in self._twins:
            twin = keras.layers.Dense(like.units, like.activation, like.use_bias)
            self._twins[id(like)] = twin, like
        return self._twins[id(like)][0](values)

    def losses(self, arrays: Arrays) -> dict[str, tf.Tensor]:
        vectors, encodings = self._encode(arrays)
        labels = (
            tf.reshape(arrays["originals"], vectors.shape[:2]) - opcodes.FIRST_OPCODE
        )
        if not self._dense_vocabulary:
            vectors, labels = vectors[labels >= 0], labels[labels >= 0]
        losses = {"mlm": _cross_entropy(self._mlm(vectors), labels)}

        legal, columns = arrays["legal"][..., None], encodings.shape[1]
        any_legal = tf.reduce_any(legal, axis=1)
        count = tf.reduce_sum(tf.cast(legal, tf.float32), axis=1)
        chosen = tf.one_hot(arrays["action"], columns)[..., None]
        is_last = tf.one_hot(tf.fill(legal.shape[:1], columns - 1), columns)[..., None]
        summaries = [
            tf.math.divide_no_nan(tf.reduce_sum(encodings, axis=1), count),
            tf.where(any_legal, _max_where(legal, encodings, -1e9), 0),
            tf.where(any_legal, -_max_where(legal, -encodings, -1e9), 0),
            encodings[:, -1],
        ]
        for prefix, state_head, own, shared in (
            ("", "cur_state", [], []),
            ("next_", "next_state", [chosen], [tf.reduce_sum(encodings * chosen, 1)]),
        ):
            repeated = _for_each_column(summaries + shared, columns)
            inputs = tf.concat([encodings, is_last, *own, repeated], axis=2)
            used = arrays[f"{prefix}legal"]
            state, scores = (
                self._head(self._heads[name], inputs, used[..., None])
                for name in (state_head, f"{prefix}action")
            )
            errors = tf.square(state - arrays[f"{prefix}state"])
            losses[state_head] = _mean(tf.reduce_mean(errors, axis=2), used)
            losses[f"{prefix}action"] = _cross_entropy(
                tf.where(used, scores[..., 0], -1e9), arrays[f"{prefix}action"]
            )
        return losses

    def _head(
        self, head: column_head.ColumnHead, inputs: tf.Tensor, legal: tf.Tensor
    ) -> tf.Tensor:
        columns, weights = inputs.shape[1], tf.cast(legal, tf.float32)
        count = tf.maximum(tf.reduce_sum(weights, 1, keepdims=True), 1)
        hints = []
        if head.sees_order:
            rank, zeros = tf.cumsum(weights, 1, exclusive=True), tf.zeros_like(weights)
            position = (np.arange(columns, dtype=np.float32) % (columns - 1))[:, None]
            hints += [rank / 8, tf.cast(rank == 0, tf.float32), zeros + position / 16]
            hints.append(zeros + tf.math.log(count))
        if head.measures:
            own = self._dense(head.measures, inputs[..., : self._encoder.encoding_size])
            least = -_max_where(legal[:, :-1], -own[:, :-1], -30)[:, None]
            last, zeros = (own * weights)[:, -1:], tf.zeros_like(own)
            pairs = own - least, own - last, zeros + least - last
            hints += [tf.tanh(3 * difference) for difference in pairs]

        first, *others = *head.hidden, head.out
        values = self._dense(first, inputs)
        if hints:
            values += self._dense(head.hints, tf.concat(hints, 2))
        for layer in others:
            values = tf.nn.relu(values)
            for one in head.rounds if layer is head.out else ():
                rivals = [
                    tf.reduce_sum(values * weights / count, 1),
                    _max_where(legal[:, :-1], values[:, :-1], 0),
                    (values * weights)[:, -1],
                ]
                summary = self._dense(one.others, _for_each_column(rivals, columns))
                values += tf.nn.relu(self._dense(one.own, values) + summary)
            values = self._dense(layer, values)
        return values

    def _embed(self, tokens: tf.Tensor) -> tf.Tensor:
        if self._dense_vocabulary:
            return self._opcodes(tokens)
        size, parts = self._vocabulary.size, self._vocabulary.parts
        own = tf.where(tokens < size, tokens, opcodes.UNKNOWN)
        if not self._encoder.name_parts:
            return self._opcodes(own)
        known = [0] * opcodes.FIRST_OPCODE + [*map(parts.code, self._vocabulary.names)]
        codes = tf.where(tokens < size, tf.gather(known, own), tokens - size)
        rows = codes[..., None] // parts.strides % parts.sizes + parts.offsets
        return self._opcodes(own) + tf.reduce_sum(self._parts(rows), axis=2)

    def _convolve(
        self, layers: encoder.Convolutions, vectors: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        for i, expand in enumerate(layers.expand):
            own = (_normalize(vectors) if i else vectors) * weights
            wide = tf.pad(own, [[0, 0], [1, 1], [0, 0]])
            window = tf.concat([own, wide[:, :-2], wide[:, 2:]], axis=2)
            vectors += self._dense(layers.contract[i], self._dense(expand, window))
        return vectors

    def _encode(self, arrays: Arrays) -> tuple[tf.Tensor, tf.Tensor]:
        encoder, (decisions, columns, length) = self._encoder, arrays["tokens"].shape

        def rows(name: str) -> tf.Tensor:
            return tf.reshape(arrays[name], [-1, *arrays[name].shape[2:]])

        features, present = rows("features"), rows("tokens") != opcodes.PADDING
        weights = tf.cast(present, tf.float32)[..., None]
        vectors = self._embed(rows("tokens")) + self._positions(tf.range(length))
        vectors += self._dense(encoder.feature_projection, features)
        if encoder.convolutions:
            vectors = self._convolve(encoder.convolutions, vectors, weights)
        for attention, block in zip(self._attention, encoder.blocks, strict=True):
            normed = _normalize(vectors)
            vectors += attention(normed, normed, attention_mask=present[:, None, :])
            hidden = self._dense(block.expand, _normalize(vectors))
            vectors += self._dense(block.contract, hidden)
        pooled = vectors = _normalize(vectors)

        if summary := encoder.summary:
            features = rows("unmasked_features")
            pooled = (
                self._dense(summary.context, vectors)
                + self._dense(summary.opcode, self._embed(rows("unmasked_tokens")))
                + self._dense(summary.features, features)
            )
            pooled = _normalize(self._convolve(summary.convolutions, pooled, weights))
        encodings = self._dense(
            encoder.projection, self._pool(pooled, features, weights)
        )
        encodings *= tf.reduce_max(weights, 1)
        return vectors, tf.reshape(encodings, [decisions, columns, -1])

    def _pool(
        self, vectors: tf.Tensor, features: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        pooling = self._encoder.pooling
        sums, lengths = tf.reduce_sum(vectors * weights, 1), tf.reduce_sum(weights, 1)

        def log_total() -> tf.Tensor:
            exponents = self._dense(pooling.exponent, vectors)
            exponents += 3 * self._dense(pooling.features, features)
            terms = tf.exp(tf.minimum(exponents, 40)) * weights
            return tf.math.log(tf.reduce_sum(terms, 1) + 1e-9) / 3

        pools = {
            "mean": lambda: tf.math.divide_no_nan(sums, lengths),
            "sum": lambda: sums / 16,
            "max": lambda: _max_where(weights > 0, vectors, -1e3),
            "length": lambda: tf.math.log1p(lengths),
            "log_total": log_total,
        }
        pooled = tf.concat([pools[kind]() for kind in pooling.kinds], 1)
        if pooling.hidden:
            return tf.concat([pooled, self._dense(pooling.hidden, pooled)], 1)
        return pooled


def decisions_per_second(variant: str) -> float:
    """Times the steps of reference.gin's model, on a batch of the bundled traces."""
    size, tokens = _VARIANTS[variant]
    request = starting.Request(
        folders.RunFolder(pathlib.Path("unused")),
        split.Traces(["traces"]),
        ["reference.gin"],
        [f"train.batch_size = {size}", "data.ranges = False"],
    )
    ours = parts.of(request, devices.local())
    # Any one batch will do: the work of a padded step does not depend on its content.
    arrays = padded(next(ours.pipeline.batches(seed=1)))
    model = PlainModel(ours.local_model, tokens)
    model.losses({key: values[:1] for key, values in arrays.items()})
    weights = [weight for weight, _ in model.paired_weights()]
    optimizer = keras.optimizers.Adam(global_clipnorm=1.0)

    @tf.function(autograph=False)
    def step(batch: Arrays) -> tf.Tensor:
        with tf.GradientTape() as tape:
            means = model.losses(batch)
            loss = sum(ours.step.terms[n].weight * v for n, v in means.items())
        optimizer.apply(tape.gradient(loss, weights), weights)
        return loss

    step(batch := tf.nest.map_structure(tf.constant, arrays))
    steps, started = 0, time.perf_counter()
    while time.perf_counter() - started < _SECONDS:
        step(batch).numpy()
        steps += 1
    return steps * size / (time.perf_counter() - started)


if __name__ == "__main__":
    commands.start_tensorflow()
    print(decisions_per_second(sys.argv[1]))

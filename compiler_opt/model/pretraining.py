"""The encoder under its heads."""

from collections.abc import Callable, Mapping

import keras
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.data import baselines as baselines_lib
from compiler_opt.data import batch as batch_lib
from compiler_opt.data import normalization
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.model import column_head, encoder, heads, layouts, losses, range_heads
from compiler_opt.model import objective as objective_lib
from compiler_opt.schema import features, opcodes

# What each head that is on predicted, by its name.
Predictions = dict[str, tf.Tensor]
RangeEncoder = Callable[[batch_lib.Batch], tf.Tensor]


class PretrainingModel(keras.Model):
    """Has the encoder, and a layer for each head that is on."""

    def __init__(
        self,
        vocabulary: vocabulary_lib.Vocabulary,
        normalizer: normalization.Normalizer,
        baselines: baselines_lib.Baselines,
        objective: objective_lib.Objective,
    ) -> None:
        super().__init__(name="model", autocast=False)
        self._vocab_size = vocabulary.opcodes.size
        self.objective = objective = objective.without(())  # Its own heads, to build.
        self.encoder = new_encoder(vocabulary, normalizer)
        self._read_by_heads = encoder.read_by_heads(self.encoder)
        size = getattr(self.encoder, "usage_size", 0)
        valid = size > 0 or range_heads.USAGE not in objective.on
        checks.require(
            valid, "Encoder.usage_size", size, "above 0 with range_heads.usage"
        )
        facts = heads.Facts(
            vocabulary=vocabulary,
            normalizer=normalizer,
            baselines=baselines,
            width=self.encoder.width,
            encoding_size=self._read_by_heads,
            whole_size=self.encoder.encoding_size,
        )
        for head in objective.heads.values():
            head.facts = facts
        for name, head in objective.on.items():
            with objective_lib.trying_head(name, type(head)):
                head.layer = head.build()
                if not all(w.path.startswith(f"{name}/") for w in head.layer.weights):
                    raise ValueError(f"its weights' paths do not start with {name}/")
        self.head_layers = [head.layer for head in objective.on.values()]
        self._range_encoder: RangeEncoder | None = None
        self.built = True

    def call(
        self, batch: batch_lib.Batch, *, kind: str = features.DECISIONS
    ) -> Predictions:
        """Returns the predictions of the heads that learn from this kind of example."""
        encoded, predictions = self._encoded(batch), {}
        for name, head in self.objective.on.items():
            if kind in head.learns_from:
                with objective_lib.trying_head(name, type(head)):
                    predictions[name] = head.predict(encoded, batch)
        return predictions

    def measure(
        self, predictions: Predictions, batch: batch_lib.Batch
    ) -> dict[str, losses.Sums]:
        """Returns the sums of each head that has predictions."""
        sums = {}
        for name, predicted in predictions.items():
            head = self.objective.heads[name]
            with objective_lib.trying_head(name, type(head)):
                sums[name] = losses.Sums._make(head.measure(predicted, batch))
        return sums

    def training_sums(
        self, batches: Mapping[str, batch_lib.Batch]
    ) -> dict[str, losses.Sums]:
        """Runs the model on a batch of each kind, and adds up each head's sums."""
        totals: dict[str, losses.Sums] = {}
        for kind, batch in batches.items():
            predictions = self(batch, kind=kind, training=True)
            for name, sums in self.measure(predictions, batch).items():
                if name in totals:
                    sums = losses.Sums._make(map(tf.add, totals[name], sums))
                totals[name] = sums
        return totals

    def range_encoder(self, spec: batch_lib.Batch) -> RangeEncoder:
        """Is the function of that name, traced once for all who need it."""
        if not self._range_encoder:
            self._range_encoder = range_encoder(self.encoder, self._vocab_size, spec)
        return self._range_encoder

    def _encoded(self, batch: batch_lib.Batch) -> heads.Encoded:
        vectors, by_slot = encode(self.encoder, self._vocab_size, batch)
        encodings = by_slot[:, :, : self._read_by_heads]
        # A compiled step prunes whichever of these no head reads.
        context = column_head.Context.of(encodings, batch.current.legal)
        encoded = heads.Encoded(vectors, context)
        if batch.items:
            means, sketch = item_means(by_slot, batch), encoder.sketch_of(self.encoder)
            weighted = means * sketch.function_weights() if sketch else means
            return encoded._replace(item_means=means, function_vectors=weighted)
        if batch.next:
            with_action = context.with_action(encodings, batch.current.action)
            encoded = encoded._replace(context_with_action=with_action)
        if range_heads.USAGE in self.objective.on:
            inputs = _inputs(self.encoder, self._vocab_size, batch.unmasked())
            codes = self.encoder.usage_codes(*inputs, _layout(batch))
            encoded = encoded._replace(usage_codes=codes)
        return encoded


def _layout(batch: batch_lib.Batch) -> layouts.Packed:
    packed = batch.instructions
    return layouts.Packed(packed.owners, packed.positions, tf.size(packed.repeats))


def _inputs(
    layer: keras.layers.Layer, vocab_size: int, batch: batch_lib.Batch
) -> encoder.Inputs:
    """Returns an encoder's inputs. Few encoders can read a spelled token."""
    tokens = batch.instructions.tokens
    if not encoder.spells(layer):
        tokens = tf.where(tokens < vocab_size, tokens, opcodes.UNKNOWN)
    return tokens, batch.instructions.features


def encode(
    layer: keras.layers.Layer,
    vocab_size: int,
    batch: batch_lib.Batch,
    is_masked: bool = True,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each place's vector, [P, width], and each slot's encoding, [B, C, D]."""
    packed = batch.instructions
    options: dict[str, encoder.Inputs] = {}
    if isinstance(layer, encoder.Encoder) and is_masked and not batch.items:
        options["unmasked"] = _inputs(layer, vocab_size, batch.unmasked())
    inputs = _inputs(layer, vocab_size, batch)
    vectors, distinct = layer(*inputs, layout=_layout(batch), **options)
    return vectors, tf.gather(tf.pad(distinct, [[0, 1], [0, 0]]), packed.columns)


def item_means(by_slot: tf.Tensor, batch: batch_lib.Batch) -> tf.Tensor:
    """Returns the mean encoding of each of a batch's items, [I, D]."""
    owners, count = batch.items.owners, batch.items.sizes.shape[0]
    return tf.math.unsorted_segment_mean(by_slot[:, 0], owners, count + 1)[:-1]


def range_encoder(
    layer: keras.layers.Layer, vocab_size: int, spec: batch_lib.Batch
) -> RangeEncoder:
    """Returns a traced function from a batch of unmasked ranges to [B, D] encodings."""
    return tf.function(
        lambda batch: encode(layer, vocab_size, batch, is_masked=False)[1][:, 0],
        [spec],
        autograph=False,
    )


def new_encoder(
    vocabulary: vocabulary_lib.Vocabulary, normalizer: normalization.Normalizer
) -> keras.layers.Layer:
    """Makes the encoder that gin names, and tries it on one column."""
    factory, width = (
        objective_lib.ModelSettings().encoder,
        normalizer.instructions.width,
    )
    with checks.trying("model.encoder", factory, "a class such as @PooledEncoder"):
        layer = factory(
            vocabulary.opcodes.size, width, vocabulary.schema.max_instructions
        )
        if encoder.spells(layer):
            layer.learn_names(vocabulary.opcodes)
        if isinstance(layer, encoder.Encoder):
            layer.learn_features(normalizer.instructions)
        present = tf.ones([1, 1], tf.bool)
        vectors, encodings = layer(
            tf.fill([1], opcodes.UNKNOWN),
            tf.zeros([1, width]),
            layout=layouts.Padded(present),
        )
        tf.ensure_shape(vectors, [1, layer.width])
        tf.ensure_shape(encodings, [1, layer.encoding_size])
    return layer

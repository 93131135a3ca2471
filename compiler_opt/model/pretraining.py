"""The encoder under its five heads."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import gin
import keras
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.data import batch as batch_lib
from compiler_opt.data import normalization
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.model import encoder, heads, layouts, transformer
from compiler_opt.schema import opcodes

COLUMN_HEADS = ("cur_state", "action", "next_state", "next_action")
HEADS = (*COLUMN_HEADS, "mlm")


class Predictions(NamedTuple):
    """A float32 tensor a head, or None if it is off. The sizes are the Batch's."""

    cur_state: tf.Tensor  # [M, W], at the current legal columns.
    action: tf.Tensor  # Logits [B, C]; EXCLUDED where illegal.
    next_state: tf.Tensor  # [M, W], at the next decision's legal columns.
    next_action: tf.Tensor  # Logits [B, C].
    mlm: tf.Tensor  # Logits [S, opcodes]; index 0 is token FIRST_OPCODE.


@gin.configurable("model")
@dataclasses.dataclass(frozen=True)
class ModelSettings:
    encoder: Callable[[int, int, int], keras.layers.Layer] = encoder.configured


class PretrainingModel(keras.Model):
    """Has the weights of all five heads, but runs only those in `heads_on`."""

    def __init__(
        self,
        vocabulary: vocabulary_lib.Vocabulary,
        normalizer: normalization.Normalizer,
        heads_on: Sequence[str] = HEADS,
    ) -> None:
        super().__init__(name="model", autocast=False)
        self._heads_on = tuple(heads_on)
        self._vocab_size = vocabulary.opcodes.size
        self.encoder = _new_encoder(vocabulary, normalizer)

        def column_head(name: str, outputs: int) -> heads.ColumnHead:
            size, with_action = self.encoder.encoding_size, name.startswith("next_")
            with gin.config_scope(name):
                return heads.configured(size, with_action, outputs, name)

        self.cur_state = column_head("cur_state", normalizer.state.width)
        self.action = column_head("action", 1)
        self.next_state = column_head("next_state", normalizer.state.width)
        self.next_action = column_head("next_action", 1)
        # It has no logit for a special token, so it cannot be right about UNKNOWN.
        self.mlm = transformer.dense(
            self.encoder.width, vocabulary.opcodes.size - opcodes.FIRST_OPCODE, "mlm"
        )
        for head in set(HEADS) - set(heads_on):
            getattr(self, head).trainable = False
        self.built = True

    def call(self, batch: batch_lib.Batch) -> Predictions:
        current, on = batch.current, self._heads_on
        vectors, distinct = self._encode(batch)
        encodings = tf.gather(
            tf.pad(distinct, [[0, 1], [0, 0]]), batch.instructions.columns
        )

        # A compiled step prunes whichever of these no head reads.
        context = heads.Context.of(encodings, current.legal)
        now = {"context": context, "targets": current}
        later = {
            "context": context.with_action(encodings, current.action),
            "targets": batch.next,
        }
        selected = tf.gather(vectors, batch.selected.places)
        run = {
            "cur_state": lambda: self.cur_state(**now),
            "action": lambda: _logits(self.action(**now), current),
            "next_state": lambda: self.next_state(**later),
            "next_action": lambda: _logits(self.next_action(**later), batch.next),
            "mlm": lambda: tf.cast(self.mlm(selected), tf.float32),
        }
        return Predictions(*(run[head]() if head in on else None for head in HEADS))

    def _encode(self, batch: batch_lib.Batch) -> tuple[tf.Tensor, tf.Tensor]:
        def inputs(instructions: batch_lib.Instructions) -> encoder.Inputs:
            tokens = instructions.tokens
            if not encoder.spells(self.encoder):
                tokens = tf.where(tokens < self._vocab_size, tokens, opcodes.UNKNOWN)
            return tokens, instructions.features

        masked = batch.instructions
        layout = layouts.Packed(
            masked.owners, masked.positions, tf.size(masked.repeats)
        )
        if isinstance(self.encoder, encoder.Encoder) and self.encoder.summary:
            unmasked = inputs(batch.unmasked().instructions)
            return self.encoder(*inputs(masked), layout=layout, unmasked=unmasked)
        return self.encoder(*inputs(masked), layout=layout)


def _new_encoder(
    vocabulary: vocabulary_lib.Vocabulary, normalizer: normalization.Normalizer
) -> keras.layers.Layer:
    """Makes the encoder that gin names, and tries it on one column."""
    factory, width = ModelSettings().encoder, normalizer.instructions.width
    with checks.trial("model.encoder", factory, "a class such as @PooledEncoder"):
        layer = factory(
            vocabulary.opcodes.size, width, vocabulary.schema.max_instructions
        )
        if encoder.spells(layer):
            layer.learn_names(vocabulary.opcodes)
        present = tf.ones([1, 1], tf.bool)
        vectors, encodings = layer(
            tf.fill([1], opcodes.UNKNOWN),
            tf.zeros([1, width]),
            layout=layouts.Padded(present),
        )
        tf.ensure_shape(vectors, [1, layer.width])
        tf.ensure_shape(encodings, [1, layer.encoding_size])
    return layer


def _logits(scores: tf.Tensor, targets: batch_lib.Targets) -> tf.Tensor:
    """Spreads the [M, 1] scores of legal columns over [B, C]."""
    legal = targets.legal
    spread = tf.math.unsorted_segment_sum(
        scores[:, 0], targets.slots, tf.size(legal) + 1
    )
    return tf.where(legal, tf.reshape(spread[:-1], tf.shape(legal)), layouts.EXCLUDED)

"""The encoder as callers see it: raw features in, with its vocabulary inside."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from compiler_opt.data import normalization
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.formats import export_files
from compiler_opt.model import encoder as encoder_lib
from compiler_opt.model import layouts
from compiler_opt.runtime import tflite
from compiler_opt.schema import features, opcodes

COLUMNS_SIGNATURE = "columns"


class Serving:
    """Traces the two signatures once; they read the encoder's weights as they change.

    Attributes:
        module: What a SavedModel saves.
        signatures: One for a whole decision, and one for any columns.
    """

    def __init__(
        self,
        encoder: encoder_lib.Encoder,
        vocabulary: vocabulary_lib.Vocabulary,
        normalizer: normalization.Normalizer,
    ) -> None:
        self._encoder = encoder
        self._schema = schema = vocabulary.schema
        self._normalize = normalizer.instructions
        # The last entry stands for every number out of range.
        known = vocabulary.opcodes.tokens_by_number(encoder_lib.spells(encoder))
        self._tokens = np.full(max(known, default=0) + 2, opcodes.UNKNOWN, np.int32)
        self._tokens[list(known)] = list(known.values())
        self._tokens[features.PADDING_OPCODE] = opcodes.PADDING

        self.module = tf.Module()
        self.module.weights = [weight.value for weight in encoder.weights]
        self.signatures = {}
        for name, function, shape in (
            (
                tflite.SIGNATURE,
                self._decision,
                [1, schema.columns, schema.max_instructions],
            ),
            (COLUMNS_SIGNATURE, self._columns, [None, None]),
        ):
            specs = {n: tf.TensorSpec(shape, t, n) for n, t in schema.inputs.items()}
            traced = tf.function(function, autograph=False)
            self.signatures[name] = traced.get_concrete_function(**specs)

    def _decision(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        shape = [self._schema.columns, self._schema.max_instructions]
        encodings = self._encode({n: tf.reshape(v, shape) for n, v in inputs.items()})
        return {export_files.OUTPUT: tf.expand_dims(encodings, 0)}

    def _columns(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {export_files.OUTPUT: self._encode(inputs)}

    def _encode(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """Maps [columns, instructions] inputs to [columns, encoding size]."""
        limit = self._schema.max_instructions
        numbers = inputs[features.OPCODE][:, :limit]
        last = tf.constant(self._tokens.size - 1, tf.int64)
        # Compared as int64: a cast would wrap a huge number into the table.
        in_range = tf.where((numbers >= 0) & (numbers < last), numbers, last)
        tokens = tf.gather(self._tokens, tf.cast(in_range, tf.int32))
        normalized = None
        if raw := [tf.cast(inputs[n], tf.float32) for n in self._schema.instruction]:
            # All at once, since a new shape costs LiteRT time for each op.
            flat = tf.reshape(tf.stack(raw)[:, :, :limit], [len(raw), -1])
            normalized = self._normalize.from_list(tf.unstack(flat))
        _, encodings = self._encoder(
            tf.reshape(tokens, [-1]),
            normalized,
            layout=layouts.Padded(tokens > opcodes.PADDING),
        )
        return encodings

"""The encoder as callers see it: raw features in, with its vocabulary inside."""

import pathlib
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from compiler_opt.data import normalization
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.formats import export_files
from compiler_opt.model import encoder as encoder_lib
from compiler_opt.model import label_heads, layouts
from compiler_opt.runtime import tflite
from compiler_opt.schema import features, opcodes

COLUMNS_SIGNATURE = "columns"
INSTRUCTIONS_SIGNATURE = "instructions"
LABELS_SIGNATURE = "labels"
VECTORS = "vectors"


class Serving:
    """Traces the signatures once; they read the encoder's weights as they change.

    Attributes:
        module: What a SavedModel saves.
        signatures: One for a whole decision, one for any columns, one that also gives
            their instructions' vectors, and one for the heads of any labels.
    """

    def __init__(
        self,
        encoder: encoder_lib.Encoder,
        vocabulary: vocabulary_lib.Vocabulary,
        normalizer: normalization.Normalizer,
        heads: Mapping[str, label_heads.LabelHead],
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
            (INSTRUCTIONS_SIGNATURE, self._instructions, [None, None]),
            (COLUMNS_SIGNATURE, self._columns, [None, None]),
        ):
            specs = {n: tf.TensorSpec(shape, t, n) for n, t in schema.inputs.items()}
            traced = tf.function(function, autograph=False)
            self.signatures[name] = traced.get_concrete_function(**specs)
        if heads:
            self._add_labels(heads)

    def _add_labels(self, heads: Mapping[str, label_heads.LabelHead]) -> None:
        def answer(encoding: tf.Tensor, ranges: tf.Tensor) -> dict[str, tf.Tensor]:
            return {name: head.answer(encoding, ranges) for name, head in heads.items()}

        self.module.heads = [w.value for h in heads.values() for w in h.layer.weights]
        specs = (
            tf.TensorSpec([None, self._encoder.encoding_size]),
            tf.TensorSpec([None]),
        )
        traced = tf.function(answer, autograph=False)
        self.signatures[LABELS_SIGNATURE] = traced.get_concrete_function(*specs)

    def convert_labels(self, path: pathlib.Path) -> None:
        """Writes the heads as TFLite. Alone, they convert quicker than the encoder."""
        heads = tf.Module()
        heads.weights = list(self.module.heads)
        converter = tf.lite.TFLiteConverter.from_concrete_functions(
            [self.signatures[LABELS_SIGNATURE]], heads
        )
        path.write_bytes(converter.convert())

    def _decision(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        shape = [self._schema.columns, self._schema.max_instructions]
        _, encodings = self._encode(
            {n: tf.reshape(v, shape) for n, v in inputs.items()}
        )
        return {export_files.OUTPUT: tf.expand_dims(encodings, 0)}

    def _columns(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = self.signatures[INSTRUCTIONS_SIGNATURE](**inputs)
        return {export_files.OUTPUT: outputs[export_files.OUTPUT]}

    def _instructions(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """A vector is zero for padding, and past the instructions that are read."""
        vectors, encodings = self._encode(inputs)
        numbers = inputs[features.OPCODE]
        read = numbers[:, : self._schema.max_instructions] != features.PADDING_OPCODE
        vectors = tf.reshape(vectors, [-1, tf.shape(read)[1], self._encoder.width])
        vectors = tf.where(read[..., None], tf.cast(vectors, tf.float32), 0.0)
        unread = tf.shape(numbers)[1] - tf.shape(read)[1]
        vectors = tf.pad(vectors, [[0, 0], [0, unread], [0, 0]])
        return {export_files.OUTPUT: encodings, VECTORS: vectors}

    def _encode(self, inputs: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes [columns, instructions] inputs, and returns what the encoder does."""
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
        return self._encoder(
            tf.reshape(tokens, [-1]),
            normalized,
            layout=layouts.Padded(tokens > opcodes.PADDING),
        )

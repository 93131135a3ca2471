"""An exported encoder as a Keras layer that can be trained further."""

import pathlib
from collections.abc import Mapping

import keras
import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.export import converting, serving
from compiler_opt.formats import export_files
from compiler_opt.schema import features


class EncoderLayer(keras.layers.Layer):
    """Maps each of `inputs`, [..., instructions], to [..., encoding_size].

    The inputs are raw, with opcode 0 after a column's last instruction.
    """

    def __init__(self, export: export_files.Export, trainable: bool = True) -> None:
        super().__init__(name="encoder", autocast=False)
        self.inputs = tuple(export.inputs)
        self.encoding_size = export.encoding_size
        self._types = tuple(export.inputs.values())
        self._loaded = _load(export.folder)
        with keras.name_scope(self.name):
            # Given a tf.Variable, Keras shares it.
            self._shared = [
                keras.Variable(weight, name=f"weight{i}", trainable=weight.trainable)
                for i, weight in enumerate(self._loaded.weights)
            ]
        self.trainable = trainable
        self.built = True

    def call(self, instructions: Mapping[str, tf.Tensor]) -> tf.Tensor:
        numbers = instructions[features.OPCODE]
        shape = tf.shape(numbers)
        flat = {
            name: tf.reshape(tf.cast(instructions[name], dtype), [-1, shape[-1]])
            for name, dtype in zip(self.inputs, self._types, strict=True)
        }
        outputs = self._loaded.signatures[serving.COLUMNS_SIGNATURE](**flat)
        encodings = tf.reshape(
            outputs[export_files.OUTPUT], tf.concat([shape[:-1], [-1]], 0)
        )
        return tf.ensure_shape(encodings, [*numbers.shape[:-1], self.encoding_size])

    def compute_output_spec(
        self, instructions: Mapping[str, keras.KerasTensor]
    ) -> keras.KerasTensor:
        shape = instructions[features.OPCODE].shape
        return keras.KerasTensor((*shape[:-1], self.encoding_size), "float32")

    def save_model(self, folder: pathlib.Path) -> None:
        """Writes the SavedModel again, with the present weights."""
        tf.saved_model.save(self._loaded, str(folder), dict(self._loaded.signatures))


def _load(folder: pathlib.Path) -> tf.Module:
    if (loaded := converting.load_saved_model(folder)) is None:
        raise errors.UserError(
            f"the SavedModel in {folder} is damaged or missing. Restore it from a "
            "copy, or make it again with export_encoder."
        )
    return loaded

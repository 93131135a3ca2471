"""An exported encoder as a Keras layer that can be trained further."""

import base64
import dataclasses
import io
import json
import pathlib
import zipfile
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from compiler_opt import __version__
from compiler_opt.base import errors, files
from compiler_opt.export import (
    converting,
    exporter,
    llvm_rules,
    parity,
    serving,
)
from compiler_opt.formats import export_files, origin_files, provenance
from compiler_opt.runtime import encoder, tflite
from compiler_opt.schema import features, opcode_arrays

# Of the layer's config, and so of the .keras files that hold it.
# Version 2 added `fills_context`.
FORMAT_VERSION = 2

_PASSED_ON = (export_files.ORIGIN, provenance.FILE_NAME)
_KEPT = (export_files.METADATA, *_PASSED_ON, "saved_model.pb", "variables/*")


@keras.saving.register_keras_serializable("compiler_opt")
class EncoderLayer(keras.layers.Layer):
    """Maps each of `inputs`, [..., instructions], to [..., encoding_size].

    The inputs are raw, with opcode 0 after a column's last instruction. With
    `return_vectors` it returns a pair, whose second is [..., instructions, width].
    """

    def __init__(
        self,
        export: str,
        return_vectors: bool = False,
        format_version: int = FORMAT_VERSION,
        names_weights: bool = True,
        fills_context: bool = False,
        **options: Any,
    ) -> None:
        """Takes `export`, a ZIP of its files in base 64, which a saved model holds.

        With `fills_context`, any features of the context that are absent read as 0.
        """
        # It reaches the weights only if it changes after they are made.
        trainable = options.pop("trainable", True)
        super().__init__(**options, autocast=False)
        own = pathlib.Path(self.name)
        files.check_version(own, format_version, FORMAT_VERSION)
        self._export, self._return_vectors = export, return_vectors
        # A model that was saved as version 1 may have been trained on those zeros.
        self._fills_context = fills_context or format_version == 1
        with files.scratch() as folder:
            self._archive().extractall(folder)
            self._loaded = converting.load_saved_model(folder, f"the layer {own}")
            if self._loaded is None:
                raise _DamagedError(
                    "the encoder's SavedModel is damaged. Save it again."
                )
            described = export_files.described(folder)
            if origin_files.remove_sample(folder):
                self._export = _packed(folder)
        self._described = dataclasses.replace(described, folder=own)
        self.inputs = tuple(described.inputs)
        self.encoding_size = described.encoding_size
        self._signature = serving.COLUMNS_SIGNATURE
        if return_vectors:
            self._signature = serving.INSTRUCTIONS_SIGNATURE
            if self._signature not in self._loaded.signatures:
                raise errors.UserError(
                    "an export of release 0.3 or earlier gives no vectors. Export its "
                    "run again, with export_encoder."
                )
        with keras.name_scope(self.name):
            # Given a tf.Variable, Keras shares it.
            self._shared = [
                keras.Variable(
                    weight,
                    name=_name(weight) if names_weights else f"weight{i}",
                    trainable=weight.trainable,
                )
                for i, weight in enumerate(self._loaded.weights)
            ]
        self.trainable = trainable
        self.built = True

    @classmethod
    def of(cls, export: export_files.Export, **options: Any) -> "EncoderLayer":
        try:
            return cls(_packed(export.folder), **options)
        except _DamagedError:
            raise converting.damaged(export.folder) from None

    @classmethod
    def for_policy(cls, export: export_files.Export, trainable: bool) -> "EncoderLayer":
        """Returns a layer whose weights have numbers, as policies' checkpoints need."""
        return cls.of(export, trainable=trainable, name="encoder", names_weights=False)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "EncoderLayer":
        # Keras's own would bury an error under the whole export, in base 64.
        return cls(**config)

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "trainable": self.trainable,
            "return_vectors": self._return_vectors,
            "format_version": FORMAT_VERSION,
            "fills_context": self._fills_context,
            "export": self._export,
        }

    def __call__(self, instructions: Mapping[str, Any], **options: Any) -> Any:
        """Checks and renumbers arrays from a trace, before they become tensors."""
        numbers = instructions.get(features.OPCODE)
        needs_context = not self._fills_context
        if opcode_arrays.origin_of(numbers):
            instructions = encoder.renumber(
                self._described, instructions, needs_context=needs_context
            )
        else:
            encoder.translator_for(self._described, instructions, None, needs_context)
        return super().__call__(instructions, **options)

    def call(self, instructions: Mapping[str, tf.Tensor]) -> Any:
        numbers = instructions[features.OPCODE]
        shape = tf.shape(numbers)
        absent = dict.fromkeys(features.CONTEXT, tf.zeros_like(numbers))
        given = {**absent, **instructions}
        flat = {
            name: tf.reshape(tf.cast(given[name], dtype), [-1, shape[-1]])
            for name, dtype in self._described.inputs.items()
        }
        outputs = self._loaded.signatures[self._signature](**flat)

        def shaped(values: tf.Tensor, axes: int) -> tf.Tensor:
            width = values.shape[-1]
            values = tf.reshape(values, tf.concat([shape[:axes], [width]], 0))
            return tf.ensure_shape(values, [*numbers.shape[:axes], width])

        encodings = shaped(outputs[export_files.OUTPUT], len(numbers.shape) - 1)
        if self._return_vectors:
            return encodings, shaped(outputs[serving.VECTORS], len(numbers.shape))
        return encodings

    def compute_output_spec(self, instructions: Mapping[str, keras.KerasTensor]) -> Any:
        shape = instructions[features.OPCODE].shape
        encodings = keras.KerasTensor((*shape[:-1], self.encoding_size), "float32")
        if not self._return_vectors:
            return encodings
        outputs = self._loaded.signatures[self._signature].structured_outputs
        width = outputs[serving.VECTORS].shape[-1]
        return encodings, keras.KerasTensor((*shape, width), "float32")

    def write_export(self, folder: pathlib.Path) -> list[str]:
        """Writes an export with the present weights, and returns its faults.

        It leaves out the heads of any labels, which were for the earlier weights.
        """
        signatures = dict(self._loaded.signatures)
        signatures.pop(serving.LABELS_SIGNATURE, None)
        tf.saved_model.save(self._loaded, str(folder), signatures)
        exporter.convert_encoder(folder)
        archive = self._archive()
        archive.extractall(folder, set(_PASSED_ON) & set(archive.namelist()))
        metadata = self._metadata()
        for name in ("labels", "quantized", "onnx_difference_from_keras"):
            metadata.pop(name, None)
        difference = self._difference(folder, metadata)
        faults = llvm_rules.violations(folder)
        if not difference <= parity.TOLERANCE:
            return [*faults, f"LiteRT and Keras differ by {difference:.2g}"]
        changed = {"fine_tuned": True, "difference_from_keras": difference}
        metadata |= changed | {"release": __version__}
        files.write_json(folder / export_files.METADATA, metadata)
        return faults

    def _difference(self, folder: pathlib.Path, metadata: Mapping[str, Any]) -> float:
        """Compares both files with this layer, on one decision of random columns."""
        random = np.random.default_rng(0)
        shape = metadata["columns"], metadata["max_instructions"]
        inputs = {
            name: random.integers(0, 3, shape).astype(dtype)
            for name, dtype in metadata["inputs"].items()
        }
        present = np.arange(shape[1]) <= np.arange(shape[0])[:, None]
        known = list(metadata["opcode_numbers"].values()) or [1]
        inputs[features.OPCODE] = random.choice(known, shape) * present
        expected = keras.tree.flatten(self(inputs))[0].numpy()
        found = (
            tflite.Model(folder / export_files.COLUMNS_MODEL)(inputs),
            tflite.Model(folder / export_files.MODEL)(
                {name: values[None] for name, values in inputs.items()}
            ),
        )
        return float(
            np.max([abs(f[export_files.OUTPUT] - expected).max() for f in found])
        )

    def _archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BytesIO(base64.b64decode(self._export)))

    def _metadata(self) -> dict[str, Any]:
        return json.loads(self._archive().read(export_files.METADATA))


def _packed(folder: pathlib.Path) -> str:
    """Returns the files of an export that a layer keeps, as a ZIP in base 64."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in sorted(p for kept in _KEPT for p in folder.glob(kept)):
            member = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            archive.writestr(member, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return base64.b64encode(buffer.getvalue()).decode()


class _DamagedError(errors.UserError):
    """The SavedModel does not load."""


def _name(weight: tf.Variable) -> str:
    """Keras allows no slash in a name, so encoder/layer0/query/kernel:0 loses them."""
    return weight.name.removeprefix("encoder/").removesuffix(":0").replace("/", "_")

"""Writes the files that every policy has. docs/policy.md describes them."""

import abc
import pathlib
from collections.abc import Mapping, Sequence

import keras
import tensorflow as tf

from compiler_opt import __version__
from compiler_opt.base import errors, files, urls
from compiler_opt.export import converting, layer
from compiler_opt.formats import export_files, origin_files, policy_files
from compiler_opt.schema import opcodes


class PolicyExporter(abc.ABC):
    """Exports one policy, with the weights that it has at each call."""

    def __init__(
        self,
        network: keras.layers.Layer,
        specs: Mapping[str, tf.TensorSpec],
        export: export_files.Export | None,
        encoder: layer.EncoderLayer | None,
        own_metadata: Mapping[str, object],
    ) -> None:
        self._export, self._encoder, self._own = export, encoder, own_metadata
        self._module = tf.Module()
        self._module.weights = [weight.value for weight in network.weights]
        traced = tf.function(self._serve, autograph=False)
        self._signature = traced.get_concrete_function(**specs)

    @abc.abstractmethod
    def _serve(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """Is what the files compute."""

    @abc.abstractmethod
    def _faults(self, folder: pathlib.Path) -> list[str]:
        """Runs the files as a compiler does, on sound inputs and on NaN."""

    def export(
        self,
        destinations: Sequence[urls.Path],
        numbering: opcodes.Numbering,
        details: Mapping[str, object],
    ) -> None:
        """Makes copies of one export, which appear only if it passes every check."""
        with converting.staging(destinations) as folder:
            name = policy_files.SIGNATURE
            tf.saved_model.save(self._module, str(folder), {name: self._signature})
            converting.convert(folder, name, export_files.MODEL)
            converting.write_output_spec(folder, [*self._signature.structured_outputs])
            faults = self._add_encoder(folder / policy_files.ENCODER)
            if faults := faults or self._faults(folder):
                raise errors.UserError(
                    f"{destinations[0]} was not written: {'; '.join(faults)}. Use the "
                    "versions in requirements.txt."
                )
            common = {
                "release": __version__,
                "target": numbering.target or None,
                "llvm_version": numbering.llvm_version or None,
                "encoder": bool(self._export),
                "sha256": policy_files.checksums(folder),
            }
            first = {
                "format_version": policy_files.FORMAT_VERSION,
                "reads_context": False,
            }
            metadata = {**first, **self._own, **details, **common}
            files.write_json(folder / export_files.METADATA, metadata)

    def _add_encoder(self, folder: pathlib.Path) -> list[str]:
        """Returns its faults."""
        if self._export and self._encoder and self._encoder.trainable:
            return self._encoder.write_export(folder)
        if self._export:
            files.copy_folder(self._export.folder, folder)
            origin_files.remove_sample(folder)
        return []

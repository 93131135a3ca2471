"""Writes the encoder's files. docs/exports.md describes them."""

import dataclasses
import functools
import math
import pathlib
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from compiler_opt import __version__
from compiler_opt.base import errors, files, urls
from compiler_opt.data import normalization
from compiler_opt.data import sample as sample_lib
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.export import (
    converting,
    llvm_rules,
    origin,
    parity,
    patching,
    serving,
)
from compiler_opt.formats import export_files, provenance
from compiler_opt.model import encoder as encoder_lib
from compiler_opt.model import label_heads
from compiler_opt.runtime import tflite

_MODELS = (export_files.MODEL, export_files.COLUMNS_MODEL)


def is_whole(folder: pathlib.Path) -> bool:
    try:
        has_labels = bool(export_files.find(folder).labels)
        for name in (*_MODELS, *[export_files.LABELS_MODEL] * has_labels):
            tflite.read(folder / name)
        files.read_json(folder / export_files.OUTPUT_SPEC, "")
    except errors.UserError:
        return False
    return converting.load_saved_model(folder) is not None


class Exporter:
    """Exports one encoder, with the weights that it has at each call."""

    def __init__(
        self,
        encoder: encoder_lib.Encoder,
        vocabulary: vocabulary_lib.Vocabulary,
        normalizer: normalization.Normalizer,
        sample: sample_lib.Sample,
        heads: Mapping[str, label_heads.LabelHead] = {},
        trained_on: provenance.Provenance = provenance.NOTHING,
    ) -> None:
        """Every export is compared with Keras on the decisions of `sample`."""
        self._encoder = encoder
        self._vocabulary = vocabulary
        self._heads, self._trained_on = heads, trained_on
        self._origin = origin.encode(vocabulary)
        self._serving = serving.Serving(encoder, vocabulary, normalizer, heads)
        self._parity = parity.Check(sample, vocabulary, normalizer)
        self._templates: dict[str, patching.Template] = {}

    def export(self, destinations: Sequence[urls.Path], epoch: int, step: int) -> None:
        """Makes copies of one export, which appear only if it passes every check."""
        with converting.staging(destinations) as folder:
            self.write(folder, destinations[0], epoch, step)

    def write(
        self,
        folder: pathlib.Path,
        destination: urls.Path,
        epoch: int,
        step: int,
        quantize: bool = False,
        onnx: bool = False,
    ) -> None:
        """Writes into a folder from `converting.making`, and checks the files."""
        tf.saved_model.save(self._serving.module, str(folder), self._serving.signatures)
        if self._heads:
            self._serving.convert_labels(folder / export_files.LABELS_MODEL)
        difference = self._patched(folder)
        if not difference <= parity.TOLERANCE:
            self._convert(folder)
            difference = self._check(folder, destination)
        (folder / export_files.ORIGIN).write_bytes(self._origin)
        provenance.write(folder, self._trained_on)
        details: dict[str, object] = {
            "epoch": epoch,
            "step": step,
            "difference_from_keras": difference,
        }
        if sketch := encoder_lib.sketch_of(self._encoder):
            details["function_weights"] = sketch.function_weights().numpy().tolist()
        if (directions := encoder_lib.sketch_directions(self._encoder)).size:
            details["sketch_directions"] = directions.astype(float).round(6).tolist()
        if onnx:
            details |= self._add_onnx(folder, destination)
        if quantize:
            details |= self._quantize(folder, destination)
        files.write_json(folder / export_files.METADATA, self._metadata | details)

    def _convert(self, folder: pathlib.Path) -> None:
        convert_encoder(folder)
        weights = self._encoder.get_weights()
        self._templates = {
            name: patching.Template((folder / name).read_bytes(), weights)
            for name in _MODELS
        }

    def _patched(self, folder: pathlib.Path) -> float:
        """Writes the encoder's last conversion with the present weights, if it can.

        Returns how far the files are from Keras, which is infinite if it cannot.
        """
        weights = self._encoder.get_weights()
        for name in _MODELS:
            template = self._templates.get(name)
            if not (content := template and template.with_weights(weights)):
                return math.inf
            (folder / name).write_bytes(content)
        converting.write_output_spec(folder, [export_files.OUTPUT])
        return self._difference(folder)

    def _difference(self, folder: pathlib.Path) -> float:
        whole, columns = (tflite.Model(folder / name) for name in _MODELS)
        difference = self._parity.largest_difference(self._encoder, columns, whole)
        if self._heads:
            labels = tflite.Model(folder / export_files.LABELS_MODEL)
            of_labels = self._parity.of_labels(self._encoder, self._heads, labels)
            difference = float(np.max([difference, of_labels]))
        return difference

    def _add_onnx(
        self, folder: pathlib.Path, destination: urls.Path
    ) -> dict[str, object]:
        from compiler_opt.export import onnx_files  # Its packages are an extra.

        path = folder / export_files.ONNX_MODEL
        onnx_files.write(self._serving.signatures[serving.COLUMNS_SIGNATURE], path)
        difference = self._parity.largest_difference(
            self._encoder, onnx_files.runner(path)
        )
        if not difference <= parity.TOLERANCE:
            raise errors.UserError(
                f"{destination} was not written: onnxruntime and Keras differ by "
                f"{difference:.2g}. Use the versions in requirements-dev.txt."
            )
        return {"onnx_difference_from_keras": difference}

    def _quantize(
        self, folder: pathlib.Path, destination: urls.Path
    ) -> dict[str, object]:
        """Replaces the TFLite files, which have passed as floats, and says the cost."""

        def sizes() -> dict[str, int]:
            return {name: (folder / name).stat().st_size for name in _MODELS}

        before = sizes()
        convert_encoder(folder, quantize=True)
        largest = self._parity.largest_value(self._encoder)
        return {
            # Rounding is expected, but not an error as large as the values themselves.
            "difference_from_keras": self._check(folder, destination, largest / 2),
            "quantized": {
                "float_bytes": before,
                "bytes": sizes(),
                "largest_value": largest,
            },
        }

    def _check(
        self,
        folder: pathlib.Path,
        destination: urls.Path,
        tolerance: float = parity.TOLERANCE,
    ) -> float:
        """Returns how far the files are from Keras."""
        faults, difference = llvm_rules.violations(folder), self._difference(folder)
        if not difference <= tolerance:
            faults.append(f"LiteRT and Keras differ by {difference:.2g}")
        if faults:
            raise errors.UserError(
                f"{destination} was not written: {'; '.join(faults)}. The "
                "checkpoints are intact. If training diverged, lower "
                "train.learning_rate; else use the versions in requirements.txt."
            )
        return difference

    @functools.cached_property
    def _metadata(self) -> dict[str, object]:
        schema, opcodes = self._vocabulary.schema, self._vocabulary.opcodes
        numbering, known = opcodes.numbering, opcodes.tokens_by_number()
        readable = opcodes.tokens_by_number(encoder_lib.spells(self._encoder))
        return {
            "format_version": export_files.FORMAT_VERSION,
            "release": __version__,
            "target": numbering.target or None,
            "llvm_version": numbering.llvm_version or None,
            "columns": schema.columns,
            "max_instructions": schema.max_instructions,
            "encoding_size": self._encoder.encoding_size,
            "inputs": schema.inputs,
            "opcode_names": opcodes.names,
            "opcode_numbers": {numbering.name(n): n for n in known},
            "spelled_opcode_numbers": {
                numbering.name(n): n for n in readable if n not in known
            },
            "labels": [dataclasses.asdict(head.label) for head in self._heads.values()],
        }


def convert_encoder(folder: pathlib.Path, quantize: bool = False) -> None:
    """Adds the TFLite files, and the list of outputs, to an encoder's SavedModel."""
    converting.convert(folder, tflite.SIGNATURE, export_files.MODEL, quantize)
    converting.convert(
        folder, serving.COLUMNS_SIGNATURE, export_files.COLUMNS_MODEL, quantize
    )
    converting.write_output_spec(folder, [export_files.OUTPUT])

"""Writes the files that every policy has. docs/policy.md describes them."""

import json
import pathlib
from collections.abc import Mapping, Sequence

import tensorflow as tf

from compiler_opt import __version__
from compiler_opt.base import errors, files, urls
from compiler_opt.export import converting, exporter, layer
from compiler_opt.formats import export_files, policy_files
from compiler_opt.schema import opcodes


def save(
    module: tf.Module,
    signature: tf.types.experimental.ConcreteFunction,
    outputs: Sequence[str],
    folder: pathlib.Path,
) -> None:
    """Writes a network as a SavedModel, and for LiteRT."""
    tf.saved_model.save(module, str(folder), {policy_files.SIGNATURE: signature})
    converting.convert(folder, policy_files.SIGNATURE, export_files.MODEL)
    converting.write_output_spec(folder, outputs)


def add_encoder(
    export: export_files.Export | None,
    encoder: layer.EncoderLayer | None,
    policy_folder: pathlib.Path,
) -> None:
    folder = policy_folder / policy_files.ENCODER
    if export and encoder and encoder.trainable:
        encoder.save_model(folder)
        exporter.convert_encoder(folder)
        metadata = json.loads(files.read_text(export.folder / export_files.METADATA))
        metadata |= {"fine_tuned": True, "difference_from_keras": None}
        files.write_json(folder / export_files.METADATA, metadata)
    elif export:
        files.copy_folder(export.folder, folder)


def refuse(destination: urls.Path, faults: Sequence[str]) -> None:
    if faults:
        raise errors.UserError(
            f"{destination} was not written: {'; '.join(faults)}. Use the versions in "
            "requirements.txt."
        )


def write_metadata(
    folder: pathlib.Path, numbering: opcodes.Numbering, details: Mapping[str, object]
) -> None:
    metadata = {
        "release": __version__,
        "target": numbering.target or None,
        "llvm_version": numbering.llvm_version or None,
        "encoder": (folder / policy_files.ENCODER).exists(),
        "sha256": policy_files.checksums(folder),
    }
    files.write_json(folder / export_files.METADATA, {**details, **metadata})

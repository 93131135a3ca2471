"""From a SavedModel to the files that LiteRT and LLVM load."""

import contextlib
import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.lite.tools import flatbuffer_utils

from compiler_opt.base import errors, files, native_logs, urls
from compiler_opt.export import graph_rules
from compiler_opt.formats import export_files
from compiler_opt.runtime import tflite

_GRAPH = "saved_model.pb"
_LLVM_TYPES = {"float32": "float", "int64": "int64_t"}


@contextlib.contextmanager
def staging(destinations: Sequence[urls.Path]) -> Iterator[pathlib.Path]:
    """Is `making`, and then copies the folder to each destination."""
    with making(destinations[0]) as folder:
        yield folder
        for destination in destinations:
            files.copy_folder(folder, destination)


@contextlib.contextmanager
def making(destination: urls.Path) -> Iterator[pathlib.Path]:
    """Yields a name for a temporary folder, in which to make an export.

    What runs meanwhile runs on the CPU. A GPU may round a product's operands to
    TF32, which is too coarse for a reference that LiteRT is compared with.
    """
    # TensorFlow reads a SavedModel's path as a glob, so a "[" would defeat it.
    with files.scratch() as scratch, native_logs.silenced(), tf.device("/CPU:0"):
        try:
            yield scratch / "export"
        except (OSError, tf.errors.OpError) as error:
            cause = str(error).partition("\n")[0][-200:]
            raise errors.UserError(
                f"cannot make {destination} in {scratch}: {cause}. Check the "
                "free space there, or set TMPDIR."
            ) from error


def load_saved_model(folder: pathlib.Path, name: object = None) -> Any:
    """Loads a SavedModel that only computes. `name` is for the message if it does more.

    It returns None if the graph cannot be parsed, or the weights cannot be read.
    """
    # TensorFlow reads a SavedModel's path as a glob, so a "[" would defeat it.
    with files.scratch() as scratch, native_logs.silenced():
        try:
            graph = graph_rules.checked((folder / _GRAPH).read_bytes())
            (scratch / _GRAPH).write_bytes(graph)
            (scratch / "variables").symlink_to(folder.absolute() / "variables")
            return tf.saved_model.load(str(scratch))
        except graph_rules.NotAnEncoderError as error:
            raise errors.UserError(
                f"{name or folder} is not loaded, because its graph has {error}, which "
                "could do more than compute. Use a file that compiler-opt wrote."
            ) from None
        except OSError as error:
            if error.errno in files.NO_ROOM:
                raise
            return None
        except Exception:  # Protobuf, TensorFlow and Python each have theirs.
            return None


def saved_model_of(folder: pathlib.Path) -> Any:
    if (loaded := load_saved_model(folder)) is None:
        raise damaged(folder)
    return loaded


def damaged(folder: pathlib.Path) -> errors.UserError:
    return errors.UserError(
        f"the SavedModel in {folder} is damaged or missing. Restore it from a copy, or "
        "make it again with export_encoder."
    )


def convert(
    folder: pathlib.Path, signature: str, file_name: str, quantize: bool = False
) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(
        str(folder), signature_keys=[signature]
    )
    converter.optimizations = [tf.lite.Optimize.DEFAULT] * quantize
    # A scale for each channel would need a runtime newer than TensorFlow Lite 2.16.
    converter._experimental_disable_per_channel_quantization_for_dense_layers = True
    converter.exclude_conversion_metadata = True  # It takes a copy of the file to add.
    converted = converter.convert()
    if signature != tflite.SIGNATURE:
        # Each file has one signature, so all can have the name that callers try first.
        model = flatbuffer_utils.convert_bytearray_to_object(converted)
        model.signatureDefs[0].signatureKey = tflite.SIGNATURE
        converted = flatbuffer_utils.convert_object_to_bytearray(model)
    (folder / file_name).write_bytes(converted)


def write_output_spec(folder: pathlib.Path, outputs: Sequence[str]) -> None:
    """Lists these outputs of model.tflite, in this order, as LLVM reads them."""
    interpreter = tflite.start((folder / export_files.MODEL).read_bytes())
    tensors = interpreter.get_signature_runner().get_output_details()
    entries = []
    for output in outputs:
        name, _, port = tensors[output]["name"].rpartition(":")
        spec = {"name": name, "port": int(port)}
        spec["type"] = _LLVM_TYPES[tensors[output]["dtype"].__name__]
        spec["shape"] = tensors[output]["shape"].tolist()
        entries.append({"logging_name": output, "tensor_spec": spec})
    files.write_json(folder / export_files.OUTPUT_SPEC, entries)

"""The public Python API: an exported encoder, for your own policy.

The rest of the package is private. docs/api.md has an example.
"""

import os
import typing
from collections.abc import Iterator

from compiler_opt.base import native_logs
from compiler_opt.base.errors import UserError
from compiler_opt.formats import export_files
from compiler_opt.runtime.encoder import ExportedEncoder as Encoder
from compiler_opt.schema.function import Function

if typing.TYPE_CHECKING:
    import keras

__all__ = [
    "Encoder",
    "Function",
    "UserError",
    "load_encoder",
    "load_layer",
    "read_trace",
]


def load_encoder(path: str | os.PathLike[str]) -> Encoder:
    """Opens an export, or a run's best one, without TensorFlow."""
    return Encoder(export_files.named(os.fspath(path)))


def load_layer(
    path: str | os.PathLike[str], trainable: bool = True
) -> "keras.layers.Layer":
    """Opens the same as a Keras layer, which takes what `Encoder.encode` takes."""
    from compiler_opt.export import layer

    export = export_files.named(os.fspath(path))
    return layer.EncoderLayer(export, trainable)


def read_trace(path: str | os.PathLike[str]) -> Iterator[Function]:
    """Yields the functions in a file, a folder or a glob. It imports TensorFlow."""
    with native_logs.silenced():
        import tensorflow as tf

        tf.config.list_physical_devices()
        tf.constant(0)  # The first operation has messages of its own.
    from compiler_opt.trace import finding, reading

    paths = finding.find([os.fspath(path)])
    for _, function in reading.Reader(paths, skip_bad_records=False, quiet=True):
        yield function

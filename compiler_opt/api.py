"""The public Python API: an exported encoder, for your own question.

The rest of the package is private. docs/api.md has examples.
"""

import logging
import os
import shlex
import types
import typing
from collections.abc import Iterator, Sequence

import wrapt

from compiler_opt.base import files
from compiler_opt.base.errors import UserError
from compiler_opt.formats import export_files
from compiler_opt.runtime.encoder import ExportedEncoder as Encoder
from compiler_opt.schema import labels
from compiler_opt.schema.function import Function
from compiler_opt.trace import finding, reading

if typing.TYPE_CHECKING:
    import keras
    import pyarrow

__all__ = [
    "Encoder",
    "Function",
    "UserError",
    "embed",
    "export",
    "load_encoder",
    "load_layer",
    "read_trace",
]

_log = logging.getLogger(__name__)
_Path = str | os.PathLike[str]
_SECONDS_A_MODULE = 600


class _SavedLayer:
    """Stands in for the layer's class, whose module would import TensorFlow."""

    @staticmethod
    def from_config(config: dict[str, object]) -> "keras.layers.Layer":
        from compiler_opt.export import layer

        return layer.EncoderLayer.from_config(config)


@wrapt.when_imported("keras")
def _register_layer(module: types.ModuleType) -> None:
    """Keras loads a saved model only if the classes of its layers are registered."""
    registered = module.saving.get_custom_objects()
    registered.setdefault("compiler_opt>EncoderLayer", _SavedLayer)


def load_encoder(path: _Path) -> Encoder:
    """Opens an export, or a run's best one, without TensorFlow."""
    return Encoder(export_files.named(os.fspath(path)))


def load_layer(
    path: _Path,
    trainable: bool = True,
    name: str = "encoder",
    return_vectors: bool = False,
) -> "keras.layers.Layer":
    """Opens the same as a Keras layer, which takes what `Encoder.encode` takes."""
    from compiler_opt.export import layer

    found = export_files.named(os.fspath(path))
    return layer.EncoderLayer.of(
        found, trainable=trainable, name=name, return_vectors=return_vectors
    )


def export(layer: "keras.layers.Layer", folder: _Path) -> None:
    """Writes a layer from `load_layer` as an export, with its present weights."""
    from compiler_opt.export import converting
    from compiler_opt.export import layer as layer_lib

    if not isinstance(layer, layer_lib.EncoderLayer):
        raise UserError(
            f"api.export was given a {type(layer).__name__}. Give it the layer that "
            "load_layer returned, such as model.get_layer('encoder')."
        )
    path = files.local_path(os.fspath(folder)).resolve()
    export_files.check_replaceable(path)
    with converting.making(path) as made:
        if faults := layer.write_export(made):
            raise UserError(
                f"{path} was not written: {'; '.join(faults)}. If training diverged, "
                "lower the learning rate."
            )
        export_files.replace(made, path)


def read_trace(path: _Path, ranges: bool = False) -> Iterator[Function]:
    """Yields each function's decisions or live ranges, from a file, folder or glob."""
    paths = finding.find([os.fspath(path)])
    yield from reading.of_kind(paths, ranges, skip_bad_records=False, quiet=True)


def embed(
    data_path: _Path,
    encoder: _Path | None = None,
    level: str = labels.RANGE,
    cflags: str | Sequence[str] = (),
    clang_path: str | None = None,
    columns: Sequence[str] = (),
) -> "pyarrow.Table":
    """Returns the table that the command writes, and logs what it leaves out.

    A path with "tfrecord" in its name is a trace.
    """
    import pyarrow

    from compiler_opt.clang import compiler as compiler_lib
    from compiler_opt.corpus import loading
    from compiler_opt.embed import compiling, rows

    if level not in labels.LEVELS:
        raise UserError(f"level is {level!r}; set it to one of {labels.LEVELS}.")
    source = os.fspath(data_path)
    if choice := None if encoder is None else os.fspath(encoder):
        export_files.named(choice)

    def table(functions: Iterator[Function]) -> pyarrow.Table:
        schema, parts = rows.embed(functions, choice, level, source, columns)
        return pyarrow.concat_tables([schema.empty_table(), *parts])

    if ".tfrecord" in os.path.basename(source):
        return table(read_trace(source, ranges=True))
    try:
        words = shlex.split(cflags) if isinstance(cflags, str) else list(cflags)
    except ValueError as error:
        raise UserError(f"cflags cannot be split: {error}. Give a list.") from error
    corpus = loading.load(files.local_path(source))
    compiler = compiler_lib.find(clang_path, words, _SECONDS_A_MODULE)
    with compiling.live_ranges(corpus, compiler) as (found, summary):
        rows_made = table(found)
    if (remarks := summary.remarks()) or summary.failures:
        _log.warning("%s: %s. %s", source, summary.modules(), " ".join(remarks))
    return rows_made

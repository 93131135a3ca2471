"""Gives a new run the encoder that it starts from."""

import hashlib
import pathlib
from collections.abc import Sequence

import keras

from compiler_opt.base import errors
from compiler_opt.data import (
    normalization,
    sample,
    selection,
    statistics,
    vocabulary_builder,
)
from compiler_opt.data import settings as data_settings
from compiler_opt.export import exporter
from compiler_opt.formats import export_files, policy_files
from compiler_opt.model import pretraining
from compiler_opt.trace import index


def provide(
    choice: str, entries: Sequence[index.Entry], seed: int, scratch: pathlib.Path
) -> export_files.Export | None:
    """Takes --encoder. An untrained one is exported into `scratch`."""
    if choice == policy_files.NO_ENCODER:
        return None
    if choice != policy_files.UNTRAINED_ENCODER:
        export = export_files.named(choice)
        if export.is_quantized:
            raise errors.UserError(
                f"{export.folder} is quantised, so a policy would be given other "
                "encodings than it learned from. Export it without --quantize."
            )
        if entries and export.columns != entries[0].contents.columns:
            raise errors.UserError(
                f"{export.folder} is for decisions of {export.columns} columns, and "
                f"{entries[0].place} has {entries[0].contents.columns}. Use the traces "
                "of one target for both."
            )
        return export
    schema = selection.choose_schema(entries, data_settings.DataSettings())
    vocabulary = vocabulary_builder.VocabularyBuilder().build(
        statistics.Statistics(entries, schema)
    )
    normalizer = normalization.Normalizer(vocabulary)
    keras.utils.set_random_seed(seed % 2**32)
    encoder = pretraining.new_encoder(vocabulary, normalizer)
    kept = sample.take(entries, vocabulary)
    exporter.Exporter(encoder, vocabulary, normalizer, kept).export([scratch], 0, 0)
    return export_files.find(scratch)


def identify(choice: str, export: export_files.Export | None) -> str:
    if not export or choice == policy_files.UNTRAINED_ENCODER:
        return choice
    content = (export.folder / export_files.COLUMNS_MODEL).read_bytes()
    return hashlib.sha256(content).hexdigest()[:32]

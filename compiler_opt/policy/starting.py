"""What a new policy run starts from: an encoder, and perhaps a policy's weights."""

import pathlib
from collections.abc import Callable, Sequence

import keras
import numpy as np

from compiler_opt.base import errors, hashing
from compiler_opt.data import (
    normalization,
    sample,
    selection,
    statistics,
    vocabulary_builder,
)
from compiler_opt.data import settings as data_settings
from compiler_opt.export import converting, exporter
from compiler_opt.formats import export_files, policy_files
from compiler_opt.model import pretraining
from compiler_opt.policy import settings as settings_lib
from compiler_opt.trace import index


def encoder(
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
    layer = pretraining.new_encoder(vocabulary, normalizer)
    kept = sample.take(entries, vocabulary)
    exporter.Exporter(layer, vocabulary, normalizer, kept).export([scratch], 0, 0)
    return export_files.find(scratch)


def identify_encoder(choice: str, export: export_files.Export | None) -> str:
    if not export or choice == policy_files.UNTRAINED_ENCODER:
        return choice
    return hashing.of_file(export.folder / export_files.COLUMNS_MODEL)[:32]


def check_warm_start(
    source: policy_files.SavedPolicy,
    settings: settings_lib.Settings,
    encoder: export_files.Export | None,
    new_network: Callable[[int], keras.layers.Layer],
) -> None:
    """Fails unless a network with these settings and this encoder can take over."""
    if source.acts_on != settings.policy.acts_on:
        raise errors.UserError(
            f"{source.folder} acts on {source.acts_on}, and policy.acts_on is "
            f"{settings.policy.acts_on!r}. Leave that out, or name another policy."
        )
    theirs, ours = (
        one.encoding_size if one else 0 for one in (source.encoder, encoder)
    )
    if theirs != ours:
        raise errors.UserError(
            f"{source.folder} reads encodings of {theirs} values, and --encoder gives "
            f"{ours}. Leave out --encoder, or give one that was warm-started from that "
            "policy's."
        )
    new = new_network(ours)
    if [w.shape for w in weights(source)] != [tuple(w.shape) for w in new.weights]:
        other = "ranges.members" if settings.ranges else "policy.layers"
        raise errors.UserError(
            f"{source.folder} has a network of another size. Set policy.width and "
            f"{other} as they were for it."
        )


def weights(source: policy_files.SavedPolicy) -> list[np.ndarray]:
    loaded = converting.load_saved_model(source.folder)
    try:
        return [weight.numpy() for weight in loaded.weights]
    except (AttributeError, TypeError) as error:  # It is None, or another program's.
        raise errors.UserError(
            f"{source.folder} has no SavedModel that train_policy wrote, or it is "
            "damaged. Give --warm_start a run of train_policy, or pretrained."
        ) from error

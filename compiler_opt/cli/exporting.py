"""Joins an exporter to a compiler's opcode table, and to a run's checkpoints."""

import dataclasses
import logging
import pathlib

import keras

from compiler_opt.base import errors
from compiler_opt.clang import opcode_table
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.export import exporter as exporter_lib
from compiler_opt.export import origin
from compiler_opt.formats import export_files
from compiler_opt.model import encoder as encoder_lib
from compiler_opt.pretraining import run as run_lib
from compiler_opt.pretraining import warm_start
from compiler_opt.runs import config, folders
from compiler_opt.schema import opcodes
from compiler_opt.training import checkpoints

_log = logging.getLogger(__name__)
_NAMES_SHOWN = 10


def encoder_in(folder: folders.RunFolder, checkpoint: str) -> origin.Rebuilt:
    """Takes a run or an export. It replaces gin's settings."""
    if export := _export_in(folder):
        return origin.rebuild(
            export, lambda text: run_lib.parse_config([], [], config.Inherited(text))
        )
    run = run_lib.load(folder)
    model = run.new_model()
    moment = checkpoints.restore(checkpoints.find(folder, checkpoint), model)
    return origin.Rebuilt(
        encoder=model.encoder,
        vocabulary=run.vocabulary,
        normalizer=run.normalizer,
        sample=run.sample,
        heads=model.objective.labelled,
        step=moment.step,
        epoch=moment.epoch,
        trained_on=run.trained_on,
    )


def donor(folder: folders.RunFolder) -> warm_start.Donor:
    """Takes a run or an export. It replaces gin's settings."""
    if not _export_in(folder):
        return warm_start.Donor.load(folder)
    found = encoder_in(folder, "best")
    return warm_start.Donor.of_encoder(
        folder.root, found.encoder, found.vocabulary, found.normalizer, found.trained_on
    )


def _export_in(folder: folders.RunFolder) -> export_files.Export | None:
    root = folder.root
    if isinstance(root, pathlib.Path) and (root / export_files.COLUMNS_MODEL).is_file():
        return None if folder.holds_run() else export_files.find(root)
    return None


def with_all_opcodes(
    vocabulary: vocabulary_lib.Vocabulary, encoder: keras.layers.Layer
) -> vocabulary_lib.Vocabulary:
    """Adds the names that the traces lack, if the encoder can spell them."""
    own = vocabulary.opcodes.numbering
    if not (encoder_lib.spells(encoder) and own.has_names):
        return vocabulary
    if table := opcode_table.installed(own):
        return dataclasses.replace(
            vocabulary, opcodes=vocabulary.opcodes.renumbered(table)
        )
    _log.info(
        "No clang on PATH lists the opcodes of %s, so exports read those that are not "
        "in the traces as unknown. export_encoder --clang_path adds them.",
        own,
    )
    return vocabulary


def mend_best(
    run: folders.RunFolder, model: keras.layers.Layer, exporter: exporter_lib.Exporter
) -> None:
    """`exporter` is that of the model's encoder."""
    best = run.best_export
    if isinstance(best, pathlib.Path) and not exporter_lib.is_whole(best):
        _log.warning("%s is damaged or missing, so it is exported again.", best)
        moment = checkpoints.restore(checkpoints.find(run, "best"), model)
        exporter.export([best], moment.epoch, moment.step)


def renumbered(
    vocabulary: vocabulary_lib.Vocabulary, numbering: opcodes.Numbering, run: object
) -> vocabulary_lib.Vocabulary:
    """Moves to another compiler's numbers, and reports the opcodes that it lacks."""
    ours, theirs = vocabulary.opcodes, vocabulary.opcodes.renumbered(numbering)
    found = set(theirs.tokens_by_number().values())
    if not found:
        raise errors.UserError(
            f"no opcode of {run} can be matched by name with {numbering}. "
            "Train on traces that have opcode names, as generate_default_trace's do, "
            "or leave out --clang_path to keep the run's own numbers."
        )
    lost = [name for name in ours.names if ours.token(name) not in found]
    # Some architectures share their opcodes, as i686 and x86_64 do.
    if ours.numbering.is_for_another_target(numbering) and len(lost) > len(found):
        raise errors.UserError(
            f"{run} is for {ours.numbering.target}, and only {len(found)} of its "
            f"{len(ours.names)} opcodes exist for {numbering.target}. Train an encoder "
            "on traces of that target, or leave out --target."
        )
    if lost:
        _log.warning(
            "%d of the run's %d opcodes have no namesake in %s, such as %s.",
            len(lost),
            len(ours.names),
            numbering,
            ", ".join(lost[:_NAMES_SHOWN]),
        )
    return dataclasses.replace(vocabulary, opcodes=theirs)

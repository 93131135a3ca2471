"""Chooses the opcode numbers that an export reads."""

import dataclasses
import logging

import keras

from compiler_opt.base import errors
from compiler_opt.clang import opcode_table
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.model import encoder as encoder_lib
from compiler_opt.schema import opcodes

_log = logging.getLogger(__name__)
_NAMES_SHOWN = 10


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

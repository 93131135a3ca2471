"""Exports a run's encoder, for its own LLVM or for another."""

import dataclasses
import logging
import pathlib

from absl import flags

from compiler_opt.base import errors, files, run_folder
from compiler_opt.cli import shared
from compiler_opt.llvm import opcode_table, toolchain
from compiler_opt.runtime import export_files
from compiler_opt.schema import opcodes

_log = logging.getLogger(__name__)
_NAMES_SHOWN = 10


def define_flags(values: flags.FlagValues) -> None:
    shared.define_folder(values, "root_dir", "The run's folder.")
    shared.define_checkpoint(values, "export")
    shared.define_folder(
        values, "output_dir", "A new or empty folder, or an export to replace."
    )
    flags.DEFINE_string(
        "clang_path",
        None,
        "The compiler whose opcode numbers the encoder will be given. The default is "
        "that of the training traces.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "target",
        None,
        "With --clang_path, the target triple. The default is the run's.",
        flag_values=values,
    )
    flags.DEFINE_boolean(
        "quantize",
        False,
        "Store the TFLite files' larger weights in 8 bits, and say what it costs.",
        flag_values=values,
    )


def run(values: flags.FlagValues) -> None:
    if values.target and not values.clang_path:
        raise flags.Error("--target needs --clang_path, to look up its opcodes.")
    folder = shared.trained_run(values.root_dir)
    output = files.local_path(values.output_dir)
    clang = toolchain.inspect(values.clang_path) if values.clang_path else None
    shared.start_tensorflow()
    from compiler_opt.data import sample as sample_lib
    from compiler_opt.export import exporter
    from compiler_opt.training import checkpoints
    from compiler_opt.training import run as run_lib

    exporter.check_destination(output, folder)
    trained = run_lib.load(folder)
    model = trained.new_model()
    moment = checkpoints.restore(checkpoints.find(folder, values.checkpoint), model)
    vocabulary, sample = trained.vocabulary, trained.sample
    if clang:
        own = vocabulary.opcodes.numbering
        theirs = opcode_table.read(clang, values.target or own.target or clang.target)
        renumbered = _renumber(vocabulary.opcodes, theirs, folder)
        vocabulary = dataclasses.replace(vocabulary, opcodes=renumbered)
        sample = sample_lib.renumbered(sample, own, theirs)
    writer = exporter.Exporter(model.encoder, vocabulary, trained.normalizer, sample)
    writer.export([output], moment.epoch, moment.step, values.quantize)
    print(
        f"Wrote the encoder of step {moment.step} to {output}, for the opcode numbers "
        f"of {vocabulary.opcodes.numbering}."
    )
    if values.quantize:
        _say_cost(output)


def _say_cost(output: pathlib.Path) -> None:
    path = output / export_files.METADATA
    with files.reading_json(path, export_files.FORMAT_VERSION) as stored:
        cost = stored["quantized"]
        for name, size in cost["bytes"].items():
            print(f"{name}: {size:,} bytes, from {cost['float_bytes'][name]:,}.")
        print(
            f"It costs an error of up to {stored['difference_from_keras']:.2g}, "
            f"in encodings whose values reach {cost['largest_value']:.2g}."
        )


def _renumber(
    vocabulary: opcodes.OpcodeVocabulary,
    numbering: opcodes.Numbering,
    folder: run_folder.RunFolder,
) -> opcodes.OpcodeVocabulary:
    renumbered = vocabulary.renumbered(numbering)
    found = set(renumbered.tokens_by_number().values())
    if not found:
        raise errors.UserError(
            f"no opcode of {folder.root} can be matched by name with {numbering}. "
            "Train on traces that have opcode names, as generate_default_trace's do, "
            "or leave out --clang_path to keep the run's own numbers."
        )
    if lost := [n for n in vocabulary.names if vocabulary.token(n) not in found]:
        _log.warning(
            "%d of the run's %d opcodes have no namesake in %s, such as %s.",
            *(len(lost), len(vocabulary.names), numbering),
            ", ".join(lost[:_NAMES_SHOWN]),
        )
    return renumbered

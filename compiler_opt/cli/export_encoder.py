"""Exports a run's encoder, for its own LLVM or for another."""

import pathlib

from absl import flags

from compiler_opt.base import files
from compiler_opt.cli import outputs, shared
from compiler_opt.llvm import opcode_table, toolchain
from compiler_opt.runtime import export_files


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
    folder = shared.trained_run(values.root_dir, lambda: values.target or "")
    output = outputs.folder("output_dir", values.output_dir)
    clang = toolchain.inspect(values.clang_path) if values.clang_path else None
    shared.start_tensorflow()
    from compiler_opt.cli import exporting
    from compiler_opt.data import sample as sample_lib
    from compiler_opt.export import exporter
    from compiler_opt.pretraining import run as run_lib
    from compiler_opt.training import checkpoints

    exporter.check_destination(output)
    trained = run_lib.load(folder)
    model = trained.new_model()
    moment = checkpoints.restore(checkpoints.find(folder, values.checkpoint), model)
    vocabulary, sample = trained.vocabulary, trained.sample
    if clang:
        own = vocabulary.opcodes.numbering
        theirs = opcode_table.read(clang, values.target or own.target or clang.target)
        vocabulary = exporting.renumbered(vocabulary, theirs, folder.root)
        sample = sample_lib.renumbered(sample, own, theirs)
    else:
        vocabulary = exporting.with_all_opcodes(vocabulary, model.encoder)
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

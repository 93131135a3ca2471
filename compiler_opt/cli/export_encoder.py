"""Exports a run's encoder, for its own LLVM or for another."""

import importlib.util
import pathlib

from compiler_opt.base import errors, files, urls
from compiler_opt.clang import opcode_table, toolchain
from compiler_opt.cli import options, outputs, shared
from compiler_opt.formats import export_files

_FOR_ONNX = ("onnx", "onnxruntime", "tf2onnx")


def define_flags(flags: options.Options) -> None:
    flags.text("root_dir", "The run's folder, or an export.", needs="a folder")
    shared.define_checkpoint(flags, "export")
    flags.text(
        "output_dir",
        "A new or empty folder, or an export to replace.",
        needs="a folder",
    )
    outputs.define_overwrite(flags)
    flags.text(
        "clang_path",
        "The compiler whose opcode numbers the encoder will be given. The default is "
        "that of the training traces.",
    )
    flags.text(
        "target", "With --clang_path, the target triple. The default is the run's."
    )
    flags.switch(
        "quantize",
        "Store the TFLite files' larger weights in 8 bits, and say what it costs.",
    )
    flags.switch(
        "onnx", "Also write columns.onnx, for PyTorch and JAX. It needs the onnx extra."
    )


def run(values: options.Values) -> None:
    if values.target and not values.clang_path:
        raise options.UsageError("--target needs --clang_path, to look up its opcodes.")
    if values.onnx and not all(map(importlib.util.find_spec, _FOR_ONNX)):
        raise errors.UserError(
            f"--onnx needs the packages {', '.join(_FOR_ONNX)}. Install them, in a "
            "clone with: pip install '.[onnx]'"
        )
    folder = shared.trained_run(values.root_dir, lambda: values.target or "")
    output = _check_output(values)
    clang = toolchain.inspect(values.clang_path) if values.clang_path else None
    shared.start_tensorflow()
    from compiler_opt.data import sample as sample_lib
    from compiler_opt.export import converting, exporter, numbering
    from compiler_opt.pretraining import loading

    found = loading.encoder_in(folder, values.checkpoint)
    vocabulary, sample = found.vocabulary, found.sample
    if clang:
        own = vocabulary.opcodes.numbering
        theirs = opcode_table.read(clang, values.target or own.target or clang.target)
        vocabulary = numbering.renumbered(vocabulary, theirs, folder.root)
        sample = sample_lib.renumbered(sample, own, theirs)
    else:
        vocabulary = numbering.with_all_opcodes(vocabulary, found.encoder)
    writer = exporter.Exporter(
        found.encoder,
        vocabulary,
        found.normalizer,
        sample,
        found.heads,
        found.trained_on,
    )
    with converting.making(output) as made:
        writer.write(
            made, output, found.epoch, found.step, values.quantize, values.onnx
        )
        export_files.replace(made, output)
    print(
        f"Wrote the encoder of step {found.step} to {output}, for the opcode numbers "
        f"of {vocabulary.opcodes.numbering}."
    )
    if values.quantize:
        _say_cost(output)


def _check_output(values: options.Values) -> pathlib.Path:
    def read(folder: pathlib.Path) -> None:
        if export_files.find(folder).folder != folder:
            raise errors.UserError(f"{folder} is a run.")

    inputs = [pathlib.Path(values.root_dir, export_files.COLUMNS_MODEL)]
    named = outputs.Output(
        values, "output_dir", "a part of an export", read, lambda: inputs
    )
    folder = named.folder()
    named.check_parts(folder, export_files.PARTS)
    others = sorted({p.name for p in urls.children(folder)} - {*export_files.PARTS})
    if others and not values.overwrite:
        raise errors.UserError(
            f"{folder} holds {others[0]}, which is not an export's. Give --output_dir "
            "a new folder, or add --overwrite to export beside it."
        )
    return folder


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

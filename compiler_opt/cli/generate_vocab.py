"""Writes the quantiles and the opcode vocabulary of traces."""

import os
import pathlib

from compiler_opt.base import errors, files, urls
from compiler_opt.cli import options, outputs, shared


def define_flags(flags: options.Options) -> None:
    shared.define_traces(flags, "input", "The traces to count, with none held out")
    flags.text("output_dir", "The folder to write to.", needs="a folder")
    outputs.define_overwrite(flags)
    flags.integer(
        "num_buckets",
        "How many quantiles each feature gets. The default is 1000.",
        low=2,
    )
    shared.define_gin(flags)


def run(values: options.Values) -> None:
    import gin

    from compiler_opt.data import selection, settings, statistics, vocabulary_builder
    from compiler_opt.data import vocabulary as vocabulary_lib
    from compiler_opt.trace import finding, index

    def inputs() -> list[object]:
        given = urls.children(files.any_path(builder.directory or os.devnull))
        return [*finding.find(values.input), *values.gin_files, *given]

    def read(folder: pathlib.Path) -> None:
        # Quantiles beside our own may be ml-compiler-opt's.
        own = vocabulary_lib.file_names(vocabulary_lib.load(folder))
        if any((folder / n).exists() for n in names if n not in own):
            raise errors.UserError(f"{folder} holds other quantiles too.")

    output = outputs.Output(
        values, "output_dir", "a part of a vocabulary of ours", read, inputs
    )
    folder = output.folder()
    buckets = values.num_buckets
    bindings = [f"vocabulary.num_buckets = {buckets}"] if buckets else []
    if values["gin_files"].present or values.gin_bindings:
        shared.start_tensorflow()  # Those may name any setting of a model.
        shared.parse_gin(values, bindings)
    else:
        gin.clear_config()
        gin.parse_config(bindings)
    builder, data = vocabulary_builder.VocabularyBuilder(), settings.DataSettings()
    entries = index.build(values.input, values.skip_bad_records)
    counted = statistics.Statistics(entries, selection.choose_schema(entries, data))
    selection.check_numbering(entries, counted.numbering)
    vocabulary = builder.build(counted)
    names = vocabulary_lib.file_names(vocabulary)
    output.check_parts(folder, names)
    vocabulary_lib.save(vocabulary, folder)
    print(
        f"Wrote the quantiles of {len(vocabulary.quantiles)} features, and "
        f"{len(vocabulary.opcodes.names)} opcodes, to {folder}."
    )

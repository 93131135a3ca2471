"""Writes the quantiles and the opcode vocabulary of traces."""

from absl import flags

from compiler_opt.base import errors, files
from compiler_opt.cli import shared
from compiler_opt.runs import folders


def define_flags(values: flags.FlagValues) -> None:
    shared.define_traces(values, "input", "The traces to count, with none held out")
    shared.define_folder(values, "output_dir", "The folder to write to.")
    flags.DEFINE_integer(
        "num_buckets",
        None,
        "Quantiles a feature. The default is vocabulary.num_buckets, 1000.",
        lower_bound=2,
        flag_values=values,
    )
    shared.define_gin(values)


def run(values: flags.FlagValues) -> None:
    folder = files.local_path(values.output_dir)
    files.check_writable(folder)
    owner = folders.RunFolder(folder.resolve().parent)
    if owner.vocabulary == folder.resolve() and owner.description.exists():
        raise errors.UserError(
            f"{folder} belongs to a run, whose checkpoints depend on it. Choose "
            "another --output_dir."
        )
    shared.start_tensorflow()
    from compiler_opt.data import selection, settings, statistics, vocabulary_builder
    from compiler_opt.data import vocabulary as vocabulary_lib
    from compiler_opt.trace import index

    buckets = values.num_buckets
    shared.parse_gin(values, [f"vocabulary.num_buckets = {buckets}"] if buckets else [])
    builder, data = vocabulary_builder.VocabularyBuilder(), settings.DataSettings()
    entries = index.build(values.input, values.skip_bad_records)
    counted = statistics.Statistics(entries, selection.choose_schema(entries, data))
    selection.announce_numbering(entries, counted.numbering)
    vocabulary = builder.build(counted)
    vocabulary_lib.save(vocabulary, folder)
    print(
        f"Wrote the quantiles of {len(vocabulary.quantiles)} features, and "
        f"{len(vocabulary.opcodes.names)} opcodes, to {folder}."
    )

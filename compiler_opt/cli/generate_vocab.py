"""Writes the quantiles and the opcode vocabulary of traces."""

from absl import flags

from compiler_opt.base import errors
from compiler_opt.cli import outputs, shared


def define_flags(values: flags.FlagValues) -> None:
    shared.define_traces(values, "input", "The traces to count, with none held out")
    shared.define_folder(values, "output_dir", "The folder to write to.")
    flags.DEFINE_integer(
        "num_buckets",
        None,
        "How many quantiles each feature gets. The default is 1000.",
        lower_bound=2,
        flag_values=values,
    )
    shared.define_gin(values)


def run(values: flags.FlagValues) -> None:
    folder = outputs.folder("output_dir", values.output_dir)
    shared.start_tensorflow()
    from compiler_opt.data import selection, settings, statistics, vocabulary_builder
    from compiler_opt.data import vocabulary as vocabulary_lib
    from compiler_opt.trace import index

    description = folder / vocabulary_lib.DESCRIPTION
    if not outputs.may_replace(description, outputs.VOCABULARY):
        raise errors.UserError(
            f"{description} would be replaced, and is not a vocabulary of ours. Choose "
            "another --output_dir."
        )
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

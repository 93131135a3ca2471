"""Writes a table with the encoding of each live range, or of each function."""

import functools
import pathlib
from collections.abc import Callable, Iterable, Iterator

from compiler_opt.base import files
from compiler_opt.cli import cluster_flags, corpus_flags, options, outputs, shared
from compiler_opt.formats import export_files, pretrained
from compiler_opt.schema import function, labels
from compiler_opt.trace import finding, reading

_FOR_CODE = (
    "cflags",
    "clang_path",
    "delete_flags",
    "key_filter",
    "module_filter",
    "project",
    "sampling_rate",
    "scheduler",
    "shard",
)


def define_flags(flags: options.Options) -> None:
    flags.text(
        "encoder",
        "An export, or the folder of a run of train_semisupervised. The default is "
        f"{pretrained.GENERAL_WORD}, or for AArch64 {pretrained.AARCH64_WORD}.",
    )
    flags.check("encoder", lambda text: text != "", "give a folder")
    flags.text("output", "The table to write.", needs="a .parquet or .csv file")
    outputs.define_overwrite(flags)
    flags.choice("level", "What gets a row.", labels.LEVELS)
    flags.texts(
        "columns",
        "Only these columns beside the keys, separated by commas. Without encoding, a "
        "table is small enough to label in a spreadsheet.",
    )
    corpus_flags.define(flags, required=False)
    cluster_flags.define(flags, "compile")
    corpus_flags.define_naming(flags)
    shared.define_traces(
        flags, "trace", "Traces with --ranges, in place of --data_path", required=False
    )


def run(values: options.Values) -> None:
    if bool(values.data_path) == bool(values.trace):
        raise options.UsageError("give either --data_path or --trace.")
    if values.trace and (given := [n for n in _FOR_CODE if values[n].present]):
        raise options.UsageError(f"--{given[0]} is for --data_path, not for --trace.")
    if values.encoder:
        export_files.named(values.encoder)
    if values.trace:
        paths = finding.find(values.trace)
        output = _output(values, lambda: paths)
        functions = reading.of_kind(paths, True, values.skip_bad_records, quiet=False)
        with files.claimed(output):
            _write(values, functions, output, source=", ".join(values.trace))
        return
    from compiler_opt.embed import compiling

    key_filter = corpus_flags.pattern(values, "key_filter")
    (corpus,) = corpus_flags.load_corpora(
        values, [values.data_path], values.project, may_be_empty=True
    )
    output = _output(values, lambda: corpus_flags.inputs(values, [corpus]))
    pool = cluster_flags.pool(values)
    compiler = corpus_flags.find_compiler(values)
    with compiling.live_ranges(
        corpus, compiler, pool, key_filter, bool(values.shard), output
    ) as (functions, summary):
        _write(values, functions, output, source=values.data_path)
    print(f"{summary.modules()}.", *summary.remarks(), sep="\n")


def _columns(values: options.Values) -> list[str]:
    return [name.strip() for given in values.columns for name in given.split(",")]


def _output(
    values: options.Values, inputs: Callable[[], Iterable[object]]
) -> pathlib.Path:
    from compiler_opt.formats import tables

    path = files.local_path(values.output)
    if path.suffix.lower() not in tables.SUFFIXES and not files.is_stream(path):
        raise options.UsageError(
            f"--output={values.output} names no format. End it with .parquet or .csv."
        )
    predicted = export_files.named(values.encoder).labels if values.encoder else ()
    tables.schema(values.level, predicted, _columns(values))
    kind = "a table with just the columns that this command writes"
    check = functools.partial(tables.check, labels=predicted, only=_columns(values))
    return outputs.Output(values, "output", kind, check, inputs).file()


def _write(
    values: options.Values,
    functions: Iterator[function.Function],
    output: pathlib.Path,
    source: str,
) -> None:
    from compiler_opt.embed import rows
    from compiler_opt.formats import tables

    schema, parts = rows.embed(
        functions, values.encoder, values.level, source, _columns(values)
    )
    total = placed = 0
    as_parquet = values.output.lower().endswith(".parquet")
    with tables.writing(output, schema, as_parquet) as write:
        for part in parts:
            write(part)
            total += len(part)
            if "line" in schema.names:
                placed += len(part) - part["line"].null_count
    what = "live range(s)" if values.level == labels.RANGE else "function(s)"
    print(f"Wrote {total:,} {what} to {output}.")
    if total and not placed and "line" in schema.names:
        print("For each range's file, line and variable, compile with --cflags=-g.")

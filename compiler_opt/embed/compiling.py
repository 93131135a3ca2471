"""Compiles code for its live ranges alone, and keeps no trace."""

import contextlib
import re
from collections.abc import Iterator

from compiler_opt.base import files
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import module
from compiler_opt.collect import collection, recording
from compiler_opt.schema import function
from compiler_opt.trace import reading


@contextlib.contextmanager
def live_ranges(
    corpus: module.Corpus,
    compiler: compiler_lib.Compiler,
    num_workers: int,
    key_filter: re.Pattern[str] | None = None,
    is_shard: bool = False,
) -> Iterator[tuple[Iterator[function.Function], collection.Summary]]:
    """Yields an iterator of records, and a summary that is whole when that ends."""
    recorder = recording.Recorder(
        compiler, corpus.project, compress=False, key_filter=key_filter, kinds="ranges"
    )
    summary = collection.Summary(recorder.kinds)

    def functions() -> Iterator[function.Function]:
        for part in parts:
            for _, one in reading.Reader([part], skip_bad_records=False, quiet=True):
                yield one
            part.unlink()
        summary.check_has_records("the table", is_shard)

    with (
        files.lasting_scratch() as folder,
        collection.in_parts(
            corpus.modules, recorder, folder, num_workers, summary
        ) as parts,
    ):
        yield functions(), summary

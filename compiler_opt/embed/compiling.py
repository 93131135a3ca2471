"""Compiles code for its live ranges alone, and keeps no trace."""

import contextlib
import pathlib
import re
from collections.abc import Iterator

from compiler_opt.base import workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import module, parts
from compiler_opt.collect import collection, recording
from compiler_opt.schema import function
from compiler_opt.trace import reading


@contextlib.contextmanager
def live_ranges(
    corpus: module.Corpus,
    compiler: compiler_lib.Compiler,
    pool: workers.Pool = workers.EVERY_CORE,
    key_filter: re.Pattern[str] | None = None,
    is_shard: bool = False,
    output: pathlib.Path | None = None,
) -> Iterator[tuple[Iterator[function.Function], collection.Summary]]:
    """Yields an iterator of records, and a summary that is whole when that ends.

    What is compiled stays beside the `output` if the context is left by an error.
    """
    recorder = recording.Recorder(
        compiler, corpus.project, compress=False, key_filter=key_filter, kinds="ranges"
    )
    summary = collection.Summary(recorder.kinds)

    def functions() -> Iterator[function.Function]:
        for part in found:
            for _, one in reading.Reader([part], skip_bad_records=False, quiet=True):
                yield one
        summary.check_has_records("the table", is_shard)

    with (
        parts.folder_for(output) as folder,
        collection.in_parts(corpus.modules, recorder, folder, pool, summary) as found,
    ):
        yield functions(), summary

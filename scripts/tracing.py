"""Collects one trace of the corpus."""

import pathlib

from absl import flags

from compiler_opt.base import errors, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.collect import collection, recording
from compiler_opt.corpus import loading

SECONDS_A_MODULE = 1800

_TRIALS = flags.DEFINE_integer("trials", 8, "The most trials of each function.", 0)


def collect(
    compiler: compiler_lib.Compiler,
    sources: pathlib.Path,
    project: str,
    trace: pathlib.Path,
) -> int:
    """Returns how many decisions it has."""
    summary = collection.collect(
        loading.load(sources).modules,
        recording.Recorder(compiler, project, trials=_TRIALS.value),
        trace,
        workers.default_count(),
    )
    if summary.failures:
        trace.unlink()
        raise errors.UserError(
            f"{project} did not compile whole, as shown above. The corpus is made for "
            "clang 22 on x86-64 Linux, with the C and C++ headers; for AArch64, "
            "those of libstdc++-12-dev-arm64-cross."
        )
    print(
        f"{trace}: {summary.totals['decisions']:,} decisions of "
        f"{summary.totals['functions']:,} functions; {summary.modules()}.",
        *summary.remarks(),
        flush=True,
    )
    return summary.totals["decisions"]

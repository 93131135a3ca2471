"""Collects one trace of the corpus."""

import dataclasses
import pathlib
import re

from absl import flags

from compiler_opt.base import errors, files, hashing
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.collect import collection, marks, recording
from compiler_opt.corpus import loading
from scripts import projects

SECONDS_A_MODULE = 1800

_TRIALS = flags.DEFINE_integer("trials", 8, "The most trials of each function.", 0)
# Any C++ project has copies of the library's templates, which would be in every split.
_NOT_OF_THE_LIBRARY = re.compile(r"(?!_ZZ?N?K?(S[tabsiod]|9__gnu_cxx))")


def collect(
    compiler: compiler_lib.Compiler,
    sources: pathlib.Path,
    project: str,
    trace: pathlib.Path,
    build: projects.Build = projects.Build([]),  # noqa: B008
    executed: marks.Executed | None = None,
) -> None:
    """Does nothing if the trace was made in the same way."""
    recorder = recording.Recorder(
        dataclasses.replace(compiler, cflags=build.flags),
        project,
        key_filter=None if build.kinds == "decisions" else _NOT_OF_THE_LIBRARY,
        trials=_TRIALS.value * build.has_trials,
        kinds=build.kinds,
        executed=executed or {},
    )
    modules = loading.load(sources).modules
    commands = [one.arguments() for one in modules]
    stamp = hashing.name((recorder.identity(), build, commands))
    stamp_path = sources / f".collected-{hashing.name(str(trace.absolute()))}"
    if trace.exists() and stamp_path.exists() and files.read_text(stamp_path) == stamp:
        return
    summary = collection.collect(modules, recorder, trace)
    if summary.failures:
        trace.unlink()
        raise errors.UserError(
            f"{project} did not compile whole, as shown above. The corpus is made for "
            "clang 22 on x86-64 Linux, with the C and C++ headers; for AArch64, "
            "those of libstdc++-12-dev-arm64-cross."
        )
    files.write_text(stamp_path, stamp)
    said = f"{trace}: {summary.amount()}; {summary.modules()}."
    print(said, *summary.remarks(), flush=True)

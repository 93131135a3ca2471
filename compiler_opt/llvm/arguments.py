"""Edits compiler command lines, so that they write nothing of their own."""

import os
import pathlib
import re
import shlex
import stat
from collections.abc import Iterator, Sequence

from compiler_opt.llvm import module

# Programs that a build puts before its compiler.
LAUNCHERS = ("ccache", "sccache", "distcc", "icecc", "buildcache")

# Flags of the driver and of -cc1 that name an output in the next argument. What
# is merely switched on, such as -gsplit-dwarf, lands beside our own object file.
_OUTPUT_FOLLOWS = re.compile(
    r"""-o | --output | -M[FJQT] | -dumpdir | --?serialize-diagnostics
    | -gen-cdb-fragment-path | -dependency-(file|dot) | -module-dependency-dir
    | -header-include-file | -diagnostic-log-file | -serialize-diagnostic-file
    | -opt-record-file | -stack-usage-file | -coverage-notes-file
    | -split-dwarf-(file|output)""",
    re.VERBOSE,
)
# Those that hold the output's name, or write to the working directory.
_OUTPUT = re.compile(
    r"""-MM?D | -M[GPV] | -M[FJQT].+ | --write-(user-)?dependencies | --output=.*
    | --?save-(temps|stats)(=.*)? | -ftime-trace(=.*)? | -fproc-stat-report=.*
    | -foptimization-record-file=.* | -fthin-link-bitcode=.* | -fmodule-output(=.*)?
    | -fmodules-cache-path=.* | -fcrash-diagnostics.* | -gen-reproducer.*
    | -stats-file=.* | -coverage-notes-file=.* | -Wa,(-a[a-z]*=|--MD).*""",
    re.VERBOSE | re.DOTALL,
)
_PASS_ON = ("-Xclang", "-Xpreprocessor")
_MAX_RESPONSE_DEPTH = 20


def expand_response_files(
    arguments: Sequence[str], directory: pathlib.Path, depth: int = 0
) -> Iterator[str]:
    """Puts the contents of each @file in its place."""
    for argument in arguments:
        if not argument.startswith("@"):
            yield argument
            continue
        path = directory / argument[1:]
        if depth == _MAX_RESPONSE_DEPTH:
            raise module.ModuleError(f"the response file {path} includes itself.")
        try:
            # Reading a pipe could wait for ever, or take what the compiler needs.
            if not stat.S_ISREG(path.stat().st_mode):
                raise ValueError("it is not a regular file")
            data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
            inner = shlex.split(os.fsdecode(data))
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise module.ModuleError(
                f"cannot read the response file {path}: {cause}. Build the project "
                "first, and keep its response files (ninja -d keeprsp)."
            ) from error
        yield from expand_response_files(inner, directory, depth + 1)


def without_outputs(arguments: Sequence[str], preprocessor: bool = False) -> list[str]:
    """Drops each flag that would write outside the folder of the object file."""
    kept: list[str] = []
    is_value = False
    remaining = iter(arguments)
    for argument in remaining:
        wrapped = argument in _PASS_ON
        flag = next(remaining, "") if wrapped else argument
        # Given straight to the preprocessor, -MD names its file.
        direct = preprocessor or argument == "-Xpreprocessor"
        if is_value:
            is_value = False
        elif _OUTPUT_FOLLOWS.fullmatch(flag) or (direct and flag in ("-MD", "-MMD")):
            is_value = True
        elif flag.startswith("-Wp,"):
            rest = without_outputs(flag.split(",")[1:], preprocessor=True)
            kept += [",".join(["-Wp", *rest])] if rest else []
        elif not _OUTPUT.fullmatch(flag.removeprefix("-Xclang=")):
            kept += [argument, flag] if wrapped else [argument]
    return kept


def is_cc1(arguments: Sequence[str]) -> bool:
    """Tells a command of the compiler proper from one of its driver."""
    return list(arguments[:1]) == ["-cc1"]


def uses_lto(arguments: Sequence[str]) -> bool:
    return any(re.fullmatch("-flto(=.*)?", argument) for argument in arguments)

"""Makes or checks the profile that both of the builds are guided by."""

import os
import pathlib
import re
import shutil

from compiler_opt.base import errors, files, processes
from compiler_opt.clang import bundle, toolchain
from compiler_opt.measure import workspace

_GENERATE = "-fprofile-generate"
# Or threads would lose each other's counts.
_ATOMIC = "-fprofile-update=atomic"
_MAGIC = b"\xfflprofi\x81"
_SECONDS = 600


def make(
    space: workspace.Workspace, heuristic: bundle.Bundle, path: pathlib.Path
) -> None:
    """Builds the program with counters, runs the workload once, and writes `path`."""
    merger = space.clang.tool("llvm-profdata")
    _check_runtime(space)
    built = space.build("instrumented", heuristic, [_GENERATE, _ATOMIC], [_GENERATE])
    (raw := space.folder / "raw-profiles").mkdir()
    space.run(built, {"LLVM_PROFILE_FILE": str(raw / "%m.profraw")})
    if not any(file.stat().st_size for file in raw.iterdir()):
        raise errors.UserError(
            "--run wrote no profile. It must run a program that --build made with "
            "$CFLAGS or $CXXFLAGS, such as ./program, and that program must end by "
            "exit() or by returning from main. Or give a --profile of your own."
        )
    with files.replacing(path) as merged:
        command = [merger, "merge", str(raw), "-o", str(merged)]
        result = space.children.run(command, _SECONDS, {})
        if result.status:
            raise errors.UserError(
                f"{merger} cannot read the profile that --run wrote. Check that "
                f"--build compiles with $CC and $CXX. It said:{result.excerpt()}"
            )


def check(path: pathlib.Path, clang: toolchain.Clang) -> None:
    """Fails unless `path` is a profile for -fprofile-use."""
    remedy = (
        "Build with -fprofile-generate, run the program, and give --profile the output "
        "of llvm-profdata merge."
    )
    if not path.is_file():
        raise errors.UserError(f"there is no file {path}. {remedy}")
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise errors.UserError(f"{path} is not an indexed LLVM profile. {remedy}")
    command = [clang.tool("llvm-profdata"), "show", str(path.absolute())]
    if (result := processes.run(command, _SECONDS)).status:
        raise errors.UserError(
            f"{path} is damaged, or of a newer LLVM. {remedy} llvm-profdata said:"
            f"{result.excerpt()}"
        )


def files_named(space: workspace.Workspace, path: pathlib.Path) -> set[str]:
    """Returns the names that a profile has for the files of its static functions."""
    listing, shower = space.folder / "functions", space.clang.tool("llvm-profdata")
    command = [shower, "show", "--all-functions", str(path.absolute()), f"-o={listing}"]
    if (result := space.children.run(command, _SECONDS, {})).status:
        raise errors.UserError(
            f"{path} is damaged. Restore it from a copy, or make it again. "
            f"llvm-profdata said:{result.excerpt()}"
        )
    return set(
        map(os.fsdecode, re.findall(rb"(?m)^  (\S.*);.*:$", listing.read_bytes()))
    )


def copy_into(space: workspace.Workspace, path: pathlib.Path) -> pathlib.Path:
    """Returns a copy whose path needs no quotes, which `$CC $CFLAGS` would not undo."""
    return pathlib.Path(shutil.copyfile(path, space.folder / "profile.profdata"))


def _check_runtime(space: workspace.Workspace) -> None:
    clang, source = space.clang, space.folder / "empty.c"
    source.write_text("int main(void) { return 0; }\n")
    command = [clang.path, _GENERATE, str(source), "-o", str(source.with_suffix(""))]
    if (result := space.children.run(command, _SECONDS, {})).status:
        major = clang.version[0]
        raise errors.UserError(
            f"{clang.path} cannot link with {_GENERATE}, which takes its run-time "
            f"library. On Debian: sudo apt-get install libclang-rt-{major}-dev; with "
            f"conda-forge, install compiler-rt={major}. It said:{result.excerpt()}"
        )

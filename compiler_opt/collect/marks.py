"""Finds which live ranges a real run executes, in a build without a profile.

The plugin gives each block a line in a section of its own: 0, which running the block
turns to 1, then the function's key, then the numbers of the ranges that it defines.
The marks are added after allocation, so the ranges are those of a plain build.
"""

import collections
import pathlib
from collections.abc import Mapping, Sequence

import xxhash

from compiler_opt.base import errors, files, processes, workers
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import messages, module
from compiler_opt.clang import plugin as plugin_lib

# The numbers of the ranges that ran, by the key of each function that did.
Executed = Mapping[str, Sequence[int]]

_WRITER = """
#include <stdio.h>
extern char __start_compiler_opt_marks[], __stop_compiler_opt_marks[];
__attribute__((destructor)) static void writeMarks(void) {
  char *start = __start_compiler_opt_marks;
  FILE *file = fopen("marks", "w");
  fwrite(start, 1, __stop_compiler_opt_marks - start, file);
  fclose(file);
}
"""


def key(function: messages.Record) -> str:
    name = xxhash.xxh3_64_intdigest(function.name)
    return f"{name}:{function.fields['fingerprint']}"


def executed(
    modules: Sequence[module.Module],
    compiler: compiler_lib.Compiler,
    arguments: Sequence[str],
) -> Executed:
    """Links the modules into an x86-64 program, and runs it with `arguments`."""

    def build(item: tuple[int, module.Module], children: processes.Processes) -> str:
        (own := folder / str(item[0])).mkdir()
        variables = {plugin_lib.MARKS_VARIABLE: "1"}
        try:
            done = compiler.compile(
                item[1], own, children, log="ranges", variables=variables
            )
        except module.ModuleError as error:
            raise errors.UserError(f"{item[1].name}: {error}") from error
        return str(done.object_file)

    def run(*command: str) -> None:
        with processes.Processes() as children:
            result = children.run(command, compiler.timeout, {}, folder)
        if result.status:
            raise errors.UserError(f"{command[0]} failed:{result.excerpt()}")

    with files.scratch() as folder:
        numbered = list(enumerate(modules))
        with workers.EVERY_CORE.in_order(build, numbered) as results:
            objects = list(results)
        (folder / "writer.c").write_text(_WRITER)
        run(compiler.clang.path, "--driver-mode=g++", *objects, "-xc", "writer.c")
        run(str(folder / "a.out"), *arguments)
        return _read(folder / "marks")


def _read(path: pathlib.Path) -> Executed:
    found: dict[str, set[int]] = collections.defaultdict(set)
    for ran, function, *numbers in map(str.split, files.read_text(path).splitlines()):
        if ran == "1":
            found[function].update(map(int, numbers))
    return {function: sorted(found[function]) for function in sorted(found)}

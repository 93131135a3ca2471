"""Runs the suite's programs, and notes which of their live ranges they execute.

    python -m benchmarks.suite.executed

It leaves corpus/executed/<program>.json, from which scripts.build_corpus labels the
live ranges that it collects. A program whose file is there is not run again.
"""

import functools

from benchmarks.suite import programs
from compiler_opt.base import files
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import module
from compiler_opt.collect import marks
from scripts import launching, projects, tracing


def main(_: list[str]) -> None:
    compiler = compiler_lib.find(None, [], tracing.SECONDS_A_MODULE)
    labelled = {p.name for p in projects.load() if p.has(projects.LABELLED)}
    for program in programs.load():
        path = projects.executed(programs.ROOT, program.name)
        if program.name not in labelled or path.exists():
            continue
        modules = [
            module.Module(
                name,
                program.sources,
                functools.partial(module.Translated, [*words, name]),
            )
            for name, words in program.compilations.items()
        ]
        found = marks.executed(modules, compiler, [str(program.inputs["profile"])])
        files.write_json(path, found)
        print(f"{path}: {len(found):,} functions ran.", flush=True)


if __name__ == "__main__":
    launching.run(main)

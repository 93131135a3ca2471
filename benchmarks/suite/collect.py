"""Adds the suite's programs to the corpus, each with a profile of its workload.

    python -m benchmarks.suite.collect

For each level, it leaves a compilation database that uses the profile, in
corpus/sources/<program>/profiled/, and a trace in corpus/profiled/<split>/.
"""

import pathlib

from absl import flags

from benchmarks.suite import programs
from compiler_opt.base import files
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import policies
from compiler_opt.corpus import compile_commands
from compiler_opt.measure import profiles, workspace
from scripts import launching, projects, tracing

_LEVELS = flags.DEFINE_list("levels", [*projects.LEVELS], "The optimisation levels.")
_TRACES = flags.DEFINE_boolean("traces", True, "Whether to collect traces too.")


def configure(
    program: programs.Program, compiler: compiler_lib.Compiler, level: str
) -> pathlib.Path:
    """Returns the folder of its database. The driver is left out of that."""
    assert compiler.plugin
    folder = projects.profiled(program.sources, program.split, level)
    profile = folder / "profile.profdata"
    if not profile.exists():
        with workspace.opened(program.commands("profile"), compiler.clang) as space:
            heuristic = policies.HEURISTIC.install(compiler.clang, compiler.plugin)
            profiles.make(space, heuristic, profile)
    # A program that is all in headers is compiled as a part of its driver.
    own = {n: f for n, f in program.compilations.items() if not n.startswith("/")}
    files.write_json(
        folder / compile_commands.FILE_NAME,
        [
            {
                "directory": str(program.sources),
                "file": name,
                "arguments": ["clang", *words, f"-fprofile-use={profile}", "-c", name],
            }
            for name, words in (own or program.compilations).items()
        ],
    )
    return folder


def main(_: list[str]) -> None:
    compiler = compiler_lib.find(None, [], tracing.SECONDS_A_MODULE)
    for level in _LEVELS.value:
        for program in programs.load(level=level):
            folder = configure(program, compiler, level)
            if _TRACES.value:
                name = f"{program.name}-{level}.tfrecord.gz"
                trace = programs.ROOT / "profiled" / program.split / name
                tracing.collect(compiler, folder, program.name, trace)


if __name__ == "__main__":
    launching.run(main)

"""Fetches the sources in corpus.toml, and collects a trace of each project.

    python -m scripts.build_corpus

It leaves corpus/sources/<project>/ and corpus/<split>/<project>.tfrecord.gz. The
traces at -O3 are in corpus/O3/<split>/, and those for AArch64 in corpus/aarch64/.
"""

import dataclasses
import pathlib

from absl import flags

from compiler_opt.base import errors
from compiler_opt.clang import compiler as compiler_lib
from scripts import fetching, launching, projects, tracing

_OUTPUT = flags.DEFINE_string("output_dir", "corpus", "The folder to write to.")
_PROJECTS = flags.DEFINE_list("projects", [], "Only these; the default is all.")
_CLANG = flags.DEFINE_string("clang_path", None, "The compiler.")
_BUILDS = flags.DEFINE_multi_enum(
    "build", [*projects.BUILDS], projects.BUILDS, "Only this one. May be repeated."
)


def main(_: list[str]) -> None:
    root = pathlib.Path(_OUTPUT.value)
    listed = {project.name: project for project in projects.load()}
    if unknown := set(_PROJECTS.value) - set(listed):
        raise errors.UserError(
            f"corpus.toml has no {', '.join(unknown)}. Choose from {', '.join(listed)}."
        )
    compiler = compiler_lib.find(_CLANG.value, [], tracing.SECONDS_A_MODULE)
    total = 0
    for project in map(listed.__getitem__, _PROJECTS.value or listed):
        sources = project.sources(root)
        fetching.fetch(project, sources)
        project.configure(sources)
        for build in _BUILDS.value:
            if build == projects.AARCH64 and project.x86_only:
                print(f"{project.name} is written for x86, so {build} goes without it.")
                continue
            own = dataclasses.replace(compiler, cflags=projects.BUILDS[build])
            trace = project.trace(root, build)
            total += tracing.collect(own, sources, project.name, trace)
    print(f"{total:,} decisions in all.")


if __name__ == "__main__":
    launching.run(main)

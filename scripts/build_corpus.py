"""Fetches the sources in corpus.toml, and collects a trace of each project.

    python -m scripts.build_corpus

It leaves corpus/sources/<project>/ and corpus/<split>/<project>.tfrecord.gz. The
other builds have folders of their own, which docs/model_card.md lists. A trace that is
up to date is not collected again.
"""

import pathlib

from absl import flags

from compiler_opt.base import errors, files
from compiler_opt.clang import compiler as compiler_lib
from scripts import fetching, launching, projects, tracing

_OUTPUT = flags.DEFINE_string("output_dir", "corpus", "The folder to write to.")
_PROJECTS = flags.DEFINE_list("projects", [], "Only these; the default is all.")
_SPLITS = flags.DEFINE_multi_enum(
    "split", projects.SPLITS, projects.SPLITS, "Only this one. May be repeated."
)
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
    for project in map(listed.__getitem__, _PROJECTS.value or listed):
        if project.split not in _SPLITS.value:
            continue
        sources = project.sources(root)
        fetching.fetch(project, sources)
        project.configure(sources)
        for name in filter(project.has, _BUILDS.value):
            ran, path = {}, projects.executed(root, project.name)
            if name == projects.LABELLED and path.exists():
                ran = files.read_json(path, "Run benchmarks.suite.executed again.")
            trace, build = project.trace(root, name), projects.BUILDS[name]
            tracing.collect(compiler, sources, project.name, trace, build, ran)


if __name__ == "__main__":
    launching.run(main)

"""Checks that `flags` makes the same objects as the `cc` of another installation.

    python -m scripts.build_corpus
    python -m scripts.compare_objects --other=/path/to/its/bin/compiler-opt

Both compile every file of the corpus's test projects with the same policy.
"""

import os
import pathlib

from absl import flags

from compiler_opt.base import errors, files
from compiler_opt.driver import policies, workers
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.llvm import corpus, module, processes
from scripts import launching, projects

_OTHER = flags.DEFINE_string("other", None, "Its compiler-opt.", required=True)
_POLICY = flags.DEFINE_string("policy_path", "pretrained", "The policy.")

_SECONDS = 1800


def main(_: list[str]) -> None:
    os.environ["SOURCE_DATE_EPOCH"] = "0"  # Else __TIME__ would differ.
    compiler = compiler_lib.find(None, [], _SECONDS)
    ours = policies.load(_POLICY.value).applied_by(compiler)
    other = [
        os.path.abspath(_OTHER.value),
        "cc",
        f"--policy_path={_POLICY.value}",
        "--",
    ]

    def compare(
        item: module.Module, children: processes.Processes
    ) -> tuple[bool, list[int]]:
        """Returns whether the objects are equal, and each function's decisions."""
        with files.scratch() as scratch:
            path = scratch / "other.o"
            command = [*other, compiler.clang.path, *item.arguments(), "-w", "-c"]
            result = children.run(
                [*command, "-o", str(path)], _SECONDS, {}, item.directory
            )
            if result.status:
                raise errors.UserError(f"{item.name} failed:{result.excerpt()}")
            # As in a real build, and then again to count the decisions.
            done = ours.compile(item, scratch, children, log=None)
            same = done.object_file.read_bytes() == path.read_bytes()
            counts = [
                f.decisions for f in ours.compile(item, scratch, children).allocations()
            ]
        if not same:
            print(
                f"{item.directory / item.name} differs. Its longest function makes "
                f"{max(counts, default=0):,} decisions."
            )
        return same, counts

    modules = [
        item
        for project in projects.load()
        if project.split == "test"
        for item in corpus.load(project.sources(pathlib.Path("corpus"))).modules
    ]
    with workers.in_order(compare, modules, workers.default_count()) as results:
        same, counts = zip(*results, strict=True)
    every = [count for own in counts for count in own]
    print(
        f"{sum(same)} of {len(modules)} objects are byte-identical. {len(every):,} "
        f"functions make {sum(every):,} decisions, and the longest {max(every):,}."
    )
    if not all(same):
        raise errors.UserError("some objects differ, as shown above.")


if __name__ == "__main__":
    launching.run(main)

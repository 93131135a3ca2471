"""Scores several policies on the corpus's test projects, against one default build.

    python -m scripts.build_corpus
    python -m benchmarks.policy_scores runs/policy/imitation_policy runs/policy

The figures are those of evaluate_policy.
"""

import pathlib

from compiler_opt.base import errors
from compiler_opt.driver import comparison, policies, scorecard, workers
from compiler_opt.llvm import compiler, corpus
from scripts import launching, projects

_SECONDS_A_MODULE = 1800


def main(arguments: list[str]) -> None:
    if not (paths := arguments[1:]):
        raise errors.UserError("no policy was given. Name one or more folders.")
    compared = comparison.compare(
        [
            corpus.load(project.sources(pathlib.Path("corpus")))
            for project in projects.load()
            if project.split == "test"
        ],
        compiler.find(None, [], _SECONDS_A_MODULE),
        [policies.load(path) for path in paths],
        workers.default_count(),
    )
    for number, path in enumerate(paths):
        print(path, scorecard.table(scorecard.of(compared, number)), "", sep="\n")
    if any(module.error for module in compared):
        raise errors.UserError("some modules failed, as shown above, and are left out.")


if __name__ == "__main__":
    launching.run(main)

"""Compiles excerpts under a policy, and measures it on them."""

import collections
import dataclasses
import logging
import math
import pathlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from compiler_opt.base import errors, files, progress
from compiler_opt.driver import excerpts as excerpts_lib
from compiler_opt.driver import policies, ratios, scorecard, workers
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.llvm import host, processes
from compiler_opt.llvm import module as module_lib
from compiler_opt.runtime import export_files, policy_files

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
Excerpts = Sequence[excerpts_lib.Excerpt]


@dataclasses.dataclass(frozen=True)
class Rollouts:
    """Runs the compiler's policy. `encoder` is the one that the policy reads."""

    compiler: compiler_lib.Compiler
    num_workers: int
    encoder: export_files.Export | None = None

    def with_policy(
        self, saved: policy_files.SavedPolicy, folder: pathlib.Path
    ) -> "Rollouts":
        """Replaces `folder` with the policy's bundle, which the result uses."""
        policy = policies.Policy(saved, compares=False)
        compiler = policy.applied_by(self.compiler, folder)
        return Rollouts(compiler, self.num_workers, saved.encoder)

    def score(self, excerpts: Excerpts) -> scorecard.Figures:
        rows = []
        for excerpt, allocations in self.each(
            "validating", excerpts, self.allocate, must_pass=True
        ):
            rows += against_default(excerpt, allocations)
        return summary(rows) | {"functions": rows}

    def allocate(
        self,
        excerpt: excerpts_lib.Excerpt,
        children: processes.Processes,
        advisor: host.Advisor | None = None,
    ) -> list[compiler_lib.Allocation]:
        compiler = excerpts_lib.for_excerpts(self.compiler)
        with files.scratch() as folder:
            done = compiler.compile(excerpt.module, folder, children, advisor)
            return done.allocations(excerpt.default)

    def each(
        self,
        title: str,
        excerpts: Excerpts,
        work: Callable[[excerpts_lib.Excerpt, processes.Processes], _T],
        until: float = math.inf,
        must_pass: bool = False,
    ) -> Iterator[tuple[excerpts_lib.Excerpt, _T]]:
        """Works on the excerpts, but starts none after `until`, by time.monotonic."""

        def attempt(
            excerpt: excerpts_lib.Excerpt, children: processes.Processes
        ) -> _T | module_lib.ModuleError | None:
            try:
                return work(excerpt, children) if time.monotonic() < until else None
            except module_lib.ModuleError as error:
                return error

        with (
            progress.Progress(title, count(excerpts), "functions") as bar,
            workers.in_order(attempt, excerpts, self.num_workers) as results,
        ):
            for excerpt, result in zip(excerpts, results, strict=True):
                if result is None:
                    continue
                bar.advance(len(excerpt.default), excerpt.project)
                if not isinstance(result, module_lib.ModuleError):
                    yield excerpt, result
                    continue
                problem = f"{excerpt.project}: {excerpt.module.name}: {result}"
                if must_pass:
                    raise errors.UserError(
                        f"{problem}\nRounds cannot be compared without this validation "
                        "module. Mend that, or leave it out in another --root_dir."
                    )
                with bar.paused():
                    _log.warning("%s", problem)


def count(excerpts: Excerpts) -> int:
    return sum(len(excerpt.default) for excerpt in excerpts)


def against_default(
    excerpt: excerpts_lib.Excerpt, allocations: list[compiler_lib.Allocation]
) -> list[scorecard.Figures]:
    by_name = {one.name: one for one in allocations}
    return [
        scorecard.function_row(
            excerpt.project, excerpt.module.name, before, by_name[name]
        )
        | {"weight": excerpt.weights[name]}
        for name, before in excerpt.default.items()
    ]


def summary(rows: Sequence[scorecard.Figures]) -> scorecard.Figures:
    """Adds the costs to the scores: as a weighted mean, and as evaluate_policy's."""
    totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
    profiled = {row["project"] for row in rows if row["entry_count"]}
    for row in rows:
        calls = (row["entry_count"] or 0) if row["project"] in profiled else 1
        totals[row["project"]] += (
            calls * row["default_cost"],
            calls * row["policy_cost"],
        )
    logs = np.log([row["cost_ratio"] for row in rows])
    weights = [row["weight"] for row in rows]
    return scorecard.scores(rows) | {
        "cost_ratio_geomean": math.exp(
            np.average(logs, weights=weights if any(weights) else None)
        ),
        "cost_ratio": ratios.geomean([new / old for old, new in totals.values()]),
        "profiled": len(profiled) == len(totals),
    }

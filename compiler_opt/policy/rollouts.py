"""Compiles excerpts under a policy: to try other choices, or to score it."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from compiler_opt.base import errors, files, progress
from compiler_opt.driver import advisors, scorecard, workers
from compiler_opt.driver import excerpts as excerpts_lib
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.llvm import host, processes
from compiler_opt.llvm import module as module_lib
from compiler_opt.policy import examples, exploration, settings
from compiler_opt.runtime import policy as policy_lib

_log = logging.getLogger(__name__)
_A = TypeVar("_A", bound=host.Advisor)
Excerpts = Sequence[excerpts_lib.Excerpt]


@dataclasses.dataclass(frozen=True)
class Rollouts:
    compiler: compiler_lib.Compiler
    num_workers: int

    def score(self, policy: policy_lib.Policy, excerpts: Excerpts) -> scorecard.Figures:
        rows = []
        for excerpt, _, allocations in self._compile(
            "validating", excerpts, lambda _: advisors.Learned(policy), must_pass=True
        ):
            rows += _against_default(excerpt, allocations)
        return scorecard.scores(rows) | {"functions": rows}

    def explore(
        self,
        policy: policy_lib.Policy,
        excerpts: Excerpts,
        chosen: settings.Improvement,
        seed: int,
        number: int,
    ) -> tuple[examples.Examples, scorecard.Figures]:
        """Returns the trials of round `number`, and how the policy itself did."""
        new = functools.partial(
            exploration.Explorer,
            policy,
            chosen=chosen,
            seed=(seed, number),
            asks_in_trials=number > chosen.heuristic_rounds,
        )
        parts, rows, trials = [], [], 0
        for excerpt, explorer, allocations in self._compile("exploring", excerpts, new):
            parts.append(explorer.examples(allocations))
            rows += _against_default(excerpt, allocations)
            trials += sum(len(allocation.trials) for allocation in allocations)
        if not trials:
            raise errors.UserError(
                f"round {number} found no decision with a choice to try. Start again "
                "in another --root_dir, with more code in --data_path."
            )
        figures = scorecard.scores(rows) | {"functions": len(rows), "trials": trials}
        return examples.join([part for part in parts if part]), figures

    def _compile(
        self,
        title: str,
        excerpts: Excerpts,
        new: Callable[[excerpts_lib.Excerpt], _A],
        must_pass: bool = False,
    ) -> Iterator[tuple[excerpts_lib.Excerpt, _A, list[host.Allocation]]]:
        compiler = excerpts_lib.for_excerpts(self.compiler)

        def work(
            excerpt: excerpts_lib.Excerpt, children: processes.Processes
        ) -> tuple[_A, list[host.Allocation]] | module_lib.ModuleError:
            advisor = new(excerpt)
            with files.scratch() as folder:
                try:
                    done = compiler.compile(excerpt.module, folder, children, advisor)
                except module_lib.ModuleError as error:
                    return error
            return advisor, done.allocations

        with (
            progress.Progress(title, count(excerpts), "functions") as bar,
            workers.in_order(work, excerpts, self.num_workers) as results,
        ):
            for excerpt, result in zip(excerpts, results, strict=True):
                bar.advance(len(excerpt.default), excerpt.project)
                if not isinstance(result, module_lib.ModuleError):
                    yield excerpt, *result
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


def _against_default(
    excerpt: excerpts_lib.Excerpt, allocations: list[host.Allocation]
) -> list[scorecard.Figures]:
    default = list(excerpt.default.values())
    return scorecard.functions(
        excerpt.project, excerpt.module.name, default, allocations
    )

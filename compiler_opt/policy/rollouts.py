"""Compiles excerpts under a policy: to try other choices, or to score it."""

import dataclasses
import functools
import logging
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from compiler_opt.base import errors, files, progress
from compiler_opt.driver import excerpts as excerpts_lib
from compiler_opt.driver import policies, scorecard, workers
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.llvm import host, processes
from compiler_opt.llvm import module as module_lib
from compiler_opt.policy import examples, exploration, settings
from compiler_opt.runtime import export_files, policy_files

_log = logging.getLogger(__name__)
_A = TypeVar("_A", bound=host.Advisor | None)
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
        compiler = policies.Policy(saved).applied_by(self.compiler, folder)
        return Rollouts(compiler, self.num_workers, saved.encoder)

    def score(self, excerpts: Excerpts) -> scorecard.Figures:
        rows = []
        for excerpt, _, allocations in self._compile(
            "validating", excerpts, lambda _: None, must_pass=True
        ):
            rows += _against_default(excerpt, allocations)
        return scorecard.scores(rows) | {"functions": rows}

    def explore(
        self,
        excerpts: Excerpts,
        chosen: settings.Improvement,
        seed: int,
        number: int,
    ) -> tuple[examples.Examples, scorecard.Figures]:
        """Returns the trials of round `number`, and how the policy itself did."""
        new = functools.partial(
            exploration.Explorer,
            translators=exploration.Translators(self.encoder),
            chosen=chosen,
            seed=(seed, number),
            policy_in_trials=number > chosen.heuristic_rounds,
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
    ) -> Iterator[tuple[excerpts_lib.Excerpt, _A, list[compiler_lib.Allocation]]]:
        compiler = excerpts_lib.for_excerpts(self.compiler)

        def work(
            excerpt: excerpts_lib.Excerpt, children: processes.Processes
        ) -> tuple[_A, list[compiler_lib.Allocation]] | module_lib.ModuleError:
            advisor = new(excerpt)
            with files.scratch() as folder:
                try:
                    done = compiler.compile(excerpt.module, folder, children, advisor)
                    return advisor, done.allocations()
                except module_lib.ModuleError as error:
                    return error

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
    excerpt: excerpts_lib.Excerpt, allocations: list[compiler_lib.Allocation]
) -> list[scorecard.Figures]:
    default = list(excerpt.default.values())
    return scorecard.functions(
        excerpt.project, excerpt.module.name, default, allocations
    )

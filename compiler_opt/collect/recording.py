"""Turns one module into its part of a trace."""

import dataclasses
import gzip
import os
import pathlib
import re
import tempfile
from typing import BinaryIO

import numpy as np

from compiler_opt.base import processes
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import messages
from compiler_opt.clang import module as module_lib
from compiler_opt.schema import features
from compiler_opt.trace import records, writing

_COMPRESSION_LEVEL = 6


@dataclasses.dataclass
class Outcome:
    """What became of a module.

    Attributes:
        name: The module's.
        error: Why it gave no trace, or None.
        functions: How many were written; likewise `decisions` and `trials`.
        unlabelled: Decisions whose label has no legal column.
        unobserved: Evictions that are not written, as no column at all was legal.
        filtered: Functions with decisions that the filter left out.
        device_jobs: The jobs of an offload compile that are for another target.
        obstacle: What kept it from making decisions, if anything: "-O0", "-flto"
            or "no code".
        targets: The triples of its functions with decisions.
        dropped_flags: Those that clang cannot use.
    """

    name: str
    error: module_lib.ModuleError | None = None
    functions: int = 0
    decisions: int = 0
    trials: int = 0
    unlabelled: int = 0
    unobserved: int = 0
    filtered: int = 0
    device_jobs: int = 0
    obstacle: str | None = None
    targets: frozenset[str] = frozenset()
    dropped_flags: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Recorder:
    """Compiles modules and writes their records, from any thread.

    `policy` is the identity of the compiler's policy, if it has one. `trials` is the
    most that are made of each function.
    """

    compiler: compiler_lib.Compiler
    project: str
    layout: str = "compact"
    compress: bool = True
    key_filter: re.Pattern[str] | None = None
    policy: str | None = None
    trials: int = 0

    def record(
        self,
        module: module_lib.Module,
        part: pathlib.Path,
        children: processes.Processes,
    ) -> Outcome:
        """Writes `part`, if there are decisions. Parts join end to end."""
        outcome = Outcome(module.name)
        try:
            with tempfile.TemporaryDirectory(dir=part.parent) as folder:
                done = self.compiler.compile(
                    module,
                    pathlib.Path(folder),
                    children,
                    log="decisions",
                    trials=self.trials,
                )
                outcome.dropped_flags = done.dropped_flags
                if not done.logs:
                    outcome.obstacle = "-flto" if done.uses_lto else "no code"
                    return outcome
                with part.open("wb") as output:
                    for path in done.logs:
                        with path.open("rb") as file:
                            log = messages.Log(file)
                            self._convert(log, output, outcome, children)
        except module_lib.ModuleError as error:
            return Outcome(module.name, error)
        return outcome

    def _convert(
        self,
        log: messages.Log,
        output: BinaryIO,
        outcome: Outcome,
        children: processes.Processes,
    ) -> None:
        for function in log:
            children.check_running()
            if not function.results["decisions"]:
                continue
            if self.key_filter and not self.key_filter.match(
                os.fsdecode(function.name)
            ):
                outcome.filtered += 1
                continue
            output.write(self._encode(function, outcome.name))
            actions = function.lists[features.ACTION]
            outcome.functions += 1
            outcome.targets |= {function.numbering.target}
            outcome.decisions += actions.size
            outcome.trials += len(function.trials)
            outcome.unlabelled += int((actions == features.NO_LABEL).sum())
        outcome.unobserved += log.summary["unobserved"]
        outcome.device_jobs += log.summary["device"]
        if (
            log.summary["unoptimized"]
            and not outcome.functions
            and not outcome.filtered
        ):
            outcome.obstacle = "-O0"

    def _encode(self, function: messages.Record, module: str) -> bytes:
        context = {
            "project": [os.fsencode(self.project)],
            "module": [os.fsencode(module)],
            "function": [function.name],
            **{
                name: np.array([function.results[name]])
                for name in features.RESULTS
                if name in function.results
            },
            **writing.describe(function.numbering),
        }
        if self.policy:
            context["policy"] = [self.policy.encode()]
        payload = writing.encode(context, _with_outcomes(function), self.layout)
        if len(payload) > records.MAX_RECORD_BYTES:
            raise module_lib.ModuleError(
                f"{os.fsdecode(function.name)} has too many decisions for one record. "
                "Use --layout=compact, or leave it out with --key_filter."
            )
        record = records.frame(payload)
        # GZIP files join end to end too, so workers can compress side by side.
        if self.compress:
            return gzip.compress(record, _COMPRESSION_LEVEL, mtime=0)
        return record


def _with_outcomes(function: messages.Record) -> dict[str, np.ndarray]:
    """Returns a function's lists, with its trials laid out by decision and column."""
    lists = function.lists
    if not function.trials:
        return lists
    actions = lists[features.ACTION]
    outcomes = np.full(lists[features.MASK].size, np.nan).reshape(actions.size, -1)
    for (step, column), results in function.trials.items():
        outcomes[step, actions[step]] = 0
        outcomes[step, column] = results["cost"] / function.results["cost"] - 1
    return lists | {features.OUTCOME: outcomes.ravel()}

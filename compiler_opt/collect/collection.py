"""Collects a corpus into one trace, and says what became of its modules."""

import collections
import logging
import pathlib
import shutil
from collections.abc import Sequence

from compiler_opt.base import errors, files, processes, progress, workers
from compiler_opt.clang import module, unusable
from compiler_opt.collect import recording

_log = logging.getLogger(__name__)
_FATES = {module.CrashError: "crashed", module.TimeLimitError: "timed out"}
_OBSTACLES = {
    "-O0": "because of -O0, whose allocator never evicts. Use an optimised build, or "
    "add --cflags=-O2; bitcode must be made with optimisation too.",
    "-flto": "because of -flto, which leaves register allocation to the linker. Add "
    "--cflags=-fno-lto.",
    "no code": "because the command makes no machine code, as with -E, -emit-llvm or "
    "a precompiled header.",
}
_TOTALS = (
    "functions",
    "decisions",
    "trials",
    "unlabelled",
    "unobserved",
    "filtered",
    "device_jobs",
)


class Summary:
    """Counts, in memory that does not grow with the corpus.

    Attributes:
        fates: How many modules met each fate.
        totals: The sums of the outcomes' counts.
    """

    def __init__(self) -> None:
        self.fates = collections.Counter({"with decisions": 0, "without": 0})
        self.fates["failed"] = 0
        self.totals: collections.Counter[str] = collections.Counter()
        self._obstacles: collections.Counter[str] = collections.Counter()
        self._examples: dict[str, str] = {}
        self._dropped_flags: set[str] = set()
        self._targets: dict[str, str] = {}

    def add(self, outcome: recording.Outcome) -> None:
        if outcome.error:
            self.fates[_FATES.get(type(outcome.error), "failed")] += 1
        else:
            self.fates["with decisions" if outcome.decisions else "without"] += 1
        self.totals.update({name: getattr(outcome, name) for name in _TOTALS})
        if outcome.obstacle:
            self._obstacles[outcome.obstacle] += 1
            self._examples.setdefault(outcome.obstacle, outcome.name)
        self._dropped_flags.update(outcome.dropped_flags)
        for target in outcome.targets:
            self._targets.setdefault(target.partition("-")[0], outcome.name)

    @property
    def failures(self) -> int:
        return sum(self.fates[fate] for fate in ("failed", *_FATES.values()))

    def modules(self) -> str:
        fates = ", ".join(f"{count:,} {fate}" for fate, count in self.fates.items())
        return f"{self.fates.total():,} module(s): {fates}"

    def remarks(self) -> list[str]:
        """Returns a sentence on each thing that the trace lacks."""
        lines = [
            f"{count:,} module(s), such as {self._examples[obstacle]}, gave no "
            f"decisions {_OBSTACLES[obstacle]}"
            for obstacle, count in self._obstacles.items()
        ]
        sentences = {
            "unlabelled": "decision(s) are labelled -1: the heuristic's choice has no "
            "legal column.",
            "unobserved": "eviction(s) are not in the trace: no column was legal, so "
            "LLVM computed no state.",
            "filtered": "function(s) with decisions did not match --key_filter, which "
            "matches from the start of a mangled name.",
            "device_jobs": "job(s) for an offload device are not in the trace, which "
            "has only the host's code.",
        }
        lines += [
            f"{self.totals[name]:,} {sentence}"
            for name, sentence in sentences.items()
            if self.totals[name]
        ]
        if len(self._targets) > 1:
            each = ", ".join(f"{t} (as is {name})" for t, name in self._targets.items())
            lines.append(
                f"The trace mixes targets: {each}. An encoder is for one target, so "
                "collect each apart, with --module_filter."
            )
        if any(map(unusable.is_profile, self._dropped_flags)):
            lines.append(
                "A profile was left out, so the decisions are not the build's."
            )
        if self._dropped_flags:
            lines.append(
                "Left out flags that cannot be used here, or that clang does not have: "
                + " ".join(sorted(self._dropped_flags))
            )
        return lines

    def why_empty(self) -> str:
        """Explains a collection with no decisions."""
        lines = self.remarks()
        if self.failures:
            lines.append("The compiler's messages are above; --cflags adds flags.")
        if self.fates["without"] > self._obstacles.total() and not self.totals.total():
            lines.append(
                "Only a function that runs out of registers makes decisions: collect "
                "more code."
            )
        return " ".join(lines)


def collect(
    modules: Sequence[module.Module],
    recorder: recording.Recorder,
    path: pathlib.Path,
    num_workers: int,
) -> Summary:
    """Writes the trace `path`, which appears only when it is whole."""
    summary = Summary()

    def record(
        number: int, children: processes.Processes
    ) -> tuple[recording.Outcome, pathlib.Path]:
        part = pathlib.Path(scratch, str(number)).absolute()
        return recorder.record(modules[number], part, children), part

    with (
        files.lasting_scratch() as scratch,
        files.replacing_slowly(path) as temporary,
        temporary.open("wb") as trace,
        progress.Progress("collecting", len(modules), "modules") as bar,
        workers.in_order(record, range(len(modules)), num_workers) as results,
    ):
        for outcome, part in results:
            if outcome.error:
                _log.warning("%s: %s", outcome.name, outcome.error)
            elif outcome.decisions:
                with part.open("rb") as records:
                    shutil.copyfileobj(records, trace)
            part.unlink(missing_ok=True)
            summary.add(outcome)
            bar.advance(1, f"{summary.totals['decisions']:,} decisions")
        if not summary.totals["decisions"]:
            raise errors.UserError(
                f"there were no decisions, so {path} was not written. Of "
                f"{summary.modules()}. {summary.why_empty()}"
            )
    return summary

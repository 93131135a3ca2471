"""Collects a corpus into one trace."""

import logging
import pathlib
import shutil
from collections.abc import Sequence

from compiler_opt.base import errors, files, progress
from compiler_opt.driver import recording, workers
from compiler_opt.driver import summary as summary_lib
from compiler_opt.llvm import module, processes

_log = logging.getLogger(__name__)


def collect(
    modules: Sequence[module.Module],
    recorder: recording.Recorder,
    path: pathlib.Path,
    num_workers: int,
) -> summary_lib.Summary:
    """Writes the trace `path`, which appears only when it is whole."""
    summary = summary_lib.Summary()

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
                with bar.paused():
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

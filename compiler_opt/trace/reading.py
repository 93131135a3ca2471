"""Reads the functions of trace files, and accounts for the records that are bad."""

import collections
import dataclasses
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from compiler_opt.base import errors, progress, urls
from compiler_opt.schema import function
from compiler_opt.trace import parsing, records

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
_PROBLEMS_SHOWN = 5
# The most records without decisions, and how many more each with decisions allows.
_MOST_USELESS, _USELESS_FOR_EACH = 100_000, 100
# Reading that ends within this many seconds shows no progress.
QUIET_SECONDS = 1


class NoRecordsError(errors.UserError):
    """The traces are sound, and hold nothing."""


@dataclasses.dataclass(frozen=True, slots=True)
class Place:
    """Where a record is. Records count from 0."""

    path: urls.Path
    record: int

    def __str__(self) -> str:
        return f"{self.path}, record {self.record}"


def attempt(
    payload: bytes | records.Damage,
) -> function.Function | records.Damage | None:
    """Returns a record's function, or why it is bad, or None if it has no steps."""
    try:
        return parsing.parse(payload) if isinstance(payload, bytes) else payload
    except parsing.BadRecordError as error:
        return records.Damage(error.cause, False, error.remedy)
    except MemoryError:
        return records.Damage("it does not fit in memory", False, "Allow more memory")


class Reader:
    """One pass over traces.

    Attributes:
        empty_records: How many records so far had no decisions.
        skipped: How many so far were bad.
    """

    def __init__(
        self, paths: Sequence[urls.Path], skip_bad_records: bool, quiet: bool = False
    ) -> None:
        self._paths = paths
        self._delay = math.inf if quiet else QUIET_SECONDS
        self._skip_bad_records = skip_bad_records
        self._problems: list[tuple[str, str]] = []
        self._unaccounted: collections.deque[tuple[Place, str]] = collections.deque()
        self._cut_files = 0
        self.empty_records = 0
        self.skipped = 0

    def __iter__(self) -> Iterator[tuple[Place, function.Function]]:
        """Yields every record that has steps; having none at all is an error."""
        return self.accounted(map(attempt, self.payloads()))

    def payloads(self) -> Iterator[bytes | records.Damage]:
        for i, path in enumerate(self._paths, start=1):
            status = f"{path.name} ({i} of {len(self._paths)})"
            for number, payload in enumerate(records.read(path)):
                self._unaccounted.append((Place(path, number), status))
                yield payload

    def accounted(
        self, attempts: Iterable[_T | records.Damage | None]
    ) -> Iterator[tuple[Place, _T]]:
        """Takes what became of each of the `payloads`, in their order."""
        found = 0
        with progress.Progress("reading", None, "records", delay=self._delay) as bar:
            for made in attempts:
                place, status = self._unaccounted.popleft()
                if isinstance(made, records.Damage):
                    self._reject(place, made)
                elif made is None:
                    self.empty_records += 1
                else:
                    found += 1
                    bar.advance(1, status)
                    yield place, made
                    continue
                self._check_useless(place, found)
        if not found:
            raise self._no_decisions()
        if self._skip_bad_records:
            self._report()

    def _check_useless(self, place: Place, found: int) -> None:
        """Millions of them fit in a small compressed file, and would take minutes."""
        useless = self.empty_records + self.skipped
        if useless > _MOST_USELESS + _USELESS_FOR_EACH * found:
            raise errors.UserError(
                f"{place}: {useless:,} records so far are empty or bad, and {found:,} "
                "have decisions, which is past the limit. Collect the trace again, "
                "with only the functions that make decisions."
            )

    def _reject(self, place: Place, damage: records.Damage) -> None:
        where = place.path if damage == records.NOT_A_TFRECORD else place
        problem, remedy = f"{where}: {damage.cause}", damage.remedy
        self._cut_files += damage.ends_file
        if not self._skip_bad_records:
            raise errors.UserError(
                f"{problem}. {remedy}, or pass --skip_bad_records to go on without it."
            )
        self.skipped += 1
        if len(self._problems) < _PROBLEMS_SHOWN:
            self._problems.append((problem, remedy))

    def _report(self) -> None:
        if not self.skipped:
            return
        lines = [f"skipped {self.skipped} bad record(s)"]
        if self._cut_files:
            lines[0] += (
                f", and whatever follows the damage in {self._cut_files} file(s)"
            )
        lines += [f"  {problem}" for problem, _ in self._problems]
        if self.skipped > len(self._problems):
            lines.append(f"  and {self.skipped - len(self._problems)} more")
        _log.warning("%s", "\n".join(lines))

    def _no_decisions(self) -> errors.UserError:
        where = _listed(self._paths)
        if self._problems:
            problem, remedy = self._problems[0]
            return errors.UserError(
                f"no decisions are left in {where} after skipping {self.skipped} bad "
                f"record(s). The first: {problem}. {remedy}."
            )
        return NoRecordsError(
            f"there are no decisions in {where}. Use a trace of optimised code that "
            "runs out of registers: -O0 makes no eviction decisions."
        )


def lack_of(kind: str, source: object) -> errors.UserError:
    """Is for traces that have only the other kind: "decisions" or "live ranges"."""
    remedy = "Collect code that runs out of registers"
    if kind != "decisions":
        remedy = "Collect it again with generate_default_trace --ranges"
    return errors.UserError(f"there are no {kind} in {source}. {remedy}.")


def of_kind(
    paths: Sequence[urls.Path], ranges: bool, skip_bad_records: bool, quiet: bool
) -> Iterator[function.Function]:
    """Yields only the records of live ranges, or only those of decisions."""
    has_any: dict[urls.Path, bool] = {}
    for place, parsed in Reader(paths, skip_bad_records, quiet):
        is_wanted = bool(parsed.ranges) == ranges
        has_any[place.path] = has_any.get(place.path) or is_wanted
        if is_wanted:
            yield parsed
    kind = "live ranges" if ranges else "decisions"
    if not any(has_any.values()):
        raise lack_of(kind, _listed(paths))
    if lacking := [path for path in has_any if not has_any[path]]:
        _log.warning("%s", lack_of(kind, _listed(lacking)).message)


def _listed(paths: Sequence[urls.Path]) -> str:
    return f"{paths[0]}" + f" and {len(paths) - 1} other file(s)" * (len(paths) > 1)

"""Finds the live ranges and the functions that the rows of --labels are about."""

import collections
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from compiler_opt.base import errors
from compiler_opt.formats import label_files, tables
from compiler_opt.schema import features, function, labels
from compiler_opt.trace import index, reading

_log = logging.getLogger(__name__)
_NAMED = 3
_UNKNOWN = "match no function with live ranges in the traces"
_NO_RANGE = "name no live range of their function"
_AMBIGUOUS = "match several functions, which a project column may tell apart"
_CHANGED = "are of code that has changed since it was labelled"
_UNCHECKED = "have no fingerprint, so nothing tells whether their code has changed"
_CONFLICTING = "share their key with a row that has another label"
_REPEATED = "repeat the key of an earlier row"

_Rows = list[label_files.LabelRow]


class Matched(NamedTuple):
    """A function that has labels.

    Attributes:
        entry: Its record of live ranges; likewise `parsed`.
        values: The labels by name, for each range's number. The function's own are
            under None.
    """

    entry: index.Entry
    parsed: function.Function
    values: Mapping[int | None, Mapping[str, labels.Class]]


def match(
    files: label_files.LabelFiles, entries: Sequence[index.Entry]
) -> list[Matched]:
    """Returns the labelled functions, and says which rows are left out and why.

    It fails if no row of some file is left.
    """
    records = [entry for entry in entries if entry.ranges]
    if not records:
        raise errors.UserError(
            f"--labels={files} needs live ranges, but "
            + reading.lack_of("live ranges", entries[0].place.path).message
        )
    by_name = collections.defaultdict(list)
    for entry in records:
        for name in {entry.name, tables.shown_in_csv(entry.name)}:
            by_name[entry.module, name].append(entry)
    of_ranges = {label.name for label in files.labels if label.level == labels.RANGE}
    problems: dict[str, _Rows] = collections.defaultdict(list)
    found: list[tuple[label_files.LabelRow, index.Entry]] = []
    for row in files.rows:
        record = _find(row, by_name.get((row.module, row.function), []))
        if isinstance(record, str):
            problems[record].append(row)
        elif row.range is None and of_ranges & row.values.keys():
            problems[_NO_RANGE].append(row)
        else:
            found.append((row, record))
    rows_of: dict[reading.Place, _Rows] = collections.defaultdict(list)
    for row, entry in _checkable(found, problems):
        is_known = (row.range or 0) < entry.ranges
        (rows_of[entry.place] if is_known else problems[_NO_RANGE]).append(row)

    matched = []
    wanted = [entry for entry in records if entry.place in rows_of]
    for entry, parsed in index.read_showing("labelling", wanted):
        if values := dict(_values(rows_of[entry.place], parsed, problems)):
            matched.append(Matched(entry, parsed, values))
    _report(files, problems, records)
    return sorted(matched, key=lambda one: one.entry.fingerprint)


def _find(
    row: label_files.LabelRow, namesakes: Sequence[index.Entry]
) -> index.Entry | str:
    """Returns the row's record, or why it has none."""
    found = [entry for entry in namesakes if row.project in (None, entry.project)]
    if not found:
        return _UNKNOWN
    if row.fingerprint:
        found = [
            e
            for e in found
            if tables.shown_fingerprint(e.code or "") == row.fingerprint
        ]
    if not found:
        return _CHANGED
    return _AMBIGUOUS if len({entry.code for entry in found}) > 1 else found[0]


def _checkable(
    found: Sequence[tuple[label_files.LabelRow, index.Entry]],
    problems: dict[str, _Rows],
) -> Iterator[tuple[label_files.LabelRow, index.Entry]]:
    """Leaves out the labels of ranges that cannot be checked against their code.

    An edit renumbers a function's ranges. Without a fingerprint or opcodes, that shows
    only in a file that has a row for every range of its functions.
    """
    bare = [
        (row, entry)
        for row, entry in found
        if row.range is not None and not (row.fingerprint or row.opcodes)
    ]
    one_of_each = {(id(row.listed), entry.place): (row, entry) for row, entry in bare}
    partial = {
        r.path for r, e in one_of_each.values() if r.listed != {*range(e.ranges)}
    }
    for path in sorted({row.path for row, _ in bare} - partial):
        _log.warning(
            "%s has no fingerprint, so only the number of each function's ranges shows "
            "that its code has not changed. Keep that column of embed's table.",
            path,
        )
    if refused := [row for row, _ in bare if row.path in partial]:
        problems[_UNCHECKED] = refused
    left_out = set(map(id, refused))
    return (pair for pair in found if id(pair[0]) not in left_out)


def _values(
    rows: Sequence[label_files.LabelRow],
    parsed: function.Function,
    problems: dict[str, _Rows],
) -> Iterator[tuple[int | None, dict[str, labels.Class]]]:
    """Yields each range's number with its labels. The function's own number is None."""
    by_number: dict[int | None, _Rows] = collections.defaultdict(list)
    for row in rows:
        number = None if row.range is None else int(row.range)
        is_current = row.fingerprint or _has_opcodes(parsed, number, row.opcodes)
        (by_number[number] if is_current else problems[_CHANGED]).append(row)
    for number, own in by_number.items():
        values: dict[str, labels.Class] = {}
        repeats = []
        for row in own:
            repeats += [row] * (row.values.keys() <= values.keys())
            values = {**row.values, **values}
        if any(values[name] != v for row in own for name, v in row.values.items()):
            problems[_CONFLICTING] += own
            continue
        if repeats:
            problems[_REPEATED] += repeats
        yield number, values


def _has_opcodes(
    parsed: function.Function, number: int | None, listed: list[str] | None
) -> bool:
    """Compares a range or a function with a table's list, which may be cut short."""
    if not listed:
        return True
    assert parsed.ranges
    opcodes = parsed.ranges.opcodes
    if number is not None:
        start, count = parsed.counts[0, :number].sum(), parsed.counts[0, number]
        opcodes = parsed.instructions[features.OPCODE][start : start + count]
    names = [*map(parsed.numbering.name, opcodes.tolist())]
    if listed[-1] == tables.CUT:
        return listed[:-1] == names[: len(listed) - 1]
    return listed == names


def _report(
    files: label_files.LabelFiles,
    problems: Mapping[str, _Rows],
    records: Sequence[index.Entry],
) -> None:
    """Warns of each file's problems, or fails if they leave it no row."""
    for path, total in collections.Counter(row.path for row in files.rows).items():
        lines, lost = [], 0
        for problem, of_all_files in problems.items():
            if not (rows := [row for row in of_all_files if row.path == path]):
                continue
            named = "; ".join(map(str, rows[:_NAMED]))
            named += f"; and {len(rows) - _NAMED:,} more" * (len(rows) > _NAMED)
            fate = "count once" if problem == _REPEATED else "are left out"
            lost += len(rows) * (problem != _REPEATED)
            line = f"{len(rows):,} of {total:,} labelled rows {problem}, and {fate}"
            lines.append(f"{line}: {named}.{_hint(problem, rows[0], records)}")
        if lost == total:
            raise errors.UserError(
                f"no label in {path} can be used. {' '.join(lines)} Take the keys and "
                "the fingerprint from embed, on the same traces or with the same "
                "--data_path and flags."
            )
        for line in lines:
            _log.warning("in %s, %s", path, line)


def _hint(
    problem: str, row: label_files.LabelRow, records: Sequence[index.Entry]
) -> str:
    if problem == _UNKNOWN:
        like = next((e for e in records if e.name == row.function), records[0])
        return (
            f" The traces have keys such as project {like.project}, module "
            f"{like.module} and function {like.name}."
        )
    if problem in (_CONFLICTING, _REPEATED) and row.range is None:
        return " Labels of live ranges need a column that is named range."
    return ""

"""Validates traces once, and remembers enough to split them and read them again."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence

from compiler_opt.base import errors, hashing, progress, urls
from compiler_opt.schema import features, function, opcodes
from compiler_opt.trace import finding, parsing, reading, records


@dataclasses.dataclass(frozen=True)
class Contents:
    """Which features a record has. Records that are alike share one instance."""

    columns: int
    state: frozenset[str]
    instruction: frozenset[str]
    floats: frozenset[str]
    unread: frozenset[str]
    names_opcodes: bool


@dataclasses.dataclass(frozen=True, slots=True)
class Entry:
    """A valid record: a function's `decisions`, or its live `ranges`.

    `numbering` is shared by all the records of one compiler, and has the names
    from them all. `fingerprint` is the same however the decisions are stored, as
    is the checksum `labels`; `digest` changes with any byte of the record. `code`
    is the fingerprint in a record of live ranges, and None in one of decisions.
    """

    place: reading.Place
    decisions: int
    fingerprint: int
    labels: int
    digest: bytes
    project: str
    module: str
    name: str
    contents: Contents
    numbering: opcodes.Numbering
    ranges: int = 0
    code: str | None = None
    optimization: str = ""

    @property
    def rows(self) -> int:
        """How many places it takes in batches."""
        return self.decisions + math.ceil(self.ranges / features.RANGES_IN_A_ROW)


def build(
    patterns: Sequence[str], skip_bad_records: bool = False, ranges: bool = True
) -> list[Entry]:
    """Reads all the traces that `patterns` name, and returns an entry a record."""
    return of_files(finding.find(patterns), skip_bad_records, ranges)


def of_files(
    paths: Sequence[urls.Path], skip_bad_records: bool = False, ranges: bool = True
) -> list[Entry]:
    """Without `ranges`, it is as if the traces had only their decisions."""
    entries = []
    shared: dict[Contents, Contents] = {}
    numberings: list[opcodes.Numbering] = []
    for place, parsed in reading.Reader(paths, skip_bad_records):
        # A function without live ranges has nothing to learn from.
        if not parsed.columns or (parsed.ranges and not ranges):
            continue
        contents = _contents(parsed)
        entries.append(
            Entry(
                place=place,
                decisions=0 if parsed.ranges else parsed.decisions,
                fingerprint=parsed.fingerprint(),
                labels=zlib.crc32(parsed.actions.astype("<i4").tobytes()),
                digest=parsed.digest,
                project=parsed.project,
                module=parsed.module,
                name=parsed.name,
                contents=shared.setdefault(contents, contents),
                numbering=_merge(numberings, parsed.numbering),
                ranges=parsed.columns if parsed.ranges else 0,
                code=parsed.ranges.fingerprint if parsed.ranges else None,
                optimization=parsed.ranges.optimization if parsed.ranges else "",
            )
        )
    if not entries:
        raise reading.lack_of("decisions", paths[0])
    return entries


def count_decisions(entries: Iterable[Entry]) -> int:
    return sum(entry.decisions for entry in entries)


def count_rows(entries: Iterable[Entry]) -> int:
    return sum(entry.rows for entry in entries)


def amount(entries: Sequence[Entry]) -> str:
    """Returns such as "1,200 decisions and 35,000 live ranges"."""
    decisions, ranges = count_decisions(entries), sum(e.ranges for e in entries)
    parts = [f"{decisions:,} decisions"] * bool(decisions or not ranges)
    return " and ".join(parts + [f"{ranges:,} live ranges"] * bool(ranges))


def identify(entries: Iterable[Entry], in_order: bool = False) -> str:
    """Returns a hash of these functions' decisions, however they are stored."""
    fingerprints = [entry.fingerprint for entry in entries]
    if not in_order:
        fingerprints.sort()
    return hashing.name(fingerprints)


def identify_labels(entries: Iterable[Entry]) -> str:
    """Returns a hash of their labels, which `identify` leaves out."""
    return hashing.name(sorted((entry.fingerprint, entry.labels) for entry in entries))


def by_file(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Groups entries, which must be in the order of `build`, by their file."""
    groups = itertools.groupby(entries, lambda entry: entry.place.path)
    return [list(group) for _, group in groups]


def read(entries: Iterable[Entry]) -> Iterator[function.Function]:
    """Yields the functions of entries that are in the order of `build`."""
    for group in by_file(entries):
        path = group[0].place.path
        numbered = enumerate(records.read(path))
        for entry in group:
            payload = next((p for n, p in numbered if n == entry.place.record), None)
            yield _parse_again(path, payload, entry)


def read_showing(
    title: str, entries: Sequence[Entry]
) -> Iterator[tuple[Entry, function.Function]]:
    """Is `read` with a progress bar, and with each function's entry."""
    total, delay = len(entries), reading.QUIET_SECONDS
    with progress.Progress(title, total, "records", delay=delay) as bar:
        for entry, parsed in zip(entries, read(entries), strict=True):
            bar.advance(1, entry.place.path.name)
            yield entry, parsed


def _parse_again(path: urls.Path, payload: object, entry: Entry) -> function.Function:
    try:
        parsed = parsing.parse(payload) if isinstance(payload, bytes) else None
    except parsing.BadRecordError:
        parsed = None
    if not parsed or parsed.digest != entry.digest:
        raise errors.UserError(
            f"{path} changed while it was in use (record {entry.place.record}). "
            "Start again, and leave the trace as it is until the command ends."
        )
    return parsed


def _contents(parsed: function.Function) -> Contents:
    instructions = parsed.instructions
    return Contents(
        columns=features.COLUMNS if parsed.ranges else parsed.columns,
        state=frozenset(parsed.state),
        instruction=frozenset(instructions) - {features.OPCODE},
        floats=frozenset(n for n, v in instructions.items() if v.dtype.kind == "f"),
        unread=frozenset(parsed.unread),
        names_opcodes=bool(parsed.numbering.names),
    )


def _merge(
    numberings: list[opcodes.Numbering], record: opcodes.Numbering
) -> opcodes.Numbering:
    """Adds a record's names to the numbering of its compiler, and returns that."""
    for known in numberings:
        if known.compiler == record.compiler and not known.is_known_to_differ(record):
            known.names.update(record.names)
            return known
    numberings.append(dataclasses.replace(record, names=dict(record.names)))
    return numberings[-1]

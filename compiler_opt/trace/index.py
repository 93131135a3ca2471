"""Validates traces once, and remembers enough to split them and read them again."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from compiler_opt.base import errors, hashing, progress, urls, workers
from compiler_opt.schema import features, function, opcodes
from compiler_opt.trace import finding, reading, records, spooling

# A chunk takes a worker some hundredths of a second. Even an empty record takes some.
_BYTES_A_CHUNK, _BYTES_A_RECORD, _WEIGHT_A_CHUNK = 2**21, 2**12, 512
_RANGES_LIKE_A_DECISION = 32

_T = TypeVar("_T")
_Loader = Callable[[], function.Function]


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
    `packed` reads the parsed function from a spool, unless the entry is from a cache.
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
    packed: Callable[[], bytes] | None = dataclasses.field(
        default=None, repr=False, compare=False
    )

    @property
    def kind(self) -> str:
        return features.LIVE_RANGES if self.ranges else features.DECISIONS

    @property
    def examples(self) -> int:
        return self.decisions + self.ranges

    @property
    def weight(self) -> int:
        """Its size for a split, in decisions. Stored splits depend on this."""
        return self.decisions + math.ceil(self.ranges / _RANGES_LIKE_A_DECISION)


def build(
    patterns: Sequence[str],
    skip_bad_records: bool = False,
    ranges: bool = True,
    pool: workers.Pool = workers.EVERY_CORE,
) -> list[Entry]:
    """Reads all the traces that `patterns` name, and returns an entry a record."""
    return of_files(finding.find(patterns), skip_bad_records, ranges, pool)


def of_files(
    paths: Sequence[urls.Path],
    skip_bad_records: bool = False,
    ranges: bool = True,
    pool: workers.Pool = workers.EVERY_CORE,
) -> list[Entry]:
    """Without `ranges`, it is as if the traces had only their decisions."""
    entries, spool = [], spooling.Spool()
    shared: dict[Contents, Contents] = {}
    numberings: list[opcodes.Numbering] = []
    reader = reading.Reader(paths, skip_bad_records)

    def size_of(payload: bytes | records.Damage) -> int:
        return _BYTES_A_RECORD + (len(payload) if isinstance(payload, bytes) else 0)

    chunks = workers.in_chunks(reader.payloads(), size_of, _BYTES_A_CHUNK)
    with pool.computed(functools.partial(_check, ranges), chunks) as checked:
        for place, own in reader.accounted(itertools.chain.from_iterable(checked)):
            if own:
                own["contents"] = shared.setdefault(own["contents"], own["contents"])
                own["numbering"] = _merge(numberings, own["numbering"])
                own["packed"] = spool.add(own["packed"])
                entries.append(Entry(place, **own))
    if not entries:
        raise reading.lack_of("decisions", paths[0])
    return entries


def _check(
    ranges: bool, payloads: Iterable[bytes | records.Damage]
) -> list[dict[str, Any] | records.Damage | None]:
    return [
        _fields(made, ranges) if isinstance(made, function.Function) else made
        for made in map(reading.attempt, payloads)
    ]


def _fields(parsed: function.Function, ranges: bool) -> dict[str, Any]:
    """Returns those of its entry, or none if it gets no entry."""
    # A function without live ranges has nothing to learn from.
    if not parsed.columns or (parsed.ranges and not ranges):
        return {}
    return {
        "decisions": 0 if parsed.ranges else parsed.decisions,
        "fingerprint": parsed.fingerprint(),
        "labels": zlib.crc32(parsed.actions.astype("<i4").tobytes()),
        "digest": parsed.digest,
        "project": parsed.project,
        "module": parsed.module,
        "name": parsed.name,
        "contents": _contents(parsed),
        "numbering": parsed.numbering,
        "ranges": parsed.columns if parsed.ranges else 0,
        "code": parsed.ranges.fingerprint if parsed.ranges else None,
        "optimization": parsed.ranges.optimization if parsed.ranges else "",
        "packed": spooling.pack(parsed),
    }


def count_decisions(entries: Iterable[Entry]) -> int:
    return sum(entry.decisions for entry in entries)


def weigh(entries: Iterable[Entry]) -> int:
    return sum(entry.weight for entry in entries)


def by_kind(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Returns the records of decisions and those of live ranges, if there are any."""
    kinds = features.DECISIONS, features.LIVE_RANGES
    found = {kind: [entry for entry in entries if entry.kind == kind] for kind in kinds}
    return {kind: own for kind, own in found.items() if own}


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
    return (load() for _, load in _loaders(entries))


def read_showing(
    title: str, entries: Sequence[Entry]
) -> Iterator[tuple[Entry, function.Function]]:
    """Is `read` with a progress bar, and with each function's entry."""
    with _progress(title, entries) as bar:
        for entry, load in _loaders(entries):
            bar.advance(1, entry.place.path.name)
            yield entry, load()


@contextlib.contextmanager
def worked_on(
    title: str,
    entries: Sequence[Entry],
    work: Callable[[Iterator[tuple[Any, function.Function]]], _T],
    pool: workers.Pool,
    note: Callable[[Entry], object] = lambda _: None,
) -> Iterator[Iterator[_T]]:
    """Yields the iterator of what `work` makes of each chunk of the functions.

    It gets each function after the `note` of its entry.
    """
    sent: collections.deque[tuple[int, str]] = collections.deque()

    def chunks() -> Iterator[list[tuple[object, _Loader]]]:
        pairs = _loaders(entries)
        for chunk in workers.in_chunks(pairs, lambda p: p[0].weight, _WEIGHT_A_CHUNK):
            sent.append((len(chunk), chunk[-1][0].place.path.name))
            yield [(note(entry), load) for entry, load in chunk]

    def results() -> Iterator[_T]:
        for result in done:
            bar.advance(*sent.popleft())
            yield result

    with (
        _progress(title, entries) as bar,
        pool.computed(functools.partial(_on_chunk, work), chunks()) as done,
    ):
        yield results()


def _on_chunk(
    work: Callable[[Iterator[tuple[Any, function.Function]]], _T],
    chunk: Iterable[tuple[object, _Loader]],
) -> _T:
    return work((note, load()) for note, load in chunk)


def _progress(title: str, entries: Sequence[Entry]) -> progress.Progress:
    return progress.Progress(
        title, len(entries), "records", delay=reading.QUIET_SECONDS
    )


def _loaders(entries: Iterable[Entry]) -> Iterator[tuple[Entry, _Loader]]:
    """A loader has its function's bytes with it, so it works on any machine."""
    for group in by_file(entries):
        numbered = enumerate(records.read(group[0].place.path))
        for entry in group:
            if entry.packed:
                yield entry, functools.partial(spooling.unpack, entry.packed())
                continue
            place = entry.place
            payload = next((p for n, p in numbered if n == place.record), b"")
            own = payload, entry.digest, str(place.path), place.record
            yield entry, functools.partial(_parse_again, *own)


def _parse_again(
    payload: bytes | records.Damage, digest: bytes, path: str, record: int
) -> function.Function:
    parsed = reading.attempt(payload)
    if not isinstance(parsed, function.Function) or parsed.digest != digest:
        raise errors.UserError(
            f"{path} changed while it was in use (record {record}). "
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

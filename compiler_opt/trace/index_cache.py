"""Keeps the index of some traces on disk, so that they are checked only once."""

import dataclasses
import functools
import json
import pathlib
from collections.abc import Sequence

import numpy as np

from compiler_opt.base import caching, files, urls, workers
from compiler_opt.schema import opcodes
from compiler_opt.trace import finding, index, reading


def build(
    patterns: Sequence[str],
    skip_bad_records: bool,
    folder: pathlib.Path | None,
    ranges: bool = True,
    pool: workers.Pool = workers.EVERY_CORE,
) -> list[index.Entry]:
    """Is index.build, through the cache `folder` if there is one."""
    # Skipped records have to be reported each time.
    if not folder or skip_bad_records:
        return index.build(patterns, skip_bad_records, ranges, pool)
    paths = finding.find(patterns)
    path = caching.path_for(
        folder, "index.npz", [*map(files.quick_checksum, paths), ranges]
    )
    fresh: list[index.Entry] = []

    def read() -> caching.Arrays:
        fresh.extend(index.of_files(paths, False, ranges, pool))
        return _encode(fresh, paths)

    stored = caching.remembered(path, read)
    return fresh or _decode(stored, paths)


def _encode(
    entries: Sequence[index.Entry], paths: Sequence[urls.Path]
) -> caching.Arrays:
    shared: dict[int, index.Contents | opcodes.Numbering] = {}
    for entry in entries:
        shared[id(entry.contents)] = entry.contents
        shared[id(entry.numbering)] = entry.numbering
    numbers = {key: number for number, key in enumerate(shared)}
    numbered = {path: number for number, path in enumerate(paths)}
    rows = [
        {field.name: getattr(entry, field.name) for field in dataclasses.fields(entry)}
        | {
            "place": (numbered[entry.place.path], entry.place.record),
            "digest": entry.digest.hex(),
            "packed": None,
            "contents": numbers[id(entry.contents)],
            "numbering": numbers[id(entry.numbering)],
        }
        for entry in entries
    ]
    parts = [dataclasses.asdict(part) for part in shared.values()]
    text = json.dumps({"shared": parts, "entries": rows}, default=sorted)
    return {"index": np.frombuffer(text.encode(), np.uint8)}


def _decode(arrays: caching.Arrays, paths: Sequence[urls.Path]) -> list[index.Entry]:
    stored = json.loads(arrays["index"].tobytes())

    @functools.cache
    def contents(number: int) -> index.Contents:
        fields = stored["shared"][number]
        sets = {n: frozenset(v) for n, v in fields.items() if isinstance(v, list)}
        return index.Contents(**fields | sets)

    @functools.cache
    def numbering(number: int) -> opcodes.Numbering:
        fields = stored["shared"][number]
        names = {int(opcode): name for opcode, name in fields["names"].items()}
        return opcodes.Numbering(**fields | {"names": names})

    return [
        index.Entry(
            **row
            | {
                "place": reading.Place(paths[row["place"][0]], row["place"][1]),
                "digest": bytes.fromhex(row["digest"]),
                "contents": contents(row["contents"]),
                "numbering": numbering(row["numbering"]),
            }
        )
        for row in stored["entries"]
    ]

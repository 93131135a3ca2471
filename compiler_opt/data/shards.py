"""Writes validated traces once as TFRecord shards, which tf.data reads by itself."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import pathlib
import tempfile
import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from compiler_opt.base import caching, files
from compiler_opt.base import workers as workers_lib
from compiler_opt.data import streak_format
from compiler_opt.schema import function
from compiler_opt.trace import index, records

_log = logging.getLogger(__name__)
# A function's fingerprint, the number of its first streak, and how many it has.
_Note = tuple[int, int, int]


@dataclasses.dataclass(frozen=True)
class Shards:
    """One worker's shards, in a cache folder or else in a temporary one.

    One shard has the functions in the order of their fingerprints. Several are each
    a uniform sample of all the streaks, so reading a few at a time mixes a corpus
    evenly. In neither case do the names or the order of the traces matter.
    """

    entries: Sequence[index.Entry]
    format: streak_format.Format
    count: int = 1
    worker: int = 0
    workers: int = 1
    cache_dir: pathlib.Path | None = None
    pool: workers_lib.Pool = workers_lib.EVERY_CORE

    @functools.cached_property
    def records(self) -> int:
        return sum(map(self._streaks, self.entries))

    def prepare(self) -> list[pathlib.Path]:
        """Returns the files, having written them unless the cache has them whole."""
        if not self.cache_dir:
            stack = contextlib.ExitStack()
            weakref.finalize(self, stack.close)
            return self._write(stack.enter_context(files.lasting_scratch()))
        parts = self.format.vocabulary.parts()
        del parts["quantiles"]  # Features are normalised as they are read.
        key = (
            [entry.digest for entry in in_order(self.entries)],
            vars(self.format) | {"vocabulary": parts},
            (self.count, self.worker, self.workers),
        )
        folder = caching.path_for(self.cache_dir, "shards", key)
        with caching.working_on(folder):
            if folder.exists() and self._is_whole(folder):
                amount = index.amount(self.entries)
                _log.info("Reusing %s in %s.", amount, self.cache_dir)
            else:
                with files.replacing(folder) as temporary:
                    temporary.mkdir()
                    self._write(temporary)
        return self._paths(folder)

    def _paths(self, folder: pathlib.Path) -> list[pathlib.Path]:
        return [folder / f"{number:04d}.tfrecord" for number in range(self.count)]

    def _streaks(self, entry: index.Entry) -> int:
        return math.ceil(entry.examples / self.format.length)

    def _is_whole(self, folder: pathlib.Path) -> bool:
        found = sum(
            isinstance(payload, bytes)
            for path in filter(pathlib.Path.exists, self._paths(folder))
            for payload in records.read(path)
        )
        if found != self.records:
            caching.warn_of_damage(folder)
            return False
        return True

    def _write(self, folder: pathlib.Path) -> list[pathlib.Path]:
        """Encodes in the traces' order, then copies each record to its place."""
        firsts, total = {}, 0
        for entry in in_order(self.entries):
            firsts[entry.place] = total
            total += self._streaks(entry)
        spans = np.zeros((total, 2), np.int64)
        order = np.arange(total)
        if self.count > 1:
            np.random.default_rng(0).shuffle(order)
        work = functools.partial(_encode, self.format, self.worker, self.workers)

        def note(entry: index.Entry) -> _Note:
            return entry.fingerprint, firsts[entry.place], self._streaks(entry)

        with files.writing(folder), tempfile.TemporaryFile(dir=folder) as scratch:
            with index.worked_on(
                "preparing", self.entries, work, self.pool, note
            ) as done:
                for numbers, sizes, data in done:
                    spans[numbers, 0] = scratch.tell() + np.cumsum(sizes) - sizes
                    spans[numbers, 1] = sizes
                    scratch.write(data)
            scratch.flush()
            paths = self._paths(folder)
            for path, part in zip(
                paths, np.array_split(order, self.count), strict=True
            ):
                with path.open("wb") as file:
                    for start, size in spans[part].tolist():
                        file.write(os.pread(scratch.fileno(), size, start))
        return paths


def _encode(
    layout: streak_format.Format,
    worker: int,
    workers: int,
    functions: Iterable[tuple[_Note, function.Function]],
) -> tuple[list[int], list[int], bytes]:
    """Returns each streak's number, the size of its record, and all those records."""
    numbers: list[int] = []
    framed: list[bytes] = []
    for (fingerprint, first, count), parsed in functions:
        numbers += (own := range(first, first + count))
        owners = np.array(own) % workers
        framed += map(records.frame, layout.encode(parsed, fingerprint, owners, worker))
    return numbers, [*map(len, framed)], b"".join(framed)


def in_order(entries: Sequence[index.Entry]) -> list[index.Entry]:
    """Returns the functions as a single shard has them."""
    return sorted(entries, key=lambda entry: (entry.fingerprint, entry.labels))

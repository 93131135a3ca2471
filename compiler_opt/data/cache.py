"""Keeps parsed and normalised functions on disk.

There is a ZIP file for each trace file, with an .npz member a function.
"""

import logging
import pathlib
import zipfile
from collections.abc import Callable, Iterator, Sequence

from compiler_opt.base import archives, caching, errors, files, hashing, progress
from compiler_opt.data import decisions
from compiler_opt.trace import index

_log = logging.getLogger(__name__)

Read = Callable[[Sequence[index.Entry]], Iterator[decisions.Arrays]]


class Cache:
    def __init__(
        self, folder: pathlib.Path, entries: Sequence[index.Entry], recipe: object
    ) -> None:
        """`recipe` is whatever, beside the records, determines the arrays."""
        self._groups = {}
        self._paths = {}
        shared = hashing.digest(recipe)
        for group in index.by_file(entries):
            key = shared, [entry.digest for entry in group]
            path = caching.path_for(folder, "decisions.zip", key)
            self._groups[path] = group
            self._paths[group[0].place.path] = path

    def fill(self, compute: Read) -> None:
        """Writes each file that is missing or damaged."""
        reused = 0
        for path, group in self._groups.items():
            with caching.working_on(path):
                if path.exists() and _is_whole(path, group):
                    reused += index.count_decisions(group)
                else:
                    _write(path, group, compute)
        if reused:
            _log.info("Reusing %s decisions in %s.", f"{reused:,}", path.parent)

    def read(self, entries: Sequence[index.Entry]) -> Iterator[decisions.Arrays]:
        for group in index.by_file(entries):
            path = self._paths[group[0].place.path]
            try:
                with zipfile.ZipFile(path) as archive:
                    for entry in group:
                        yield archives.decode(archive.read(entry.digest.hex()))
            except archives.DAMAGE as error:
                raise errors.UserError(
                    f"the cache file {path} changed while it was in use. Run the same "
                    "command again to remake it and resume."
                ) from error


def _is_whole(path: pathlib.Path, entries: Sequence[index.Entry]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in entries:
                archive.read(entry.digest.hex())
    except archives.DAMAGE:
        caching.warn_of_damage(path)
        return False
    return True


def _write(path: pathlib.Path, entries: Sequence[index.Entry], compute: Read) -> None:
    distinct: dict[bytes, index.Entry] = {}
    for entry in entries:
        distinct.setdefault(entry.digest, entry)
    entries = list(distinct.values())
    total = index.count_decisions(entries)
    with (
        files.replacing(path) as temporary,
        zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out,
        progress.Progress("caching", total, "decisions") as bar,
    ):
        for entry, arrays in zip(entries, compute(entries), strict=True):
            out.writestr(entry.digest.hex(), archives.encode(arrays))
            bar.advance(entry.decisions, entry.place.path.name)

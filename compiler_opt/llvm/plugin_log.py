"""Reads what the plugin logged of one module. Log.h writes it.

A log is JSON lines with raw arrays between them. The first line has `target`,
`llvm_version` and `device`.

Each function then has a line with whether it `decided`, its
`opcodes` by number, its `notes`, the names of its `results`, and its `arrays` as [name,
NumPy type, bytes], which follow it end to end. They hold its name, the results' values
and, if a trace was asked for, its decisions and any trials of them.

The last line has `unobserved` and `unoptimized`, and eight hex digits follow it: the
CRC-32 of all before them. Plugin and reader ship together, so there is no version.
"""

import dataclasses
import json
import os
import pathlib
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from compiler_opt.llvm import module
from compiler_opt.schema import opcodes

_CHECKSUM_BYTES = 8
_CHUNK_BYTES = 2**20


class DamagedLogError(module.ModuleError):
    """The log is cut short, or not as the plugin wrote it."""

    def __init__(self) -> None:
        super().__init__(
            "the plugin's log is cut or damaged. Check the free space in TMPDIR."
        )


@dataclasses.dataclass(frozen=True)
class LoggedFunction:
    """A function that the greedy allocator gave its registers.

    Attributes:
        name: Its symbol.
        results: The numbers that Results.h measures, by name.
        numbering: With the names of the opcodes in `lists`.
        lists: Each feature's values, step after step, if a trace was asked for.
        notes: What Notes.h says of it, if that was asked for.
    """

    name: bytes
    results: dict[str, float]
    numbering: opcodes.Numbering
    lists: dict[str, np.ndarray]
    notes: dict[str, Any]

    @property
    def named_results(self) -> tuple[str, dict[str, float]]:
        return os.fsdecode(self.name), self.results


def read_all(paths: Iterable[pathlib.Path]) -> list[LoggedFunction]:
    """Returns every function of some logs, with decisions or without."""
    found: list[LoggedFunction] = []
    for path in paths:
        with path.open("rb") as file:
            found += Reader(file, every=True)
    return found


class Reader:
    """Yields a log's functions that made decisions, or with `every`, all of them.

    Its attributes are set once they are all read.

    Attributes:
        unobserved: Evictions that are not logged, as no column at all was legal.
        unoptimized: Whether the module was compiled, or its bitcode made, at -O0.
        is_device: Whether it is the device's part of an offload compile.
    """

    def __init__(self, file: BinaryIO, every: bool = False) -> None:
        self._file = file
        self._every = every
        self.unobserved = 0
        self.unoptimized = False
        self.is_device = False

    def __iter__(self) -> Iterator[LoggedFunction]:
        self._verify()
        compiler = self._line()
        while "arrays" in (line := self._line()):
            arrays = {name: self._array(*rest) for name, *rest in line["arrays"]}
            if not (line["decided"] or self._every):
                continue
            names = {int(number): name for number, name in line["opcodes"].items()}
            yield LoggedFunction(
                name=arrays.pop("function").tobytes(),
                results=dict(
                    zip(line["results"], arrays.pop("results").tolist(), strict=True)
                ),
                numbering=opcodes.Numbering(
                    compiler["target"], compiler["llvm_version"], names
                ),
                lists=arrays,
                notes=line["notes"],
            )
        self.unobserved, self.unoptimized = line["unobserved"], line["unoptimized"]
        self.is_device = compiler["device"]

    def _verify(self) -> None:
        size = self._file.seek(0, os.SEEK_END) - _CHECKSUM_BYTES
        self._file.seek(0)
        checksum = 0
        for start in range(0, size, _CHUNK_BYTES):
            chunk = self._file.read(min(_CHUNK_BYTES, size - start))
            checksum = zlib.crc32(chunk, checksum)
        if size <= 0 or self._file.read() != b"%08x" % checksum:
            raise DamagedLogError
        self._file.seek(0)

    def _line(self) -> dict[str, Any]:
        return json.loads(self._file.readline())

    def _array(self, dtype: str, size: int) -> np.ndarray:
        return np.frombuffer(self._file.read(size), dtype)

"""Keeps parsed functions on disk, so that a command reads and parses a trace once.

The file has no name, so only the process that wrote it can ever read it.
"""

import functools
import os
import pathlib
import pickle
import tempfile
import weakref
from collections.abc import Callable

import pyarrow

from compiler_opt.base import files
from compiler_opt.schema import function

_CODEC = pyarrow.Codec("zstd", 1)
_SIZE_BYTES = 8


def pack(parsed: function.Function) -> bytes:
    data = pickle.dumps(parsed, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(_SIZE_BYTES) + _CODEC.compress(data, asbytes=True)


def unpack(packed: bytes) -> function.Function:
    size = int.from_bytes(packed[:_SIZE_BYTES])
    return pickle.loads(_CODEC.decompress(packed[_SIZE_BYTES:], size, asbytes=True))


class Spool:
    """It goes with the last of the functions that `add` has returned."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, packed: bytes) -> Callable[[], bytes]:
        """Returns what reads it back."""
        start = self._file.tell()
        with files.writing(pathlib.Path(tempfile.gettempdir())):
            self._file.write(packed)
            self._file.flush()
        return functools.partial(self._read, len(packed), start)

    def _read(self, size: int, start: int) -> bytes:
        return os.pread(self._file.fileno(), size, start)

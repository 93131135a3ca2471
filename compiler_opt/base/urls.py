"""Paths with a scheme, such as a bucket's, which go through tf.io.gfile.

Plain paths stay with pathlib: gfile reads "[" in a name as a glob, and has neither
locks nor links. etils.epath knows only a few of gfile's schemes, and not ram://.
"""

import contextlib
import dataclasses
import errno
import io
import pathlib
import sys
from collections.abc import Iterator
from typing import Any

from compiler_opt.base import native_logs


@contextlib.contextmanager
def _gfile() -> Iterator[Any]:
    """Yields tf.io.gfile, and raises its errors as OSError."""
    is_first = "tensorflow" not in sys.modules
    with native_logs.silenced() if is_first else contextlib.nullcontext():
        import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        raise OSError(errno.EIO, error.message.partition("\n")[0]) from error


class _File(io.RawIOBase):
    def __init__(self, url: str, mode: str) -> None:
        with _gfile() as gfile:
            self._file = gfile.GFile(url, mode)

    def read(self, size: int = -1) -> bytes:
        with _gfile():
            return self._file.read(size) if size else b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        with _gfile():
            self._file.write(bytes(data))
        return len(data)

    def close(self) -> None:
        with _gfile():
            self._file.close()


@dataclasses.dataclass(frozen=True, order=True)
class Url:
    """Has as much of pathlib.Path's interface as traces and runs need."""

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> "Url":
        return Url(f"{self.text}/{name.strip('/')}")

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        return Url(self.text.rpartition("/")[0])

    def resolve(self) -> "Url":
        return self

    def exists(self) -> bool:
        with _gfile() as gfile:
            return gfile.exists(self.text)

    def is_dir(self) -> bool:
        with _gfile() as gfile:
            return gfile.isdir(self.text)

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def iterdir(self) -> list["Url"]:
        with _gfile() as gfile:
            return [self / name for name in gfile.listdir(self.text)]

    def matches(self) -> list["Url"]:
        """Reads the path as a glob."""
        with _gfile() as gfile:
            return [Url(text) for text in gfile.glob(self.text)]

    def mkdir(self, parents: bool, exist_ok: bool) -> None:
        with _gfile() as gfile:
            gfile.makedirs(self.text)

    def open(self, mode: str) -> _File:
        return _File(self.text, mode)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def unlink(self) -> None:
        with _gfile() as gfile:
            (gfile.rmtree if gfile.isdir(self.text) else gfile.remove)(self.text)

    def upload(self, source: pathlib.Path) -> None:
        """Copies a local file or folder here, over whatever has the same names."""
        if source.is_dir():
            self.mkdir(parents=True, exist_ok=True)
            for child in source.iterdir():
                (self / child.name).upload(child)
        else:
            with self.open("wb") as file:
                file.write(source.read_bytes())


Path = pathlib.Path | Url


def children(folder: Path) -> list[Path]:
    """Returns what a folder holds, by name; nothing if there is no such folder."""
    found: list[Path] = [*folder.iterdir()] if folder.is_dir() else []
    return sorted(found, key=lambda path: path.name)


def add_suffix(path: Path, suffix: str) -> None:
    """Renames a file."""
    if isinstance(path, pathlib.Path):
        path.replace(path.with_name(path.name + suffix))
        return
    with _gfile() as gfile:
        gfile.rename(path.text, path.text + suffix, overwrite=True)

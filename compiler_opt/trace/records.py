"""The records of a TFRecord file: plain, GZIP or ZLIB, told by content.

A record is a length (uint64), the length's checksum (uint32), the payload and
the payload's checksum, all little-endian. TensorFlow's own reader is not used
because it cannot say which record is damaged, nor go on past one.
"""

import contextlib
import dataclasses
import pathlib
import resource
import struct
import zlib
from collections.abc import Iterator
from typing import Protocol

import google_crc32c
import psutil

from compiler_opt.base import errors, urls

MAX_RECORD_BYTES = 2**29
COLLECT_AGAIN = "Collect or copy the trace again"

# Parsing takes up to this many times a record's size, as a byte may be an int64.
_MEMORY_FACTOR = 40
_SMALL_RECORD_BYTES = 2**22

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_CHUNK_BYTES = 2**16
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


@dataclasses.dataclass(frozen=True)
class Damage:
    """Stands for a record that cannot be read."""

    cause: str
    ends_file: bool = True
    remedy: str = COLLECT_AGAIN


NOT_A_TFRECORD = Damage(
    "it is not a TFRecord file (plain, GZIP or ZLIB)",
    remedy="Give a trace as docs/trace_format.md describes it",
)
_CUT = Damage("the file is cut short")


def _checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame(payload: bytes) -> bytes:
    """Returns the record that holds `payload`."""
    length = len(payload)
    header = _HEADER.pack(length, _checksum(length.to_bytes(8, "little")))
    return b"".join((header, payload, _FOOTER.pack(_checksum(payload))))


def _is_header(data: bytes) -> bool:
    return len(data) == _HEADER.size and _HEADER.unpack(data)[1] == _checksum(data[:8])


def _compression(start: bytes) -> str:
    # The checksum goes first: a plain length can look like either magic number.
    if _is_header(start) or len(start) < 2:
        return "plain"
    if start[:2] == b"\x1f\x8b":
        return "GZIP"
    if start[0] & 0x8F == 0x08 and int.from_bytes(start[:2], "big") % 31 == 0:
        return "ZLIB"
    return "plain"


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Inflater:
    """Decompresses only what is asked for, so an error belongs to that record."""

    def __init__(self, file: _Readable) -> None:
        self._file = file
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._pending = b""

    def read(self, size: int) -> bytes:
        parts = []
        while size:
            data = self._pending or self._file.read(_CHUNK_BYTES)
            if self._stream.eof:
                if not data:
                    break
                # Files that were joined with `cat` hold several streams.
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            part = self._stream.decompress(data, size)
            if not (data or part or self._stream.eof):
                raise EOFError
            self._pending = self._stream.unused_data or self._stream.unconsumed_tail
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


def compression(path: urls.Path) -> str:
    """Returns "plain", "GZIP" or "ZLIB"."""
    with path.open("rb") as file:
        return _compression(file.read(_HEADER.size))


def read(path: urls.Path) -> Iterator[bytes | Damage]:
    """Yields each record's payload, or the reason why it cannot be read."""
    try:
        plain = compression(path) == "plain"
        with path.open("rb") as file:
            yield from _read_stream(file if plain else _Inflater(file))
    except EOFError:
        yield _CUT
    except zlib.error as error:
        yield Damage(f"the compressed data is corrupt ({error})")
    except OSError as error:
        raise errors.UserError(
            f"cannot read {path}: {error.strerror}. Check the file and its permissions."
        ) from error


def _available_memory() -> int:
    """Returns the bytes left under the machine's size, a container's and ulimit's."""
    used = psutil.Process().memory_info()
    left = [psutil.virtual_memory().total - used.rss]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):  # Absent, or "max".
            left.append(
                int(pathlib.Path("/sys/fs/cgroup", name).read_text()) - used.rss
            )
    for kind, own in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.rss)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left.append(limit - own)
    return max(min(left), 0)


def _lack_of_memory(length: int) -> Damage | None:
    needed, left = length * _MEMORY_FACTOR, _available_memory()
    cause = (
        f"it has {length:,} bytes, which may take {needed / 1e9:.1f} GB of memory to "
        f"read, and {left / 1e9:.1f} GB are left"
    )
    remedy = "Allow more memory, or collect it again with --layout=compact"
    return Damage(cause, remedy=remedy) if needed > left else None


def _read_stream(stream: _Readable) -> Iterator[bytes | Damage]:
    first = True
    while header := stream.read(_HEADER.size):
        if not _is_header(header):
            if first:
                yield NOT_A_TFRECORD
            elif len(header) < _HEADER.size:
                yield _CUT
            else:
                yield Damage("its length is corrupt")
            return
        first = False
        length, _ = _HEADER.unpack(header)
        if length > MAX_RECORD_BYTES:
            yield Damage(f"it has {length:,} bytes; the limit is {MAX_RECORD_BYTES:,}")
            return
        if length > _SMALL_RECORD_BYTES and (lack := _lack_of_memory(length)):
            yield lack
            return
        payload, footer = stream.read(length), stream.read(_FOOTER.size)
        if len(footer) < _FOOTER.size:
            yield _CUT
            return
        if _FOOTER.unpack(footer)[0] == _checksum(payload):
            yield payload
        else:
            yield Damage("it is corrupt (wrong checksum)", ends_file=False)

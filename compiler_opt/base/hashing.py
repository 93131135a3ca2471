"""Hashes of values and files. Stored runs hold them, so they must never change."""

import hashlib
import pathlib


def digest(value: object) -> bytes:
    """Takes a value whose repr is the same in any process."""
    return hashlib.sha256(ascii(value).encode()).digest()


def name(value: object) -> str:
    """Returns the same as 32 hexadecimal digits."""
    return digest(value).hex()[:32]


def of_file(path: pathlib.Path) -> str:
    """Returns a file's SHA-256, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

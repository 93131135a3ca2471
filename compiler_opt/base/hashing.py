"""Hashes of plain values. Stored runs hold them, so they must never change."""

import hashlib


def digest(value: object) -> bytes:
    """Takes a value whose repr is the same in any process."""
    return hashlib.sha256(ascii(value).encode()).digest()


def name(value: object) -> str:
    """Returns the same as 32 hexadecimal digits."""
    return digest(value).hex()[:32]

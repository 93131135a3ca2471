"""A vector that identifies a function by its opcodes and constants, without training.

It is a random projection of their counts. Two builds of one function have nearly the
same ones, however their live ranges differ.
"""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np

from compiler_opt.schema import features, function

# Unrolling and inlining change the counts, so what occurs matters more than how often.
_POWER = 0.15
# Opcodes count for 1. These were chosen on the validation projects.
_WEIGHTS = dict(zip(features.HASHED, (1.5, 0.5, 0.5), strict=True))


def of(one: function.Function, size: int) -> np.ndarray:
    """Returns the sketch of a record of live ranges, float32 [size].

    It is zero if the function has no live ranges, as the rest of its encoding is.
    """
    total = np.zeros(size, np.float32)
    if not (size and one.columns and one.ranges):
        return total
    numbers, counts = np.unique(one.ranges.opcodes, return_counts=True)
    codes = [_code(one.numbering.name(number), size) for number in numbers.tolist()]
    total += counts**_POWER @ np.reshape(codes, [-1, size])
    for name, weight in _WEIGHTS.items():
        hashes = one.instructions.get(name, np.zeros(0)).astype(np.int64)
        hashes, counts = np.unique(hashes, return_counts=True)
        codes = [_code(f"{name}={value}", size) for value in hashes.tolist()]
        total += weight * counts**_POWER @ np.reshape(codes, [-1, size])
    return total


def after(
    means: np.ndarray, functions: Sequence[function.Function], size: int
) -> np.ndarray:
    """Returns functions' encodings: their ranges' weighted means, then the sketches."""
    return np.hstack([means, [of(one, size) for one in functions]])


@functools.lru_cache(maxsize=2**14)
def _code(text: str, size: int) -> np.ndarray:
    """Returns random signs. Stored tables hold their sums, so they never change."""
    bits = np.frombuffer(hashlib.shake_128(text.encode()).digest(size), np.uint8) & 1
    return bits.astype(np.int8) * 2 - 1

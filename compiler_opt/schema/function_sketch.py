"""A vector that identifies a function by its opcodes and constants.

It is a random projection of their counts. Two builds of one function have nearly the
same ones, however their live ranges differ.

Common opcodes come together, and would drown the rare ones in a cosine. So a sketch is
whitened: it is shrunk along the *directions* that the training functions share, and
along those in which the builds of one function differ.
"""

import collections
import functools
import hashlib
import math
from collections.abc import Iterable, Sequence

import numpy as np

from compiler_opt.schema import features, function

# Unrolling and inlining change the counts, so what occurs matters more than how often.
_POWER = 0.15
# Opcodes count for 1. These were chosen on the validation projects.
_WEIGHTS = dict(zip(features.HASHED, (1.5, 0.5, 0.5), strict=True))
# So were these. More functions, or more directions, gained little there.
FUNCTIONS_TO_FIT = 4096
_VALUES_PER_DIRECTION = 8
_WEIGHT_OF_CHANGES = 10
_WHITENING_POWER = 0.75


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


def directions_shape(size: int) -> tuple[int, int]:
    return math.ceil(size / _VALUES_PER_DIRECTION), size


def fit_directions(functions: Iterable[function.Function], size: int) -> np.ndarray:
    """Returns the directions that say the least of a function, [directions, size].

    A direction's squared length is the share that a sketch loses along it.
    """
    builds: dict[tuple[str, str, str], list[np.ndarray]] = collections.defaultdict(list)
    for one in functions:
        if (sketch := of(one, size)).any():
            unit = sketch / np.linalg.norm(sketch)
            builds[one.project, one.module, one.name].append(unit)
    units = np.reshape([unit for own in builds.values() for unit in own], [-1, size])
    changes = np.reshape([own[-1] - own[0] for own in builds.values()], [-1, size])
    moments = units.T @ units + _WEIGHT_OF_CHANGES * changes.T @ changes
    # The 1 is as if there were `size` more functions, which share nothing. Otherwise a
    # small corpus would lose what tells its own functions apart.
    spreads, axes = np.linalg.eigh(moments + np.eye(size))
    count, _ = directions_shape(size)
    kept = (spreads[max(size - count - 1, 0)] / spreads[-count:]) ** _WHITENING_POWER
    return (axes[:, -count:] * np.sqrt(1 - kept)).T.astype(np.float32)


def after(
    means: np.ndarray, functions: Sequence[function.Function], directions: np.ndarray
) -> np.ndarray:
    """Returns functions' encodings: `means`, and then their whitened sketches."""
    sketches = np.array([of(one, directions.shape[1]) for one in functions])
    return np.hstack([means, sketches - sketches @ directions.T @ directions])


@functools.lru_cache(maxsize=2**14)
def _code(text: str, size: int) -> np.ndarray:
    """Returns random signs. Stored tables hold their sums, so they never change."""
    bits = np.frombuffer(hashlib.shake_128(text.encode()).digest(size), np.uint8) & 1
    return bits.astype(np.int8) * 2 - 1

"""Writes new weights into a TFLite file, which is far quicker than converting again.

The converter stores each matrix of a weight in one piece. It may transpose it, and may
fold a constant factor into it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

# The signs of this many values tell a matrix from any other.
_FEWEST_SIGNS = 128


class _Stored(NamedTuple):
    start: int  # In floats.
    is_transposed: bool
    factor: np.float32


class Template:
    """A TFLite file, with the places of the weights that it was converted from."""

    def __init__(self, content: bytes, weights: Sequence[np.ndarray]) -> None:
        self._content = content
        self._floats = np.frombuffer(content, np.float32, len(content) // 4)
        self._signs = np.signbit(self._floats).tobytes()
        self._matrices = list(_matrices(weights))

    def with_weights(self, weights: Sequence[np.ndarray]) -> bytes | None:
        """Returns the file with other values, unless one has no certain place in it."""
        content = bytearray(self._content)
        floats = np.frombuffer(content, np.float32, self._floats.size)
        spelled = [matrix.tobytes() for matrix in self._matrices]
        for old, new in zip(self._matrices, _matrices(weights), strict=True):
            if np.array_equal(old, new):
                continue
            # The converter drops a bias of zeros, and stores equal weights once.
            if np.ptp(old) == 0 or spelled.count(old.tobytes()) > 1:
                return None
            if stored := self._find(old):  # Else this file does not use it.
                values = (new.T if stored.is_transposed else new).ravel()
                floats[stored.start :][: values.size] = values * stored.factor
        return bytes(content)

    def _find(self, matrix: np.ndarray) -> _Stored | None:
        for is_transposed in (False, True):
            values = (matrix.T if is_transposed else matrix).ravel()
            if (offset := self._content.find(values.tobytes())) >= 0:
                return _Stored(offset // 4, is_transposed, np.float32(1))
            start = self._signs.find(np.signbit(values).tobytes())
            if start < 0 or values.size < _FEWEST_SIGNS:
                continue
            found = self._floats[start:][: values.size]
            for factor in np.unique(found[values != 0] / values[values != 0])[:8]:
                if np.array_equal(values * factor, found):
                    return _Stored(start, is_transposed, factor)
        return None


def _matrices(weights: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    for weight in weights:
        yield from weight.reshape(-1, *weight.shape[-2:]) if weight.size else ()

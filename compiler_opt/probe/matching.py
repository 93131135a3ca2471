"""Finds each function's other build by the cosine of their vectors alone."""

from collections.abc import Iterator

import numpy as np

from compiler_opt.data import range_table
from compiler_opt.model import learners

_AT_ONCE = 1024


def hits(
    queries: range_table.Answered,
    candidates: range_table.Answered,
    vectors: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Tells which queries find their own function first.

    How vectors are best scaled depends on the representation. So each half of the
    files takes the scaling that does best on the other half.
    """
    found = np.array(
        [
            candidates.targets[_nearest(*pair)] == queries.targets
            for pair in _scalings(*vectors)
        ]
    )
    halves = learners.folds(queries.table.files[queries.numbers], 2)
    best = np.array([found[:, halves != half].sum(axis=1).argmax() for half in (0, 1)])
    return found[best[halves], np.arange(len(queries))]


def _scalings(
    queries: np.ndarray, candidates: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields them as they are, then centred, standardised and whitened."""
    yield queries, candidates
    varied = candidates.std(axis=0) > 0
    mean = candidates.mean(axis=0)
    queries, candidates = ((side - mean)[:, varied] for side in (queries, candidates))
    if not varied.any():
        return
    yield queries, candidates
    for rotates in (False, True):
        if rotates:
            axes = np.linalg.eigh(candidates.T @ candidates)[1]
            queries, candidates = queries @ axes, candidates @ axes
        variances = candidates.var(axis=0)
        for floor in (1.0, 0.01):
            scales = (variances + floor * variances.mean()) ** -0.5
            yield queries * scales, candidates * scales


def _nearest(queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    units = candidates / (np.linalg.norm(candidates, axis=1, keepdims=True) + 1e-12)
    parts = np.split(queries, range(_AT_ONCE, len(queries), _AT_ONCE))
    return np.concatenate([(part @ units.T).argmax(axis=1) for part in parts])

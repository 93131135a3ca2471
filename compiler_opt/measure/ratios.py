"""Ratios and their intervals. A ratio is the policy's over the default's."""

from collections.abc import Callable, Sequence

import numpy as np

# A function without a copy, a load or a store scores 0. This is one copy's worth.
_OFFSET = 0.2
_RESAMPLES = 10_000
_DRAWS_AT_ONCE = 2**20


def ratio(policy: float, default: float) -> float:
    if policy > 0 and default > 0:
        return policy / default
    return (policy + _OFFSET) / (default + _OFFSET)


def geomean(ratios: Sequence[float]) -> float:
    return float(np.exp(np.log(ratios).mean()))


def bootstrap(
    groups: Sequence[np.ndarray], statistic: Callable[[np.ndarray], np.ndarray]
) -> list[float]:
    """Returns a 95% interval of the geometric mean of each group's ratio.

    Args:
        groups: Each has a row for each of its samples.
        statistic: Maps [resamples, samples, ...] to the ratio of each resample.
    """
    random, product = np.random.default_rng(0), np.ones(_RESAMPLES)
    for rows in groups:
        size = len(rows)
        for part in np.array_split(product, -(-size * _RESAMPLES // _DRAWS_AT_ONCE)):
            part *= statistic(rows[random.integers(size, size=(part.size, size))])
    return np.percentile(product ** (1 / len(groups)), [2.5, 97.5]).tolist()


def interval(modules: Sequence[Sequence[float]]) -> list[float]:
    """Returns that of the geometric mean over functions.

    A module's functions are alike, so whole modules are drawn.
    """
    rows = np.array([(np.log(ratios).sum(), len(ratios)) for ratios in modules])
    return bootstrap([rows], lambda drawn: np.exp(np.divide(*drawn.sum(axis=1).T)))

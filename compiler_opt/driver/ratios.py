"""Compares scores. A ratio is the policy's over the default's: lower is better."""

from collections.abc import Sequence

import numpy as np

# A function without a copy, a load or a store scores 0. This is one copy's worth.
_OFFSET = 0.2
_RESAMPLES = 10_000


def ratio(policy: float, default: float) -> float:
    if policy > 0 and default > 0:
        return policy / default
    return (policy + _OFFSET) / (default + _OFFSET)


def geomean(ratios: Sequence[float]) -> float:
    return float(np.exp(np.log(ratios).mean()))


def interval_of_totals(projects: Sequence[np.ndarray]) -> tuple[float, float]:
    """Returns a 95% bootstrap interval of the geometric mean of projects' ratios.

    A project has a row for each sample, with its default's total and its policy's.
    """
    random, logs = np.random.default_rng(0), np.zeros(_RESAMPLES)
    for rows in projects:
        draws = (random.integers(len(rows), size=len(rows)) for _ in range(_RESAMPLES))
        default, policy = np.array([rows[drawn].sum(axis=0) for drawn in draws]).T
        logs += np.log(policy / default) / len(projects)
    low, high = np.exp(np.percentile(logs, [2.5, 97.5]))
    return float(low), float(high)


def interval(modules: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Returns a 95% bootstrap interval of the geometric mean over functions.

    A module's functions are alike, so whole modules are drawn.
    """
    sums = np.array([np.log(ratios).sum() for ratios in modules])
    counts = np.array([len(ratios) for ratios in modules])
    random = np.random.default_rng(0)
    draws = (random.integers(sums.size, size=sums.size) for _ in range(_RESAMPLES))
    means = [sums[drawn].sum() / counts[drawn].sum() for drawn in draws]
    low, high = np.exp(np.percentile(means, [2.5, 97.5]))
    return float(low), float(high)

"""Scores predictions by metrics that a rare class cannot fool, with their intervals.

An interval comes from a bootstrap over whole groups, such as source files. Every model
gets the same draws, so the difference of two rows of scores is a paired comparison.
"""

import numpy as np
from scipy import special

_DRAWS = 200
# With fewer groups, or with the weight of fewer, a bootstrap says nothing.
_FEWEST_GROUPS, _LEAST_WEIGHT = 5, 3

Interval = tuple[float, float]


class Scorer:
    """Its scores are rows, [1 + draws]: the score itself, and then each draw's."""

    def __init__(self, groups: np.ndarray, draws: int = _DRAWS) -> None:
        """Takes each example's group."""
        _, self._groups, sizes = np.unique(groups, False, True, True)
        count = sizes.size
        drawn = np.random.default_rng(0).multinomial(count, [1 / count] * count, draws)
        self._weights = np.vstack([np.ones(count), drawn]).T  # [groups, 1 + draws].
        # Unequal groups tell as much as this many equal ones.
        self._worth = sizes.sum() ** 2 / np.sum(sizes**2)
        self.has_intervals = count >= _FEWEST_GROUPS and self._worth >= _LEAST_WEIGHT

    def mean(self, values: np.ndarray) -> np.ndarray:
        def total(each: np.ndarray) -> np.ndarray:
            return np.bincount(self._groups, each) @ self._weights

        return total(values) / total(np.ones(values.size))

    def of(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Returns R squared for [N, 1] numbers, and else the classes' mean AUC."""
        with np.errstate(invalid="ignore", divide="ignore"):  # A draw may lack a class.
            if predicted.shape[1] == 1:
                variance = self.mean(targets**2) - self.mean(targets) ** 2
                variance[variance < 1e-12] = np.nan  # A draw may have a single value.
                return 1 - self.mean((predicted[:, 0] - targets) ** 2) / variance
            present = scored_classes(targets, predicted.shape[1])
            areas = np.array(
                [self._area(predicted[:, c], targets == c) for c in present]
            )
            return np.nansum(areas, axis=0) / np.isfinite(areas).sum(axis=0)

    def _area(self, values: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
        """Returns the chance that a positive ranks above a negative. A tie is half."""
        weights = self._weights.astype(np.float32)
        order = np.argsort(values[~is_positive], kind="stable")
        negatives = values[~is_positive][order]
        below = np.zeros((negatives.size + 1, weights.shape[1]), np.float32)
        np.cumsum(weights[self._groups[~is_positive][order]], axis=0, out=below[1:])
        own = weights[self._groups[is_positive]]
        beaten = sum(
            below[np.searchsorted(negatives, values[is_positive], side)]
            for side in ("left", "right")
        )
        wins = np.sum(own * beaten, axis=0, dtype=np.float64) / 2
        return wins / (own.sum(axis=0, dtype=np.float64) * below[-1])

    def interval(self, row: np.ndarray, level: float) -> Interval | None:
        """Returns the interval of a score or of a difference, unless groups are few.

        The draws of few groups vary too little, so it is widened as in Student's test.
        """
        draws = row[1:][np.isfinite(row[1:])]
        if not self.has_intervals or draws.size < _DRAWS / 2:
            return None
        freedom = self._worth - 1
        quantile = special.stdtrit(freedom, (1 + level) / 2)
        reach = quantile * draws.std() * np.sqrt(self._worth / freedom)
        return float(row[0] - reach), float(row[0] + reach)

    def score_interval(
        self, row: np.ndarray, level: float, targets: np.ndarray, outputs: int
    ) -> Interval | None:
        """Returns the interval of a row from `of`, given its targets.

        A bootstrap cannot see how much a handful of positives owe to luck. So an AUC's
        interval also covers the one that follows from the sizes of the classes.
        """
        if not (drawn := self.interval(row, level)):
            return None
        if outputs == 1:
            return drawn[0], min(drawn[1], 1.0)
        areas = np.linspace(0, 1, 2001)
        sizes = [np.sum(targets == c) for c in scored_classes(targets, outputs)]
        # Newcombe's form of Hanley and McNeil's variance, at each possible AUC.
        spread = (1 - areas) / (2 - areas) + areas / (1 + areas)
        variances = areas * (1 - areas) * (1 + (targets.size / 2 - 1) * spread)
        variances *= sum(1 / (n * (targets.size - n)) for n in sizes) / len(sizes) ** 2
        reach = special.ndtri((1 + level) / 2) * np.sqrt(variances)
        ends = [*drawn, *areas[abs(areas - row[0]) <= reach]]
        return float(max(min(ends), 0)), float(min(max(ends), 1))


def scored_classes(targets: np.ndarray, outputs: int) -> list[int]:
    """Returns the classes that a score averages: of two, one says it all."""
    present = [int(c) for c in np.unique(targets) if c >= 0]
    return present[-1:] if outputs == 2 else present


def over_samples(rows: list[np.ndarray]) -> np.ndarray:
    """Averages the scores of several samples of labels, and draws those anew too."""
    count = len(rows)
    drawn = np.random.default_rng(1).multinomial(count, [1 / count] * count, _DRAWS)
    return np.sum(np.vstack([np.ones(count), drawn]).T * rows, axis=0) / count

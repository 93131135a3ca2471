"""Scores predictions, once as they are and once for each draw of a bootstrap.

The draws are of whole source files. All representations get the same ones, so the
difference of two rows of scores is a paired comparison.
"""

import numpy as np

_DRAWS = 200


class Scorer:
    """Its methods return [1 + draws]: the score itself, and then each draw's."""

    def __init__(self, files: np.ndarray) -> None:
        """Takes each example's file."""
        distinct, inverse = np.unique(files, return_inverse=True)
        count = distinct.size
        drawn = np.random.default_rng(0).multinomial(count, [1 / count] * count, _DRAWS)
        self._files = inverse
        self._by_file = np.vstack([np.ones(count), drawn]).T  # [files, 1 + draws].

    def mean(self, values: np.ndarray) -> np.ndarray:
        def total(each: np.ndarray) -> np.ndarray:
            return np.bincount(self._files, each) @ self._by_file

        return total(values) / total(np.ones(values.size))

    def of(self, predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Returns R squared for [N, 1] numbers, and else the classes' mean AUC."""
        with np.errstate(invalid="ignore", divide="ignore"):  # A draw may lack a class.
            if predicted.shape[1] == 1:
                variance = self.mean(targets**2) - self.mean(targets) ** 2
                return 1 - self.mean((predicted[:, 0] - targets) ** 2) / variance
            present = np.unique(targets).astype(int)
            present = present[-1:] if predicted.shape[1] == 2 else present
            areas = np.array(
                [self._area(predicted[:, c], targets == c) for c in present]
            )
            return np.nansum(areas, axis=0) / np.isfinite(areas).sum(axis=0)

    def _area(self, values: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
        """Returns the chance that a positive ranks above a negative. A tie is half."""
        weights = self._by_file.astype(np.float32)
        order = np.argsort(values[~is_positive], kind="stable")
        negatives = values[~is_positive][order]
        below = np.zeros((negatives.size + 1, weights.shape[1]), np.float32)
        np.cumsum(weights[self._files[~is_positive][order]], axis=0, out=below[1:])
        own = weights[self._files[is_positive]]
        beaten = sum(
            below[np.searchsorted(negatives, values[is_positive], side)]
            for side in ("left", "right")
        )
        wins = np.sum(own * beaten, axis=0, dtype=np.float64) / 2
        return wins / (own.sum(axis=0, dtype=np.float64) * below[-1])


def over_samples(rows: list[np.ndarray]) -> np.ndarray:
    """Averages the scores of several samples of labels, and draws those anew too."""
    count = len(rows)
    drawn = np.random.default_rng(1).multinomial(count, [1 / count] * count, _DRAWS)
    return np.sum(np.vstack([np.ones(count), drawn]).T * rows, axis=0) / count


def described(row: np.ndarray) -> dict[str, object]:
    """Returns the score, and its 95% interval."""
    draws = row[np.isfinite(row)]
    return {
        "score": float(row[0]),
        "interval": np.percentile(draws, [2.5, 97.5]).tolist(),
    }

"""Makes batches of decisions to learn from."""

from collections.abc import Sequence

import numpy as np

from compiler_opt.policy import encoding, objectives
from compiler_opt.policy.evictions import examples as examples_lib


def positions(columns: int) -> np.ndarray:
    return np.linspace(0, 1, columns, dtype=np.float32)


class View(encoding.Table):
    """Finds any decision or column of some examples.

    Attributes:
        widths: How many legal columns each decision has.
        encodings: Of each distinct column, once a frozen encoder has made them.
    """

    def __init__(self, examples: examples_lib.Examples) -> None:
        super().__init__(examples.counts, examples.rows)
        self.examples = examples
        self.encodings: np.ndarray | None = None
        self.widths = widths = examples.legal.sum(axis=1)
        self._first_columns = widths.cumsum() - widths

    def batch(
        self, chosen: np.ndarray, compact: bool = True
    ) -> objectives.DecisionBatch:
        """With `compact`, legal registers move up; the last column stays last."""
        examples = self.examples
        legal, teacher = examples.legal[chosen], examples.teacher[chosen]
        rank = legal.cumsum(axis=1) - 1
        places = np.broadcast_to(np.arange(legal.shape[1]), legal.shape)
        if compact:
            places = rank.copy()
            places[:, -1] = max(rank[:, -2].max(), 0) + 1
        decisions, columns = legal.nonzero()
        source = self._first_columns[chosen][decisions] + rank[legal]
        target = decisions, places[legal]

        def spread(values: np.ndarray, filler: float) -> np.ndarray:
            shape = len(chosen), places[0, -1] + 1, *values.shape[1:]
            result = np.full(shape, filler, values.dtype)
            result[target] = values
            return result

        moved = places[np.arange(len(chosen)), teacher]
        return objectives.DecisionBatch(
            legal=spread(legal[legal], False),
            teacher=np.where(teacher < 0, teacher, moved).astype(np.int32),
            weight=examples.weight[chosen],
            state=spread(examples.state[source], 0),
            outcome=spread(examples.outcome[source], np.nan),
            column=spread(examples.column[source], examples.column[source[0]]),
            position=spread(positions(legal.shape[1])[columns], 0),
        )


def join(views: Sequence[View]) -> View:
    joined = View(examples_lib.join([view.examples for view in views]))
    encodings = [view.encodings for view in views if view.encodings is not None]
    joined.encodings = np.concatenate(encodings) if encodings else None
    return joined

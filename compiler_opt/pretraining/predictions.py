"""Each decision's predicted action."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from compiler_opt.data import batch
from compiler_opt.schema import features
from compiler_opt.trace import index


class Choices:
    """Collects the predictions for `entries`, in their order, at 12 bytes each."""

    def __init__(self, entries: Sequence[index.Entry]) -> None:
        starts = itertools.accumulate((entry.decisions for entry in entries), initial=0)
        self._starts = dict(zip((e.place for e in entries), starts, strict=False))
        self._rows = np.zeros(index.count_decisions(entries), "i4,i4,f4")
        self._size = 0

    def add(self, targets: batch.Targets, logits: tf.Tensor) -> None:
        chances, possible = tf.nn.softmax(logits).numpy(), np.any(targets.legal, axis=1)
        rows = self._rows[self._size : self._size + len(chances)]
        rows["f0"] = targets.action
        rows["f1"] = np.where(possible, np.argmax(logits, axis=1), features.NO_LABEL)
        rows["f2"] = chances.max(axis=1) * possible
        self._size += len(chances)

    def rows(
        self, entries: Sequence[index.Entry]
    ) -> Iterator[tuple[str, str, int, int, int, float]]:
        """Yields each decision's place, label, prediction and probability."""
        for entry in entries:
            start = self._starts[entry.place]
            own = self._rows[start : start + entry.decisions].tolist()
            for step, (label, prediction, chance) in enumerate(own):
                yield entry.module, entry.name, step, label, prediction, chance

"""Each decision's predicted action, as CSV."""

import csv
import itertools
import pathlib
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from compiler_opt.base import files
from compiler_opt.data import batch
from compiler_opt.schema import features
from compiler_opt.trace import index

_HEADER = ("module", "function", "step", "label", "prediction", "probability")
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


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

    def of(self, entry: index.Entry) -> Iterator[tuple[int, int, float]]:
        """Yields each step's label, prediction and probability."""
        start = self._starts[entry.place]
        yield from self._rows[start : start + entry.decisions].tolist()


def write(path: pathlib.Path, entries: Sequence[index.Entry], choices: Choices) -> None:
    with (
        files.replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(_HEADER)
        for entry in entries:
            names = _as_text(entry.module), _as_text(entry.name)
            for step, (label, prediction, chance) in enumerate(choices.of(entry)):
                writer.writerow((*names, step, label, prediction, f"{chance:.6g}"))


def _as_text(name: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    return "'" * name.startswith(_STARTS_A_FORMULA) + name

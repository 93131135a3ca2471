"""Batches of the live ranges and functions that have a user's labels.

Few rows have one, so an ordinary batch would mostly hold none. Each step therefore
gets a second, small batch of these alone. They are kept in memory.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from compiler_opt.base import errors, hashing
from compiler_opt.data import label_matching, packing
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.formats import label_cells, label_files
from compiler_opt.schema import features, function
from compiler_opt.schema import labels as labels_lib

# The sizes of every batch.
RANGES = 512
_PLACES = 2048
# A step takes a function's mean from a sample of its ranges.
_RANGES_OF_A_FUNCTION = 32
# As a target: a class that training never saw.
UNSEEN = -1


class LabelledBatch(NamedTuple):
    """RANGES live ranges, packed as in a Batch, which make up as many items or fewer.

    An item is what has labels: one range, or a function.
    """

    tokens: np.ndarray  # int32 [P].
    features: np.ndarray  # float32 [P, F], raw.
    positions: np.ndarray  # int32 [P].
    owners: np.ndarray  # int32 [rows, length]: a place's range, or RANGES.
    items: np.ndarray  # int32 [RANGES]: a range's item, or RANGES for filler.
    sizes: np.ndarray  # float32 [RANGES]: how many ranges an item has in all.
    targets: np.ndarray  # float32 [RANGES, labels]; NaN where an item has none.


def fit_labels(
    file: label_files.LabelFile, training: Sequence[label_matching.Matched]
) -> tuple[labels_lib.Label, ...]:
    """Gives each label the training split's classes, or its mean and deviation."""
    fitted = []
    for column, label in enumerate(file.labels):
        given = [v[column] for one in training for v in one.values]
        counts = collections.Counter(value for value in given if value is not None)
        if len(counts) < 2:
            raise errors.UserError(
                f"in {file.path}, {label.name!r} has {counts.total()} label(s) to "
                "train on, and no two that differ. Label more rows, in more functions."
            )
        if label.classes:
            seen = [one for one in label.classes if counts[one]]
            classes = tuple(sorted(seen, key=lambda one: (-counts[one], one)))
            fitted.append(dataclasses.replace(label, classes=classes))
        else:
            numbers = np.array(sorted(counts.elements()), np.float64)
            largest = np.abs(numbers).max()  # Or their squares might overflow.
            mean, deviation = (
                largest * f(numbers / largest) for f in (np.mean, np.std)
            )
            fitted.append(
                dataclasses.replace(label, mean=float(mean), deviation=float(deviation))
            )
    return tuple(fitted)


class Labelled:
    """The items of one split.

    Attributes:
        sizes: How many ranges each has.
        targets: float32 [items, labels]: a class's number or a standardised value.
    """

    def __init__(
        self,
        matched: Sequence[label_matching.Matched],
        columns: Sequence[str],
        labels: Sequence[labels_lib.Label],
        vocabulary: vocabulary_lib.Vocabulary,
    ) -> None:
        """`columns` names the values in `matched`, which must not be empty."""
        schema, tokenize = vocabulary.schema, vocabulary.opcodes.tokenize
        self._length = schema.max_instructions
        self._rows = packing.round_up(_PLACES // self._length)
        stored = np.concatenate([one.counts for one in matched])
        self._starts = stored.cumsum() - stored
        self._counts = np.minimum(stored, self._length)
        self._tokens = np.concatenate(
            [
                tokenize(m.instructions[features.OPCODE], m.entry.numbering)
                for m in matched
            ]
        )
        self._features = np.empty((stored.sum(), len(schema.instruction)), np.float32)
        whole = [
            function.with_context(m.instructions, schema.instruction) for m in matched
        ]
        for channel, name in enumerate(schema.instruction):
            self._features[:, channel] = np.concatenate([one[name] for one in whole])

        self.sizes = np.ones(stored.size, np.int64)
        if labels[0].level == labels_lib.FUNCTION:
            self.sizes = np.array([one.counts.size for one in matched])
        self._first_ranges = self.sizes.cumsum() - self.sizes
        rows = [values for one in matched for values in one.values]
        self.targets = np.full((len(rows), len(labels)), np.nan, np.float32)
        for channel, label in enumerate(labels):
            if label.name in columns:
                column = columns.index(label.name)
                self.targets[:, channel] = _targets([r[column] for r in rows], label)

    def identity(self) -> str:
        return hashing.name((self.targets.tobytes(), self._tokens.tobytes()))

    def spec(self) -> LabelledBatch:
        example = self._batch(np.zeros(1, np.int64), np.zeros(1, np.int64))
        return LabelledBatch._make(tf.TensorSpec(v.shape, v.dtype) for v in example)

    def sample(self, *seeds: int) -> LabelledBatch:
        """Draws as many items as fit."""
        random = np.random.default_rng(seeds)
        items = random.choice(self.sizes.size, min(self.sizes.size, RANGES), False)
        taken = np.minimum(self.sizes[items], _RANGES_OF_A_FUNCTION)
        owners = np.repeat(np.arange(items.size), taken)
        within = np.arange(owners.size) - (taken.cumsum() - taken)[owners]
        # Evenly spread over the function, from a random start.
        within = (within + random.random(items.size)[owners]) / taken[owners]
        within = (within * self.sizes[items][owners]).astype(np.int64)
        ranges = self._first_ranges[items][owners] + within
        size = self._fitting(ranges)
        if size < owners.size and owners[size]:  # No function is cut, but the first.
            size = np.searchsorted(owners, owners[size])
        return self._batch(ranges[:size], items[owners[:size]])

    def in_order(self) -> Iterator[tuple[LabelledBatch, np.ndarray]]:
        """Yields every range once, in batches, with the item that each belongs to."""
        items = np.repeat(np.arange(self.sizes.size), self.sizes)
        start = 0
        while start < items.size:
            ranges = np.arange(start, min(start + RANGES, items.size))
            ranges = ranges[: self._fitting(ranges)]
            yield self._batch(ranges, items[ranges]), items[ranges]
            start += ranges.size

    def _fitting(self, ranges: np.ndarray) -> int:
        """Returns how many of the first ranges fit in a batch."""
        counts = self._counts[ranges[:RANGES]]
        size = int(np.searchsorted(counts.cumsum(), self._rows * self._length, "right"))
        while packing.pack(counts[:size], [self._length])[1][0] > self._rows:
            size -= max(size // 8, 1)
        return size

    def _batch(self, ranges: np.ndarray, items: np.ndarray) -> LabelledBatch:
        counts = self._counts[ranges]
        owners = np.repeat(np.arange(ranges.size), counts)
        positions = np.arange(owners.size) - (counts.cumsum() - counts)[owners]
        places = packing.pack(counts, [self._length])[0][owners] + positions
        sources = self._starts[ranges][owners] + positions
        distinct, numbers = np.unique(items, return_inverse=True)

        def spread(
            values: np.ndarray, at: np.ndarray | None, filler: float
        ) -> np.ndarray:
            size = RANGES if at is None else self._rows * self._length
            kind = np.float32 if values.dtype.kind == "f" else np.int32
            result = np.full((size, *values.shape[1:]), filler, kind)
            result[slice(len(values)) if at is None else at] = values
            return result

        return LabelledBatch(
            tokens=spread(self._tokens[sources], places, 0),
            features=spread(self._features[sources], places, 0),
            positions=spread(positions, places, 0),
            owners=spread(owners, places, RANGES).reshape(-1, self._length),
            items=spread(numbers, None, RANGES),
            sizes=spread(self.sizes[distinct].astype(np.float32), None, 0),
            targets=spread(self.targets[distinct], None, np.nan),
        )


def _targets(
    values: Sequence[label_cells.Cell], label: labels_lib.Label
) -> list[float]:
    def spelled(value: labels_lib.Class) -> str:
        """Another file may hold only those classes that look like numbers."""
        return value if isinstance(value, str) else f"{value:.15g}"

    if label.classes:
        numbers = {spelled(one): i for i, one in enumerate(label.classes)}
        return [
            np.nan if v is None else numbers.get(spelled(v), UNSEEN) for v in values
        ]
    if text := next((value for value in values if isinstance(value, str)), None):
        raise errors.UserError(
            f"--labels gives {label.name!r} as text, such as {text[:40]!r}, and the "
            "run learned it as a number. Give numbers."
        )
    return [
        np.nan if v is None else (float(v) - label.mean) / label.deviation
        for v in values
    ]

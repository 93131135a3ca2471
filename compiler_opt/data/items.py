"""Live ranges that are kept in memory, and batches of them in one static shape.

An *item* is one live range or a whole function. The tf.data pipeline cannot serve
these: few ranges have a user's label, and a function's ranges must share a batch.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from compiler_opt.data import packing, range_table
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.schema import features, function

# A step takes a function's mean from a sample of its ranges.
_RANGES_OF_A_FUNCTION = 32
_MEAN_LENGTH = 4


class ItemBatch(NamedTuple):
    """Up to R live ranges, packed as in a Batch. They make up to R items."""

    tokens: np.ndarray  # int32 [P].
    features: np.ndarray  # float32 [P, F], raw.
    positions: np.ndarray  # int32 [P].
    owners: np.ndarray  # int32 [rows, length]: a place's range, or R.
    items: np.ndarray  # int32 [R]: a range's item, or R for filler.
    sizes: np.ndarray  # float32 [R]: how many ranges an item has in all.
    targets: np.ndarray  # float32 [R, labels]; NaN where an item has none.
    weights: np.ndarray  # float32 [R, labels], of the targets in a loss.


class StoredRanges:
    """Live ranges in a run's tokens and raw features, end to end."""

    def __init__(
        self,
        functions: Iterable[function.Function],
        vocabulary: vocabulary_lib.Vocabulary,
    ) -> None:
        """Concatenates the functions' ranges. It needs at least one."""
        names = list(vocabulary.schema.instruction)
        counts, tokens, rows = [], [], []
        for one in functions:
            numbers = one.instructions[features.OPCODE]
            counts.append(one.counts[0])
            tokens.append(vocabulary.opcodes.tokenize(numbers, one.numbering))
            rows.append(np.empty((numbers.size, len(names)), np.float32))
            whole = function.with_context(one.instructions, names)
            for channel, name in enumerate(names):
                rows[-1][:, channel] = whole[name]
        stored = np.concatenate(counts)
        self.length = vocabulary.schema.max_instructions
        self.starts = stored.cumsum() - stored
        self.counts = np.minimum(stored, self.length)
        self.tokens, self.features = np.concatenate(tokens), np.concatenate(rows)


@dataclasses.dataclass(frozen=True)
class Items:
    """Each item is `sizes` consecutive `ranges`, from `firsts` on.

    Attributes:
        targets: float32 [items, labels]: a class's number or a standardised value.
        places: About how many instructions a batch holds.
        weights: Those of the targets, if they are not all 1.
    """

    ranges: StoredRanges
    firsts: np.ndarray
    sizes: np.ndarray
    targets: np.ndarray
    places: int = 2048
    weights: np.ndarray | None = None

    @property
    def _rows(self) -> int:
        return int(packing.round_up(self.places // self.ranges.length))

    @property
    def _capacity(self) -> int:
        return self.places // _MEAN_LENGTH

    def spec(self) -> ItemBatch:
        example = self._batch(self.firsts[:1], np.zeros(1, np.int64))
        return ItemBatch._make(tf.TensorSpec(v.shape, v.dtype) for v in example)

    def sample(self, *seeds: int) -> ItemBatch:
        """Draws as many items as fit."""
        random, count = np.random.default_rng(seeds), self.sizes.size
        items = random.choice(count, min(count, self._capacity), False)
        taken = np.minimum(self.sizes[items], _RANGES_OF_A_FUNCTION)
        within, owners = range_table.spans(np.zeros_like(taken), taken)
        # Evenly spread over the function, from a random start.
        within = (within + random.random(items.size)[owners]) / taken[owners]
        within = (within * self.sizes[items][owners]).astype(np.int64)
        return self._first_of(self.firsts[items][owners] + within, owners, items)

    def whole(self, items: np.ndarray) -> ItemBatch:
        """Takes as many of these as fit, with all their ranges."""
        return self._first_of(
            *range_table.spans(self.firsts[items], self.sizes[items]), items
        )

    def in_order(self) -> Iterator[tuple[ItemBatch, np.ndarray]]:
        """Yields every range once, in batches, with the item that each belongs to."""
        ranges, items = range_table.spans(self.firsts, self.sizes)
        start = 0
        while start < items.size:
            part = slice(start, start := start + self._fitting(ranges[start:]))
            yield self._batch(ranges[part], items[part]), items[part]

    def means(self, encode: Callable[[ItemBatch], tf.Tensor], width: int) -> np.ndarray:
        """Returns the mean encoding of each item's ranges, [items, width]."""
        sums = np.zeros((self.sizes.size, width), np.float32)
        for batch, owners in self.in_order():
            starts = np.diff(owners, prepend=-1).nonzero()[0]
            encodings = encode(batch).numpy()[: owners.size]
            sums[owners[starts]] += np.add.reduceat(encodings, starts)
        return sums / self.sizes[:, None].astype(np.float32)

    def _first_of(
        self, ranges: np.ndarray, owners: np.ndarray, items: np.ndarray
    ) -> ItemBatch:
        size = self._fitting(ranges)
        if size < owners.size and owners[size]:  # No function is cut, but the first.
            size = int(np.searchsorted(owners, owners[size]))
        return self._batch(ranges[:size], items[owners[:size]])

    def _fitting(self, ranges: np.ndarray) -> int:
        """Returns how many of the first ranges fit in a batch."""
        counts, length = (
            self.ranges.counts[ranges[: self._capacity]],
            self.ranges.length,
        )
        size = int(np.searchsorted(counts.cumsum(), self._rows * length, "right"))
        while packing.pack(counts[:size], [length])[1][0] > self._rows:
            size -= max(size // 8, 1)
        return size

    def _batch(self, ranges: np.ndarray, items: np.ndarray) -> ItemBatch:
        stored, capacity = self.ranges, self._capacity
        counts = stored.counts[ranges]
        positions, owners = range_table.spans(np.zeros_like(counts), counts)
        places = packing.pack(counts, [stored.length])[0][owners] + positions
        sources = stored.starts[ranges][owners] + positions
        distinct, numbers = np.unique(items, return_inverse=True)
        targets = self.targets[distinct]
        weights = (
            np.ones_like(targets) if self.weights is None else self.weights[distinct]
        )

        def spread(
            values: np.ndarray, at: np.ndarray | None, filler: float
        ) -> np.ndarray:
            size = capacity if at is None else self._rows * stored.length
            kind = np.float32 if values.dtype.kind == "f" else np.int32
            result = np.full((size, *values.shape[1:]), filler, kind)
            result[slice(len(values)) if at is None else at] = values
            return result

        return ItemBatch(
            tokens=spread(stored.tokens[sources], places, 0),
            features=spread(stored.features[sources], places, 0),
            positions=spread(positions, places, 0),
            owners=spread(owners, places, capacity).reshape(-1, stored.length),
            items=spread(numbers, None, capacity),
            sizes=spread(self.sizes[distinct].astype(np.float32), None, 0),
            targets=spread(targets, None, np.nan),
            weights=spread(weights, None, 0),
        )

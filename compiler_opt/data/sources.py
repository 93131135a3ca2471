"""Where examples come from: shards on disk, or live ranges that are kept in memory.

Both hand their examples to the same Batcher.
"""

import dataclasses
import functools
import itertools
import math
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.data import batch as batch_lib
from compiler_opt.data import batching, packing, range_table, shards, streaks
from compiler_opt.schema import features, function

_SHARDS_READ_AT_ONCE = 16
_READ_BUFFER_BYTES = 2**18
_RECORDS_READ_AT_ONCE = 64
# A shard is corrupt, is gone, or lacks records.
_DAMAGE = (
    tf.errors.DataLossError,
    tf.errors.NotFoundError,
    tf.errors.FailedPreconditionError,
)
# A step takes a labelled function's mean from a sample of its ranges.
_RANGES_OF_A_FUNCTION = 32
_RANGES_ENCODED_AT_ONCE = 2048
_MEAN_LENGTH = 4


def _spec_of(function: tf.types.experimental.ConcreteFunction) -> batch_lib.Batch:
    outputs = function.structured_outputs
    return tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape, t.dtype), outputs)


class StoredRows(NamedTuple):
    """B consecutive examples of a pass, before parsing."""

    body: np.ndarray  # object [B]: the bytes of the example's streak.
    row: np.ndarray  # int32 [B], within the streak.
    worker: np.ndarray  # int32 [B], who trains on it.
    counts: np.ndarray  # int32 [B, C].

    def take(self, which: np.ndarray | slice) -> "StoredRows":
        return StoredRows._make(values[which] for values in self)


@dataclasses.dataclass
class OnDisk:
    """Decisions or live ranges, which tf.data interleaves and shuffles from shards.

    Attributes:
        shards: They hold `size` examples.
        batcher: Masks and packs them.
        batch_size: How many of them alone would fill a step.
        buffer_size: How many the shuffle buffer holds. With 0 they come in order.
    """

    shards: shards.Shards
    batcher: batching.Batcher
    batch_size: int
    buffer_size: int

    @functools.cached_property
    def size(self) -> int:
        return sum(entry.examples for entry in self.shards.entries)

    @functools.cached_property
    def paths(self) -> list[str]:
        """The shards' files, which are written at the first use."""
        return [str(path.absolute()) for path in self.shards.prepare()]

    def records(self, seed: int) -> tf.data.Dataset:
        """Returns a pass over the records, in an order that follows from the seed."""
        names = tf.data.Dataset.from_tensor_slices(self.paths)
        records = names.shuffle(len(self.paths), seed, False).interleave(
            lambda path: tf.data.TFRecordDataset(path, buffer_size=_READ_BUFFER_BYTES),
            cycle_length=_SHARDS_READ_AT_ONCE,
        )
        records = records.apply(
            tf.data.experimental.assert_cardinality(self.shards.records)
        )
        if self.buffer_size:
            size = math.ceil(self.buffer_size / self.shards.format.length)
            records = records.shuffle(size, seed, reshuffle_each_iteration=False)
        options = tf.data.Options()
        # The tuner's thread can sleep through the end of a pass, for up to a minute.
        options.autotune.enabled = False
        # Rewriting this graph delays every pass, and gains nothing.
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        return records.batch(_RECORDS_READ_AT_ONCE).with_options(options)

    def _chunks(self, seed: int) -> Iterator[StoredRows]:
        width = self.shards.format.columns
        try:
            for records in self.records(seed):
                fields = streaks.fields_of(records, ("worker", "counts", "body"))
                workers, counts = fields["worker"].numpy(), fields["counts"].numpy()
                lengths = np.array([len(one) // (4 * width) for one in counts])
                rows, owners = range_table.spans(np.zeros_like(lengths), lengths)
                yield StoredRows(
                    body=fields["body"].numpy()[owners],
                    row=rows.astype(np.int32),
                    worker=np.frombuffer(b"".join(workers), np.int32)[owners],
                    counts=np.frombuffer(b"".join(counts), np.int32).reshape(-1, width),
                )
        except _DAMAGE as error:
            raise errors.UserError(
                f"{pathlib.Path(self.paths[0]).parent}, which holds the prepared "
                "traces, changed while it was in use. Run the same command again to "
                "resume."
            ) from error

    def groups(self, seed: int, bounds: Sequence[int]) -> Iterator[StoredRows]:
        """Yields the examples of a pass that lie between each two of the `bounds`."""
        chunks = self._chunks(seed)
        held, first = next(chunks), 0
        for start, stop in itertools.pairwise(bounds):
            while first + len(held.row) < stop:
                dropped = min(start - first, len(held.row))
                both = zip(held.take(slice(dropped, None)), next(chunks), strict=True)
                held, first = (
                    StoredRows._make(map(np.concatenate, both)),
                    first + dropped,
                )
            yield held.take(slice(start - first, stop - first))

    @functools.cached_property
    def _parse_and_batch(self) -> tf.types.experimental.ConcreteFunction:
        layout, vector = self.shards.format, tf.TensorSpec([None], tf.int32)
        counts = tf.TensorSpec([None, layout.columns], tf.int32)
        spec = streaks.Unparsed(
            tf.TensorSpec([None], tf.string), vector, vector, counts
        )
        return batching.traced(
            lambda given, seed: self.batcher(streaks.parse(layout, given), seed),
            spec,
            tf.TensorSpec([], tf.int64),
        )

    @property
    def spec(self) -> batch_lib.Batch:
        return _spec_of(self._parse_and_batch)

    def batch(self, rows: StoredRows, seed: int) -> batch_lib.Batch:
        """Parses, masks and packs some examples."""
        begins = np.ones(len(rows.row), bool)
        begins[1:] = [a is not b for a, b in itertools.pairwise(rows.body)]
        streak = np.cumsum(begins, dtype=np.int32) - 1
        bodies = tf.constant(list(rows.body[begins]), tf.string)
        given = streaks.Unparsed(bodies, streak, rows.row, rows.counts)
        return batching.call(self._parse_and_batch, given, np.int64(seed))


class RangeStore:
    """The live ranges of some functions, in a run's tokens and raw features."""

    def __init__(
        self, functions: Sequence[function.Function], batcher: batching.Batcher
    ) -> None:
        """Needs at least one function, and a batcher that masks nothing."""
        schema = batcher.vocabulary.schema
        tokens, rows = [], []
        for one in functions:
            numbers = one.instructions[features.OPCODE]
            tokens.append(batcher.vocabulary.opcodes.tokenize(numbers, one.numbering))
            rows.append(np.empty((numbers.size, len(schema.instruction)), np.float32))
            whole = function.with_context(one.instructions, schema.instruction)
            for channel, name in enumerate(schema.instruction):
                rows[-1][:, channel] = whole[name]
        self.lengths = np.concatenate([one.counts[0] for one in functions])
        self.starts = self.lengths.cumsum() - self.lengths
        self.row_length = schema.max_instructions
        self.counts = np.minimum(self.lengths, self.row_length, dtype=np.int32)
        self.tokens = np.concatenate(tokens, dtype=np.int32)
        self._features, self._batcher = np.concatenate(rows), batcher
        self._traced = functools.cache(self._trace)

    def _trace(
        self, shape: packing.StaticShape | None
    ) -> tf.types.experimental.ConcreteFunction:
        batcher = dataclasses.replace(self._batcher, static_shape=shape)

        def batch(counts: tf.Tensor, tokens: tf.Tensor, raw: tf.Tensor) -> object:
            parsed = streaks.Parsed(
                key=tf.zeros_like(counts, tf.int64),
                salt=counts,
                counts=counts[:, None],
                columns=tf.cast(tf.where(counts > 0)[:, 0], tf.int32),
                tokens=tf.RaggedTensor.from_row_lengths(
                    tokens, tf.cast(counts, tf.int64), validate=False
                ),
                features=raw,
                lists={},
            )
            return batcher(parsed, tf.constant(0, tf.int64))

        vector = tf.TensorSpec([None], tf.int32)
        raw = tf.TensorSpec([None, self._features.shape[1]])
        return batching.traced(batch, vector, vector, raw)

    def spec(self, shape: packing.StaticShape | None = None) -> batch_lib.Batch:
        return _spec_of(self._traced(shape))

    def batch(
        self, ranges: np.ndarray, shape: packing.StaticShape | None = None
    ) -> batch_lib.Batch:
        """Packs these ranges, by their numbers."""
        counts = self.counts[ranges]
        places = range_table.spans(self.starts[ranges], counts)[0]
        given = counts, self.tokens[places], self._features[places]
        return batching.call(self._traced(shape), *given)


@dataclasses.dataclass(frozen=True)
class InMemory:
    """Items with targets. An item is one live range, or a function's consecutive ones.

    Few ranges have a user's label, and a function's ranges must share a batch. So each
    step draws a small batch of items, beside its examples from the shards.

    Attributes:
        store: Holds the ranges.
        firsts: Each item's first range; likewise `sizes`.
        targets: float32 [items, labels]; likewise `weights`.
        batch_size: The most items in a batch.
        places: The most instructions in one.
        is_static: Whether all batches have one shape.
    """

    store: RangeStore
    firsts: np.ndarray
    sizes: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    batch_size: int = 256
    places: int = 1024
    is_static: bool = False

    @property
    def size(self) -> int:
        return self.sizes.size

    @functools.cached_property
    def _shape(self) -> packing.StaticShape:
        length = self.store.row_length
        rows = int(packing.round_up(self.places // length))
        return packing.StaticShape(self.places // _MEAN_LENGTH, rows, length)

    @property
    def spec(self) -> batch_lib.Batch:
        batch = self.store.spec(self._shape if self.is_static else None)
        by_label = tf.TensorSpec([self.batch_size, self.targets.shape[1]])
        owners = tf.TensorSpec(batch.current.action.shape, tf.int32)
        sizes = tf.TensorSpec([self.batch_size])
        return batch._replace(items=batch_lib.Items(owners, sizes, by_label, by_label))

    def draw(self, *seeds: int) -> batch_lib.Batch:
        """Returns a batch of random items, with a sample of each function's ranges."""
        random, count = np.random.default_rng(seeds), self.sizes.size
        items = random.choice(count, min(count, self.batch_size), replace=False)
        taken = np.minimum(self.sizes[items], _RANGES_OF_A_FUNCTION)
        within, owners = range_table.spans(np.zeros_like(taken), taken)
        # Evenly spread over the function, from a random start.
        within = (within + random.random(items.size)[owners]) / taken[owners]
        within = (within * self.sizes[items][owners]).astype(np.int64)
        return self.batch(items, self.firsts[items][owners] + within, owners)

    def batch(
        self, items: np.ndarray, ranges: np.ndarray, owners: np.ndarray
    ) -> batch_lib.Batch:
        """Takes as many `items` as fit. `owners` gives each range's index into them."""
        counts = self.store.counts[ranges[: self._shape.decisions]]
        size = int(np.searchsorted(counts.cumsum(), self.places, "right"))
        while not self._shape.holds(counts[:size]):
            size -= max(size // 8, 1)
        if size < owners.size and owners[size]:  # No function is cut, but the first.
            size = int(np.searchsorted(owners, owners[size]))
        items, owners = items[: owners[size - 1] + 1], owners[:size]
        batch = self.store.batch(ranges[:size], self._shape if self.is_static else None)

        def padded(values: np.ndarray, padding: float) -> np.ndarray:
            result = np.full((self.batch_size, *values.shape[1:]), padding, np.float32)
            result[: items.size] = values[items]
            return result

        unused = np.full(batch.current.action.shape[0] - size, self.batch_size)
        return batch._replace(
            items=batch_lib.Items(
                owners=np.concatenate([owners, unused], dtype=np.int32),
                sizes=padded(self.sizes, 0),
                targets=padded(self.targets, np.nan),
                weights=padded(self.weights, 0),
            )
        )

    def means(self, encode: Callable[[batch_lib.Batch], tf.Tensor]) -> np.ndarray:
        """Returns the mean encoding of each item's ranges, [items, D]."""
        ranges, owners = range_table.spans(self.firsts, self.sizes)
        sums = np.zeros(0, np.float32)
        for start in range(0, ranges.size, _RANGES_ENCODED_AT_ONCE):
            part = slice(start, start + _RANGES_ENCODED_AT_ONCE)
            encodings = encode(self.store.batch(ranges[part])).numpy()
            if not start:
                sums = np.zeros((self.sizes.size, encodings.shape[1]), np.float32)
            starts = np.diff(owners[part], prepend=-1).nonzero()[0]
            sums[owners[part][starts]] += np.add.reduceat(encodings, starts)
        return sums / self.sizes[:, None].astype(np.float32)

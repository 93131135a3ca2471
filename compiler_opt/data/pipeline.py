"""The tf.data pipeline: parse, normalise, roll, shuffle, share out, mask and pack."""

import dataclasses
import math
import pathlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.data import batch, batching, decisions, ordering, repeats, source
from compiler_opt.data import settings as settings_lib
from compiler_opt.data import sharing as sharing_lib
from compiler_opt.trace import index

_PREFETCHED_STEPS = 4
_ALONE = sharing_lib.Sharing()


class Input(NamedTuple):
    """What one step trains on."""

    shares: tuple[batch.Batch, ...]  # One for each of this worker's replicas.
    decisions: tf.Tensor  # int32 []: how many there are on all the workers.


class Pipeline:
    """Gives the decisions of some functions in batches, each decision once a pass.

    Traces are streamed from their files at every pass. Those that would fit whole
    in the shuffle buffer are parsed once, and put in the order of their
    fingerprints, so that sharding and file names cannot change a run.

    Attributes:
        decisions: How many a pass has.
        batch_size: How many a step has, on all the workers.
        entries: The functions, in the order of a pass that is not shuffled.
    """

    def __init__(
        self,
        entries: Sequence[index.Entry],
        batcher: batching.Batcher,
        batch_size: int,
        settings: settings_lib.DataSettings,
        shuffle: bool,
        sharing: sharing_lib.Sharing = _ALONE,
        cache_dir: pathlib.Path | None = None,
    ) -> None:
        self._stored = self.entries = entries
        self._streak = settings.streak if shuffle else 1
        self._batcher = dataclasses.replace(batcher, streaks=self._streak > 1)
        self._shuffle = shuffle
        self._sharing = sharing
        self._error: errors.UserError | None = None
        self.decisions = index.count_decisions(entries)
        self.batch_size = min(batch_size, self.decisions)
        self._buffer_size = min(settings.shuffle_buffer, self.decisions)
        # To agree on where a static shape cuts a batch, all must know all of it.
        self._sharded = sharing.workers > 1 and not batcher.static_shape
        self._source = source.Source(
            sharing.shard(entries) if self._sharded else entries,
            batcher.vocabulary,
            batcher.normalizer,
            cache_dir,
        )

        # Traced once, not once a pass.
        self._roll = tf.function(
            lambda arrays: decisions.roll(arrays, settings.next_shift),
            input_signature=[self._source.signature],
            autograph=False,
        )
        self._make_input = tf.function(self._input, autograph=False)
        self._held = None
        if self._buffer_size == self.decisions:
            self.entries = sorted(entries, key=lambda entry: entry.fingerprint)
            self._held = self._rolled(self._by_fingerprint).cache()

    @property
    def element_spec(self) -> batch.Batch:
        return self._dataset(seed=0, start=0).element_spec.shares[0]

    def identity(self) -> str:
        """Returns a hash of the decisions, and of their order where that matters."""
        return index.identify(self.entries, in_order=True)

    def prepare(self) -> None:
        """Fills the cache on disk now, if there is one, and not at the first pass."""
        self._source.prepare()

    def inputs(self, seed: int, start: int = 0) -> Generator[Input, None, None]:
        """Yields a pass, from its `start`th decision on.

        Its order and its masks follow from `seed` alone: not from the batch size,
        the workers or the cache.
        """
        self.prepare()
        try:
            yield from self._dataset(seed, start)
        except tf.errors.OpError:
            if self._error:
                raise self._error from None
            raise

    def batches(self, seed: int) -> Iterator[batch.Batch]:
        """Yields a whole pass, for a single replica."""
        return (shares[0] for shares, _ in self.inputs(seed))

    def _dataset(self, seed: int, start: int) -> tf.data.Dataset:
        dataset = self._held
        if dataset is None:
            dataset = self._rolled(lambda: self._streamed(seed))
        if self._streak == 1:
            dataset = dataset.unbatch()
        if self._shuffle:
            size = math.ceil(self._buffer_size / self._streak)
            dataset = dataset.shuffle(size, seed, reshuffle_each_iteration=False)
        if self._streak > 1:
            dataset = dataset.unbatch()
        # Batches end where they would have, had the pass begun at 0.
        used = start % self.batch_size
        dataset = dataset.skip(start - used).batch(self.batch_size)
        if used:
            dataset = dataset.enumerate().map(
                lambda i, group: decisions.between(
                    group, tf.where(i == 0, used, 0), None
                )
            )
        if self._batcher.static_shape:
            shares = self._sharing.all_replicas
            dataset = dataset.flat_map(lambda g: self._batcher.split_to_fit(g, shares))
        mask_seed = tf.constant(seed, tf.int64)
        dataset = dataset.map(lambda group: self._make_input(group, mask_seed))
        options = tf.data.Options()
        # Rewriting this graph delays every pass, and gains nothing.
        options.experimental_optimization.apply_default_optimizations = False
        options.experimental_optimization.inject_prefetch = False
        options.autotune.enabled = False
        return dataset.prefetch(_PREFETCHED_STEPS).with_options(options)

    def _input(self, group: decisions.Decisions, seed: tf.Tensor) -> Input:
        parts = self._sharing.divide(group, self._sharded)
        shares = tuple(self._batcher(part, seed) for part in parts)
        return Input(shares, tf.size(group["key"]))

    def _rolled(
        self, functions: Callable[[], Iterable[decisions.Arrays]]
    ) -> tf.data.Dataset:
        """Returns groups of decisions: streaks, or else whole functions."""

        def generator() -> Iterator[decisions.Arrays]:
            try:
                yield from functions()
            except errors.UserError as error:
                self._error = error  # tf.data keeps only the text of an exception.
                raise

        dataset = self._source.dataset(generator).map(self._roll)
        if self._streak == 1:
            return dataset
        return dataset.flat_map(lambda whole: repeats.in_streaks(whole, self._streak))

    def _streamed(self, seed: int) -> Iterator[decisions.Arrays]:
        read = self._source.read
        if self._shuffle:
            return ordering.mixed(self._stored, read, self._buffer_size, seed)
        return read(self._stored)

    def _by_fingerprint(self) -> Iterator[decisions.Arrays]:
        places = (entry.place for entry in self._stored)
        read = dict(zip(places, self._source.read(self._stored), strict=True))
        return (read.pop(entry.place) for entry in self.entries)

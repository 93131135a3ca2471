"""The input pipeline: it reads, shuffles and groups examples, and has them batched.

An epoch has each decision and each live range of the shards once. A step has a batch
of each kind of example, in which they all keep pace with each other.
"""

import collections
import dataclasses
import functools
import itertools
import math
import pathlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple, Protocol

import numpy as np

from compiler_opt.base import workers
from compiler_opt.data import batch, batching, packing, shards, sources, streak_format
from compiler_opt.data import settings as settings_lib
from compiler_opt.schema import features
from compiler_opt.trace import index

_DECISIONS_IN_A_SHARD = 4096
_MOST_SHARDS = 1024
# Nothing in evaluation is shuffled, so its streaks only save space.
_UNSHUFFLED_STREAK = 32
_PREFETCHED_STEPS = 4
_MOST_THREADS = 16


class WorkerPlace(NamedTuple):
    """This process's place among those that train. Worker 0 is the chief."""

    worker: int = 0
    workers: int = 1
    replicas: int = 1  # On each worker.


class Input(NamedTuple):
    """What one step trains on."""

    batches: tuple[Any, ...]  # For each of this worker's replicas.
    examples: int  # By how many the step advances the epoch, on all the workers.


class Drawn(Protocol):
    """Examples in memory, of which each step gets a random batch."""

    @property
    def size(self) -> int: ...

    @property
    def batch_size(self) -> int: ...

    @property
    def spec(self) -> batch.Batch: ...

    def draw(self, *seeds: int) -> batch.Batch: ...


def on_disk(
    kind: str,
    entries: Sequence[index.Entry],
    batcher: batching.Batcher,
    batch_size: int,
    settings: settings_lib.DataSettings,
    shuffle: bool,
    lists: Sequence[str] = (),
    place: WorkerPlace = WorkerPlace(),  # noqa: B008
    cache_dir: pathlib.Path | None = None,
    pool: workers.Pool = workers.EVERY_CORE,
) -> sources.OnDisk:
    """Returns the source of one kind of example. `batch_size` counts decisions."""
    scale = settings.examples_per_decision(kind)
    layout = streak_format.Format(
        vocabulary=batcher.vocabulary,
        kind=kind,
        length=(settings.streak if shuffle else _UNSHUFFLED_STREAK) * scale,
        shift=settings.next_shift,
        aligns=settings.align_registers,
        lists=tuple(lists),
        shared_key=shuffle and settings.streak > 1,
    )
    size = sum(entry.examples for entry in entries)
    buffer_size, count = min(settings.shuffle_buffer * scale, size) * shuffle, 1
    if 0 < buffer_size < size:
        in_a_shard = min(buffer_size, _DECISIONS_IN_A_SHARD * scale)
        count = min(math.ceil(size / in_a_shard), _MOST_SHARDS)
    return sources.OnDisk(
        shards.Shards(entries, layout, count, *place[:2], cache_dir, pool),
        dataclasses.replace(batcher, merges=layout.shared_key),
        batch_size * scale,
        buffer_size,
    )


class Pipeline:
    """Makes each step's batches, by kind.

    Attributes:
        stored: The kinds that an epoch passes over; they fill a step together.
        drawn: Those that each step takes a sample of.
        pacing: The number of examples of each kind that an epoch is counted in. Those
            are the stored kinds, or without any the first drawn one.
        examples: How many an epoch has.
        batch_size: How many of those a step has, on all the workers.
        threads: How many steps are made at once.
    """

    def __init__(
        self,
        stored: Mapping[str, sources.OnDisk],
        drawn: Mapping[str, Drawn] = {},
        place: WorkerPlace = WorkerPlace(),  # noqa: B008
    ) -> None:
        self.stored, self.drawn, self.place = stored, drawn, place
        paced: Mapping[str, Any] = stored or dict([next(iter(drawn.items()))])
        self.pacing = {kind: source.size for kind, source in paced.items()}
        self.examples = sum(self.pacing.values())
        steps = sum(source.size / source.batch_size for source in paced.values())
        self.batch_size = min(round(self.examples / steps), self.examples)
        self.threads = min(workers.default_count(), _MOST_THREADS)

    @property
    def spec(self) -> dict[str, batch.Batch]:
        """The shapes of one replica's batches."""
        every: dict[str, Any] = {**self.stored, **self.drawn}
        return {kind: source.spec for kind, source in every.items()}

    def count(self, kind: str, position: int) -> int:
        """Returns how many of the first examples of an epoch are of this kind."""
        if kind not in self.pacing:
            return 0
        first = next(iter(self.pacing))
        of_first = position * self.pacing[first] // self.examples
        return of_first if kind == first else position - of_first

    def prepare(self) -> None:
        """Writes the shards now, and not at the first pass."""
        for source in self.stored.values():
            _ = source.paths

    def inputs(
        self, seeds: Iterable[int], start: int = 0
    ) -> Generator[Input, None, None]:
        """Yields an epoch for each seed, the first from its `start`th example on.

        The order and the masks follow from the seed alone: not from the batch size,
        the workers, the threads or the cache.
        """
        _ = self.spec  # Traces each source's function once, before the threads call it.
        started: collections.deque[futures.Future[Input]] = collections.deque()
        with futures.ThreadPoolExecutor(self.threads) as threads:
            for number, seed in enumerate(seeds):
                for make in self._steps(seed, 0 if number else start):
                    started.append(threads.submit(make))
                    if len(started) > max(_PREFETCHED_STEPS, self.threads):
                        yield started.popleft().result()
            while started:
                yield started.popleft().result()

    def batches(
        self, seed: int, kind: str = features.DECISIONS
    ) -> Iterator[batch.Batch]:
        """Yields one kind's batches of a whole epoch, for a single replica."""
        return (one.batches[0][kind] for one in self.inputs([seed]))

    def _steps(self, seed: int, start: int) -> Iterator[Callable[[], Input]]:
        """Yields a function for each step, which makes its input."""
        # Steps end where they would have, had the epoch begun at 0.
        first_end = (start // self.batch_size + 1) * self.batch_size
        ends = [*range(first_end, self.examples, self.batch_size), self.examples]
        bounds = [start, *ends] if start < self.examples else []
        groups = {
            kind: source.groups(seed, [self.count(kind, bound) for bound in bounds])
            for kind, source in self.stored.items()
        }
        for begin, end in itertools.pairwise(bounds):
            whole = {kind: next(own) for kind, own in groups.items()}
            part_of = functools.partial(self._part, whole, begin)
            fits = functools.partial(self._fits, part_of)
            for part in packing.split_to_fit(range(begin, end), fits):
                yield functools.partial(self._input, part_of(part), part, seed)

    def _part(
        self, whole: Mapping[str, sources.StoredRows], begin: int, part: range
    ) -> dict[str, sources.StoredRows]:
        """Returns the examples in a `part` of a step that starts at `begin`."""
        found = {}
        for kind, rows in whole.items():
            first, start, stop = (
                self.count(kind, position)
                for position in (begin, part.start, part.stop)
            )
            found[kind] = rows.take(slice(start - first, stop - first))
        return found

    def _fits(
        self, part_of: Callable[[range], Mapping[str, sources.StoredRows]], part: range
    ) -> bool:
        return all(
            shape.holds_all(rows.counts, rows.worker, self.place.replicas)
            for kind, rows in part_of(part).items()
            if (shape := self.stored[kind].batcher.static_shape)
        )

    def _input(
        self, groups: Mapping[str, sources.StoredRows], part: range, seed: int
    ) -> Input:
        # Every replica gets the same of these, so that their number changes nothing.
        drawn = {kind: one.draw(seed, part.start) for kind, one in self.drawn.items()}
        batches = tuple(dict(drawn) for _ in range(self.place.replicas))
        for kind, rows in groups.items():
            source, own = self.stored[kind], rows.take(rows.worker == self.place.worker)
            if source.batcher.static_shape:
                dealt = packing.shards(own.counts, len(batches))
            else:
                dealt = np.array_split(np.arange(len(own.row)), len(batches))
            for of_replica, indices in zip(batches, dealt, strict=True):
                of_replica[kind] = source.batch(own.take(indices), seed)
        return Input(batches, len(part))

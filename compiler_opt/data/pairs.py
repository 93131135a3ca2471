"""Batches of functions in pairs: each as two levels of optimisation compile it."""

import collections
from collections.abc import Sequence

import numpy as np

from compiler_opt.base import hashing
from compiler_opt.data import batch, batching, range_table, sources
from compiler_opt.trace import index

# Smaller functions are too much alike, and larger ones would leave room for few.
_SIZES = range(8, 81)
# They are kept in memory.
_MOST_FUNCTIONS = 30_000
# A batch takes runs of neighbours in the source, which are the hardest to tell apart.
_NEIGHBOURS = 8


def find(entries: Sequence[index.Entry]) -> list[list[index.Entry]]:
    """Returns the different builds of each function that has several."""
    builds: dict[object, dict[object, index.Entry]] = collections.defaultdict(dict)
    for entry in entries:
        if entry.ranges in _SIZES:
            builds[entry.project, entry.name].setdefault(entry.optimization, entry)
    keys = [key for key in builds if len({e.code for e in builds[key].values()}) > 1]
    found = [
        sorted(builds[key].values(), key=lambda entry: entry.optimization)
        for key in sorted(keys, key=hashing.digest)[:_MOST_FUNCTIONS]
    ]
    return sorted(found, key=lambda own: (own[0].project, own[0].module, own[0].name))


class Pairs:
    """In its batches, the two items with the same target are one function."""

    def __init__(
        self,
        entries: Sequence[index.Entry],
        functions: Sequence[Sequence[index.Entry]],
        batcher: batching.Batcher,
        places: int,
        is_static: bool = False,
    ) -> None:
        """Reads the `functions` that `find` returned, for batches of `places`."""
        builds = [entry for own in functions for entry in own]
        chosen = set(map(id, builds))
        stored = [entry for entry in entries if id(entry) in chosen]
        starts = np.cumsum([0, *(entry.ranges for entry in stored)])
        firsts = dict(zip(map(id, stored), starts, strict=False))
        parsed = [one for _, one in index.read_showing("pairing", stored)]
        self._builds = np.array([len(own) for own in functions])
        owners = np.repeat(np.arange(len(functions), dtype=np.float32), self._builds)
        self._items = sources.InMemory(
            store=sources.RangeStore(parsed, batcher),
            firsts=np.array([firsts[id(entry)] for entry in builds]),
            sizes=np.array([entry.ranges for entry in builds]),
            targets=owners[:, None],
            weights=np.ones_like(owners)[:, None],
            batch_size=places // 32,
            places=places,
            is_static=is_static,
        )
        self.size, self.batch_size = len(functions), self._items.batch_size // 2

    @property
    def spec(self) -> batch.Batch:
        return self._items.spec

    def draw(self, *seeds: int) -> batch.Batch:
        """Returns two builds each of some random functions, with all their ranges."""
        random, count = np.random.default_rng(seeds), self._builds.size
        starts = random.integers(count, size=(self._items.places // 256 + 1, 1))
        drawn = ((starts + np.arange(_NEIGHBOURS)) % count).ravel()
        functions = np.array(list(dict.fromkeys(drawn.tolist())))
        builds = self._builds[functions]
        one = random.integers(builds)
        other = (one + random.integers(1, builds)) % builds
        firsts = (self._builds.cumsum() - self._builds)[functions]
        items = np.stack([firsts + one, firsts + other], 1).ravel()
        items = items[: self._items.batch_size]
        spans = range_table.spans(self._items.firsts[items], self._items.sizes[items])
        return self._items.batch(items, *spans)

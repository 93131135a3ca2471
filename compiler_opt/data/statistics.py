"""The one pass over the training split that the vocabulary and baselines come from."""

import collections
import functools
import itertools
import json
import pathlib
from collections.abc import Iterable, Sequence

import numpy as np

from compiler_opt.base import caching, errors, workers
from compiler_opt.data import selection
from compiler_opt.schema import features, function
from compiler_opt.schema import opcodes as opcodes_lib
from compiler_opt.trace import index

_PATTERNS = 2 ** len(features.OPERAND_FLAGS)


class Histogram:
    """Counts float32 values.

    The counts are exact up to `capacity` distinct values. Past that, values lose
    as few low bits as it takes to fit, which keeps 0, 1 and small integers as they
    are. Unlike a sample, the result does not depend on the order of the values.
    """

    def __init__(self, capacity: int = 2**16) -> None:
        self._capacity = capacity
        self._dropped_bits = 0
        self._keys = np.zeros(0, np.uint32)
        self._counts = np.zeros(0, np.int64)
        self._pending: list[np.ndarray] = []
        self._counted: list[tuple[np.ndarray, np.ndarray]] = []
        self._pending_size = 0

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray) -> "Histogram":
        """Is the inverse of `counts`."""
        histogram = cls()
        histogram._keys, histogram._counts = values.view(np.uint32), counts
        return histogram

    def add(self, values: np.ndarray) -> None:
        """Counts `values`; NaN counts as infinity, which is how LLVM comes by it."""
        values = values.astype(np.float32).ravel()
        values[np.isnan(values)] = np.inf
        self._pending.append((values + np.float32(0)).view(np.uint32))  # No -0.0.
        self._pending_size += values.size
        if self._pending_size >= 4 * self._capacity:
            self.merge()

    def update(self, other: "Histogram") -> None:
        """Gives the same as adding all that `other` was given."""
        other.merge()
        self._dropped_bits = max(self._dropped_bits, other._dropped_bits)
        self._counted.append((other._keys, other._counts))
        self._pending_size += other._keys.size
        if self._pending_size >= self._capacity:
            self.merge()

    def merge(self) -> None:
        """Counts what is pending, which then takes less memory."""
        if not self._pending_size:
            return
        pending = np.concatenate([self._keys[:0], *self._pending])
        parts = [np.unique(pending, return_counts=True), (self._keys, self._counts)]
        keys, counts = map(np.concatenate, zip(*parts, *self._counted, strict=True))
        self._pending, self._counted, self._pending_size = [], [], 0
        while True:
            coarse = keys >> self._dropped_bits << self._dropped_bits
            self._keys, inverse = np.unique(coarse, return_inverse=True)
            if self._keys.size <= self._capacity:
                break
            self._dropped_bits += 1
        self._counts = np.bincount(inverse, counts).astype(np.int64)

    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the distinct values in ascending order, and the count of each."""
        self.merge()
        values = self._keys.view(np.float32)
        order = np.argsort(values)
        return values[order], self._counts[order]

    def quantiles(self, number: int) -> np.ndarray:
        """Returns evenly spaced quantiles of the finite values, from least to most."""
        values, counts = self.counts()
        finite = np.isfinite(values)
        if not finite.any():
            return np.zeros(number, np.float32)
        ends = counts[finite].cumsum()
        ranks = np.round(np.linspace(0, ends[-1] - 1, number))
        return values[finite][np.searchsorted(ends, ranks, side="right")]


def flag_pattern(flags: dict[str, np.ndarray], size: int) -> np.ndarray:
    """Returns a number for each instruction, with a bit for each operand flag."""
    pattern = np.zeros(size, np.int64)
    for bit, name in enumerate(features.OPERAND_FLAGS):
        if name in flags:
            pattern |= (flags[name] > 0) << bit
    return pattern


class Statistics:
    """Counts, in memory that does not grow with the traces.

    Attributes:
        schema: The features that were counted.
        numbering: The opcode numbering of the compiler with the most decisions.
        histograms: Each feature's values, over legal columns or instructions.
        opcodes: For each opcode name, how often it came with each `flag_pattern`.
        lists: For each feature list that a head reads, its values over legal columns,
            and over decisions.
    """

    def __init__(
        self,
        entries: Sequence[index.Entry],
        schema: features.Schema,
        cache_dir: pathlib.Path | None = None,
        lists: Sequence[str] = (),
        parent: opcodes_lib.Numbering | None = None,
        pool: workers.Pool = workers.EVERY_CORE,
    ) -> None:
        self.schema = schema
        self.numbering = numbering = selection.choose_numbering(entries, parent)
        count = functools.partial(_count, entries, schema, numbering, lists, pool)
        if cache_dir:
            opcode_names = sorted(numbering.names.items())
            key = [entry.digest for entry in entries], schema, opcode_names, lists
            arrays = caching.remembered(
                caching.path_for(cache_dir, "counts.npz", key), count
            )
        else:
            arrays = count()
        counted = [*schema.state, *schema.instruction]
        histograms = [
            Histogram.of(arrays[f"values{i}"], arrays[f"counts{i}"])
            for i in range(len(counted) + 2 * len(lists))
        ]
        self.histograms = dict(zip(counted, histograms, strict=False))
        rest = iter(histograms[len(counted) :])
        self.lists = {name: (next(rest), next(rest)) for name in lists}
        names = json.loads(arrays["opcode_names"].item())
        self.opcodes = dict(zip(names, arrays["opcodes"], strict=True))
        self._moments = arrays["moments"].tolist()

    def batch_instructions(
        self, batch_size: int, streak: int, kind: str = features.DECISIONS
    ) -> float:
        """Returns a count of instructions that few shuffled batches exceed."""
        decisions, instructions, squares = self._moments[kind == features.LIVE_RANGES]
        mean = instructions / decisions
        variance = max(squares / decisions - mean**2, 0)
        # A streak's decisions are of much the same size.
        variance *= batch_size * min(streak, batch_size)
        return batch_size * mean + 3 * variance**0.5


def _count_some(
    schema: features.Schema,
    numbering: opcodes_lib.Numbering,
    lists: Sequence[str],
    functions: Iterable[tuple[None, function.Function]],
) -> tuple[list[Histogram], dict[str, np.ndarray], np.ndarray]:
    histograms = {n: Histogram() for n in (*schema.state, *schema.instruction)}
    labels = {name: (Histogram(), Histogram()) for name in lists}
    opcodes: dict[str, np.ndarray] = collections.defaultdict(
        lambda: np.zeros(_PATTERNS, np.int64)
    )
    moments = np.zeros((2, 3), np.int64)  # Of a decision's size, and a range's.
    for _, whole in functions:
        parsed = whole.by_example().truncated(schema.max_instructions)
        for name in () if parsed.ranges else schema.state:
            histograms[name].add(parsed.state[name][parsed.legal])
        for name in labels.keys() & parsed.state.keys():
            labels[name][0].add(parsed.state[name][parsed.legal])
            labels[name][1].add(parsed.state[name][:, 0])
        read = {n: v for n, v in parsed.instructions.items() if n in schema.instruction}
        for name, values in read.items():
            histograms[name].add(values)

        numbers = parsed.instructions[features.OPCODE]
        distinct, inverse = np.unique(numbers, return_inverse=True)
        cells = inverse * _PATTERNS + flag_pattern(read, numbers.size)
        table = np.bincount(cells, minlength=distinct.size * _PATTERNS)
        names = numbering.identify(distinct.tolist(), parsed.numbering)
        for name, row in zip(names, table.reshape(-1, _PATTERNS), strict=True):
            opcodes[name] += row

        sizes = parsed.counts.sum(axis=1, dtype=np.int64)
        moments[int(bool(parsed.ranges))] += sizes.size, sizes.sum(), sizes @ sizes
    every = [*itertools.chain(histograms.values(), *labels.values())]
    for histogram in every:
        histogram.merge()
    return every, dict(opcodes), moments


def _count(
    entries: Sequence[index.Entry],
    schema: features.Schema,
    numbering: opcodes_lib.Numbering,
    lists: Sequence[str],
    pool: workers.Pool,
) -> caching.Arrays:
    work = functools.partial(_count_some, schema, numbering, lists)
    histograms, opcodes, moments = work([])
    with index.worked_on("counting", entries, work, pool) as chunks:
        for some_histograms, some_opcodes, some_moments in chunks:
            for histogram, part in zip(histograms, some_histograms, strict=True):
                histogram.update(part)
            for name, row in some_opcodes.items():
                opcodes[name] = opcodes.get(name, 0) + row
            moments += some_moments
    if not opcodes:
        raise errors.UserError(
            f"no legal column in {entries[0].place.path} or the other training "
            f"traces holds an instruction ({features.OPCODE} is always 0). Use a "
            "trace from a compiler that fills in the per-instruction features."
        )
    arrays = {
        "opcode_names": np.array(json.dumps(list(opcodes))),
        "opcodes": np.stack(list(opcodes.values())),
        "moments": moments,
    }
    for i, counted in enumerate(histograms):
        arrays[f"values{i}"], arrays[f"counts{i}"] = counted.counts()
    return arrays

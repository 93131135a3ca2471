"""The plain alternatives to an encoder: features of a range that need no training."""

from collections.abc import Iterable

import numpy as np

from compiler_opt.data import range_table
from compiler_opt.schema import features

# For a live range: how many opcodes, and values of each hashed feature, are counted.
_COMMONEST_OPCODES = 400
_COMMONEST_HASHES = 64


def _instructions(
    examples: range_table.Answered,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns their instructions, each one's example, and each range's count."""
    counts = examples.table.counts
    ranges, of_range = range_table.spans(*examples.ranges)
    places, owners = range_table.spans(
        (counts.cumsum() - counts)[ranges], counts[ranges]
    )
    return places, of_range[owners], counts[ranges]


def _ranks(values: np.ndarray, size: int = 0) -> np.ndarray:
    """Returns a table of each value's rank, the commonest first."""
    return np.argsort(np.argsort(-np.bincount(values, minlength=size), kind="stable"))


def _counted(ranks: np.ndarray, owners: np.ndarray, rows: int, most: int) -> np.ndarray:
    """Returns the roots of counts. All the values past `most` count as one."""
    table = np.zeros((rows, most + 1), np.float32)
    np.add.at(table, (owners, np.minimum(ranks, most)), 1)
    return np.sqrt(table)


class OpcodeHistogram:
    """The square roots of the opcodes' counts, in a live range or a whole function."""

    def __init__(self, table: range_table.RangeTable) -> None:
        self._of_ranges, self._of_functions = table.opcodes
        self._ranks = _ranks(np.concatenate([self._of_ranges, *self._of_functions]))

    def __call__(self, examples: range_table.Answered) -> np.ndarray:
        most = self._ranks.size
        if examples.are_functions:
            lists = [self._of_functions[number] for number in examples.numbers]
            opcodes = np.concatenate(lists)
            owners = np.repeat(np.arange(len(lists)), [*map(len, lists)])
        else:
            places, owners, _ = _instructions(examples)
            opcodes, most = self._of_ranges[places], min(most, _COMMONEST_OPCODES)
        return _counted(self._ranks[opcodes], owners, len(examples), most)


class FeatureSummary:
    """Sums, means and extremes of the per-instruction features beside the opcode."""

    def __init__(self, table: range_table.RangeTable, names: Iterable[str]) -> None:
        values = {n: np.nan_to_num(table.feature(n), posinf=1e9) for n in names}
        self._hashes = []
        for name in features.HASHED:
            if name in values:
                hashes = values.pop(name).clip(0, features.HASHES - 1).astype(np.int64)
                self._hashes.append(_ranks(hashes, features.HASHES)[hashes])
        self._values = values

    def __call__(self, examples: range_table.Answered) -> np.ndarray:
        places, owners, counts = _instructions(examples)
        most = features.HASHES if examples.are_functions else _COMMONEST_HASHES
        hashes = [
            _counted(h[places], owners, len(examples), most) for h in self._hashes
        ]
        of_ranges = self._of_ranges(places, counts)
        sizes = examples.ranges[1]
        means = np.add.reduceat(of_ranges, sizes.cumsum() - sizes) / sizes[:, None]
        return np.column_stack([means, np.log(sizes), *hashes]).astype(np.float32)

    def _of_ranges(self, places: np.ndarray, counts: np.ndarray) -> np.ndarray:
        # A last, empty instruction serves any range that has none.
        values = {name: np.append(v[places], 0) for name, v in self._values.items()}
        firsts = counts.cumsum() - counts
        lasts = firsts + np.maximum(counts, 1) - 1

        def over(operation: np.ufunc, each: np.ndarray) -> np.ndarray:
            return operation.reduceat(each, np.append(firsts, places.size))[:-1]

        weights = values.get(features.FREQUENCY, np.ones(places.size + 1))
        total = over(np.add, weights)
        columns = [counts]
        for each in values.values():
            sums, weighed = over(np.add, each), over(np.add, each * weights)
            columns += [sums, sums / np.maximum(counts, 1), each[firsts], each[lasts]]
            columns += [over(np.maximum, each), over(np.minimum, each)]
            columns += [weighed, weighed / np.maximum(total, 1e-9)]
        # Linear around 0 and logarithmic beyond, so that ratios become differences.
        return np.arcsinh(np.column_stack(columns) * 16.0)


class PlainFeatures:
    """The histogram, the summary, and the facts that a range policy reads."""

    def __init__(self, table: range_table.RangeTable) -> None:
        offered = [set(entry.contents.instruction) for entry in table.entries]
        shared = sorted(set.intersection(*offered))
        self._parts = OpcodeHistogram(table), FeatureSummary(table, shared)
        facts = [table.list_of_ranges(name) for name in features.FACTS]
        self._facts = np.nan_to_num(np.stack(facts, 1), posinf=0, neginf=0)

    def __call__(self, examples: range_table.Answered) -> np.ndarray:
        firsts, sizes = examples.ranges
        facts = self._facts[range_table.spans(firsts, sizes)[0]]
        means = np.add.reduceat(facts, sizes.cumsum() - sizes) / sizes[:, None]
        parts = [part(examples) for part in self._parts]
        return np.hstack([*parts, means], dtype=np.float32)

"""Functions with their live ranges, kept in memory as flat arrays."""

import collections
import dataclasses
import functools
from collections.abc import Hashable, Sequence

import numpy as np

from compiler_opt.data import split
from compiler_opt.schema import features, function
from compiler_opt.trace import index


def spans(firsts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers in some runs, end to end, and the run that each is in."""
    owners = np.repeat(np.arange(sizes.size), sizes)
    return np.arange(owners.size) + (firsts - sizes.cumsum() + sizes)[owners], owners


def numbered(keys: Sequence[Hashable]) -> np.ndarray:
    """Gives equal keys the same number, counting from 0."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)


class RangeTable:
    """F functions with R live ranges in all, which have N instructions.

    Attributes:
        entries: [F]; likewise `functions`.
        firsts: [F], each function's first range; likewise `sizes`.
        files: [F], a number for each source file.
        families: [F], the same number for all the copies of a function.
        owners: [R], each range's function; likewise `counts`, of its instructions.
    """

    def __init__(self, records: Sequence[tuple[index.Entry, function.Function]]):
        self.entries = [entry for entry, _ in records]
        self.functions = [parsed for _, parsed in records]
        self.sizes = np.array([entry.ranges for entry in self.entries])
        self.firsts = self.sizes.cumsum() - self.sizes
        self.files = numbered(
            [split.source_of(entry.project, entry.module) for entry in self.entries]
        )
        self.families = numbered(split.lots(self.entries))
        self.owners = np.repeat(np.arange(len(records)), self.sizes)
        self.counts = np.concatenate([one.counts[0] for one in self.functions])

    @functools.cached_property
    def opcodes(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """A number for each opcode's name: of the N, and of each whole function."""
        names: dict[str, int] = collections.defaultdict(lambda: len(names))
        of_ranges, of_functions = [], []
        for one in self.functions:
            assert one.ranges
            own = one.instructions[features.OPCODE]
            both = np.concatenate([own, one.ranges.opcodes])
            distinct, inverse = np.unique(both, return_inverse=True)
            table = np.array([names[one.numbering.name(n)] for n in distinct.tolist()])
            of_ranges.append(table[inverse[: own.size]])
            of_functions.append(table[inverse[own.size :]])
        return np.concatenate(of_ranges), of_functions

    def list_of_ranges(self, name: str) -> np.ndarray:
        """Returns a feature list, float32 [R], with NaN where a record lacks it."""
        return np.concatenate(
            [
                one.state[name][0]
                if name in one.state
                else np.full(one.columns, np.nan)
                for one in self.functions
            ],
            dtype=np.float32,
        )

    def feature(self, name: str) -> np.ndarray:
        """Returns a per-instruction feature, float32 [N]."""
        return np.concatenate(
            [
                function.with_context(f.instructions, [name])[name]
                for f in self.functions
            ],
            dtype=np.float32,
        )


@dataclasses.dataclass(frozen=True)
class Answered:
    """Live ranges, or else functions, by their numbers in a table.

    Attributes:
        targets: For each, a class's number or any number.
    """

    table: RangeTable
    are_functions: bool
    numbers: np.ndarray
    targets: np.ndarray

    def __len__(self) -> int:
        return self.numbers.size

    def __getitem__(self, which: np.ndarray) -> "Answered":
        return dataclasses.replace(
            self, numbers=self.numbers[which], targets=self.targets[which]
        )

    @property
    def functions(self) -> np.ndarray:
        return self.numbers if self.are_functions else self.table.owners[self.numbers]

    @property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each one's first range, and how many it has."""
        if self.are_functions:
            return self.table.firsts[self.numbers], self.table.sizes[self.numbers]
        return self.numbers, np.ones_like(self.numbers)

    def at_most(self, count: int) -> "Answered":
        """Returns a fixed sample of them, in their order."""
        return self[np.sort(np.random.default_rng(0).permutation(len(self))[:count])]

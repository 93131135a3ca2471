"""Packs columns of different lengths into full rows."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from compiler_opt.schema import features

# CPU kernels are generated anew for each shape, which costs a tenth of a step if
# no two batches are alike. Sizes with this many significant bits recur.
SIGNIFICANT_BITS = 5


@dataclasses.dataclass(frozen=True)
class StaticShape:
    """The sizes that every batch is filled up to, for compilers that need one shape.

    For one of several replicas, `whole` is what a single replica would have.
    """

    decisions: int
    rows: int
    row_length: int
    whole: "StaticShape | None" = None

    @classmethod
    def holding(
        cls, decisions: int, instructions: float, schema: features.Schema
    ) -> "StaticShape":
        """Returns a shape for that many instructions, and for any one decision."""
        rows = max(math.ceil(instructions / schema.max_instructions), schema.columns)
        return cls(decisions, int(round_up(rows)), schema.max_instructions)

    def divided(self, replicas: int, schema: features.Schema) -> "StaticShape":
        """Returns a shape for each of the `shards` of a batch that fits this one."""
        if replicas == 1:
            return self
        # Shards differ by at most one decision, which has at most a row for a column.
        rows = round_up(math.ceil(self.rows / replicas) + schema.columns)
        decisions = math.ceil(self.decisions / replicas)
        return StaticShape(decisions, min(int(rows), self.rows), self.row_length, self)

    def holds(self, counts: np.ndarray) -> bool:
        """Tells whether decisions with these [decisions, columns] counts fit."""
        return (
            len(counts) <= self.decisions
            and pack(counts, [self.row_length])[1][0] <= self.rows
        )

    def holds_all(self, counts: np.ndarray, workers: np.ndarray, replicas: int) -> bool:
        """Tells whether each worker's examples fit, once dealt to its replicas.

        They must also fit as on one replica, so that a step does not depend on the
        number of replicas.
        """
        for worker in np.unique(workers):
            own = counts[workers == worker]
            dealt = shards(own, replicas) if replicas > 1 else []
            if not (self.whole or self).holds(own) or not all(
                self.holds(own[indices]) for indices in dealt
            ):
                return False
        return True


def shards(counts: np.ndarray, replicas: int) -> list[np.ndarray]:
    """Deals decisions out in order of size, and returns each replica's indices."""
    order = np.argsort(-counts.sum(axis=1), kind="stable")
    return [np.sort(order[i::replicas]) for i in range(replicas)]


def round_up(size: int) -> np.int32:
    """Returns a size that recurs: at least 1, and at most a 16th larger."""
    step = 1 << max(int(size).bit_length() - SIGNIFICANT_BITS, 0)
    return np.int32(max(-(-size // step) * step, 1))


def pack(
    lengths: np.ndarray, row_lengths: Sequence[int] | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Places columns by first-fit decreasing, all those of one length at once.

    Attention costs the square of a row's length, so a column that fits in no gap
    opens the shortest row that holds it.

    Args:
        lengths: Each column's instruction count, of any shape; 0 takes no room.
        row_lengths: The lengths that rows may have, in descending order.

    Returns:
        The first place of each column, flat, and the number of rows of each
        length, rounded up. Places count through the rows, the longest first.
    """
    lengths, row_lengths = lengths.ravel(), np.asarray(row_lengths)
    rows_of = np.zeros(lengths.size, np.int64)
    offsets = np.zeros(lengths.size, np.int64)
    kinds = np.zeros(0, np.int64)  # For each row, an index into row_lengths.
    free = np.zeros(0, np.int64)
    for length in np.unique(lengths[lengths > 0])[::-1]:
        columns = np.flatnonzero(lengths == length)
        kind = np.flatnonzero(row_lengths >= length)[-1]
        unplaced = columns.size - (free // length).sum()
        new_rows = max(-(-unplaced // (row_lengths[kind] // length)), 0)
        kinds = np.concatenate([kinds, np.full(new_rows, kind)])
        free = np.concatenate([free, np.full(new_rows, row_lengths[kind])])

        room = free // length
        rows = np.repeat(np.arange(free.size), room)[: columns.size]
        earlier_in_row = np.arange(columns.size) - (room.cumsum() - room)[rows]
        rows_of[columns] = rows
        offsets[columns] = (
            row_lengths[kinds[rows]] - free[rows] + earlier_in_row * length
        )
        free -= np.bincount(rows, minlength=free.size) * length

    used = np.bincount(kinds, minlength=row_lengths.size)
    counts = np.array([round_up(count) for count in used])
    first_places = (counts * row_lengths).cumsum() - counts * row_lengths
    within_kind = np.arange(kinds.size) - (used.cumsum() - used)[kinds]
    row_starts = np.append(first_places[kinds] + within_kind * row_lengths[kinds], 0)
    return (row_starts[rows_of] + offsets).astype(np.int32), counts


def split_to_fit(step: range, fits: Callable[[range], bool]) -> Iterator[range]:
    """Cuts a step's examples into parts that fit. Mostly there is just one.

    Each part is what is left, halved until it fits. So a run that resumes between
    two parts cuts the rest as it would have.
    """
    while part := step:
        while not fits(part):
            part = part[: len(part) // 2]
        yield part
        step = step[len(part) :]

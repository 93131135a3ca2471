"""The live ranges and functions that have a user's labels, with their targets."""

import collections
import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from compiler_opt.base import errors, hashing
from compiler_opt.data import label_matching, range_table, sources
from compiler_opt.schema import labels as labels_lib
from compiler_opt.trace import index

# As a target: a class that training never saw.
UNSEEN = -1

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class LabelledRows:
    """Some live ranges and functions of a table, each with its labels by name.

    Attributes:
        functions: Each row's function in the table.
        ranges: Its range in the table, or -1 if it is the function itself.
    """

    table: range_table.RangeTable
    functions: np.ndarray
    ranges: np.ndarray
    values: Sequence[Mapping[str, labels_lib.Class]]

    @classmethod
    def of(
        cls,
        matched: Sequence[label_matching.Matched],
        table: range_table.RangeTable | None = None,
    ) -> "LabelledRows":
        """Lays out the rows of --labels, in the `table` or in one of their own."""
        table = table or range_table.RangeTable([m[:2] for m in matched])
        place_of = {entry.place: i for i, entry in enumerate(table.entries)}
        functions, ranges, values = [], [], []
        for one in matched:
            own = place_of[one.entry.place]
            for number in sorted(one.values, key=lambda n: -1 if n is None else n):
                functions.append(own)
                ranges.append(-1 if number is None else table.firsts[own] + number)
                values.append(one.values[number])
        return cls(table, np.array(functions), np.array(ranges), values)

    def __len__(self) -> int:
        return len(self.values)

    def among(self, entries: Sequence[index.Entry]) -> "LabelledRows":
        """Returns the rows of these functions."""
        places = {entry.place for entry in entries}
        is_kept = np.array([entry.place in places for entry in self.table.entries])
        (rows,) = is_kept[self.functions].nonzero()
        values = [self.values[row] for row in rows]
        return LabelledRows(self.table, self.functions[rows], self.ranges[rows], values)

    @property
    def entries(self) -> list[index.Entry]:
        """The records of the functions that have rows."""
        return [self.table.entries[number] for number in np.unique(self.functions)]

    def counts(self, name: str) -> collections.Counter[labels_lib.Class]:
        """Counts each value of a label."""
        return collections.Counter(row[name] for row in self.values if name in row)

    def targets(self, label: labels_lib.Label) -> np.ndarray:
        """Returns each row's class number or standardised value, or NaN for none."""
        given = [row.get(label.name) for row in self.values]
        if label.classes:
            numbers = {_spelled(one): i for i, one in enumerate(label.classes)}
            found = [
                np.nan if v is None else numbers.get(_spelled(v), UNSEEN) for v in given
            ]
        elif text := next((v for v in given if isinstance(v, str)), None):
            raise errors.UserError(
                f"--labels gives {label.name!r} as text, such as {text[:40]!r}, and "
                "the run learned it as a number. Give numbers."
            )
        else:
            found = list((np.array(given, float) - label.mean) / label.deviation)
        is_own = (self.ranges < 0) == (label.level == labels_lib.FUNCTION)
        return np.where(is_own, found, np.nan)

    def examples(self, label: labels_lib.Label) -> range_table.Answered:
        """Returns the rows that have this label."""
        are_functions = label.level == labels_lib.FUNCTION
        numbers = self.functions if are_functions else self.ranges
        every = range_table.Answered(
            self.table, are_functions, numbers, self.targets(label)
        )
        return every[np.isfinite(every.targets)]

    def items(
        self, labels: Sequence[labels_lib.Label], store: sources.RangeStore
    ) -> sources.InMemory:
        """Returns the rows as a source of batches. `store` is of their table."""
        are_functions, table = self.ranges < 0, self.table
        targets = np.stack([*map(self.targets, labels)], 1, dtype=np.float32)
        weights = np.ones_like(targets)
        for column, label in enumerate(labels):
            if label.classes:
                known = np.isfinite(targets[:, column])
                weights[known, column] = balancing_weights(targets[known, column])
        return sources.InMemory(
            store,
            np.where(are_functions, table.firsts[self.functions], self.ranges),
            np.where(are_functions, table.sizes[self.functions], 1),
            targets,
            weights,
        )


def balancing_weights(targets: np.ndarray) -> np.ndarray:
    """Returns a weight for each label, about 1, under which all classes count alike."""
    _, kinds, counts = np.unique(targets, return_inverse=True, return_counts=True)
    return targets.size / (counts.size * counts[kinds])


def _spelled(value: labels_lib.Class) -> str:
    """Spells a class as text. Another file may hold only those that are numbers."""
    return value if isinstance(value, str) else f"{value:.15g}"


def fitted(
    label: labels_lib.Label, training: LabelledRows, source: object
) -> labels_lib.Label:
    """Gives a label the training split's classes, or its mean and deviation."""
    counts = training.counts(label.name)
    if len(counts) < 2:
        raise errors.UserError(
            f"in {source}, {label.name!r} has {counts.total()} label(s) to train on, "
            "and no two that differ, once some functions are held out. Label rows of "
            "each kind in more functions."
        )
    if label.classes:
        seen = [one for one in label.classes if counts[one]]
        classes = tuple(sorted(seen, key=lambda one: (-counts[one], one)))
        return dataclasses.replace(label, classes=classes)
    numbers = np.array(sorted(counts.elements()), np.float64)
    largest = np.abs(numbers).max()  # Or their squares might overflow.
    mean, deviation = (largest * f(numbers / largest) for f in (np.mean, np.std))
    return dataclasses.replace(label, mean=float(mean), deviation=float(deviation))


def warn_of_classes(
    label: labels_lib.Label, measured: LabelledRows, where: str
) -> None:
    """Names the classes that a head lacks, and those that cannot be `measured`."""
    ours = {_spelled(one): one for one in label.classes}
    theirs = {_spelled(one): one for one in measured.counts(label.name)}
    if not ours or not theirs:
        return
    if unseen := [theirs[one] for one in theirs if one not in ours]:
        _log.warning(
            "%r has %s only in %s, so its head never predicts that. Label more "
            "functions with it.",
            *(label.name, name_classes(unseen), where),
        )
    if absent := [ours[one] for one in ours if one not in theirs]:
        _log.warning(
            "%r never has %s in %s, so that cannot be measured. Label more functions "
            "with it.",
            *(label.name, name_classes(absent), where),
        )


def name_classes(names: Sequence[labels_lib.Class]) -> str:
    return f"the class{'es' * (len(names) > 1)} {', '.join(map(str, names))}"


def identity(some: sources.InMemory) -> str:
    """Returns a hash of the targets, and of the opcodes that they belong to."""
    stored, ranges = some.store, range_table.spans(some.firsts, some.sizes)[0]
    places = range_table.spans(stored.starts[ranges], stored.lengths[ranges])[0]
    return hashing.name((some.targets.tobytes(), stored.tokens[places].tobytes()))

"""The live ranges and functions that have a user's labels, with their targets.

Few rows have one, so an ordinary batch would mostly hold none. Each step therefore
gets a second, small batch of these alone. They are kept in memory.
"""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.base import errors, hashing
from compiler_opt.data import items as items_lib
from compiler_opt.data import label_matching
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.formats import label_cells, label_files
from compiler_opt.schema import labels as labels_lib

# As a target: a class that training never saw.
UNSEEN = -1


def fit_labels(
    file: label_files.LabelFile, training: Sequence[label_matching.Matched]
) -> tuple[labels_lib.Label, ...]:
    """Gives each label the training split's classes, or its mean and deviation."""
    fitted = []
    for column, label in enumerate(file.labels):
        given = [v[column] for one in training for v in one.values]
        counts = collections.Counter(value for value in given if value is not None)
        if len(counts) < 2:
            raise errors.UserError(
                f"in {file.path}, {label.name!r} has {counts.total()} label(s) to "
                "train on, and no two that differ. Label more rows, in more functions."
            )
        if label.classes:
            seen = [one for one in label.classes if counts[one]]
            classes = tuple(sorted(seen, key=lambda one: (-counts[one], one)))
            fitted.append(dataclasses.replace(label, classes=classes))
        else:
            numbers = np.array(sorted(counts.elements()), np.float64)
            largest = np.abs(numbers).max()  # Or their squares might overflow.
            mean, deviation = (
                largest * f(numbers / largest) for f in (np.mean, np.std)
            )
            fitted.append(
                dataclasses.replace(label, mean=float(mean), deviation=float(deviation))
            )
    return tuple(fitted)


def items(
    matched: Sequence[label_matching.Matched],
    columns: Sequence[str],
    labels: Sequence[labels_lib.Label],
    vocabulary: vocabulary_lib.Vocabulary,
) -> items_lib.Items:
    """`columns` names the values in `matched`, which must not be empty."""
    ranges = items_lib.StoredRanges(
        [(m.counts, m.instructions, m.entry.numbering) for m in matched], vocabulary
    )
    sizes = np.ones(ranges.counts.size, np.int64)
    if labels[0].level == labels_lib.FUNCTION:
        sizes = np.array([one.counts.size for one in matched])
    rows = [values for one in matched for values in one.values]
    targets = np.full((len(rows), len(labels)), np.nan, np.float32)
    for channel, label in enumerate(labels):
        if label.name in columns:
            column = columns.index(label.name)
            targets[:, channel] = _targets([row[column] for row in rows], label)
    return items_lib.Items(ranges, sizes.cumsum() - sizes, sizes, targets)


def identity(some: items_lib.Items) -> str:
    return hashing.name((some.targets.tobytes(), some.ranges.tokens.tobytes()))


def _targets(
    values: Sequence[label_cells.Cell], label: labels_lib.Label
) -> list[float]:
    def spelled(value: labels_lib.Class) -> str:
        """Another file may hold only those classes that look like numbers."""
        return value if isinstance(value, str) else f"{value:.15g}"

    if label.classes:
        numbers = {spelled(one): i for i, one in enumerate(label.classes)}
        return [
            np.nan if v is None else numbers.get(spelled(v), UNSEEN) for v in values
        ]
    if text := next((value for value in values if isinstance(value, str)), None):
        raise errors.UserError(
            f"--labels gives {label.name!r} as text, such as {text[:40]!r}, and the "
            "run learned it as a number. Give numbers."
        )
    return [
        np.nan if v is None else (float(v) - label.mean) / label.deviation
        for v in values
    ]

"""The questions that a probe asks. docs/probing.md defines them."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from compiler_opt.data import labelled, range_table
from compiler_opt.probe import sides as sides_lib
from compiler_opt.schema import features
from compiler_opt.schema import labels as labels_lib

MATCHING = "matching"
# Of each side of a task. More are sampled.
MOST_EXAMPLES = 40_000

_log = logging.getLogger(__name__)
_FEWEST = 20
# Each task's list, how many classes it has, and how a trace comes by it.
_BUILT_IN = {
    "spilled": (features.SPILLED, 2, "--ranges"),
    "executed": (features.EXECUTED, 2, "make corpus, for the suite's programs"),
    "type": (features.VARIABLE_TYPE, len(features.TYPES), "--ranges --cflags=-g"),
    "spill_cost": (features.ADDED, 0, "--ranges --trials=1"),
}
_SMALLEST_MATCHED = 10

Pairs = tuple[range_table.Answered, range_table.Answered]


@dataclasses.dataclass(frozen=True)
class ProbeTask:
    """`classes` is 0 for a number, which is standardised by the `labelled` examples."""

    name: str
    classes: int
    labelled: range_table.Answered
    scored: range_table.Answered


def _levels(table: range_table.RangeTable) -> np.ndarray:
    return np.array([entry.optimization for entry in table.entries])


def _first_copies(table: range_table.RangeTable) -> np.ndarray:
    """Returns bool [F], false for further copies of a function, as from a header."""
    keys = [(e.project, e.name, e.code, e.optimization) for e in table.entries]
    firsts = np.unique(range_table.numbered(keys), return_index=True)[1]
    return np.isin(np.arange(len(keys)), firsts)


def built_in(
    table: range_table.RangeTable, sides: sides_lib.Sides
) -> Iterator[ProbeTask]:
    """Yields those that the traces have labels for, and says why not of the others."""
    counted, is_small = _first_copies(table), _levels(table) == "Oz"
    if not is_small.all():  # Those are there to be matched.
        counted &= ~is_small
    wanted = counted[table.owners] & (table.list_of_ranges(features.SHORT) != 1)
    for name, (source, classes, remedy) in _BUILT_IN.items():
        values = table.list_of_ranges(source) - (source == features.VARIABLE_TYPE)
        valid = np.isin(values, range(classes)) if classes else np.isfinite(values)
        (numbers,) = (wanted & valid).nonzero()
        examples = range_table.Answered(table, False, numbers, values[numbers])
        yield from _task(name, classes, examples, sides, f"Labels come with {remedy}.")


def of_labels(
    labels: Sequence[labels_lib.Label],
    rows: labelled.LabelledRows,
    sides: sides_lib.Sides,
) -> Iterator[ProbeTask]:
    """Yields a task for each label, and names any class that it cannot score."""
    for label in labels:
        name = label.name + " (yours)" * (label.name in (*_BUILT_IN, MATCHING))
        examples, remedy = rows.examples(label), "Label more functions."
        for task in _task(name, len(label.classes), examples, sides, remedy):
            shared = set(task.labelled.targets) & set(task.scored.targets)
            if lost := [c for i, c in enumerate(label.classes) if i not in shared]:
                _log.warning(
                    "%r has %s on one side only, so that is not measured. %s",
                    *(label.name, labelled.name_classes(lost), remedy),
                )
            yield task


def _task(
    name: str,
    classes: int,
    examples: range_table.Answered,
    masks: sides_lib.Sides,
    remedy: str,
) -> Iterator[ProbeTask]:
    sides = [examples[m[examples.functions]] for m in (masks.labelled, masks.scored)]
    if any(len(side) < _FEWEST or np.ptp(side.targets) == 0 for side in sides):
        _log.info(
            "The task %r is left out. It has %s labels to learn from and %s to score, "
            "and each side needs %d that are not all alike. %s",
            *(name, *(f"{len(side):,}" for side in sides), _FEWEST, remedy),
        )
        return
    if not classes:
        mean, deviation = sides[0].targets.mean(), sides[0].targets.std()
        sides = [
            dataclasses.replace(side, targets=(side.targets - mean) / deviation)
            for side in sides
        ]
    yield ProbeTask(name, classes, *(side.at_most(MOST_EXAMPLES) for side in sides))


def matching(table: range_table.RangeTable, among: np.ndarray) -> Pairs | None:
    """Returns functions at -Oz and at -O2. Builds of one function share a target."""
    names = range_table.numbered([(e.project, e.name) for e in table.entries])
    every = range_table.Answered(table, True, np.arange(names.size), names)
    usable = among & _first_copies(table) & (table.sizes >= _SMALLEST_MATCHED)
    candidates = every[usable & (_levels(table) == "O2")]
    queries = every[
        usable & (_levels(table) == "Oz") & np.isin(names, candidates.targets)
    ]
    if len(queries) < _FEWEST:
        _log.info(
            "The task %r is left out. It needs %d held-out functions that were built "
            "with both -O2 and -Oz, and has %d. Collect them with --cflags=-Oz too.",
            *(MATCHING, _FEWEST, len(queries)),
        )
        return None
    return queries, candidates

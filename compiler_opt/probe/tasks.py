"""The questions that a probe asks. docs/probing.md defines them."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from compiler_opt.data import label_matching
from compiler_opt.formats import label_files
from compiler_opt.probe import code as code_lib
from compiler_opt.schema import features, labels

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


@dataclasses.dataclass(frozen=True)
class TaskExamples:
    """Live ranges, or else functions, by their numbers in the code.

    Attributes:
        targets: A class's number, or any number.
    """

    code: code_lib.ProbedCode
    are_functions: bool
    numbers: np.ndarray
    targets: np.ndarray

    def __len__(self) -> int:
        return self.numbers.size

    def __getitem__(self, which: np.ndarray) -> "TaskExamples":
        return dataclasses.replace(
            self, numbers=self.numbers[which], targets=self.targets[which]
        )

    @property
    def functions(self) -> np.ndarray:
        return self.numbers if self.are_functions else self.code.owners[self.numbers]

    @property
    def ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each one's first range, and how many it has."""
        if self.are_functions:
            return self.code.firsts[self.numbers], self.code.sizes[self.numbers]
        return self.numbers, np.ones_like(self.numbers)


@dataclasses.dataclass(frozen=True)
class ProbeTask:
    """`classes` is 0 for a number, which is standardised by the `labelled` examples."""

    name: str
    classes: int
    labelled: TaskExamples
    scored: TaskExamples


def built_in(code: code_lib.ProbedCode) -> Iterator[ProbeTask]:
    """Yields those that the traces have labels for, and says why not of the others."""
    counted = ~code.is_repeat
    if (code.levels != "Oz").any():  # Those are there to be matched.
        counted &= code.levels != "Oz"
    wanted = counted[code.owners] & (code.list_of_ranges(features.SHORT) != 1)
    for name, (source, classes, remedy) in _BUILT_IN.items():
        values = code.list_of_ranges(source) - (source == features.VARIABLE_TYPE)
        valid = np.isin(values, range(classes)) if classes else np.isfinite(values)
        (numbers,) = (wanted & valid).nonzero()
        examples = TaskExamples(code, False, numbers, values[numbers])
        yield from _task(name, classes, examples, f"Labels come with {remedy}.")


def of_labels(
    code: code_lib.ProbedCode,
    file: label_files.LabelFile,
    matched: Sequence[label_matching.Matched],
) -> Iterator[ProbeTask]:
    are_functions = file.level == labels.FUNCTION
    starts = range(code.sizes.size) if are_functions else code.firsts
    start_of = dict(zip(map(id, code.entries), starts, strict=True))
    numbers = np.array([start_of[id(m.entry)] + n for m in matched for n in m.numbers])
    rows = [values for one in matched for values in one.values]
    for label, cells in zip(file.labels, zip(*rows, strict=True), strict=True):
        given = [cell for cell in cells if cell is not None]
        values = np.array(
            [*map(label.classes.index, given)] if label.classes else given, np.float64
        )
        known = np.array([cell is not None for cell in cells])
        examples = TaskExamples(code, are_functions, numbers[known], values)
        name = label.name + " (yours)" * (label.name in (*_BUILT_IN, MATCHING))
        yield from _task(name, len(label.classes), examples, "Label more files.")


def _task(
    name: str, classes: int, examples: TaskExamples, remedy: str
) -> Iterator[ProbeTask]:
    is_scored = examples.code.is_scored[examples.functions]
    sides = [examples[~is_scored], examples[is_scored]]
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
    random = np.random.default_rng(0)
    kept = [
        side[np.sort(random.permutation(len(side))[:MOST_EXAMPLES])] for side in sides
    ]
    yield ProbeTask(name, classes, *kept)


def matching(
    code: code_lib.ProbedCode, among: np.ndarray
) -> tuple[TaskExamples, TaskExamples] | None:
    """Returns functions at -Oz and at -O2. Builds of one function share a target."""
    names = [ascii((entry.project, entry.name)) for entry in code.entries]
    identities = np.unique(names, return_inverse=True)[1]
    every = TaskExamples(code, True, np.arange(identities.size), identities)
    usable = among & ~code.is_repeat & (code.sizes >= _SMALLEST_MATCHED)
    candidates = every[usable & (code.levels == "O2")]
    queries = every[
        usable & (code.levels == "Oz") & np.isin(identities, candidates.targets)
    ]
    if len(queries) < _FEWEST:
        _log.info(
            "The task %r is left out. It needs %d held-out functions that were built "
            "with both -O2 and -Oz, and has %d. Collect them with --cflags=-Oz too.",
            *(MATCHING, _FEWEST, len(queries)),
        )
        return None
    return queries, candidates

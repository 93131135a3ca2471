"""The live ranges that a probe reads, in flat arrays, and which are held out."""

import collections
import logging
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from compiler_opt.base import errors
from compiler_opt.data import split
from compiler_opt.schema import features, function
from compiler_opt.trace import index, reading

# They are all kept in memory.
MOST_RANGES = 3_000_000

_log = logging.getLogger(__name__)
_HELD_OUT = 0.4


def divide(
    entries: Sequence[index.Entry],
    held_out: Sequence[index.Entry],
    labels: Mapping[reading.Place, int],
) -> tuple[Sequence[index.Entry], str]:
    """Returns the records to score, and a description.

    `labels` counts the user's own in some records. Each side then gets some of those.
    """
    ours, theirs = (_of_ranges(side) for side in (entries, held_out))
    if (total := sum(entry.ranges for entry in (*ours, *theirs))) > MOST_RANGES:
        raise errors.UserError(
            f"{ours[0].place.path} and the other traces have {total:,} live ranges, "
            f"and probe takes {MOST_RANGES:,}. Give it fewer traces."
        )
    if not theirs:
        ours, theirs, how = _hold_out(ours, labels)
    else:
        how = "--eval_trace is held out"
        labelled = set(map(_file, ours))
        if both := next((e for e in theirs if _file(e) in labelled), None):
            raise errors.UserError(
                f"{both.module} of {both.project} is in --trace and in "
                f"{both.place.path}, so it is not held out. "
                "Give --eval_trace other code."
            )
    if shared := {e.project for e in ours} & {e.project for e in theirs}:
        _log.warning(
            "%s has files on both sides, so the scores are those of more code from "
            "the same project. For new projects, give an --eval_trace of others.",
            ", ".join(sorted(shared)),
        )
    return theirs, how


def _hold_out(
    entries: list[index.Entry], labels: Mapping[reading.Place, int]
) -> tuple[list[index.Entry], list[index.Entry], str]:
    sizes = labels or {entry.place: entry.ranges for entry in entries}
    counted = [entry for entry in entries if entry.place in sizes]
    unit = "project" if len({entry.project for entry in counted}) > 1 else "file"
    group_of = operator.attrgetter("project") if unit == "project" else _file
    _, chosen, how = split.divide(
        counted, _HELD_OUT, lambda entry: sizes[entry.place], {unit: group_of}
    )
    if not (groups := set(map(group_of, chosen))):
        what = "--labels" if labels else counted[0].place.path
        raise errors.UserError(
            f"{what} is of a single source file, so nothing can be held out. Give "
            f"{'labels' if labels else 'traces'} of more code."
        )
    return (
        [entry for entry in entries if group_of(entry) not in groups],
        [entry for entry in entries if group_of(entry) in groups],
        how,
    )


def _file(entry: index.Entry) -> tuple[str, str]:
    return split.source_of(entry.project, entry.module)


def _of_ranges(entries: Sequence[index.Entry]) -> list[index.Entry]:
    if entries and not any(entry.ranges for entry in entries):
        raise reading.lack_of("live ranges", entries[0].place.path)
    return [entry for entry in entries if entry.ranges]


class ProbedCode:
    """F functions with R live ranges in all, which have N instructions.

    Attributes:
        entries: [F]; likewise `functions`.
        firsts: [F], each function's first range; likewise `sizes`.
        is_scored: bool [F], true for a function that is held out.
        is_repeat: bool [F], true for further copies of a function, as from a header.
        levels: [F], of optimisation.
        files: [F], a number for each source file.
        owners: [R], each range's function; likewise `counts`, of its instructions.
        opcodes: [N], a number for each name.
        whole_opcodes: The same for all the instructions of each function.
    """

    def __init__(
        self, entries: Sequence[index.Entry], scored: Sequence[index.Entry]
    ) -> None:
        """`entries` are in the order of `index.build`, and `scored` are among them."""
        self.entries = entries
        self.functions = [f for _, f in index.read_showing("reading", entries)]
        self.sizes = np.array([entry.ranges for entry in entries])
        self.firsts = self.sizes.cumsum() - self.sizes
        held_out = set(map(id, scored))
        self.is_scored = np.array([id(entry) in held_out for entry in entries])
        self.levels = np.array([entry.optimization for entry in entries])
        self.files = _numbers(list(map(_file, entries)))
        copies = _numbers(
            [(e.project, e.name, e.code, e.optimization) for e in entries]
        )
        self.is_repeat = np.ones(len(entries), bool)
        self.is_repeat[np.unique(copies, return_index=True)[1]] = False
        self.owners = np.repeat(np.arange(len(entries)), self.sizes)
        self.counts = np.concatenate([one.counts[0] for one in self.functions])

        names: dict[str, int] = collections.defaultdict(lambda: len(names))
        of_ranges, self.whole_opcodes = [], []
        for one in self.functions:
            assert one.ranges
            own = one.instructions[features.OPCODE]
            distinct, inverse = np.unique([*own, *one.ranges.opcodes], False, True)
            table = np.array([names[one.numbering.name(n)] for n in distinct.tolist()])
            of_ranges.append(table[inverse[: own.size]])
            self.whole_opcodes.append(table[inverse[own.size :]])
        self.opcodes = np.concatenate(of_ranges)

    def list_of_ranges(self, name: str) -> np.ndarray:
        """Returns float32 [R], with NaN for the records that lack the list."""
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


def _numbers(keys: Sequence[object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

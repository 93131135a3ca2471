"""The record of a prepared shard: how it is written, without TensorFlow.

A record holds a *streak*: some consecutive decisions, or live ranges, of one function.
Most columns of a decision were there in the one before, so it stores each distinct
column once.

It is a tf.train.Example. `worker` says who trains on it, and `counts` how many
instructions each column has; every worker needs these to find the same batches.
`body` is a compressed Example of raw arrays, and is empty in another worker's streak.
After the streak's own rows, its targets have those that the next_ heads look ahead to.
"""

import dataclasses
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.schema import features, function
from compiler_opt.trace import writing

# This many live ranges share a key, and differ in their salt. Evaluation's masks follow
# from both, so another number would change every run's metrics.
_RANGES_A_KEY = 32


@dataclasses.dataclass(frozen=True)
class Format:
    """Encodes the streaks of one run.

    Attributes:
        vocabulary: The run's.
        kind: DECISIONS or LIVE_RANGES.
        length: The examples in a streak. A function's last may have fewer.
        shift: How many decisions the next_ heads look ahead.
        aligns: Whether their columns are put in the order of this decision's
            registers, where the trace has those.
        lists: The trace's further feature lists, which heads read as labels.
        shared_key: Whether a streak's examples are masked alike, so that a column
            that it repeats can be encoded once.
    """

    vocabulary: vocabulary_lib.Vocabulary
    kind: str
    length: int
    shift: int
    aligns: bool = False
    lists: Sequence[str] = ()
    shared_key: bool = False

    @property
    def columns(self) -> int:
        """How many an example has."""
        return self.vocabulary.schema.columns if self.kind == features.DECISIONS else 1

    def encode(
        self, parsed: function.Function, fingerprint: int, workers: np.ndarray, own: int
    ) -> list[bytes]:
        """Returns a function's records, given each streak's worker, and this one."""
        parsed = parsed.by_example().truncated(self.vocabulary.schema.max_instructions)
        total, words = len(parsed.counts), self._words(parsed)
        sizes = parsed.counts * words.shape[1] * words.itemsize
        data, ends = words.tobytes(), sizes.cumsum().reshape(sizes.shape)
        lists = np.full((total, len(self.lists), self.columns), np.nan, np.float32)
        for i, name in enumerate(self.lists):
            lists[:, i] = parsed.state.get(name, np.nan)
        keys, salts = np.divmod(np.arange(total), _RANGES_A_KEY if parsed.ranges else 1)
        targets_of = (lambda _: {}) if parsed.ranges else self._targets(parsed)

        def body(steps: np.ndarray) -> bytes:
            present = sizes[steps] > 0
            spans = ends[steps][present].tolist(), sizes[steps][present].tolist()
            distinct: dict[bytes, int] = {}
            columns = np.zeros(present.shape, np.int32)
            columns[present] = [
                distinct.setdefault(data[end - size : end], len(distinct))
                for end, size in zip(*spans, strict=True)
            ]
            keyed = np.full_like(steps, steps[0]) if self.shared_key else steps
            lengths = np.fromiter(map(len, distinct), np.int32) // words.strides[0]
            fields = {
                "key": fingerprint ^ keys[keyed],
                "salt": salts[steps].astype(np.int32),
                "columns": columns,
                "lists": lists[steps],
                "lengths": lengths,
                "instructions": b"".join(distinct),
            }
            return zlib.compress(_example(fields | targets_of(steps)), level=1)

        records = []
        for start, worker in zip(range(0, total, self.length), workers, strict=True):
            steps = np.arange(start, min(start + self.length, total), dtype=np.int64)
            fields = {
                "worker": np.array([worker], np.int32),
                "counts": parsed.counts[steps],
                "body": body(steps) if worker == own else b"",
            }
            records.append(_example(fields))
        return records

    def _targets(
        self, parsed: function.Function
    ) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
        """Returns a function that gives the targets of some of its decisions."""
        names, total = self.vocabulary.schema.state, parsed.decisions
        state = np.zeros((*parsed.legal.shape, len(names)), np.float32)
        for i, name in enumerate(names):
            state[:, :, i] = parsed.state[name]
        least_frequent = _least_frequent(parsed)
        registers = parsed.state.get(features.REGISTER) if self.aligns else None
        later = successors(parsed.legal, registers, self.shift)

        def of_steps(steps: np.ndarray) -> dict[str, np.ndarray]:
            ahead = steps + min(self.shift, total)
            rows = np.concatenate([steps, ahead[(ahead > steps[-1]) & (ahead < total)]])
            return {
                "least_frequent": least_frequent[steps],
                "successors": later[steps],
                "legal": parsed.legal[rows],
                "action": parsed.actions[rows],
                "state": state[rows][parsed.legal[rows]],
            }

        return of_steps

    def _words(self, parsed: function.Function) -> np.ndarray:
        names = self.vocabulary.schema.instruction
        numbers = parsed.instructions[features.OPCODE]
        words = np.empty((numbers.size, 1 + len(names)), np.int32)
        words[:, 0] = self.vocabulary.opcodes.tokenize(numbers, parsed.numbering)
        instructions = function.with_context(parsed.instructions, names)
        for channel, name in enumerate(names, start=1):
            words.view(np.float32)[:, channel] = instructions[name]
        return words


def successors(
    legal: np.ndarray, registers: np.ndarray | None, shift: int
) -> np.ndarray:
    """Returns, for each column, the one with its register `shift` decisions later.

    Each row is a permutation, in which the last column stays last. The later legal
    columns that have no match take the places of illegal ones first, since those have
    no encoding that could mislead.
    """
    found = np.tile(np.arange(legal.shape[1], dtype=np.int32), (len(legal), 1))
    if registers is None or shift >= len(legal):
        return found
    now, later = registers[:-shift, :-1], registers[shift:, :-1]
    same = (now[:, :, None] == later[:, None, :]) & (now > 0)[:, :, None]
    # A register may have two columns. The first of each side are then the match.
    same &= (same.cumsum(axis=1) == 1) & (same.cumsum(axis=2) == 1)
    free = np.where(same.any(axis=2), 2, legal[:-shift, :-1])
    unmatched = np.where(same.any(axis=1), 2, ~legal[shift:, :-1])
    rest = np.empty_like(found[:-shift, :-1])
    np.put_along_axis(
        rest,
        np.argsort(free, axis=1, kind="stable"),
        np.argsort(unmatched, axis=1, kind="stable"),
        axis=1,
    )
    if rest.size:
        found[:-shift, :-1] = np.where(free == 2, same.argmax(axis=2), rest)
    return found


def _least_frequent(parsed: function.Function) -> np.ndarray:
    """Returns the legal register column whose instructions run least often."""
    if features.FREQUENCY not in parsed.instructions:
        return np.full(parsed.decisions, features.NO_LABEL, np.int32)
    frequency = parsed.instructions[features.FREQUENCY]
    sums = np.bincount(parsed.owners(), frequency, parsed.legal.size)
    largest = np.finfo(np.float64).max
    sums = np.nan_to_num(sums.reshape(parsed.legal.shape), nan=largest)
    costs = np.where(parsed.legal, sums, np.inf)
    costs[:, -1] = np.inf
    return costs.argmin(axis=1).astype(np.int32)


def _example(fields: Mapping[str, Any]) -> bytes:
    return writing.encode_example(
        {n: v if isinstance(v, bytes) else v.tobytes() for n, v in fields.items()}
    )

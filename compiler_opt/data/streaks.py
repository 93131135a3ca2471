"""The record of a prepared shard: written with NumPy, and parsed in the graph.

A record holds a *streak*: some consecutive decisions of one function. Most columns of
a decision were there in the one before, so it stores each distinct column once.

It is a tf.train.Example. `worker` says who trains on it, and `counts` how many
instructions each column has; every worker needs these to find the same batches.
`body` is a compressed Example of raw arrays, and is empty in another worker's streak.
After the streak's own rows, its targets have those that the next_ heads look ahead to.
"""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from compiler_opt.data import masking
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.schema import features, function

_BODY = {
    "key": tf.int64,  # [T]: masks follow from it.
    "columns": tf.int32,  # [T, C]: an index into `lengths`.
    "least_frequent": tf.int32,  # [T].
    "of_ranges": tf.uint8,  # [T].
    "lists": tf.float32,  # [T, lists, C].
    "successors": tf.int32,  # [T, C]: each column's place in the later decision.
    "lengths": tf.int32,  # [U].
    "instructions": tf.int32,  # [N, 1 + F]: a token, then the bits of each feature.
    "legal": tf.uint8,  # [T + look-ahead, C].
    "action": tf.int32,  # [T + look-ahead].
    "state": tf.float32,  # [legal columns, S].
}


class DecisionRows(NamedTuple):
    """B decisions before parsing. Those of a streak are adjacent."""

    body: tf.Tensor  # string [B], of the decision's streak.
    row: tf.Tensor  # int32 [B], within the streak.
    worker: tf.Tensor  # int32 [B].
    counts: tf.Tensor  # int32 [B, C].

    def take(self, indices: tf.Tensor) -> "DecisionRows":
        return DecisionRows._make(tf.gather(values, indices) for values in self)


class Labels(NamedTuple):
    legal: tf.Tensor  # bool [B, C].
    state: tf.Tensor  # int32 [legal columns]: rows of Decisions.state.
    action: tf.Tensor  # int32 [B].


class Decisions(NamedTuple):
    """B parsed decisions, which draw on U columns. No feature is normalised yet."""

    key: tf.Tensor  # int64 [B].
    columns: tf.Tensor  # int32 [slots with instructions], from 0 to U.
    counts: tf.Tensor  # int32 [B, C].
    tokens: tf.RaggedTensor  # int32 [U, (instructions)].
    features: tf.Tensor  # float32 [instructions, F].
    state: tf.Tensor  # float32 [rows, S].
    current: Labels
    next: Labels
    least_frequent: tf.Tensor  # int32 [B].
    lists: dict[str, tf.Tensor]  # float32 [B, C] each.
    of_ranges: tf.Tensor  # bool [B].


@dataclasses.dataclass(frozen=True)
class Format:
    """Encodes and parses the streaks of one run.

    Attributes:
        vocabulary: The run's.
        length: The decisions in a streak. A function's last may have fewer.
        shift: How many decisions the next_ heads look ahead.
        aligns: Whether their columns are put in the order of this decision's
            registers, where the trace has those.
        lists: The trace's further feature lists, which heads read as labels.
        shared_key: Whether a streak's decisions are masked alike, so that a column
            that it repeats can be encoded once.
    """

    vocabulary: vocabulary_lib.Vocabulary
    length: int
    shift: int
    aligns: bool = False
    lists: Sequence[str] = ()
    shared_key: bool = False

    def encode(
        self, parsed: function.Function, fingerprint: int, workers: np.ndarray, own: int
    ) -> list[bytes]:
        """Returns a function's records, given each streak's worker, and this one."""
        schema = self.vocabulary.schema
        parsed = parsed.in_rows().truncated(schema.max_instructions)
        total = parsed.decisions
        words = self._words(parsed)
        sizes = parsed.counts * words.shape[1] * words.itemsize
        data, ends = words.tobytes(), sizes.cumsum().reshape(sizes.shape)
        state = np.zeros((*parsed.legal.shape, len(schema.state)), np.float32)
        for i, name in enumerate(() if parsed.ranges else schema.state):
            state[:, :, i] = parsed.state[name]
        lists = np.full((total, len(self.lists), parsed.columns), np.nan, np.float32)
        for i, name in enumerate(self.lists):
            lists[:, i] = parsed.state.get(name, np.nan)
        least_frequent = _least_frequent(parsed)
        aligns = self.aligns and not parsed.ranges
        registers = parsed.state.get(features.REGISTER) if aligns else None
        later = successors(parsed.legal, registers, self.shift)

        def body(steps: np.ndarray) -> bytes:
            present = sizes[steps] > 0
            spans = ends[steps][present].tolist(), sizes[steps][present].tolist()
            distinct: dict[bytes, int] = {}
            columns = np.zeros(present.shape, np.int32)
            columns[present] = [
                distinct.setdefault(data[end - size : end], len(distinct))
                for end, size in zip(*spans, strict=True)
            ]
            ahead = steps + min(self.shift, total)
            rows = np.concatenate([steps, ahead[(ahead > steps[-1]) & (ahead < total)]])
            keyed = np.full_like(steps, steps[0]) if self.shared_key else steps
            lengths = np.fromiter(map(len, distinct), np.int32) // words.strides[0]
            fields = {
                "key": fingerprint ^ keyed,
                "columns": columns,
                "least_frequent": least_frequent[steps],
                "of_ranges": np.full(steps.size, bool(parsed.ranges)),
                "lists": lists[steps],
                "successors": later[steps],
                "lengths": lengths,
                "instructions": b"".join(distinct),
                "legal": parsed.legal[rows],
                "action": parsed.actions[rows],
                "state": state[rows][parsed.legal[rows]],
            }
            return zlib.compress(_example(fields), level=1)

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

    def _words(self, parsed: function.Function) -> np.ndarray:
        names = self.vocabulary.schema.instruction
        numbers = parsed.instructions[features.OPCODE]
        words = np.empty((numbers.size, 1 + len(names)), np.int32)
        words[:, 0] = self.vocabulary.opcodes.tokenize(numbers, parsed.numbering)
        instructions = function.with_context(parsed.instructions, names)
        for channel, name in enumerate(names, start=1):
            words.view(np.float32)[:, channel] = instructions[name]
        return words

    def rows(self, records: tf.Tensor) -> DecisionRows:
        """Gives each decision of some records a row."""
        width = self.vocabulary.schema.columns
        fields = _fields(records, ("worker", "counts", "body"))
        lengths = _sizes(fields["counts"], tf.int32) // width
        rows = tf.ragged.range(lengths)
        streaks = masking.row_ids(rows)
        return DecisionRows(
            body=tf.gather(fields["body"], streaks),
            row=rows.values,
            worker=tf.gather(_joined(fields["worker"], tf.int32), streaks),
            counts=tf.reshape(_joined(fields["counts"], tf.int32), [-1, width]),
        )

    def parse(self, rows: DecisionRows) -> Decisions:
        """Parses each streak once, and gives each decision its successor's targets."""
        schema = self.vocabulary.schema
        begins = (rows.row == 0) | (tf.range(tf.size(rows.row)) == 0)
        streak = tf.cumsum(tf.cast(begins, tf.int32)) - 1
        bodies = tf.gather(rows.body, tf.where(begins)[:, 0])
        fields = _fields(tf.io.decode_compressed(bodies, "ZLIB"), list(_BODY))
        flat = {name: _joined(fields[name], dtype) for name, dtype in _BODY.items()}
        sizes = {n: _sizes(fields[n], _BODY[n]) for n in ("key", "lengths", "action")}
        first = {
            name: tf.gather(tf.cumsum(values, exclusive=True), streak)
            for name, values in sizes.items()
        }
        own = first["key"] + rows.row

        legal = flat["legal"] > 0
        ranks = tf.cumsum(tf.cast(flat["legal"], tf.int32), exclusive=True)

        def labels(at: tf.Tensor, valid: tf.Tensor, order: tf.Tensor) -> Labels:
            places = at[:, None] * schema.columns + order
            mask = tf.gather(legal, places) & valid[:, None]
            action = tf.gather(flat["action"], at)
            moved = tf.argmax(tf.cast(order == action[:, None], tf.int32), 1, tf.int32)
            return Labels(
                legal=mask,
                state=tf.gather_nd(tf.gather(ranks, places), tf.where(mask)),
                action=tf.where(valid & (action >= 0), moved, features.NO_LABEL),
            )

        def own_rows(name: str) -> tf.Tensor:
            return tf.gather(tf.reshape(flat[name], [-1, schema.columns]), own)

        in_order = tf.range(schema.columns)[None]
        current = labels(first["action"] + rows.row, tf.ones_like(begins), in_order)
        shift = min(self.shift, self.length, 2**30)
        later = rows.row + tf.minimum(tf.gather(sizes["key"], streak), shift)
        # The next_ heads read the action, so a decision without one has no targets.
        has_next = (later < tf.gather(sizes["action"], streak)) & (
            current.action != features.NO_LABEL
        )
        ahead = first["action"] + tf.where(has_next, later, 0)
        words = tf.reshape(flat["instructions"], [-1, 1 + len(schema.instruction)])
        shape = [tf.size(flat["key"]), len(self.lists), schema.columns]
        lists = tf.gather(tf.reshape(flat["lists"], shape), own)
        rows_of_state = -1 if schema.state else tf.size(legal)  # Any empty ones.
        return Decisions(
            key=tf.gather(flat["key"], own),
            columns=tf.gather_nd(
                own_rows("columns") + first["lengths"][:, None],
                tf.where(rows.counts > 0),
            ),
            counts=rows.counts,
            tokens=tf.RaggedTensor.from_row_lengths(
                words[:, 0], tf.cast(flat["lengths"], tf.int64), validate=False
            ),
            features=tf.bitcast(words[:, 1:], tf.float32),
            state=tf.reshape(flat["state"], [rows_of_state, len(schema.state)]),
            current=current,
            next=labels(ahead, has_next, own_rows("successors")),
            least_frequent=tf.gather(flat["least_frequent"], own),
            lists={name: lists[:, i] for i, name in enumerate(self.lists)},
            of_ranges=tf.gather(flat["of_ranges"], own) > 0,
        )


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


def _example(fields: Mapping[str, object]) -> bytes:
    example = tf.train.Example()
    for name, values in fields.items():
        data = values.tobytes() if isinstance(values, np.ndarray) else values
        example.features.feature[name].bytes_list.value.append(data)
    return example.SerializeToString(deterministic=True)


def _fields(examples: tf.Tensor, names: Sequence[str]) -> dict[str, tf.Tensor]:
    specs = dict.fromkeys(names, tf.io.FixedLenFeature([], tf.string))
    return tf.io.parse_example(examples, specs)


def _joined(strings: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.io.decode_raw(tf.strings.reduce_join(strings), dtype)


def _sizes(strings: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.strings.length(strings) // dtype.size

"""Parses the records of a prepared shard in the graph. streak_format.py writes them."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from compiler_opt.data import masking, streak_format
from compiler_opt.schema import features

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


def rows_of(layout: streak_format.Format, records: tf.Tensor) -> DecisionRows:
    """Gives each decision of some records a row."""
    width = layout.vocabulary.schema.columns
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


def parse(layout: streak_format.Format, rows: DecisionRows) -> Decisions:
    """Parses each streak once, and gives each decision its successor's targets."""
    schema = layout.vocabulary.schema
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
    shift = min(layout.shift, layout.length, 2**30)
    later = rows.row + tf.minimum(tf.gather(sizes["key"], streak), shift)
    # The next_ heads read the action, so a decision without one has no targets.
    has_next = (later < tf.gather(sizes["action"], streak)) & (
        current.action != features.NO_LABEL
    )
    ahead = first["action"] + tf.where(has_next, later, 0)
    words = tf.reshape(flat["instructions"], [-1, 1 + len(schema.instruction)])
    shape = [tf.size(flat["key"]), len(layout.lists), schema.columns]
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
        lists={name: lists[:, i] for i, name in enumerate(layout.lists)},
        of_ranges=tf.gather(flat["of_ranges"], own) > 0,
    )


def _fields(examples: tf.Tensor, names: Sequence[str]) -> dict[str, tf.Tensor]:
    specs = dict.fromkeys(names, tf.io.FixedLenFeature([], tf.string))
    return tf.io.parse_example(examples, specs)


def _joined(strings: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.io.decode_raw(tf.strings.reduce_join(strings), dtype)


def _sizes(strings: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.strings.length(strings) // dtype.size

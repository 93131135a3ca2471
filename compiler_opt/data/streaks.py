"""Parses the records of a prepared shard in the graph. streak_format.py writes them."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from compiler_opt.data import streak_format
from compiler_opt.schema import features

_BODY = {
    "key": tf.int64,  # [T]: masks follow from it, and from `salt`.
    "salt": tf.int32,  # [T].
    "columns": tf.int32,  # [T, C]: an index into `lengths`.
    "lists": tf.float32,  # [T, lists, C].
    "lengths": tf.int32,  # [U].
    "instructions": tf.int32,  # [N, 1 + F]: a token, then the bits of each feature.
}
_OF_DECISIONS = {
    "least_frequent": tf.int32,  # [T].
    "successors": tf.int32,  # [T, C]: each column's place in the later decision.
    "legal": tf.uint8,  # [T + look-ahead, C].
    "action": tf.int32,  # [T + look-ahead].
    "state": tf.float32,  # [legal columns, S].
}


class Unparsed(NamedTuple):
    """B examples, from some streaks."""

    bodies: tf.Tensor  # string [streaks].
    streak: tf.Tensor  # int32 [B], an index into those.
    row: tf.Tensor  # int32 [B], within the streak.
    counts: tf.Tensor  # int32 [B, C].


class Offer(NamedTuple):
    legal: tf.Tensor  # bool [B, C].
    state: tf.Tensor  # int32 [legal columns]: rows of Decided.state.
    action: tf.Tensor  # int32 [B].


class Decided(NamedTuple):
    """What decisions have beside their columns."""

    state: tf.Tensor  # float32 [rows, S].
    current: Offer
    next: Offer
    least_frequent: tf.Tensor  # int32 [B].


class Parsed(NamedTuple):
    """B examples, which draw on U columns. No feature is normalised yet."""

    key: tf.Tensor  # int64 [B].
    salt: tf.Tensor  # int32 [B].
    counts: tf.Tensor  # int32 [B, C].
    columns: tf.Tensor  # int32 [slots with instructions], from 0 to U.
    tokens: tf.RaggedTensor  # int32 [U, (instructions)].
    features: tf.Tensor  # float32 [instructions, F].
    lists: dict[str, tf.Tensor]  # float32 [B, C] each.
    decided: Decided | None = None


def parse(layout: streak_format.Format, given: Unparsed) -> Parsed:
    """Parses each streak once, and picks the examples out of them."""
    types = _BODY | (_OF_DECISIONS if layout.kind == features.DECISIONS else {})
    fields = fields_of(tf.io.decode_compressed(given.bodies, "ZLIB"), list(types))
    flat = {name: joined(fields[name], dtype) for name, dtype in types.items()}
    sizes: dict[str, tf.Tensor] = {
        name: tf.strings.length(fields[name]) // types[name].size
        for name in ("key", "lengths", "action")
        if name in types
    }
    firsts = {
        name: tf.gather(tf.cumsum(values, exclusive=True), given.streak)
        for name, values in sizes.items()
    }
    own, width = firsts["key"] + given.row, layout.columns
    words = tf.reshape(
        flat["instructions"], [-1, 1 + len(layout.vocabulary.schema.instruction)]
    )
    shape = [tf.size(flat["key"]), len(layout.lists), width]
    lists = tf.gather(tf.reshape(flat["lists"], shape), own)
    columns = tf.gather(tf.reshape(flat["columns"], [-1, width]), own)
    parsed = Parsed(
        key=tf.gather(flat["key"], own),
        salt=tf.gather(flat["salt"], own),
        counts=given.counts,
        columns=tf.gather_nd(
            columns + firsts["lengths"][:, None], tf.where(given.counts > 0)
        ),
        tokens=tf.RaggedTensor.from_row_lengths(
            words[:, 0], tf.cast(flat["lengths"], tf.int64), validate=False
        ),
        features=tf.bitcast(words[:, 1:], tf.float32),
        lists={name: lists[:, i] for i, name in enumerate(layout.lists)},
    )
    if layout.kind != features.DECISIONS:
        return parsed
    sizes = {name: tf.gather(each, given.streak) for name, each in sizes.items()}
    return parsed._replace(decided=_roll(layout, given.row, flat, firsts, sizes))


def _roll(
    layout: streak_format.Format,
    row: tf.Tensor,
    flat: dict[str, tf.Tensor],
    firsts: dict[str, tf.Tensor],
    sizes: dict[str, tf.Tensor],
) -> Decided:
    """Gives each decision its own targets, and those of a later decision.

    `firsts` and `sizes` say, for each decision, where its streak lies in a flat field.
    """
    width, state = layout.columns, layout.vocabulary.schema.state
    legal, own = flat["legal"] > 0, firsts["key"] + row
    ranks = tf.cumsum(tf.cast(flat["legal"], tf.int32), exclusive=True)

    def choices(at: tf.Tensor, valid: tf.Tensor, order: tf.Tensor) -> Offer:
        places = at[:, None] * width + order
        mask = tf.gather(legal, places) & valid[:, None]
        action = tf.gather(flat["action"], at)
        moved = tf.argmax(tf.cast(order == action[:, None], tf.int32), 1, tf.int32)
        return Offer(
            legal=mask,
            state=tf.gather_nd(tf.gather(ranks, places), tf.where(mask)),
            action=tf.where(valid & (action >= 0), moved, features.NO_LABEL),
        )

    current = choices(firsts["action"] + row, row >= 0, tf.range(width)[None])
    later = row + tf.minimum(sizes["key"], min(layout.shift, layout.length, 2**30))
    # The next_ heads read the action, so a decision without one has no targets.
    has_next = (later < sizes["action"]) & (current.action != features.NO_LABEL)
    successors = tf.gather(tf.reshape(flat["successors"], [-1, width]), own)
    rows_of_state = -1 if state else tf.size(legal)  # Any empty ones.
    return Decided(
        state=tf.reshape(flat["state"], [rows_of_state, len(state)]),
        current=current,
        next=choices(
            firsts["action"] + tf.where(has_next, later, 0), has_next, successors
        ),
        least_frequent=tf.gather(flat["least_frequent"], own),
    )


def fields_of(examples: tf.Tensor, names: Sequence[str]) -> dict[str, tf.Tensor]:
    """Returns these fields of some tf.train.Examples, a string an example each."""
    specs = dict.fromkeys(names, tf.io.FixedLenFeature([], tf.string))
    return tf.io.parse_example(examples, specs)


def joined(strings: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns the raw arrays in some strings, end to end."""
    return tf.io.decode_raw(tf.strings.reduce_join(strings), dtype)

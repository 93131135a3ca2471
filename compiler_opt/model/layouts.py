"""How instructions are laid out in rows: who attends to whom, and who is pooled.

The encoder works on a flat list of P places and asks a layout the rest, so
training and the exports share all their layers.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Protocol

import tensorflow as tf

# Far enough below any real score that exp() gives exactly 0, but not infinite,
# which would make NaN of a row with nothing in it.
EXCLUDED = -1e9


@dataclasses.dataclass(frozen=True)
class Rows:
    """R rows of L places."""

    length: tf.Tensor | int  # L.
    attention_bias: tf.Tensor  # Broadcasts to [R, heads, L, L].


class Layout(Protocol):
    positions: tf.Tensor  # int32 [P], each instruction's position in its column.

    def look_up(
        self, embed: Callable[[tf.Tensor], tf.Tensor], tokens: tf.Tensor
    ) -> tf.Tensor:
        """Returns `embed(tokens)`, [P, D], in the way that is quickest here."""
        return embed(tokens)

    def split(self, values: tf.Tensor) -> list[tuple[tf.Tensor, Rows]]:
        """Cuts [P, D] into consecutive parts, [R * L, D], each of one row length."""

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        """Maps [P, D] to each column's sum, [columns, D]."""

    def max(self, values: tf.Tensor) -> tf.Tensor:
        """The same for the maximum, which is any finite number for an empty column."""


class Packed(Layout):
    """Several columns to a row, as in a Batch."""

    def __init__(
        self,
        owners: Sequence[tf.Tensor],
        positions: tf.Tensor,
        columns: tf.Tensor | int,
    ) -> None:
        self.positions = positions
        self._owner_rows = owners
        self._owners = tf.concat([tf.reshape(rows, [-1]) for rows in owners], axis=0)
        # Empty places belong to one column past the last, which is dropped.
        self._segments = columns + 1

    def look_up(
        self, embed: Callable[[tf.Tensor], tf.Tensor], tokens: tf.Tensor
    ) -> tf.Tensor:
        if tokens.shape[0] is not None:  # XLA needs every shape to be static.
            return embed(tokens)
        distinct, which = tf.unique(tokens)
        return tf.gather(embed(distinct), which)

    def split(self, values: tf.Tensor) -> list[tuple[tf.Tensor, Rows]]:
        parts = tf.split(values, [tf.size(owners) for owners in self._owner_rows])
        result = []
        for part, owners in zip(parts, self._owner_rows, strict=True):
            together = owners[:, None, :, None] == owners[:, None, None, :]
            result.append(
                (part, Rows(owners.shape[1], tf.where(together, 0.0, EXCLUDED)))
            )
        return result

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, self._owners, self._segments)[:-1]

    def max(self, values: tf.Tensor) -> tf.Tensor:
        maxima = tf.math.unsorted_segment_max(values, self._owners, self._segments)
        return tf.maximum(maxima[:-1], EXCLUDED)


class Padded(Layout):
    """One column to a row, as in the exports."""

    def __init__(self, present: tf.Tensor) -> None:
        """Takes bool [R, L], true where a place holds an instruction."""
        self._present = tf.cast(present, tf.float32)
        self._bias = (1 - self._present) * EXCLUDED
        self._length = present.shape[1] or tf.shape(present)[1]
        positions = tf.cast(present, tf.int32) * tf.range(self._length)
        self.positions = tf.reshape(positions, [-1])

    def split(self, values: tf.Tensor) -> list[tuple[tf.Tensor, Rows]]:
        bias = tf.reshape(self._bias, [-1, 1, 1, self._length])
        return [(values, Rows(self._length, bias))]

    def _rows(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, [-1, self._length, values.shape[-1]])

    def sum(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._rows(values) * tf.expand_dims(self._present, 2), 1)

    def max(self, values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(self._rows(values) + tf.expand_dims(self._bias, 2), 1)

"""Runs an encoder on the distinct columns of a policy's examples."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from compiler_opt.export import layer
from compiler_opt.schema import features

# An encoder reads columns in groups of like length.
LENGTHS = (8, 16, 32, features.MAX_INSTRUCTIONS)

_COLUMNS_AT_ONCE = 1024


class Table:
    """Columns of `counts` instructions, whose `rows` lie end to end."""

    def __init__(self, counts: np.ndarray, rows: np.ndarray) -> None:
        self._counts, self._rows = counts, rows
        self._first_rows = counts.cumsum() - counts

    def rows(self, column: int) -> np.ndarray:
        start = self._first_rows[column]
        return self._rows[start : start + self._counts[column]]

    def padded(self, columns: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Returns [R, length, inputs] for each of LENGTHS, and each column's row."""
        distinct, inverse = np.unique(columns, return_inverse=True)
        counts = np.minimum(self._counts[distinct], LENGTHS[-1])
        kinds = np.searchsorted(LENGTHS, counts)
        groups, row_of, rows = [], np.zeros(distinct.size, np.int32), 0
        for kind, length in enumerate(LENGTHS):
            (members,) = (kinds == kind).nonzero()
            present = np.arange(length) < counts[members, None]
            source = self._first_rows[distinct[members], None] + np.arange(length)
            # One spare row, as the encoder cannot take none.
            shape = members.size + 1, length, self._rows.shape[1]
            groups.append(np.zeros(shape, np.float32))
            groups[-1][:-1][present] = self._rows[source[present]]
            row_of[members] = rows + np.arange(members.size)
            rows += members.size + 1
        return groups, row_of[inverse].reshape(columns.shape)

    def encode_all(self, encoder: layer.EncoderLayer) -> np.ndarray:
        columns = np.arange(len(self._counts))
        parts = np.array_split(columns, -(-columns.size // _COLUMNS_AT_ONCE))
        return np.concatenate(
            [encode(encoder, *self.padded(part)).numpy() for part in parts]
        )


def padded_spec(encoder: layer.EncoderLayer, rank: int) -> tuple[object, ...]:
    """Describes what `Table.padded` returns for columns of that rank."""
    groups = [tf.TensorSpec([None, length, len(encoder.inputs)]) for length in LENGTHS]
    return groups, tf.TensorSpec([None] * rank, tf.int32)


def encode(
    encoder: layer.EncoderLayer, groups: Sequence[tf.Tensor], rows: tf.Tensor
) -> tf.Tensor:
    """Takes what `Table.padded` returns."""
    encodings = [
        encoder(dict(zip(encoder.inputs, tf.unstack(group, axis=2), strict=True)))
        for group in groups
    ]
    return tf.gather(tf.concat(encodings, 0), rows)

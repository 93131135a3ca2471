"""Finds the columns that a batch holds more than once, so that each is encoded once.

Most columns of a decision were there in the one before. So a shuffle keeps *streaks*
of consecutive decisions together, and all of a streak's decisions have one key.
"""

import tensorflow as tf

from compiler_opt.data import decisions as decisions_lib


def in_streaks(function: decisions_lib.Decisions, length: int) -> tf.data.Dataset:
    """Cuts a function's decisions into groups of `length`; the last may be shorter."""

    def streak(start: tf.Tensor) -> decisions_lib.Decisions:
        group = decisions_lib.between(function, start, start + length)
        return group | {"key": tf.zeros_like(group["key"]) + group["key"][0]}

    size = tf.size(function["key"], tf.int64)
    return tf.data.Dataset.range(0, size, length).map(streak)


def contents(tokens: tf.RaggedTensor, features: tf.Tensor) -> tf.Tensor:
    """Returns a 64-bit hash of each column of [columns, (instructions)] tokens."""
    owners = tokens.value_rowids()
    positions = tf.cast(tf.ragged.range(tokens.row_lengths()).values, tf.int32)
    words = [tokens.values[:, None], positions[:, None], tf.bitcast(features, tf.int32)]
    hashes = tf.bitcast(tf.fingerprint(tf.concat(words, axis=1)), tf.int64)
    return tf.math.unsorted_segment_sum(hashes, owners, tokens.nrows())


def distinct(keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns where each distinct key first occurs, and which of those each key is."""
    values, which = tf.unique(keys)
    firsts = tf.math.unsorted_segment_min(
        tf.range(tf.size(keys)), which, tf.size(values)
    )
    return firsts, which

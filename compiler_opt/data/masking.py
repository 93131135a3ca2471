"""Masks opcodes with tensorflow-text, from keys instead of a random state.

A column's mask depends only on its key, not on its batch or its place there. So
a decision is evaluated alike wherever it stands, and a run can be repeated.
"""

import dataclasses
import functools
from collections.abc import Sequence

import gin
import numpy as np
import tensorflow as tf
import tensorflow_text as text

from compiler_opt.base import checks
from compiler_opt.data import normalization
from compiler_opt.schema import features, opcodes

_NOISE_BITS = 24


def mix(keys: tf.Tensor, *others: tf.Tensor | int) -> tf.Tensor:
    """Hashes int64 [N] keys with scalars or further [N] tensors into new keys."""
    parts = [keys, *(tf.zeros_like(keys) + tf.cast(x, tf.int64) for x in others)]
    return tf.bitcast(tf.fingerprint(tf.stack(parts, axis=1)), tf.int64)


def row_ids(rows: tf.RaggedTensor) -> tf.Tensor:
    """Is `value_rowids`, whose checks take seven times the ops and the tracing."""
    items = tf.range(tf.size(rows.values, tf.int64))
    return tf.searchsorted(rows.row_limits(), items, "right", tf.int64)


def _noise(keys: tf.Tensor, rows: tf.RaggedTensor, salt: int) -> tf.Tensor:
    """Returns a random int64 for each item of `rows`, from its row's key."""
    owners = row_ids(rows)
    offsets = tf.range(tf.size(owners, tf.int64)) - tf.gather(rows.row_splits, owners)
    return mix(tf.gather(keys, owners), offsets, salt)


def _uniform(noise: tf.Tensor) -> tf.Tensor:
    return tf.cast(noise % 2**_NOISE_BITS, tf.float32) / 2**_NOISE_BITS


class KeyedItemSelector(text.RandomItemSelector):
    """Selects as many items as its base class, without a loop over the rows."""

    def __init__(self, keys: tf.Tensor, max_selections: int, rate: float) -> None:
        super().__init__(max_selections, rate, unselectable_ids=[opcodes.PADDING])
        self._keys = keys

    def get_selection_mask(
        self, input_ids: tf.RaggedTensor, axis: int = 1
    ) -> tf.RaggedTensor:
        rows, selectable = row_ids(input_ids), input_ids.values != opcodes.PADDING
        counted = tf.cast(selectable, tf.float32)
        sizes = tf.math.unsorted_segment_sum(counted, rows, input_ids.nrows())
        quotas = tf.math.ceil(sizes * self.selection_rate)
        quotas = tf.cast(tf.minimum(quotas, self.max_selections_per_batch), tf.int64)

        # One sort shuffles every row in place, with the unselectable items last.
        noise = _noise(self._keys, input_ids, salt=0) % 2**32
        order = tf.argsort(
            rows * 2**33 + tf.where(selectable, noise, 2**32), stable=True
        )
        ranks = tf.cast(tf.math.invert_permutation(order), tf.int64)
        limits = tf.gather(input_ids.row_starts() + quotas, rows)
        return input_ids.with_values(ranks < limits)


class KeyedValuesChooser(text.MaskValuesChooser):
    """Chooses at the rates of its base class, but never draws a special token."""

    def __init__(
        self,
        keys: tf.Tensor,
        vocab_size: tf.Tensor | int,
        mask_rate: float,
        random_rate: float,
    ) -> None:
        super().__init__(vocab_size, opcodes.MASK, mask_rate, random_rate)
        self._keys = keys
        self._mask_rate = mask_rate

    def get_mask_values(self, masked_lm_ids: tf.RaggedTensor) -> tf.RaggedTensor:
        tokens = masked_lm_ids.values
        draws = _uniform(_noise(self._keys, masked_lm_ids, salt=1))
        choices = self.vocab_size - opcodes.FIRST_OPCODE
        drawn = opcodes.FIRST_OPCODE + _noise(self._keys, masked_lm_ids, 2) % choices
        replaced = draws < self._mask_rate + self.random_token_rate
        tokens = tf.where(replaced, tf.cast(drawn, tokens.dtype), tokens)
        tokens = tf.where(draws < self._mask_rate, self.mask_token, tokens)
        return masked_lm_ids.with_values(tokens)


@dataclasses.dataclass(frozen=True)
class Masking:
    """Which instructions to hide, and how; docs/configuration.md has the settings.

    Made directly, it has reference.gin's values whatever gin says.
    """

    rate: float = 0.2
    max_per_column: int = 32
    mask_token_rate: float = 0.8
    random_token_rate: float = 0.1
    unknown_rate: float = 0.0
    # Naming what stays visible means that a new feature cannot leak the opcode.
    visible_features: Sequence[str] = (*features.OPERAND_FLAGS, features.FREQUENCY)

    def __post_init__(self) -> None:
        for name in ("rate", "mask_token_rate", "random_token_rate", "unknown_rate"):
            checks.number(f"masking.{name}", getattr(self, name), 0, 1)
        checks.require(
            self.mask_token_rate + self.random_token_rate <= 1 + 1e-9,
            "masking.random_token_rate",
            self.random_token_rate,
            f"at most 1 - masking.mask_token_rate ({self.mask_token_rate})",
        )
        checks.integer("masking.max_per_column", self.max_per_column)
        checks.names("masking.visible_features", self.visible_features)

    def mask_tokens(
        self, tokens: tf.RaggedTensor, keys: tf.Tensor, vocab_size: int
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Masks int32 [columns, (instructions)] tokens, given a key a column.

        Returns:
            The N masked tokens end to end, and the indices of the selected ones.
        """
        if not self.rate:
            return tokens.values, tf.zeros([0], tf.int32)
        config = dataclasses.replace(self, visible_features=())  # A list has no hash.
        return _traced(config)(tokens, keys, tf.constant(vocab_size, tf.int64))

    def _mask_tokens(
        self, tokens: tf.RaggedTensor, keys: tf.Tensor, vocab_size: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        masked, positions, _ = text.mask_language_model(
            tokens,
            KeyedItemSelector(keys, self.max_per_column, self.rate),
            KeyedValuesChooser(
                keys, vocab_size, self.mask_token_rate, self.random_token_rate
            ),
        )
        starts = tf.gather(tokens.row_starts(), row_ids(positions))
        return masked.values, tf.cast(starts + positions.values, tf.int32)

    def hide_opcodes(
        self,
        tokens: tf.RaggedTensor,
        keys: tf.Tensor,
        vocabulary: opcodes.OpcodeVocabulary,
    ) -> tf.Tensor:
        """Shows some opcodes as new ones, which other projects will have."""
        values = tokens.values
        if not self.unknown_rate:
            return values
        known = values < vocabulary.size
        unseen = tf.gather(vocabulary.as_if_unseen(), tf.where(known, values, 0))
        hidden = _uniform(_noise(keys, tokens, salt=3)) < self.unknown_rate
        return tf.where(hidden & known, unseen, values)

    def hide_features(
        self, inputs: tf.Tensor, selected: tf.Tensor, group: normalization.FeatureGroup
    ) -> tf.Tensor:
        """Zeroes all but the visible features in the selected rows of [N, F]."""
        if not group.width:
            return inputs
        visible = np.zeros(group.width, np.float32)
        for name in map(features.canonical_name, self.visible_features):
            visible[group.channels.get(name, slice(0))] = 1
        shown = tf.gather(inputs, selected) * visible
        return tf.tensor_scatter_nd_update(inputs, selected[:, None], shown)


@functools.cache
def _traced(config: Masking) -> tf.types.experimental.Callable:
    """Tracing the ragged ops takes a second, so pipelines share the result."""
    return tf.function(
        config._mask_tokens,
        input_signature=[
            tf.RaggedTensorSpec([None, None], tf.int32),
            tf.TensorSpec([None], tf.int64),
            tf.TensorSpec([], tf.int64),
        ],
        autograph=False,
    )


NONE = Masking(rate=0)
configured = gin.external_configurable(Masking, "masking")

"""Masks and packs a group of decisions into a Batch."""

import dataclasses
import math
from typing import NamedTuple

import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.data import decisions as decisions_lib
from compiler_opt.data import masking as masking_lib
from compiler_opt.data import normalization, packing, repeats
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.schema import features, opcodes


@dataclasses.dataclass(frozen=True)
class StaticShape:
    """The sizes that every batch is filled up to, for compilers that need one shape."""

    decisions: int
    rows: int

    @classmethod
    def holding(
        cls, decisions: int, instructions: float, schema: features.Schema
    ) -> "StaticShape":
        """Returns a shape for that many instructions, and for any one decision."""
        rows = math.ceil(instructions / schema.max_instructions)
        return cls(decisions, int(packing.round_up(max(rows, schema.columns))))


class _Columns(NamedTuple):
    """The U distinct columns in the N slots of a batch that have instructions."""

    tokens: tf.RaggedTensor  # int32 [U, (instructions)].
    features: tf.Tensor  # float32 [instructions, F].
    keys: tf.Tensor  # int64 [U], for their masks.
    slots: tf.Tensor  # int32 [N].
    which: tf.Tensor  # int32 [N], the column in each.


@dataclasses.dataclass(frozen=True)
class Batcher:
    """Makes batches.

    Attributes:
        vocabulary: The run's.
        normalizer: The run's.
        masking: The recipe.
        row_kinds: How many lengths of row to pack into. More make a step faster,
            and its graph larger. A static shape has one.
        static_shape: The shape of every batch, if they must have one.
        streaks: Whether decisions come in streaks, whose repeats can be merged. That
            gains nothing in a static shape.
    """

    vocabulary: vocabulary_lib.Vocabulary
    normalizer: normalization.Normalizer
    masking: masking_lib.Masking
    row_kinds: int = 1
    static_shape: StaticShape | None = None
    streaks: bool = False

    def split_to_fit(
        self, group: decisions_lib.Decisions, shares: int
    ) -> tf.data.Dataset:
        """Returns parts, mostly just one, whose `shares` all fit the static shape."""
        assert self.static_shape
        parts = tf.numpy_function(
            packing.split_to_fit,
            [group["counts"], self._row_lengths[0], self.static_shape.rows, shares],
            tf.int64,
            stateful=False,
        )
        return tf.data.Dataset.from_tensor_slices(
            tf.ensure_shape(parts, [None, 2])
        ).map(lambda part: decisions_lib.between(group, part[0], part[1]))

    def __call__(
        self, group: decisions_lib.Decisions, seed: tf.Tensor
    ) -> batch_lib.Batch:
        instructions, selected = self._instructions(group, seed)
        return batch_lib.Batch(
            instructions=instructions,
            selected=selected,
            current=self._targets(group["legal"], group["state"], group["action"]),
            next=self._targets(
                group["next_legal"], group["next_state"], group["next_action"]
            ),
            least_frequent=self._per_decision(
                group["least_frequent"], features.NO_LABEL
            ),
            decisions=tf.shape(group["action"])[0],
        )

    @property
    def _row_lengths(self) -> list[int]:
        longest = self.vocabulary.schema.max_instructions
        kinds = 1 if self.static_shape else min(self.row_kinds, longest)
        return [math.ceil(longest * i / kinds) for i in range(kinds, 0, -1)]

    def _size(self, per_decision: tf.Tensor) -> tf.Tensor | int:
        """Returns B. A replica that has no decision gets one of filler."""
        if self.static_shape:
            return self.static_shape.decisions
        return tf.maximum(tf.shape(per_decision)[0], 1)

    def _num_slots(self, per_decision: tf.Tensor) -> tf.Tensor | int:
        return self._size(per_decision) * self.vocabulary.schema.columns

    def _columns(self, group: decisions_lib.Decisions, seed: tf.Tensor) -> _Columns:
        width = self.vocabulary.schema.columns
        counts = tf.reshape(group["counts"], [-1])
        slots = tf.cast(tf.where(counts > 0)[:, 0], tf.int32)
        tokens = tf.RaggedTensor.from_row_lengths(
            group["tokens"].values,
            tf.cast(tf.gather(counts, slots), tf.int64),
            validate=False,
        )
        inputs = group["features"].values
        # In a streak a column's mask follows from its content, so repeats stay alike.
        identity = repeats.contents(tokens, inputs) if self.streaks else slots % width
        keys = masking_lib.mix(tf.gather(group["key"], slots // width), identity, seed)
        if not self.streaks or self.static_shape:
            return _Columns(tokens, inputs, keys, slots, tf.range(tf.size(slots)))
        firsts, which = repeats.distinct(keys)
        kept = tf.ragged.range(
            tf.gather(tokens.row_starts(), firsts),
            tf.gather(tokens.row_limits(), firsts),
        )
        return _Columns(
            kept.with_values(tf.gather(tokens.values, kept.values)),
            tf.gather(inputs, kept.values),
            *(tf.gather(keys, firsts), slots, which),
        )

    def _instructions(
        self, group: decisions_lib.Decisions, seed: tf.Tensor
    ) -> tuple[batch_lib.Instructions, batch_lib.Selected]:
        tokens, inputs, keys, slots, which = self._columns(group, seed)
        vocabulary = self.vocabulary.opcodes
        masked, selected = self.masking.mask_tokens(tokens, keys, vocabulary.size)
        masked = self.masking.hide_opcodes(tokens.with_values(masked), keys, vocabulary)
        masked_inputs = self.masking.hide_features(
            inputs, selected, self.normalizer.instructions
        )

        lengths = tf.cast(tokens.row_lengths(), tf.int32)
        starts, shapes = self._pack(lengths)
        sizes = [rows * length for rows, length in shapes]
        owners = tf.cast(tokens.value_rowids(), tf.int32)
        positions = tf.ragged.range(lengths).values
        places = tf.gather(starts, owners) + positions
        # For each place, 1 + the index of its instruction, or 0 if it is empty.
        sources = tf.scatter_nd(
            places[:, None], 1 + tf.range(tf.size(places)), [sum(sizes)]
        )

        def packed(values: tf.Tensor, filler: tf.Tensor | float) -> tf.Tensor:
            first = tf.fill([1, *values.shape[1:]], tf.cast(filler, values.dtype))
            return tf.gather(tf.concat([first, values], axis=0), sources)

        num_slots = self._num_slots(group["key"])
        distinct = num_slots if self.static_shape else _rounded_size(keys)
        columns = tf.tensor_scatter_nd_update(
            tf.fill([num_slots], distinct), slots[:, None], which
        )
        times = tf.math.unsorted_segment_sum(
            tf.ones_like(which, float), which, distinct
        )
        instructions = batch_lib.Instructions(
            tokens=packed(masked, opcodes.PADDING),
            features=packed(masked_inputs, 0),
            positions=packed(positions, 0),
            owners=tuple(
                map(tf.reshape, tf.split(packed(owners, distinct), sizes), shapes)
            ),
            columns=tf.reshape(columns, [-1, self.vocabulary.schema.columns]),
            repeats=times,
        )
        capacity = self._selected_capacity(selected)
        return instructions, batch_lib.Selected(
            *(
                _fill(tf.gather(values, selected), capacity, 0)
                for values in (places, tokens.values, inputs, tf.gather(times, owners))
            )
        )

    def _pack(
        self, lengths: tf.Tensor
    ) -> tuple[tf.Tensor, list[tuple[tf.Tensor | int, int]]]:
        """Returns each column's first place, and the shape of each kind of row."""
        row_lengths = self._row_lengths
        starts, rows = tf.numpy_function(
            packing.pack, [lengths, row_lengths], [tf.int32] * 2, stateful=False
        )
        if self.static_shape:
            rows = [self.static_shape.rows]
        else:
            rows = tf.unstack(tf.ensure_shape(rows, [len(row_lengths)]))
        return tf.ensure_shape(starts, [None]), list(
            zip(rows, row_lengths, strict=True)
        )

    def _selected_capacity(self, selected: tf.Tensor) -> tf.Tensor | int:
        if not self.static_shape:
            return _rounded_size(selected)
        places = self.static_shape.rows * self._row_lengths[0]
        slots = self.static_shape.decisions * self.vocabulary.schema.columns
        # Rounding up adds at most one selection to each column.
        return min(places, math.ceil(places * self.masking.rate) + slots)

    def _targets(
        self, legal: tf.Tensor, state: tf.RaggedTensor, action: tf.Tensor
    ) -> batch_lib.Targets:
        slots = tf.cast(tf.where(tf.reshape(legal, [-1]))[:, 0], tf.int32)
        capacity = self._num_slots(legal) if self.static_shape else _rounded_size(slots)
        return batch_lib.Targets(
            legal=self._per_decision(legal, False),
            slots=_fill(slots, capacity, self._num_slots(legal)),
            state=_fill(state.values, capacity, 0),
            action=self._per_decision(action, features.NO_LABEL),
        )

    def _per_decision(self, values: tf.Tensor, filler: int) -> tf.Tensor:
        return _fill(values, self._size(values), filler)


def _rounded_size(values: tf.Tensor) -> tf.Tensor:
    size = tf.numpy_function(
        packing.round_up, [tf.size(values)], tf.int32, stateful=False
    )
    return tf.ensure_shape(size, [])


def _fill(
    values: tf.Tensor, size: tf.Tensor | int, filler: tf.Tensor | int
) -> tf.Tensor:
    """Extends the first axis to `size`."""
    paddings = [[0, size - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1)
    filled = tf.pad(values, paddings, constant_values=tf.cast(filler, values.dtype))
    known_size = size if isinstance(size, int) else None
    return tf.ensure_shape(filled, [known_size, *values.shape[1:]])

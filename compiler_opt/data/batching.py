"""Masks and packs some parsed examples into a Batch."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.data import masking as masking_lib
from compiler_opt.data import normalization, packing, streaks
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.schema import features, opcodes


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
        masking: Which instructions to hide, and how.
        row_kinds: How many lengths of row to pack into. More make a step faster,
            and its graph larger. A static shape has one.
        static_shape: The shape of every batch, if they must have one.
        merges: Whether to encode a column once where a streak repeats it. That gains
            nothing in a static shape.
    """

    vocabulary: vocabulary_lib.Vocabulary
    normalizer: normalization.Normalizer
    masking: masking_lib.Masking
    row_kinds: int = 1
    static_shape: packing.StaticShape | None = None
    merges: bool = False

    def __call__(self, group: streaks.Parsed, seed: tf.Tensor) -> batch_lib.Batch:
        instructions, selected = self._instructions(group, seed)
        lists = {n: self._per_example(v, math.nan) for n, v in group.lists.items()}
        count, decided = tf.size(group.key), group.decided
        if not decided:  # Each live range is a legal column, and has no other target.
            no_action = tf.fill([count], features.NO_LABEL)
            own = streaks.Offer(group.counts >= 0, tf.range(count), no_action)
            current = self._targets(own, tf.zeros([count, 0]))
            return batch_lib.Batch(instructions, selected, current, count, lists)
        state = self.normalizer.state(decided.state)
        return batch_lib.Batch(
            instructions=instructions,
            selected=selected,
            current=self._targets(decided.current, state),
            decisions=count,
            lists=lists,
            next=self._targets(decided.next, state),
            least_frequent=self._per_example(decided.least_frequent, features.NO_LABEL),
        )

    @property
    def _row_lengths(self) -> list[int]:
        longest = self.vocabulary.schema.max_instructions
        kinds = 1 if self.static_shape else min(self.row_kinds, longest)
        return [math.ceil(longest * i / kinds) for i in range(kinds, 0, -1)]

    def _size(self, per_example: tf.Tensor) -> tf.Tensor | int:
        """Returns B. A replica that has no example gets one of padding."""
        if self.static_shape:
            return self.static_shape.decisions
        return tf.maximum(tf.shape(per_example)[0], 1)

    def _num_slots(self, per_slot: tf.Tensor) -> tf.Tensor | int:
        return self._size(per_slot) * per_slot.shape[1]

    def _columns(self, group: streaks.Parsed, seed: tf.Tensor) -> _Columns:
        """Finds the distinct columns, and the keys of their masks."""
        width = group.counts.shape[1]
        slots = tf.cast(tf.where(tf.reshape(group.counts, [-1]) > 0)[:, 0], tf.int32)
        tokens, inputs = group.tokens, self.normalizer.instructions(group.features)
        # In a streak a column's mask follows from its content, so repeats stay alike.
        identity = slots % width + tf.gather(group.salt, slots // width)
        if self.merges:
            # Of the raw values: a logarithm's last bit depends on its place in a batch.
            identity = tf.gather(contents(tokens, group.features), group.columns)
        keys = masking_lib.mix(tf.gather(group.key, slots // width), identity, seed)
        stored, which = group.columns, tf.range(tf.size(slots))
        if self.merges and not self.static_shape:
            keys, which = tf.unique(keys)
            stored = tf.math.unsorted_segment_min(stored, which, tf.size(keys))
        kept = tf.ragged.range(
            tf.gather(tokens.row_starts(), stored),
            tf.gather(tokens.row_limits(), stored),
        )
        return _Columns(
            tokens=kept.with_values(tf.gather(tokens.values, kept.values)),
            features=tf.gather(inputs, kept.values),
            keys=keys,
            slots=slots,
            which=which,
        )

    def _instructions(
        self, group: streaks.Parsed, seed: tf.Tensor
    ) -> tuple[batch_lib.Instructions, batch_lib.Selected]:
        tokens, inputs, keys, slots, which = self._columns(group, seed)
        vocabulary = self.vocabulary.opcodes
        drawn = self.vocabulary.first_opcodes or len(vocabulary.names)
        masked, selected = self.masking.mask_tokens(
            tokens, keys, opcodes.FIRST_OPCODE + drawn
        )
        masked = self.masking.hide_opcodes(tokens.with_values(masked), keys, vocabulary)
        masked_inputs = self.masking.hide_features(
            inputs, selected, self.normalizer.instructions
        )

        lengths = tf.cast(tokens.row_lengths(), tf.int32)
        starts, shapes = self._pack(lengths)
        sizes = [rows * length for rows, length in shapes]
        owners = tf.cast(masking_lib.row_ids(tokens), tf.int32)
        positions = tf.ragged.range(lengths).values
        places = tf.gather(starts, owners) + positions
        # For each place, 1 + the index of its instruction, or 0 if it is empty.
        sources = tf.scatter_nd(
            places[:, None], 1 + tf.range(tf.size(places)), [sum(sizes)]
        )

        def packed(values: tf.Tensor, padding: tf.Tensor | float) -> tf.Tensor:
            first = tf.fill([1, *values.shape[1:]], tf.cast(padding, values.dtype))
            return tf.gather(tf.concat([first, values], axis=0), sources)

        num_slots = self._num_slots(group.counts)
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
            columns=tf.reshape(columns, [-1, group.counts.shape[1]]),
            repeats=times,
        )
        capacity = self._selected_capacity(selected, num_slots)
        return instructions, batch_lib.Selected._make(
            _fill(tf.gather(values, selected), capacity, 0)
            for values in (places, tokens.values, inputs, tf.gather(times, owners))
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

    def _selected_capacity(self, selected: tf.Tensor, slots: int) -> tf.Tensor | int:
        if not self.static_shape:
            return _rounded_size(selected)
        places = self.static_shape.rows * self._row_lengths[0]
        # Rounding up adds at most one selection to each column.
        return min(places, math.ceil(places * self.masking.rate) + slots)

    def _targets(self, choices: streaks.Offer, state: tf.Tensor) -> batch_lib.Targets:
        legal, rows, action = choices
        slots = tf.cast(tf.where(tf.reshape(legal, [-1]))[:, 0], tf.int32)
        capacity = self._num_slots(legal) if self.static_shape else _rounded_size(slots)
        return batch_lib.Targets(
            legal=self._per_example(legal, False),
            slots=_fill(slots, capacity, self._num_slots(legal)),
            state=_fill(tf.gather(state, rows), capacity, 0),
            action=self._per_example(action, features.NO_LABEL),
        )

    def _per_example(self, values: tf.Tensor, padding: float) -> tf.Tensor:
        return _fill(values, self._size(values), padding)


def traced(
    function: Callable[..., Any], *specs: Any
) -> tf.types.experimental.ConcreteFunction:
    """Traces a function that makes a batch, for `call`."""
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def call(function: tf.types.experimental.ConcreteFunction, *given: Any) -> Any:
    """Runs such a function on the CPU, whatever device trains."""
    with tf.device("/CPU:0"):
        return function(*tf.nest.map_structure(tf.convert_to_tensor, given))


def contents(tokens: tf.RaggedTensor, inputs: tf.Tensor) -> tf.Tensor:
    """Returns a 64-bit hash of each column of [columns, (instructions)] tokens."""
    positions = tf.cast(tf.ragged.range(tokens.row_lengths()).values, tf.int32)
    words = [tokens.values[:, None], positions[:, None], tf.bitcast(inputs, tf.int32)]
    hashes = tf.bitcast(tf.fingerprint(tf.concat(words, axis=1)), tf.int64)
    owners = masking_lib.row_ids(tokens)
    return tf.math.unsorted_segment_sum(hashes, owners, tokens.nrows())


def _rounded_size(values: tf.Tensor) -> tf.Tensor:
    """Is packing.round_up of the number of values."""
    size = tf.size(values)
    bits = tf.reduce_sum(tf.cast(size >= [2**bit for bit in range(31)], tf.int32))
    step = tf.bitwise.left_shift(1, tf.maximum(bits - packing.SIGNIFICANT_BITS, 0))
    return tf.maximum((size + step - 1) // step * step, 1)


def _fill(
    values: tf.Tensor, size: tf.Tensor | int, padding: tf.Tensor | float
) -> tf.Tensor:
    """Extends the first axis to `size`."""
    paddings = [[0, size - tf.shape(values)[0]]] + [[0, 0]] * (values.shape.rank - 1)
    filled = tf.pad(values, paddings, constant_values=tf.cast(padding, values.dtype))
    known_size = size if isinstance(size, int) else None
    return tf.ensure_shape(filled, [known_size, *values.shape[1:]])

"""Heads for a general encoder: a range's facts, its opcodes, and matching functions."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping

import gin
import keras
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.data import batch as batch_lib
from compiler_opt.model import heads, layouts, losses, transformer
from compiler_opt.schema import features, opcodes

NAMES = FACTS, OPCODES, USAGE, MATCHING = "facts", "opcodes", "usage", "matching"
# The usual value and spread of each. They are fixed, so that they hold in any run.
_UNITS = {
    "range_accesses": (1.0, 4.0),
    "range_accesses_by_hottest_range": (-4.5, 3.5),
    "range_length": (2.5, 2.3),
    "range_lifetime_by_accesses": (1.2, 2.5),
    "range_lifetime_by_function": (-6.5, 4.5),
    "range_calls_by_accesses": (-14.0, 5.5),
    "range_pressure": (0.8, 1.0),
    "range_crowded_share": (0.25, 0.4),
    "range_is_local": (0.75, 0.4),
}
# Further facts are some inputs' highest values, first values and means.
_HIGHEST = "is_address peak_pressure pressure calls freq loop_depth distance"
_FIRST = "freq block_place block_size block_calls loop_depth block_successors"
_MEAN = "distance calls is_def"
_COMMONEST_OPCODES = 160
# A high temperature groups kinds of value, where a low one would tell ranges apart.
_USAGE_SOFTNESS = 0.5
_RIVALS = 128
# An instruction takes the last of these whose flag it has. The first is plain reading.
_ROLES = ("", "use_def_is_address", "use_def_write")


@gin.configurable("range_heads")
@dataclasses.dataclass(frozen=True)
class RangeHeads:
    """See docs/configuration.md."""

    facts: float = 0.0
    opcodes: float = 0.0
    usage: float = 0.0
    matching: float = 0.0
    temperature: float = 0.1
    instructions: int = 4096

    def __post_init__(self) -> None:
        for name in NAMES:
            checks.number(f"range_heads.{name}", getattr(self, name))
        checks.positive("range_heads.temperature", self.temperature)
        checks.size("range_heads.instructions", self.instructions, 1024, maximum=2**18)

    def weights(self) -> dict[str, float]:
        """Has only the heads that are on."""
        return {n: w for n in NAMES if (w := getattr(self, n))}


def _at_slots(by_column: tf.Tensor, batch: batch_lib.Batch) -> tf.Tensor:
    """Maps [U + 1, N], whose last row is for no column, to the slots' [M, N]."""
    columns = tf.reshape(batch.instructions.columns, [-1])
    columns = tf.pad(
        columns, [[0, 1]], constant_values=tf.size(batch.instructions.repeats)
    )
    return tf.gather(by_column, tf.gather(columns, batch.current.slots))


def _encodings(encoded: heads.Encoded, batch: batch_lib.Batch, size: int) -> tf.Tensor:
    padded = tf.pad(encoded.context.per_column[:, :size], [[0, 1], [0, 0]])
    return tf.gather(padded, batch.current.slots)


class FactsHead(heads.ValueHead):
    """Makes an encoding's first values estimates of what is known before allocation.

    It has no weights. A fact with a value of its own is one that few labels can find.
    """

    learns_from = (features.LIVE_RANGES,)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.lists = self.meaning = tuple(features.FACTS)

    def build(self) -> keras.layers.Layer:
        group = self.facts.normalizer.instructions

        def channels(names: str) -> list[int]:
            wanted = [f"use_def_{name}" for name in names.split()]
            known = [name for name in wanted if name in group.channels]
            places = {label: i for i, label in enumerate(group.labels)}
            return [places.get(f"{n}/z_score", group.channels[n].start) for n in known]

        self._channels = [*map(channels, (_HIGHEST, _FIRST, _MEAN))]
        self.mean = (0.0,) * sum(map(len, (self.lists, *self._channels)))
        checks.require(
            self.facts.encoding_size >= len(self.mean),
            "Encoder.encoding_size",
            self.facts.encoding_size,
            f"at least {len(self.mean)} with range_heads.facts",
        )
        return keras.layers.Identity(name=self.name)

    def targets(self, batch: batch_lib.Batch) -> tf.Tensor:
        listed = [
            (self._at_slots(batch.lists[name], batch) - _UNITS[name][0])
            / _UNITS[name][1]
            for name in self.lists
        ]
        given = batch.unmasked().instructions
        owners, segments = given.flat_owners(), tf.size(given.repeats) + 1
        highest, first, mean = (
            tf.gather(given.features, tf.constant(own, tf.int32), axis=1)
            for own in self._channels
        )
        first *= tf.cast(given.positions == 0, tf.float32)[:, None]
        read = [
            tf.maximum(tf.math.unsorted_segment_max(highest, owners, segments), -99.0),
            tf.math.unsorted_segment_sum(first, owners, segments),
            tf.math.unsorted_segment_mean(mean, owners, segments),
        ]
        return tf.concat([*listed, _at_slots(tf.concat(read, 1), batch)], axis=1)

    def predict(self, encoded: heads.Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        return _encodings(encoded, batch, len(self.mean))


class OpcodesHead(heads.Head):
    """Predicts from an encoding its column's opcodes, and the range's role in each.

    Masked opcodes train only the instructions' vectors, and leave the encoding alone.
    """

    learns_from = (features.DECISIONS, features.LIVE_RANGES)

    def build(self) -> keras.layers.Layer:
        names = self.facts.vocabulary.opcodes.portable_names()[:_COMMONEST_OPCODES]
        # The last name stands for all the rarer ones.
        self.output_labels = self.meaning = [*itertools.product([*names, ""], _ROLES)]
        size, outputs = self.facts.encoding_size, len(self.output_labels)
        return transformer.dense(size, outputs, self.name, dtype="float32")

    def predict(self, encoded: heads.Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        return self.layer(_encodings(encoded, batch, self.facts.encoding_size))

    def measure(self, predicted: tf.Tensor, batch: batch_lib.Batch) -> losses.Sums:
        """A hit is an instruction that has its column's likeliest opcode and role."""
        given, size = batch.unmasked().instructions, predicted.shape[1]
        channels, last = (
            self.facts.normalizer.instructions.channels,
            size // len(_ROLES) - 1,
        )

        def first_output(tokens: tf.Tensor) -> tf.Tensor:
            ranks = tokens - opcodes.FIRST_OPCODE
            return tf.where((ranks >= 0) & (ranks < last), ranks, last) * len(_ROLES)

        roles = tf.zeros_like(given.tokens)
        for role, flag in enumerate(_ROLES):
            if flag in channels:
                roles = tf.where(
                    given.features[:, channels[flag].start] > 0, role, roles
                )
        cells = given.flat_owners() * size + first_output(given.tokens) + roles
        counts = tf.math.unsorted_segment_sum(
            tf.cast(given.tokens != opcodes.PADDING, tf.float32),
            cells,
            (tf.size(given.repeats) + 1) * size,
        )
        counts = _at_slots(tf.reshape(counts, [-1, size]), batch)
        lengths = tf.reduce_sum(counts, axis=1)
        # A long column counts for more than a short one, but not in proportion.
        entropies = -tf.reduce_sum(counts * tf.nn.log_softmax(predicted), axis=1)
        commonest = first_output(tf.constant(self.facts.baselines.majority_token))
        return losses.Sums(
            loss=tf.reduce_sum(entropies * tf.math.rsqrt(tf.maximum(lengths, 1.0))),
            weight=tf.reduce_sum(tf.sqrt(lengths)),
            count=tf.reduce_sum(lengths),
            score=tf.reduce_sum(counts * tf.one_hot(tf.argmax(predicted, 1), size)),
            baseline=tf.reduce_max(
                tf.gather(tf.reduce_sum(counts, 0), commonest + tf.range(len(_ROLES)))
            ),
        )


class UsageHead(heads.Head):
    """Has each instruction's code pick out the rest of its column, by cosine.

    Its negatives are the rests of other columns. The head has no weights.
    """

    learns_from = (features.DECISIONS, features.LIVE_RANGES)

    def build(self) -> keras.layers.Layer:
        return keras.layers.Identity(name=self.name)

    def predict(self, encoded: heads.Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        return encoded.usage_codes

    def measure(self, predicted: tf.Tensor, batch: batch_lib.Batch) -> losses.Sums:
        """The baseline is chance."""
        given = batch.instructions
        owners, segments = given.flat_owners(), tf.size(given.repeats) + 1
        sums, lengths = (
            tf.gather(tf.math.unsorted_segment_sum(each, owners, segments), owners)
            for each in (predicted, tf.ones_like(owners, tf.float32))
        )
        repeats = tf.gather(tf.pad(given.repeats, [[0, 1]]), owners)
        used = (lengths > 1) & (repeats > 0)
        own = transformer.normalize(predicted) / (predicted.shape[1] * _USAGE_SOFTNESS)
        rests = transformer.normalize(sums - predicted)
        drawn = tf.range(_RIVALS) * tf.size(owners) // _RIVALS
        are_rivals = tf.gather(used, drawn) & (
            tf.gather(owners, drawn) != owners[:, None]
        )
        others = tf.matmul(own, tf.gather(rests, drawn), transpose_b=True)
        others = tf.where(are_rivals, others, layouts.EXCLUDED)
        right = tf.reduce_sum(own * rests, axis=1)
        totals = tf.reduce_sum(tf.exp(others), axis=1) + tf.exp(right)
        # A long column counts for more than a short one, but not in proportion.
        weights = tf.where(used, repeats * tf.math.rsqrt(lengths), 0.0)
        chances = 1 / (1 + tf.reduce_sum(tf.cast(are_rivals, tf.float32), axis=1))
        return losses.Sums(
            loss=tf.reduce_sum(weights * (tf.math.log(totals) - right)),
            weight=tf.reduce_sum(weights),
            count=losses.count(used),
            score=losses.count(used & (right > tf.reduce_max(others, axis=1))),
            baseline=losses.sum_where(used, chances),
        )


class MatchingHead(heads.Head):
    """Has each function pick its other build out of the batch, by cosine."""

    learns_from = (features.PAIRS,)

    def build(self) -> keras.layers.Layer:
        self._temperature = RangeHeads().temperature
        return keras.layers.Identity(name=self.name)

    def predict(self, encoded: heads.Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        """Returns logits [I, I], which are EXCLUDED for itself and for padding."""
        vectors = transformer.normalize(encoded.function_vectors)
        cosines = tf.matmul(vectors, vectors, transpose_b=True) / vectors.shape[1]
        others = (batch.items.sizes > 0) & ~tf.eye(cosines.shape[0], dtype=tf.bool)
        return tf.where(others, cosines / self._temperature, layouts.EXCLUDED)

    def measure(self, predicted: tf.Tensor, batch: batch_lib.Batch) -> losses.Sums:
        """Adds up the loss and the first hits. The baseline is chance."""
        functions = batch.items.targets[:, 0]
        same = (predicted > layouts.EXCLUDED) & (functions[:, None] == functions)
        used = tf.reduce_any(same, axis=1)
        partners = tf.argmax(tf.cast(same, tf.int32), 1, tf.int32)
        negatives = tf.maximum(losses.count(batch.items.sizes > 0) - 1, 1.0)
        return losses.Sums(
            loss=losses.sum_where(used, self.loss(predicted, partners)),
            weight=losses.count(used),
            count=losses.count(used),
            score=losses.count(used & (tf.argmax(predicted, 1, tf.int32) == partners)),
            baseline=losses.count(used) / negatives,
        )


HEADS: Mapping[str, Callable[[str], heads.Head]] = {
    FACTS: FactsHead,
    OPCODES: OpcodesHead,
    USAGE: UsageHead,
    MATCHING: MatchingHead,
}

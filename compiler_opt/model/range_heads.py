"""Two heads that learn from live ranges alone: their facts, and matching functions."""

import dataclasses

import gin
import keras
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.data import batch as batch_lib
from compiler_opt.data import items as items_lib
from compiler_opt.model import heads, layouts, loss_functions, losses, transformer
from compiler_opt.schema import features

FACTS, MATCHING = "facts", "matching"
# Fixed, so that the head means the same in every run. The rest are powers of two.
_SCALES = {"range_pressure": 0.5, "range_crowded_share": 0.35, "range_is_local": 0.4}
_SCALES |= {"range_calls_by_accesses": 4.0, "range_lifetime_by_accesses": 2.0}
_USUAL_SCALE = 3.0


@gin.configurable("range_heads")
@dataclasses.dataclass(frozen=True)
class RangeHeads:
    """See docs/configuration.md."""

    facts: float = 0.0
    matching: float = 0.0
    temperature: float = 0.1
    instructions: int = 8192

    def __post_init__(self) -> None:
        checks.number("range_heads.facts", self.facts)
        checks.number("range_heads.matching", self.matching)
        checks.positive("range_heads.temperature", self.temperature)
        checks.size("range_heads.instructions", self.instructions, 1024, maximum=2**18)

    def names(self) -> set[str]:
        """Returns the heads that are on."""
        return {name for name in (FACTS, MATCHING) if getattr(self, name)}


class FactsHead(heads.ValueHead):
    """Predicts what the compiler knows of a live range before it allocates.

    It is linear, so that the facts lie in the encoding as a few labels can find them.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.lists = self.output_labels = self.meaning = tuple(features.FACTS)
        self._units = [_SCALES.get(name, _USUAL_SCALE) for name in self.lists]

    def build(self) -> keras.layers.Layer:
        described = self.facts.baselines.lists
        self.mean = [
            described[name]["mean"] / unit
            for name, unit in zip(self.lists, self._units, strict=True)
        ]
        size, outputs = self.facts.encoding_size, len(self.lists)
        return transformer.dense(size, outputs, self.name, dtype="float32")

    def targets(self, batch: batch_lib.Batch) -> tf.Tensor:
        values = [self._at_slots(batch.lists[name], batch) for name in self.lists]
        return tf.concat(values, axis=1) / self._units

    def predict(self, encoded: heads.Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        encodings = encoded.context.per_column[:, : self.facts.encoding_size]
        padded = tf.pad(encodings, [[0, 1], [0, 0]])  # For filler.
        return self.layer(tf.gather(padded, batch.current.slots))


def measure_matching(
    means: tf.Tensor, batch: items_lib.ItemBatch, temperature: float
) -> losses.Sums:
    """Has each function pick its other build out of the batch, by cosine.

    It has no weights, so it shapes the encodings themselves. The baseline is chance.
    """
    most = means.shape[0] // 8  # No function has fewer ranges.
    functions = batch.targets[:most, 0]
    present = tf.math.is_finite(functions)
    vectors = transformer.normalize(means[:most])
    cosines = tf.matmul(vectors, vectors, transpose_b=True) / means.shape[1]
    others = present[None] & ~tf.eye(most, dtype=tf.bool)
    logits = tf.where(others, cosines / temperature, layouts.EXCLUDED)
    same = others & (functions[:, None] == functions[None])
    used = tf.reduce_any(same, axis=1)
    partners = tf.argmax(tf.cast(same, tf.int32), 1, tf.int32)
    entropies = loss_functions.cross_entropy.__wrapped__()(logits, partners)
    return losses.Sums(
        loss=losses.sum_where(used, entropies),
        weight=losses.count(used),
        count=losses.count(used),
        score=losses.count(used & (tf.argmax(logits, 1, tf.int32) == partners)),
        baseline=losses.count(used) / tf.maximum(losses.count(present) - 1, 1.0),
    )

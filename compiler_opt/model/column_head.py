"""The network of a head that reads encodings, and its view of the other columns."""

from collections.abc import Sequence

import gin
import keras
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.data import batch as batch_lib
from compiler_opt.model import layouts, transformer
from compiler_opt.model import rivals as rivals_lib


class Context:
    """What a column head reads of a batch of decisions.

    Attributes:
        per_column: [B * C, ...]: the encoding, whether the column is the last one
            and, for the next_ heads, whether it was chosen.
        per_decision: [B, ...]: the mean, maximum and minimum of the legal columns'
            encodings, the last column's and, for the next_ heads, the chosen one's.
    """

    def __init__(self, per_column: tf.Tensor, per_decision: tf.Tensor) -> None:
        self.per_column = per_column
        self.per_decision = per_decision

    @staticmethod
    def width(encoding_size: int, with_action: bool) -> int:
        return 5 * encoding_size + 1 + with_action * (encoding_size + 1)

    @classmethod
    def of(cls, encodings: tf.Tensor, legal: tf.Tensor) -> "Context":
        """Takes [B, C, D] encodings, zero where bool [B, C] `legal` is false."""
        columns = legal.shape[1]
        weights = tf.cast(legal, tf.float32)[..., None]
        count = tf.reduce_sum(weights, axis=1)
        bias = (1 - weights) * layouts.EXCLUDED
        any_legal = tf.minimum(count, 1.0)
        summaries = [
            tf.reduce_sum(encodings, axis=1) / tf.maximum(count, 1.0),
            tf.reduce_max(encodings + bias, axis=1) * any_legal,
            tf.reduce_min(encodings - bias, axis=1) * any_legal,
            encodings[:, -1],
        ]
        is_last = tf.ones_like(weights) * tf.one_hot(columns - 1, columns)[:, None]
        per_column = tf.concat([encodings, is_last], axis=2)
        return cls(
            tf.reshape(per_column, [-1, per_column.shape[2]]), tf.concat(summaries, 1)
        )

    def with_action(self, encodings: tf.Tensor, action: tf.Tensor) -> "Context":
        chosen = tf.one_hot(action, encodings.shape[1])[..., None]
        return Context(
            tf.concat([self.per_column, tf.reshape(chosen, [-1, 1])], axis=1),
            tf.concat(
                [self.per_decision, tf.reduce_sum(encodings * chosen, 1)], axis=1
            ),
        )


class ColumnHead(keras.layers.Layer):
    """Dense layers with ReLU, then a Dense one: the same for every column.

    docs/model.md describes the options, which help a head that makes a choice.
    """

    def __init__(
        self,
        encoding_size: int,
        with_action: bool,
        outputs: int,
        name: str,
        hidden_units: Sequence[int] = (128,),
        comparisons: int = 0,
        rounds: int = 0,
        sees_order: bool = False,
    ) -> None:
        super().__init__(name=name)
        checks.require(
            isinstance(hidden_units, list | tuple)
            and all(type(units) is int and units > 0 for units in hidden_units),
            "ColumnHead.hidden_units",
            hidden_units,
            "a list of layer sizes, such as [128]",
        )
        checks.size("ColumnHead.comparisons", comparisons, minimum=0)
        checks.size("ColumnHead.rounds", rounds, minimum=0)
        checks.boolean("ColumnHead.sees_order", sees_order)
        self.sees_order = sees_order
        checks.size("ColumnHead.hidden_units", max(hidden_units, default=1))
        widths = [Context.width(encoding_size, with_action), *hidden_units, outputs]
        hints = 3 * comparisons + rivals_lib.ORDER_WIDTH * sees_order
        with keras.name_scope(name):
            self.hidden = [
                transformer.dense(widths[i], units, f"hidden{i}")
                for i, units in enumerate(hidden_units)
            ]
            self.out = transformer.dense(widths[-2], outputs, "out")
            self.measures = self.hints = None
            if comparisons:
                self.measures = transformer.dense(
                    encoding_size, comparisons, "measures"
                )
            if hints:
                self.hints = transformer.dense(
                    hints, widths[1], "hints", use_bias=False
                )
            self.rounds = [
                rivals_lib.Round(widths[-2], f"round{i}")
                for i in range(rounds if hidden_units else 0)
            ]
        self.built = True

    def call(self, *, context: Context, targets: batch_lib.Targets) -> tf.Tensor:
        """Returns [M, outputs], at the slots of `targets`."""
        rivals = rivals_lib.Rivals(targets)
        first, *others = *self.hidden, self.out
        own = tf.cast(rivals.at_slots(context.per_column), self.compute_dtype)
        shared = tf.cast(context.per_decision, self.compute_dtype)
        # Most inputs are the decision's, and need multiplying once, not once a column.
        kernels = tf.split(first.kernel, [own.shape[1], shared.shape[1]])
        values = own @ kernels[0] + rivals.spread(shared @ kernels[1] + first.bias)
        if self.hints:
            values += self.hints(self._hints(own, rivals))
        for layer in others:
            values = tf.nn.relu(values)
            for one in self.rounds if layer is self.out else ():
                values = one(values, rivals=rivals)
            values = layer(values)
        return tf.cast(values, tf.float32)

    def _hints(self, own: tf.Tensor, rivals: rivals_lib.Rivals) -> tf.Tensor:
        hints = [rivals.order()] if self.sees_order else []
        if self.measures:
            encodings = own[:, : self.measures.kernel.shape[0]]
            hints.append(rivals.compare(tf.cast(self.measures(encodings), tf.float32)))
        return tf.concat(hints, axis=1)


configured = gin.external_configurable(
    ColumnHead,
    denylist=["encoding_size", "with_action", "outputs", "name"],
)

"""Each head's loss and accuracy, as sums: whoever averages them divides once."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import gin
import tensorflow as tf

from compiler_opt.base import checks, errors
from compiler_opt.data import baselines as baselines_lib
from compiler_opt.data import batch as batch_lib
from compiler_opt.model import loss_functions, pretraining
from compiler_opt.schema import features, opcodes

STATE_HEADS = ("cur_state", "next_state")

_Factory = Callable[[], loss_functions.Loss]


class Sums(NamedTuple):
    """One head's totals over a batch, all float32 scalars."""

    loss: tf.Tensor
    weight: tf.Tensor  # How many terms the loss has.
    count: tf.Tensor  # How many predictions `score` and `baseline` cover.
    score: tf.Tensor  # Right answers or, for a state head, squared error.
    baseline: tf.Tensor  # The same for the majority class or the training mean.


@gin.configurable("loss_weights")
@dataclasses.dataclass(frozen=True)
class LossWeights:
    cur_state: float = 1.0
    action: float = 1.0
    next_state: float = 1.0
    next_action: float = 1.0
    mlm: float = 10.0

    def __post_init__(self) -> None:
        for head in pretraining.HEADS:
            checks.number(f"loss_weights.{head}", getattr(self, head))
        if not self.heads:
            raise errors.UserError("all the loss_weights are 0. Set one above 0.")

    @property
    def heads(self) -> tuple[str, ...]:
        """Those that are on."""
        return tuple(head for head in pretraining.HEADS if getattr(self, head))

    def total(self, losses: Mapping[str, tf.Tensor | float]) -> tf.Tensor | float:
        return sum(getattr(self, head) * loss for head, loss in losses.items())


@gin.configurable("losses")
@dataclasses.dataclass(frozen=True)
class LossChoice:
    """For each head, a function that returns its loss."""

    cur_state: _Factory = loss_functions.squared_error
    action: _Factory = loss_functions.cross_entropy
    next_state: _Factory = loss_functions.squared_error
    next_action: _Factory = loss_functions.cross_entropy
    mlm: _Factory = loss_functions.cross_entropy

    def build(self, head: str) -> loss_functions.Loss:
        name, factory, is_state = (
            f"losses.{head}",
            getattr(self, head),
            head in STATE_HEADS,
        )
        example = "@huber" if is_state else "@cross_entropy"
        checks.function(name, factory, 0, example)
        with checks.trial(name, factory, f"a loss for that head, such as {example}"):
            loss = factory()
            predicted = tf.ones([2, 3])
            result = loss(predicted, predicted if is_state else tf.zeros([2], tf.int32))
            tf.ensure_shape(result, [2])
        return loss


class Objective:
    """Measures predictions. It keeps the losses that gin set when it was made."""

    def __init__(
        self,
        weights: LossWeights,
        choice: LossChoice,
        baselines: baselines_lib.Baselines,
    ) -> None:
        self.weights = weights
        self._losses = {head: choice.build(head) for head in pretraining.HEADS}
        self._squared_error = loss_functions.squared_error()
        self._baselines = baselines

    def __call__(
        self, predictions: pretraining.Predictions, batch: batch_lib.Batch
    ) -> dict[str, Sums]:
        """Returns the sums of each head that has predictions."""
        sums = {}
        for head, predicted in predictions._asdict().items():
            targets = batch.next if head.startswith("next_") else batch.current
            loss = self._losses[head]
            if predicted is None:
                continue
            if head in STATE_HEADS:
                sums[head] = self._state(loss, predicted, targets)
            elif head == "mlm":
                sums[head] = self._opcodes(loss, predicted, batch.selected)
            else:
                sums[head] = self._action(loss, predicted, targets.action)
        return sums

    def _state(
        self,
        loss: loss_functions.Loss,
        predicted: tf.Tensor,
        targets: batch_lib.Targets,
    ) -> Sums:
        real = targets.slots < tf.size(targets.legal)
        error = self._squared_error
        mean = tf.constant(self._baselines.state_mean, tf.float32)
        return Sums(
            loss=_sum(loss(predicted, targets.state), real),
            weight=count(real),
            count=count(real),
            score=_sum(error(predicted, targets.state), real),
            baseline=_sum(error(mean, targets.state), real),
        )

    def _action(
        self, loss: loss_functions.Loss, logits: tf.Tensor, action: tf.Tensor
    ) -> Sums:
        labelled = action != features.NO_LABEL
        return Sums(
            loss=_sum(loss(logits, tf.maximum(action, 0)), labelled),
            weight=count(labelled),
            count=count(labelled),
            score=count(tf.argmax(logits, 1, tf.int32) == action),
            baseline=count(action == logits.shape[1] - 1),
        )

    def _opcodes(
        self, loss: loss_functions.Loss, logits: tf.Tensor, selected: batch_lib.Selected
    ) -> Sums:
        """An opcode outside the vocabulary counts as missed, and has no loss."""
        tokens, repeats = selected.tokens, selected.repeats
        labels = tokens - opcodes.FIRST_OPCODE
        known = (labels >= 0) & (labels < logits.shape[1])
        return Sums(
            loss=_sum(loss(logits, tf.where(known, labels, 0)) * repeats, known),
            weight=_sum(repeats, known),
            count=tf.reduce_sum(repeats),
            score=_sum(repeats, tf.argmax(logits, 1, tf.int32) == labels),
            baseline=_sum(repeats, known & (tokens == self._baselines.majority_token)),
        )


def count(condition: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(condition, tf.float32))


def _sum(values: tf.Tensor, used: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.where(used, values, 0.0))

"""Heads: each is one object with its targets, its layer, its loss and its metrics.

docs/adding_a_head.md shows how to add one. Shapes are those of data/batch.py.
"""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import gin
import keras
import numpy as np
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.data import baselines as baselines_lib
from compiler_opt.data import batch as batch_lib
from compiler_opt.data import normalization
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.model import column_head, layouts, loss_functions, losses, transformer
from compiler_opt.schema import features, opcodes

# Larger changes of cost are learned on a logarithmic scale, or a few would drown all.
_SMALL_OUTCOME = 0.002


class Facts(NamedTuple):
    """What a run knows when it builds its heads."""

    vocabulary: vocabulary_lib.Vocabulary
    normalizer: normalization.Normalizer
    baselines: baselines_lib.Baselines
    width: int  # Of an instruction's vector.
    encoding_size: int  # Of the part of an encoding that a column's context has.
    whole_size: int  # With the usage and the sketch.


class Encoded(NamedTuple):
    """What the encoder made of a batch."""

    vectors: tf.Tensor  # [P, width], one for each instruction.
    context: column_head.Context  # The columns' encodings.
    context_with_action: column_head.Context | None = None  # Only of decisions.
    usage_codes: tf.Tensor | None = None  # [P, usage_size], if their head is on.
    # [I, whole_size], of a batch that has items: the mean of each one's encodings, and
    # that mean as a function's vector.
    item_means: tf.Tensor | None = None
    function_vectors: tf.Tensor | None = None


class Head(abc.ABC):
    """A task that the encoder is trained for.

    Attributes:
        name: Its name in gin, in the metrics and in checkpoints.
        learns_from: The kinds of example that it gets batches of.
        lists: The trace's further feature lists that it wants in `batch.lists`.
        predicts_values: Whether it is scored by squared error, not by accuracy.
        looks_ahead: Whether it is about a later decision, given this one's action.
        default_loss: Unless gin sets `losses.<name>`.
        facts: Set before `build`, as is `loss`.
        layer: What `build` returned.
        output_labels: A name for each output, by which a warm start matches them.
        meaning: What two runs must share for an ensemble to average its outputs.
    """

    learns_from: Sequence[str] = (features.DECISIONS,)
    lists: Sequence[str] = ()
    predicts_values = False
    looks_ahead = False
    default_loss: Callable[[], loss_functions.Loss] = staticmethod(
        loss_functions.cross_entropy
    )
    facts: Facts
    loss: loss_functions.Loss
    layer: keras.layers.Layer
    output_labels: Sequence[object] = ()
    meaning: object = None

    def __init__(self, name: str) -> None:
        self.name = name

    @abc.abstractmethod
    def build(self) -> keras.layers.Layer:
        """Returns a layer called `self.name`, whose weights exist already."""

    @abc.abstractmethod
    def predict(self, encoded: Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        """Returns float32 values, or logits along the last axis."""

    @abc.abstractmethod
    def measure(self, predicted: tf.Tensor, batch: batch_lib.Batch) -> losses.Sums:
        """Adds up the loss, the score and the baseline's, over what has a label."""

    def count_cases(
        self, predicted: np.ndarray | None, batch: batch_lib.Batch
    ) -> Mapping[str, tuple[np.ndarray, np.ndarray]]:
        """Returns further metrics for evaluation: values, and which to average.

        `predicted` is None if the head is off, which leaves its baselines.
        """
        return {}


class _ColumnTask(Head):
    """Applies one small network to each legal column."""

    def __init__(self, name: str, labels: str | None = None) -> None:
        super().__init__(name)
        valid = labels is None or isinstance(labels, str)
        checks.require(valid, f"{name}'s labels", labels, "a quoted feature list")
        self.lists = (labels or name,)

    @property
    def _reads_action(self) -> bool:
        return self.looks_ahead

    def _new_layer(self, outputs: int) -> keras.layers.Layer:
        size = self.facts.encoding_size
        return column_head.configured(size, self._reads_action, outputs, self.name)

    def columns(self, batch: batch_lib.Batch) -> batch_lib.Targets:
        return batch.next if self.looks_ahead else batch.current

    def predict(self, encoded: Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        context = encoded.context_with_action if self._reads_action else encoded.context
        return self.layer(context=context, targets=self.columns(batch))


class ValueHead(_ColumnTask):
    """Predicts a number for each legal column, from the feature list `labels`.

    The numbers are standardised, and one that is not finite is no label.
    """

    learns_from: Sequence[str] = (features.DECISIONS, features.LIVE_RANGES)
    predicts_values = True
    default_loss = staticmethod(loss_functions.squared_error)
    mean: Sequence[float] = (0.0,)  # Of each output's targets, for the baseline.

    def build(self) -> keras.layers.Layer:
        self.meaning = self._scales = [
            self.facts.baselines.lists[n] for n in self.lists
        ]
        return self._new_layer(len(self.mean))

    def targets(self, batch: batch_lib.Batch) -> tf.Tensor:
        """Returns [M, outputs], a row for each slot of `self.columns(batch)`."""
        values = self._at_slots(batch.lists[self.lists[0]], batch)
        return (values - self._scales[0]["mean"]) / self._scales[0]["deviation"]

    def _at_slots(self, values: tf.Tensor, batch: batch_lib.Batch) -> tf.Tensor:
        """Takes [B, C], and returns [M, 1]. Filler reads a slot past the last."""
        values = tf.pad(tf.reshape(values, [-1]), [[0, 1]])
        return tf.gather(values, self.columns(batch).slots)[:, None]

    def measure(self, predicted: tf.Tensor, batch: batch_lib.Batch) -> losses.Sums:
        columns, targets = self.columns(batch), self.targets(batch)
        finite = tf.math.is_finite(targets)
        used = (columns.slots < tf.size(columns.legal)) & tf.reduce_all(finite, 1)
        targets = tf.where(finite, targets, 0.0)  # Or NaN would reach the gradient.

        def error(values: tf.Tensor) -> tf.Tensor:
            squares = tf.reduce_mean(tf.square(values - targets), 1)
            return losses.sum_where(used, squares)

        return losses.Sums(
            loss=losses.sum_where(used, self.loss(predicted, targets)),
            weight=losses.count(used),
            count=losses.count(used),
            score=error(predicted),
            baseline=error(tf.constant(self.mean, tf.float32)),
        )


class ChoiceHead(_ColumnTask):
    """Predicts one column of each decision, from the feature list `labels`.

    A value that is not the number of a legal column is no label.
    """

    commonest = 0  # The baseline's choice.

    def build(self) -> keras.layers.Layer:
        self.meaning = self.lists
        if self.lists:
            self.commonest = int(self.facts.baselines.lists[self.lists[0]]["commonest"])
        return self._new_layer(1)

    def targets(self, batch: batch_lib.Batch) -> tf.Tensor:
        """Returns each decision's column or NO_LABEL, int32 [B]."""
        legal = self.columns(batch).legal
        numbers = tf.range(legal.shape[1], dtype=tf.float32)
        chosen = legal & (batch.lists[self.lists[0]][:, :1] == numbers)
        column = tf.argmax(tf.cast(chosen, tf.int32), 1, tf.int32)
        return tf.where(tf.reduce_any(chosen, 1), column, features.NO_LABEL)

    def predict(self, encoded: Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        """Returns logits [B, C], which are EXCLUDED where a column is illegal."""
        legal, slots = self.columns(batch)[:2]
        scores = super().predict(encoded, batch)[:, 0]
        spread = tf.math.unsorted_segment_sum(scores, slots, tf.size(legal) + 1)[:-1]
        return tf.where(legal, tf.reshape(spread, tf.shape(legal)), layouts.EXCLUDED)

    def measure(self, predicted: tf.Tensor, batch: batch_lib.Batch) -> losses.Sums:
        labels = self.targets(batch)
        used = labels != features.NO_LABEL
        return losses.Sums(
            loss=losses.sum_where(used, self.loss(predicted, tf.maximum(labels, 0))),
            weight=losses.count(used),
            count=losses.count(used),
            score=losses.count(tf.argmax(predicted, 1, tf.int32) == labels),
            baseline=losses.count(labels == self.commonest),
        )


class _State(ValueHead):
    """Predicts LLVM's own features of each column."""

    learns_from = (features.DECISIONS,)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.lists, self.looks_ahead = (), name == "next_state"

    def build(self) -> keras.layers.Layer:
        vocabulary = self.facts.vocabulary
        self.mean = self.facts.baselines.state_mean
        self.output_labels = self.facts.normalizer.state.labels
        quantiles = [vocabulary.quantiles[n].tolist() for n in vocabulary.schema.state]
        self.meaning = self.output_labels, quantiles
        return self._new_layer(len(self.mean))

    def targets(self, batch: batch_lib.Batch) -> tf.Tensor:
        return self.columns(batch).state


class _Action(ChoiceHead):
    """Predicts the column that the allocator chose. The last one evicts nothing."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.lists, self.looks_ahead = (), name == "next_action"

    def build(self) -> keras.layers.Layer:
        self.commonest = self.facts.vocabulary.schema.columns - 1
        return self._new_layer(1)

    def targets(self, batch: batch_lib.Batch) -> tf.Tensor:
        return self.columns(batch).action

    def count_cases(
        self, predicted: np.ndarray | None, batch: batch_lib.Batch
    ) -> Mapping[str, tuple[np.ndarray, np.ndarray]]:
        if self.looks_ahead:
            return {}
        action, guess = batch.current.action.numpy(), batch.least_frequent.numpy()
        last = batch.current.legal.shape[1] - 1
        evicts = (action != features.NO_LABEL) & (action != last)
        judged = evicts & (predicted is not None)
        logits = np.zeros(batch.current.legal.shape) if predicted is None else predicted
        register = np.where(np.arange(last + 1) < last, logits, -np.inf).argmax(1)
        return {
            "action_accuracy_on_evictions": (logits.argmax(1) == action, judged),
            "register_accuracy_on_evictions": (register == action, judged),
            "least_frequency_accuracy_on_evictions": (
                guess == action,
                evicts & (guess != features.NO_LABEL),
            ),
        }


class _Reward(ValueHead):
    """Predicts what each column would do to the cost, beside the one that was chosen.

    Only the columns that `generate_default_trace --trials` tried have a label.
    """

    learns_from = (features.DECISIONS,)
    _reads_action = True

    def __init__(self, name: str) -> None:
        super().__init__(name, features.OUTCOME)

    def build(self) -> keras.layers.Layer:
        self.meaning = self.lists
        return self._new_layer(1)

    def targets(self, batch: batch_lib.Batch) -> tf.Tensor:
        """The chosen column's outcome is 0 by definition, so it is no label."""
        outcome = batch.lists[features.OUTCOME]
        chosen = tf.one_hot(batch.current.action, outcome.shape[1]) > 0
        values = self._at_slots(tf.where(chosen, np.nan, outcome), batch)
        return tf.asinh(values / _SMALL_OUTCOME)

    def count_cases(
        self, predicted: np.ndarray | None, batch: batch_lib.Batch
    ) -> Mapping[str, tuple[np.ndarray, np.ndarray]]:
        """Regret is how much more a choice costs than the best column tried."""
        if predicted is None:
            return {}
        outcome, action = batch.lists[self.lists[0]].numpy(), batch.current.action
        tried = np.isfinite(outcome) & batch.current.legal.numpy()
        chosen = tried & (np.arange(tried.shape[1]) == action.numpy()[:, None])
        judged = chosen.any(axis=1) & (tried.sum(axis=1) > 1)
        best = np.min(outcome, axis=1, where=tried, initial=np.inf, keepdims=True)
        regret = np.where(tried, outcome - best, 0)
        guesses = np.zeros(tried.size + 1)
        guesses[batch.current.slots.numpy()] = predicted[:, 0]
        guesses = np.where(chosen, 0, guesses[:-1].reshape(tried.shape))
        choice = np.where(tried, guesses, np.inf).argmin(axis=1)
        return {
            "reward_regret": (regret[np.arange(choice.size), choice], judged),
            "reward_heuristic_regret": ((regret * chosen).sum(axis=1), judged),
            "reward_random_regret": (regret.sum(1) / tried.sum(1).clip(1), judged),
        }


class _MaskedOpcodes(Head):
    """Predicts the opcode of each instruction that masking selected."""

    learns_from = (features.DECISIONS, features.LIVE_RANGES)

    def build(self) -> keras.layers.Layer:
        parts = self.facts.vocabulary.parts()
        self.meaning = parts["columns"], parts["opcodes"]
        self.output_labels = self.facts.vocabulary.opcodes.portable_names()
        # It has no logit for a special token, so it cannot be right about UNKNOWN.
        return transformer.dense(self.facts.width, len(self.output_labels), self.name)

    def predict(self, encoded: Encoded, batch: batch_lib.Batch) -> tf.Tensor:
        """Returns logits [S, opcodes]; index 0 is token FIRST_OPCODE."""
        selected = tf.gather(encoded.vectors, batch.selected.places)
        return tf.cast(self.layer(selected), tf.float32)

    def measure(self, predicted: tf.Tensor, batch: batch_lib.Batch) -> losses.Sums:
        """An opcode outside the vocabulary counts as missed, and has no loss."""
        tokens, repeats = batch.selected.tokens, batch.selected.repeats
        labels = tokens - opcodes.FIRST_OPCODE
        known = (labels >= 0) & (labels < predicted.shape[1])
        loss = self.loss(predicted, tf.where(known, labels, 0))
        is_majority = tokens == self.facts.baselines.majority_token
        return losses.Sums(
            loss=losses.sum_where(known, loss * repeats),
            weight=losses.sum_where(known, repeats),
            count=tf.reduce_sum(repeats),
            score=losses.sum_where(
                tf.argmax(predicted, 1, tf.int32) == labels, repeats
            ),
            baseline=losses.sum_where(known & is_majority, repeats),
        )

    def count_cases(
        self, predicted: np.ndarray | None, batch: batch_lib.Batch
    ) -> Mapping[str, tuple[np.ndarray, np.ndarray]]:
        """The lookup repeats a visible token, else guesses from the visible flags."""
        vocabulary, normalizer, baselines = self.facts[:3]
        tokens = vocabulary.opcodes.unspelled(batch.selected.tokens.numpy())
        inputs = batch.selected.features.numpy()
        flags = {
            name: inputs[:, normalizer.instructions.channels[name].start]
            for name in vocabulary.operand_flags
        }
        shown = batch.instructions.tokens.numpy()[batch.selected.places]
        guesses = np.where(
            shown == opcodes.MASK, baselines.guess_tokens(flags, tokens.size), shown
        )
        hits = (guesses == tokens) & (tokens >= opcodes.FIRST_OPCODE)
        return {"mlm_lookup_accuracy": (hits, tokens != opcodes.PADDING)}


BUILT_IN: Mapping[str, Callable[[str], Head]] = {
    "cur_state": _State,
    "action": _Action,
    "next_state": _State,
    "next_action": _Action,
    "mlm": _MaskedOpcodes,
    "reward": _Reward,
}

gin.external_configurable(ValueHead, denylist=["name"])
gin.external_configurable(ChoiceHead, denylist=["name"])

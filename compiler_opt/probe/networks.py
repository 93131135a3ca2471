"""Runs an encoder on a probe's examples, and trains it on their labels."""

import functools
import math
from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.data import batching, masking, range_table, sources
from compiler_opt.export import origin
from compiler_opt.model import encoder, learners, losses, pretraining
from compiler_opt.schema import function_sketch

Weights = list[np.ndarray]

# How often a training is validated. Its best weights are kept.
_CHECKS = 6
_MOST_VALIDATED = 1500


class Network:
    """One encoder's network, under a linear head.

    Attributes:
        pretrained: Its weights; likewise `untrained`, as a new run would begin.
    """

    def __init__(
        self, found: origin.Rebuilt, table: range_table.RangeTable, outputs: int
    ) -> None:
        """Needs the encoder's gin settings. `outputs` is the most of any task."""
        self._encoder, self._vocab_size = found.encoder, found.vocabulary.opcodes.size
        batcher = batching.Batcher(found.vocabulary, found.normalizer, masking.NONE)
        self._ranges = sources.RangeStore(table.functions, batcher)
        self.encoding_size = found.encoder.encoding_size
        self.pretrained: Weights = self._encoder.get_weights()
        keras.utils.set_random_seed(0)
        new = pretraining.new_encoder(found.vocabulary, found.normalizer)
        self.untrained: Weights = new.get_weights()
        self._kernel = tf.Variable(tf.zeros([self._encoder.encoding_size, outputs]))
        self._bias = tf.Variable(tf.zeros([outputs]))
        spec = self._ranges.spec()
        self._encode = pretraining.range_encoder(self._encoder, self._vocab_size, spec)
        self._step = tf.function(self._take_step, autograph=False)

    def frozen(self, weights: Weights) -> Callable[[range_table.Answered], np.ndarray]:
        """Returns a function that encodes examples, and each range only once."""
        size = self._ranges.counts.size
        known = np.zeros((size, self._encoder.encoding_size), np.float32)
        is_known = np.zeros(size, bool)
        of_functions = self._function_weights(weights)
        directions = encoder.sketch_directions(self._encoder)

        def encode(examples: range_table.Answered) -> np.ndarray:
            firsts, sizes = examples.ranges
            ranges = range_table.spans(firsts, sizes)[0]
            if (new := np.unique(ranges[~is_known[ranges]])).size:
                self._encoder.set_weights(weights)
                known[new] = self._means(
                    range_table.Answered(examples.table, False, new, new)
                )
                is_known[new] = True
            sums = np.add.reduceat(known[ranges], sizes.cumsum() - sizes)
            means = sums / sizes[:, None].astype(np.float32)
            if not examples.are_functions:
                return means
            functions = [examples.table.functions[n] for n in examples.numbers]
            return function_sketch.after(means * of_functions, functions, directions)

        return encode

    def _function_weights(self, weights: Weights) -> np.ndarray:
        self._encoder.set_weights(weights)
        sketch = encoder.sketch_of(self._encoder)
        return sketch.function_weights().numpy() if sketch else np.ones(1, np.float32)

    def train(
        self,
        start: Weights,
        head: learners.Linear | None,
        sides: tuple[range_table.Answered, range_table.Answered],
        classes: int,
        rates: Sequence[float],
        steps: int,
    ) -> Callable[[range_table.Answered], np.ndarray]:
        """Trains on one side with each rate, and keeps what does best on the other.

        The function that is returned predicts with that, until the network's next use.
        """
        training, validation = sides
        if head and training.are_functions:  # It was fitted to weighted means.
            weighted = head.kernel * self._function_weights(start)[:, None]
            head = learners.Linear(weighted, head.bias)
        order = np.random.default_rng(0).permutation(len(validation))
        validation = validation[order[:_MOST_VALIDATED]]
        items, outputs = self._items(training), classes or 1
        variables = [
            *(w.value for w in self._encoder.weights),
            self._kernel,
            self._bias,
        ]

        def predict(examples: range_table.Answered) -> np.ndarray:
            kernel, bias = (v.numpy()[..., :outputs] for v in variables[-2:])
            return learners.Linear(kernel, bias)(self._means(examples))

        least, best = math.inf, start
        for rate in rates:
            self._begin(start, head)
            for step in range(steps + 1):
                if step % math.ceil(steps / _CHECKS) == 0 or step == steps:
                    predicted = predict(validation)
                    error = learners.errors(predicted, validation.targets)
                    if error < least:
                        least, best = error, [v.numpy() for v in variables]
                if step < steps:
                    # It rises for a tenth of the steps, and then falls to nothing.
                    share = min(10 * (step + 1) / steps, 1 - step / steps)
                    self._step(
                        items.draw(step),
                        tf.constant(classes),
                        tf.constant(rate * share),
                    )
        for variable, value in zip(variables, best, strict=True):
            variable.assign(value)
        return predict

    def _begin(self, start: Weights, head: learners.Linear | None) -> None:
        self._encoder.set_weights(start)
        kernel = np.random.default_rng(0).normal(0, 0.02, self._kernel.shape)
        bias = np.zeros(self._bias.shape)
        if head:
            kernel[:, : head.bias.size], bias[: head.bias.size] = head.kernel, head.bias
        self._kernel.assign(kernel.astype(np.float32))
        self._bias.assign(bias.astype(np.float32))
        for variable in self._optimizer.variables:
            variable.assign(tf.zeros_like(variable))

    @functools.cached_property
    def _optimizer(self) -> keras.optimizers.Optimizer:
        optimizer = keras.optimizers.AdamW(0.0, weight_decay=0.1, epsilon=1e-6)
        optimizer.build([*self._encoder.trainable_variables, self._kernel, self._bias])
        return optimizer

    def _take_step(
        self, batch: batch_lib.Batch, classes: tf.Tensor, rate: tf.Tensor
    ) -> None:
        """One graph serves every task, since tracing takes as long as a training."""
        variables = [*self._encoder.trainable_variables, self._kernel, self._bias]
        used = tf.math.is_finite(batch.items.targets[:, 0])
        targets = tf.where(used, batch.items.targets[:, 0], 0.0)
        with tf.GradientTape() as tape:
            _, by_slot = pretraining.encode(self._encoder, self._vocab_size, batch)
            means = pretraining.item_means(by_slot, batch)
            outputs = means @ self._kernel + self._bias
            numbers = tf.range(self._bias.shape[0])
            logs = tf.nn.log_softmax(tf.where(numbers < classes, outputs, -1e9))
            chosen = tf.one_hot(tf.cast(targets, tf.int32), self._bias.shape[0])
            entropies = -tf.reduce_sum(chosen * logs, axis=1)
            each = tf.where(classes > 0, entropies, tf.square(outputs[:, 0] - targets))
            loss = losses.sum_where(used, each) / losses.count(used)
        watched = [w.value for w in variables[:-2]] + variables[-2:]
        gradients = tape.gradient(loss, watched, unconnected_gradients="zero")
        gradients, _ = tf.clip_by_global_norm(
            [*map(tf.convert_to_tensor, gradients)], 1.0
        )
        self._optimizer.learning_rate.assign(rate)
        self._optimizer.apply(gradients, variables)

    def _items(self, examples: range_table.Answered) -> sources.InMemory:
        targets = examples.targets.astype(np.float32)[:, None]
        weights = np.ones_like(targets)
        return sources.InMemory(
            self._ranges, *examples.ranges, targets, weights, is_static=True
        )

    def _means(self, examples: range_table.Answered) -> np.ndarray:
        return self._items(examples).means(self._encode)

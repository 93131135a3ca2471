"""Gradient steps on examples."""

import collections
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.policy import batches, objectives
from compiler_opt.policy import model as model_lib
from compiler_opt.training import optimizers
from compiler_opt.training import settings as settings_lib

_MEASURED_AT_ONCE = 512
# A range that crosses a call can only have one of the few callee-saved registers.
_NARROW = 8

Figures = dict[str, float]


class Fitter:
    """Lowers one loss, with an `optimizer` of its own."""

    def __init__(
        self,
        model: model_lib.Model,
        loss: objectives.Objective,
        settings: settings_lib.TrainSettings,
    ) -> None:
        self._model = model
        self.optimizer = optimizers.new(settings.optimizer, settings.weight_decay)
        self.optimizer.build(model.trainable_variables)
        self._fresh = [variable.numpy() for variable in self.optimizer.variables]
        self._loss = loss
        self._clip_norm = settings.clip_norm
        specs = [model_lib.BATCH_SPEC, model.columns_spec]
        self._step = tf.function(
            self._take_step, [*specs, tf.TensorSpec([])], autograph=False
        )
        self._figures = tf.function(self._compute_figures, specs, autograph=False)

    def step(self, view: batches.View, chosen: np.ndarray, rate: float) -> Figures:
        batch = view.batch(chosen)
        figures = self._step(batch, self._model.columns(batch, view), rate)
        if not figures.pop("is_finite"):
            raise errors.UserError(
                "the policy's training diverged. Start again in another --root_dir, "
                "with a lower train.learning_rate or improvement.learning_rate."
            )
        return {name: float(value) for name, value in figures.items()}

    def restart(self) -> None:
        self.optimizer.set_weights(self._fresh)

    def measure(self, view: batches.View) -> Figures:
        """Returns each figure's mean over all the examples."""
        sums: collections.defaultdict[str, float] = collections.defaultdict(float)
        size = len(view.examples)
        for chosen in np.array_split(np.arange(size), -(-size // _MEASURED_AT_ONCE)):
            batch = view.batch(chosen)
            figures = self._figures(batch, self._model.columns(batch, view))
            for name, value in figures.items():
                sums[name] += float(value) * chosen.size / size
        return dict(sums)

    def _compute_figures(
        self, batch: batches.Batch, columns: model_lib.Columns
    ) -> dict[str, tf.Tensor]:
        logits = self._model.forward(batch, columns)

        def share(column: tf.Tensor) -> tf.Tensor:
            return tf.reduce_mean(tf.cast(column == batch.teacher, tf.float32))

        return {
            "loss": tf.reduce_mean(self._loss(logits, batch)),
            "action_accuracy": share(tf.argmax(logits, 1, tf.int32)),
            "action_majority_accuracy": share(tf.shape(logits)[1] - 1),
        }

    def _take_step(
        self, batch: batches.Batch, columns: model_lib.Columns, rate: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        weights = self._model.trainable_variables
        with tf.GradientTape() as tape:
            figures = self._compute_figures(batch, columns)
        gradients = tape.gradient(
            figures["loss"], weights, unconnected_gradients="zero"
        )
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        if self._clip_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self._clip_norm)
        self.optimizer.learning_rate.assign(rate)
        self.optimizer.apply(gradients, weights)
        # The loss would not show it: the network's logits are finite by construction.
        size = tf.linalg.global_norm([*gradients, *(w.value for w in weights)])
        return figures | {"is_finite": tf.math.is_finite(size)}


def shuffled(
    view: batches.View, batch_size: int, seed: list[int]
) -> Iterator[np.ndarray]:
    """Yields batches for ever, each example once a pass.

    A batch costs as much as its widest decision, so like widths go together.
    """
    random = np.random.default_rng(seed)
    size = len(view.examples)
    while True:
        order = np.argsort((view.widths > _NARROW) + random.random(size))
        parts = np.array_split(order, -(-size // batch_size))
        yield from (parts[i] for i in random.permutation(len(parts)))

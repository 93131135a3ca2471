"""One compiled training step, on any number of replicas."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from compiler_opt.model import losses
from compiler_opt.training import devices as devices_lib
from compiler_opt.training import settings as settings_lib


class StepResult(NamedTuple):
    """Totals over all replicas."""

    sums: dict[str, losses.Sums]
    gradient_norm: float  # Before clipping.


class Step:
    """Lowers the weighted sum of some losses.

    Attributes:
        model: It was made in the strategy's scope.
        optimizer: Its own.
        terms: The weight of each loss.
    """

    def __init__(
        self,
        model: keras.layers.Layer,
        measure: Callable[[Any], Mapping[str, losses.Sums]],
        terms: Mapping[str, losses.Term],
        batch_spec: Callable[[], Any],
        settings: settings_lib.TrainSettings,
        devices: devices_lib.Devices,
    ) -> None:
        """`measure` runs the model on a batch, and returns the sums of each loss."""
        self.model = model
        if settings.deterministic:
            tf.config.experimental.enable_op_determinism()
        with devices.scope():
            self.optimizer = settings.new_optimizer()
            self.optimizer.build(model.trainable_variables)
        self.terms = terms
        self._on = [name for name, term in terms.items() if term.weight]
        self._measure, self._batch_spec = measure, batch_spec
        self._clip_norm, self._devices = settings.clip_norm, devices

    @functools.cached_property
    def function(self) -> tf.types.experimental.PolymorphicFunction:
        """With static shapes XLA compiles all of it."""
        batch_spec, devices = self._batch_spec(), self._devices
        static = all(s.shape.is_fully_defined() for s in tf.nest.flatten(batch_spec))
        # TPUStrategy hands the replicas' part to XLA itself.
        alone = devices.strategy is tf.distribute.get_strategy()
        return tf.function(
            self._run,
            input_signature=[[batch_spec] * devices.place.replicas, tf.TensorSpec([])],
            jit_compile=static and alone,
            autograph=False,
        )

    def __call__(self, batches: Sequence[Any], learning_rate: float) -> tf.Tensor:
        """Starts a step, given a batch for each local replica. `read` waits for it."""
        with tf.device(self._devices.host):
            return self.function(list(batches), learning_rate)

    def read(self, started: Sequence[tf.Tensor]) -> list[StepResult]:
        """Fetches the results of several steps from the device at once."""
        with tf.device(self._devices.host):
            rows = tf.stack(started).numpy()
        results = []
        for row in rows:
            sums = map(
                losses.Sums._make, np.split(row[1:].astype(float), len(self._on))
            )
            results.append(
                StepResult(dict(zip(self._on, sums, strict=True)), float(row[0]))
            )
        return results

    def _run(self, batches: list[Any], learning_rate: tf.Tensor) -> tf.Tensor:
        strategy = self._devices.strategy
        self.optimizer.learning_rate.assign(learning_rate)
        shards = strategy.experimental_distribute_values_from_function(
            lambda context: batches[context.replica_id_in_sync_group % len(batches)]
        )
        result = strategy.run(self._on_replica, (shards,))
        return strategy.experimental_local_results(result)[0]

    def _on_replica(self, batch: Any) -> tf.Tensor:
        replica = tf.distribute.get_replica_context()
        variables = self.model.trainable_variables
        with tf.GradientTape() as tape:
            sums = self._measure(batch)
            with tape.stop_recording():
                totals = replica.all_reduce("SUM", [sums[name] for name in self._on])
            loss = sum(
                self.terms[name].weight
                * (sums[name].loss / tf.maximum(total.weight, 1))
                for name, total in zip(self._on, totals, strict=True)
            )
        # TensorFlow's own variables, since it cannot make zeros for those of Keras.
        sources = [variable.value for variable in variables]
        gradients = tape.gradient(loss, sources, unconnected_gradients="zero")
        gradients = list(map(tf.convert_to_tensor, gradients))
        # Clipping before the sum would make the weights depend on the replica count.
        gradients = replica.all_reduce("SUM", gradients)
        norm = tf.linalg.global_norm(gradients)
        if self._clip_norm is not None:
            gradients, _ = tf.clip_by_global_norm(
                gradients, float(self._clip_norm), norm
            )
        # Keras sums over the replicas once more.
        replicas = replica.num_replicas_in_sync
        self.optimizer.apply([g / replicas for g in gradients], variables)
        return tf.stack([norm, *tf.nest.flatten(totals)])

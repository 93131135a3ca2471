"""Where the training step runs: on local devices, on several machines, or on a TPU."""

import contextlib
import dataclasses
from collections.abc import Iterator

import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.data import sharing
from compiler_opt.training import cluster, tf_config
from compiler_opt.training import tpu as tpu_lib


@dataclasses.dataclass(frozen=True)
class Devices:
    """A strategy, and this process's place in it.

    Attributes:
        strategy: The step runs once on each of its replicas.
        host: The machine that drives the replicas, or None for this one. Traces,
            checkpoints and exports stay on this one in any case.
        worker: This process's number; 0 is the chief.
        workers: How many processes there are.
    """

    strategy: tf.distribute.Strategy
    host: str | None = None
    worker: int = 0
    workers: int = 1

    @property
    def sharing(self) -> sharing.Sharing:
        replicas = self.strategy.num_replicas_in_sync // self.workers
        return sharing.Sharing(self.worker, self.workers, replicas)


@contextlib.contextmanager
def connected(
    tpu: str | None, num_devices: int | None, workers: tf_config.Workers, timeout: int
) -> Iterator[Devices]:
    """Follows --tpu, --num_devices or TF_CONFIG. Enter it before any TensorFlow op."""
    count = len(workers.addresses)
    if sum(map(bool, (tpu, num_devices, count > 1))) > 1:
        raise errors.UserError(
            "--tpu, --num_devices and TF_CONFIG each choose the devices. Keep one."
        )
    if count > 1:
        with cluster.joined(workers, timeout) as strategy:
            yield Devices(strategy, None, workers.number, count)
    else:
        yield Devices(*tpu_lib.connect(tpu)) if tpu else local(num_devices)


def local(count: int | None = None) -> Devices:
    names = _local_names(count)
    if len(names) == 1:
        return Devices(tf.distribute.get_strategy())
    return Devices(tf.distribute.MirroredStrategy(names))


def _local_names(count: int | None) -> list[str]:
    """Returns every GPU or the first `count`; without any, the CPU cut in `count`."""
    if gpus := len(tf.config.get_visible_devices("GPU")):
        if count and count > gpus:
            raise errors.UserError(
                f"--num_devices={count}, but there are {gpus} GPU(s). Give fewer."
            )
        return [f"GPU:{i}" for i in range(count or gpus)]
    count, cpu = count or 1, tf.config.list_physical_devices("CPU")[0]
    if count > len(tf.config.get_logical_device_configuration(cpu) or [cpu]):
        parts = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(cpu, parts)
    return [f"CPU:{i}" for i in range(count)]

"""Joins the other processes of a distributed run, and lets them agree."""

import contextlib
import hashlib
import logging
import signal
import time
from collections.abc import Iterator, Sequence

import grpc
import numpy as np
import tensorflow as tf
from tensorflow.compiler.xla.tsl.protobuf import coordination_config_pb2
from tensorflow.python.eager import context

from compiler_opt.base import errors
from compiler_opt.training import stopping, tf_config

_log = logging.getLogger(__name__)
_GRACE_SECONDS = 30
_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 1000),
)
_LOST = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.InternalError,
    tf.errors.UnavailableError,
    tf.errors.UnknownError,
)


@contextlib.contextmanager
def joined(
    workers: tf_config.Workers, timeout: int
) -> Iterator[tf.distribute.Strategy]:
    strategy = _join(workers, timeout)
    try:
        yield strategy
    except _LOST as error:
        raise errors.UserError(
            f"lost contact with another worker in TF_CONFIG ({type(error).__name__}). "
            "See its output, then start all the workers again to resume."
        ) from error


def _join(workers: tf_config.Workers, timeout: int) -> tf.distribute.Strategy:
    others = list(workers.addresses)
    own = others.pop(workers.number)
    _log.info("Worker %d is waiting for %s.", workers.number, ", ".join(others))
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    jobs = resolver.cluster_spec().as_dict()
    # As the strategy would, but for the timeout, which has no public setting.
    context.context().configure_coordination_service(
        service_type="standalone",
        service_leader=f"/job:{'chief' if jobs.get('chief') else 'worker'}/task:0",
        cluster_register_timeout_in_ms=timeout * 1000,
        coordinated_jobs=[
            coordination_config_pb2.CoordinatedJob(name=name, num_tasks=len(tasks))
            for name, tasks in jobs.items()
        ],
    )
    # The chief would wait an hour, whatever that timeout.
    if workers.is_chief and not all_answer(others, timeout):
        raise _not_joined(others, timeout)
    try:
        with _killable(timeout + _GRACE_SECONDS):
            return tf.distribute.MultiWorkerMirroredStrategy(resolver)
    except tf.errors.OpError as error:
        if "start gRPC server" in error.message:
            raise errors.UserError(
                f"cannot listen on {own}, this worker's address in TF_CONFIG. Stop "
                "what is using the port, or choose another."
            ) from error
        raise _not_joined(others, timeout) from error


def _not_joined(others: Sequence[str], timeout: int) -> errors.UserError:
    return errors.UserError(
        f"the workers in TF_CONFIG ({', '.join(others)}) did not all join within "
        f"{timeout} s. Start them together, or raise --join_timeout."
    )


@contextlib.contextmanager
def _killable(seconds: int) -> Iterator[None]:
    """No Python runs while TensorFlow waits, so the kernel has to end the wait."""
    with stopping.signals_handled_by(signal.SIG_DFL):
        signal.alarm(seconds)
        try:
            yield
        finally:
            signal.alarm(0)


def all_answer(addresses: Sequence[str], seconds: float) -> bool:
    """Tells whether a gRPC server answers at each address within that time."""
    deadline = time.monotonic() + seconds
    for address in addresses:
        with grpc.insecure_channel(address, _CHANNEL_OPTIONS) as channel:
            ready = grpc.channel_ready_future(channel)
            try:
                ready.result(timeout=max(deadline - time.monotonic(), 1))
            except grpc.FutureTimeoutError:
                ready.cancel()
                return False
    return True


class Team:
    """Every worker must make the same calls, in the same order."""

    def __init__(
        self, strategy: tf.distribute.Strategy, worker: int, workers: int
    ) -> None:
        self._strategy = strategy
        self.is_alone = workers == 1
        self.is_chief = worker == 0
        # Compiled, since it runs every few steps.
        self._gather_pairs = tf.function(self._gather, autograph=False)

    def maximum(self, first: int, second: int) -> tuple[int, int]:
        """Returns the largest of each number that any worker gave."""
        if self.is_alone:
            return first, second
        pairs = self._gather_pairs(tf.constant([[int(first), int(second)]], tf.int64))
        first, second = pairs.numpy().max(axis=0).tolist()
        return first, second

    def from_chief(self, data: bytes) -> bytes:
        """Returns the chief's `data` on every worker."""
        if self.is_alone:
            return data
        size, _ = self.maximum(len(data) * self.is_chief, 0)
        padded = (data * self.is_chief).ljust(-(-size // 8) * 8, b"\0")
        words = tf.constant(np.frombuffer(padded, np.int64)[None])
        return self._gather(words).numpy()[0].tobytes()[:size]

    def differs_from_chief(self, data: bytes) -> bool:
        """Tells every worker whether any has other `data` than the chief."""
        digest = hashlib.sha256(data).digest()
        return bool(self.maximum(self.from_chief(digest) != digest, 0)[0])

    def _gather(self, row: tf.Tensor) -> tf.Tensor:
        """Returns a row from each replica, the chief's first."""
        rows = self._strategy.experimental_distribute_values_from_function(
            lambda _: row
        )
        return self._strategy.gather(rows, 0)


ALONE = Team(None, worker=0, workers=1)

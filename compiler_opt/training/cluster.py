"""Joins the other processes of a distributed run, and lets them agree."""

import contextlib
import hashlib
import logging
import re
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
_LONGEST_CAUSE = 400
_PREAMBLE = re.compile(r"Graph execution error|Detected at node")
_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 1000),
)
# An error of this worker's own, as of cuBLAS, has the same types, but not these words.
_OF_OTHERS = re.compile(r"coordination|grpc|recvbuf|socket|heartbeat|connect", re.I)


def announce_server(port: str) -> None:
    """Warns of TensorFlow's server, which cannot be bound to one address."""
    _log.warning(
        "TensorFlow is starting a server on every network interface, at %s, without "
        "authentication. Whoever reaches it can run code as you, so keep this machine "
        "on a private network.",
        port,
    )


@contextlib.contextmanager
def joined(
    workers: tf_config.Workers, timeout: int
) -> Iterator[tf.distribute.Strategy]:
    strategy = _join(workers, timeout)
    # TensorFlow traces each eager gather anew, and would warn the user of it.
    tf.get_logger().addFilter(lambda record: "retracing" not in record.getMessage())
    try:
        _check_devices(workers, len(strategy.extended.worker_devices), timeout)
        yield strategy
    except errors.StoppedError:
        _wait_for_all("end", _GRACE_SECONDS)
        raise
    except tf.errors.ResourceExhaustedError:
        raise
    except tf.errors.OpError as error:
        raise _explained(error) from error
    # Another worker may still be fetching this one's part of the last collective op.
    _wait_for_all("end", _GRACE_SECONDS)


def _wait_for_all(barrier: str, seconds: int) -> None:
    """Waits for the other workers, unless the chief and its service have gone."""
    with contextlib.suppress(tf.errors.OpError):
        context.context().wait_at_barrier(barrier, seconds * 1000)


def _explained(error: tf.errors.OpError) -> errors.UserError:
    """Tells lost contact from a fault of this worker, and keeps TensorFlow's words."""
    # The cause follows the Python stack of the op that failed.
    lines = (line.strip() for line in error.message.splitlines() if line[:2] != "  ")
    text = " ".join(line for line in lines if line and not _PREAMBLE.match(line))
    cause = f"{type(error).__name__}: {text[:_LONGEST_CAUSE].rstrip('.')}"
    if isinstance(error, tf.errors.UnavailableError) or _OF_OTHERS.search(text):
        return errors.UserError(
            f"lost contact with another worker in TF_CONFIG ({cause}). See its output, "
            "then start all the workers again to resume."
        )
    return errors.UserError(
        f"TensorFlow failed on this worker ({cause}). Mend that, then start all the "
        "workers again to resume."
    )


def _check_devices(workers: tf_config.Workers, count: int, timeout: int) -> None:
    """Fails on every worker unless each has `count` devices, as the strategy assumes.

    A collective op would hang if they differ, so this asks the coordination service.
    """
    store, milliseconds = context.context(), timeout * 1000
    store.set_config_key_value(f"devices/{workers.number}", str(count))
    counts = {
        address: int(store.get_config_key_value(f"devices/{number}", milliseconds))
        for number, address in enumerate(workers.addresses)
    }
    if len(set(counts.values())) > 1:
        # The service ends with the chief, so all must have read it first.
        _wait_for_all("devices", timeout)
        each = ", ".join(f"{n} on {address}" for address, n in counts.items())
        raise errors.UserError(
            f"the workers in TF_CONFIG have different numbers of devices: {each}. Give "
            "each the same number, with CUDA_VISIBLE_DEVICES."
        )


def _join(workers: tf_config.Workers, timeout: int) -> tf.distribute.Strategy:
    others = list(workers.addresses)
    own = others.pop(workers.number)
    _log.info("Worker %d is waiting for %s.", workers.number, ", ".join(others))
    announce_server(f"port {own.rpartition(':')[2]}")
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

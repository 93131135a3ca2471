"""Connects to the TPU that --tpu names."""

import importlib.util
import re

import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.training import cluster, tf_config

_ADDRESS = re.compile(f"(?:grpc://)?({tf_config.ADDRESS})")
_NAME = re.compile(r"[a-z][a-z0-9-]*")
_CONNECT_SECONDS = 10


def connect(tpu: str) -> tuple[tf.distribute.Strategy, str | None]:
    """Returns the strategy, and the machine that drives it if that is another."""
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(_checked(tpu))
        host = None
        if tpu != "local":
            tf.config.experimental_connect_to_cluster(
                resolver, make_master_device_default=False
            )
            host = f"/job:{resolver.get_job_name()}/task:0"
        tf.tpu.experimental.initialize_tpu_system(resolver)
        return tf.distribute.TPUStrategy(resolver), host
    except (tf.errors.OpError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        raise errors.UserError(
            f"--tpu={tpu}: found no usable TPU ({cause}). Check the address, or "
            "leave out --tpu to train on this machine."
        ) from error


def _checked(tpu: str) -> str:
    """Returns what to resolve. TensorFlow takes any typo for a Cloud TPU's name."""
    if tpu == "local":
        return tpu
    if address := _ADDRESS.fullmatch(tpu):
        # TensorFlow would wait for ever on an address that does not answer.
        if not cluster.all_answer([address[1]], _CONNECT_SECONDS):
            raise errors.UserError(
                f"--tpu={tpu}: nothing answered there in {_CONNECT_SECONDS} s. Check "
                "the address, and that the TPU is running."
            )
        return f"grpc://{address[1]}"
    if _NAME.fullmatch(tpu) and importlib.util.find_spec("cloud_tpu_client"):
        return tpu
    raise errors.UserError(
        f"--tpu={tpu} is neither `local` nor grpc://host:port. To give a Cloud TPU's "
        "name, first run: pip install cloud-tpu-client"
    )

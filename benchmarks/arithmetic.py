"""Counts a step's multiplications, and times this machine's best rate of them."""

import math
import time

import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.model import pretraining

_SIZE = 1024
_TRIES = 20


def flops(model: pretraining.PretrainingModel, batch: batch_lib.Batch) -> int:
    """Returns those of a step's matrix products. Each has two more in its gradient."""
    graph = tf.function(lambda: model(batch), autograph=False).get_concrete_function()
    total = 0
    for op in graph.graph.get_operations():
        if "MatMul" in op.type:
            turned = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
            depth = op.inputs[0].shape[-2 if turned else -1]
            total += 2 * depth * math.prod(op.outputs[0].shape)
    return 3 * total


def best_rate() -> float:
    """Returns the FLOPs a second of a large float32 product, on all the cores."""
    matrix = tf.random.normal([_SIZE, _SIZE])
    seconds = []
    for _ in range(_TRIES):
        started = time.perf_counter()
        tf.matmul(matrix, matrix)
        seconds.append(time.perf_counter() - started)
    return 2 * _SIZE**3 / min(seconds)

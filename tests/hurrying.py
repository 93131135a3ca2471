"""Makes TensorFlow quick to build a graph, since a test runs each only a few times."""

import gc
import os

from compiler_opt.cli import shared


def start_tensorflow():
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    shared.start_tensorflow()
    import tensorflow as tf

    # No graph is large enough for Grappler. To disable that would crash tf.data.
    tf.config.optimizer.set_experimental_options({"min_graph_nodes": 10**9})
    # A graph is many small objects that live long.
    gc.set_threshold(100_000)

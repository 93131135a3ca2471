"""Puts an exported encoder into a TF-Agents network, as ml-compiler-opt builds them.

Run it in ml-compiler-opt's environment, with TensorFlow 2.15 and TF-Agents 0.19. It
imports nothing of ours. docs/from_ml_compiler_opt.md has the steps.

python examples/in_ml_compiler_opt.py encoder dense.tfrecord
"""

import json
import pathlib
import sys
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tf_agents.networks import encoding_network

COLUMNS, INSTRUCTIONS = 33, 64


class EncodingCombiner(tf.keras.layers.Layer):
    """Takes the place of Concatenate as a network's `preprocessing_combiner`.

    It is given a tensor for each of `names`. Those that the encoder reads come raw,
    as [B, 33, 64], and become one encoding. The others are [B, 33, any width].
    """

    def __init__(self, folder: str, names: Sequence[str], **options: Any) -> None:
        super().__init__(**options)
        self._folder, self._names = folder, list(names)
        self._encoder = tf.saved_model.load(folder)
        self._shared = list(self._encoder.weights)  # So that Keras trains them.

    def get_config(self) -> dict[str, Any]:
        """TF-Agents copies a layer through its config."""
        return super().get_config() | {"folder": self._folder, "names": self._names}

    def call(self, tensors: Sequence[tf.Tensor]) -> tf.Tensor:
        given = dict(zip(self._names, tensors, strict=True))
        encode = self._encoder.signatures["columns"]
        zeros = tf.zeros_like(given["use_def_opcode"])  # For context, if it reads any.
        columns = {
            name: tf.reshape(
                tf.cast(given.pop(name, zeros), spec.dtype), [-1, INSTRUCTIONS]
            )
            for name, spec in encode.structured_input_signature[1].items()
        }
        encodings = encode(**columns)["encoding"]
        encodings = tf.reshape(encodings, [-1, COLUMNS, encodings.shape[-1]])
        return tf.concat([encodings, *given.values()], axis=-1)


folder, trace_path = sys.argv[1:]
inputs = json.loads(pathlib.Path(folder, "metadata.json").read_text())["inputs"]
first = tf.train.SequenceExample.FromString(
    next(tf.data.TFRecordDataset(trace_path).as_numpy_iterator())
)

# The observation: some of LLVM's own features, and those of the instructions.
specs = {
    "mask": tf.TensorSpec([COLUMNS], tf.int64),
    "is_hint": tf.TensorSpec([COLUMNS], tf.int64),
    "weighed_reads_by_max": tf.TensorSpec([COLUMNS], tf.float32),
}
layers = {
    name: tf.keras.layers.Lambda(lambda values: tf.cast(values, tf.float32)[..., None])
    for name in specs
}
for name in inputs.keys() & first.feature_lists.feature_list.keys():
    specs[name] = tf.TensorSpec([COLUMNS, INSTRUCTIONS], inputs[name])
    layers[name] = tf.keras.layers.Lambda(tf.identity)  # The encoder normalises them.

network = encoding_network.EncodingNetwork(
    specs,
    preprocessing_layers=layers,
    preprocessing_combiner=EncodingCombiner(folder, sorted(specs)),
)
head = tf.keras.Sequential(
    [
        tf.keras.layers.Reshape([COLUMNS, -1]),  # The network flattens its output.
        tf.keras.layers.Dense(32, "relu"),
        tf.keras.layers.Dense(1),
    ]
)
optimizer = tf.keras.optimizers.Adam(3e-3)


def parse(record: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    lists = {
        n: tf.io.FixedLenSequenceFeature(s.shape, s.dtype) for n, s in specs.items()
    }
    lists["index_to_evict"] = tf.io.FixedLenSequenceFeature([], tf.int64)
    _, steps = tf.io.parse_single_sequence_example(record, sequence_features=lists)
    return {name: steps[name] for name in specs}, steps["index_to_evict"]


@tf.function
def imitate(observation: dict[str, tf.Tensor], action: tf.Tensor) -> tf.Tensor:
    with tf.GradientTape() as tape:
        scores = head(network(observation)[0])[..., 0]
        logits = tf.where(observation["mask"] > 0, scores, -1e9)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(action, logits)
        loss = tf.reduce_mean(losses)
    weights = network.trainable_weights + head.trainable_weights
    gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
    optimizer.apply_gradients(zip(gradients, weights, strict=True))
    return loss


decisions = tf.data.TFRecordDataset(trace_path).map(parse).unbatch()
decisions = decisions.filter(lambda _, action: action >= 0).take(256).cache()
print(f"TensorFlow {tf.__version__}")
for epoch in range(4):
    batches = decisions.shuffle(256, epoch).batch(16, drop_remainder=True)
    loss = tf.reduce_mean([imitate(*batch) for batch in batches])
    print(f"epoch {epoch}: training loss {loss:.3f}")
before = tf.saved_model.load(folder).weights
moved = sum(
    bool(tf.reduce_any(new != old))
    for new, old in zip(network.trainable_weights, before, strict=True)
)
print(f"{moved} of the encoder's {len(before)} weight arrays were trained.")

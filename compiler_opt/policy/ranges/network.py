"""The range policy's network: from a live range to the shifts that suit it."""

import keras
import numpy as np
import tensorflow as tf

from compiler_opt.formats import tuning_files
from compiler_opt.policy.ranges import trials
from compiler_opt.schema import features

# An encoding has more values than the features do, and they say less each.
_ENCODING_SCALE = 0.5
_LARGEST_INPUT = 8.0
_OUTPUTS = 4
# Good shifts are large, most of all a priority's. This lets a short fit reach them.
_SHIFT_SCALES = (1.5, 4.0)


class RangeNetwork(keras.layers.Layer):
    """Several small members side by side, each of which reads one range at a time.

    Their last layers start at zero, so that an untrained policy is the heuristic.
    """

    def __init__(self, encoding_size: int, width: int, members: int) -> None:
        super().__init__(name="network")
        self.members = members
        self._encoding_size = encoding_size
        inputs = len(features.RANGE) + encoding_size
        self.mean = self.add_weight((inputs,), "zeros", trainable=False, name="mean")
        self.scale = self.add_weight((inputs,), "ones", trainable=False, name="scale")
        inputs += bool(encoding_size)
        spread = keras.initializers.RandomNormal(stddev=inputs**-0.5)
        self.first = self.add_weight((inputs, members * width), spread, name="first")
        self.first_bias = self.add_weight(
            (members * width,), "zeros", name="first_bias"
        )
        self.out = self.add_weight((members, width, _OUTPUTS), "zeros", name="out")
        self.direct = self.add_weight(
            (inputs, members * _OUTPUTS), "zeros", name="direct"
        )
        self.bias = self.add_weight((members * _OUTPUTS,), "zeros", name="bias")
        self.built = True

    @property
    def is_untrained(self) -> bool:
        return not self.direct.numpy().any()

    def adapt(self, values: np.ndarray, encodings: np.ndarray | None) -> None:
        """Sets what standardises the inputs."""
        parts = [(values, 1.0)]
        if encodings is not None:
            parts.append((encodings[encodings.any(axis=1)], _ENCODING_SCALE))
        self.mean.assign(np.concatenate([part.mean(axis=0) for part, _ in parts]))
        self.scale.assign(
            np.concatenate([size / (part.std(axis=0) + 0.02) for part, size in parts])
        )

    def call(
        self, values: tf.Tensor, encodings: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes [N, features], and [N, D] with zeros for a range that is not encoded.

        Returns:
            The best shifts of each range's weight and priority, and the logarithm of
            how much each of the two matters. Both are [N, members, 2].
        """
        inputs = values if encodings is None else tf.concat([values, encodings], 1)
        inputs = (inputs - self.mean) * self.scale
        # An infinite frequency gives NaN, which fails the comparison.
        inputs = tf.where(inputs < _LARGEST_INPUT, inputs, _LARGEST_INPUT)
        inputs = tf.maximum(inputs, -_LARGEST_INPUT)
        if encodings is not None:
            largest = tf.reduce_max(tf.abs(encodings), 1, keepdims=True)
            present = tf.cast(largest > 0, tf.float32)
            own, encoded = tf.split(inputs, [-1, self._encoding_size], 1)
            inputs = tf.concat([own, encoded * present, present], 1)
        hidden = tf.tanh(inputs @ self.first + self.first_bias)
        # One product with blocks on its diagonal, which LiteRT has an operation for.
        blocks = tf.eye(self.members)[:, None, :, None] * self.out[:, :, None, :]
        outputs = hidden @ tf.reshape(blocks, [-1, self.members * _OUTPUTS])
        outputs += inputs @ self.direct + self.bias
        outputs = tf.reshape(outputs, [-1, self.members, _OUTPUTS])
        return outputs[:, :, :2] * _SHIFT_SCALES, outputs[:, :, 2:]


def proposals(shifts: tf.Tensor, boldness: float) -> tf.Tensor:
    """Returns [N, 1 + members, 2]: the members' mean, and then each on its own.

    A build keeps the best of several, so those others gain from lying further apart.
    """
    mean = tf.reduce_mean(shifts, 1, keepdims=True)
    every = tf.concat([mean, mean + boldness * (shifts - mean)], 1)
    every = tf.maximum(tf.minimum(every, trials.LIMITS), -trials.LIMITS)
    return tf.round(every / tuning_files.STEP) * tuning_files.STEP

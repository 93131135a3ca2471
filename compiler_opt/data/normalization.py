"""Turns raw features into encoder inputs and state targets. Nothing here trains.

Exports hold the per-instruction half, so it uses TFLite's builtin ops only.
"""

from collections.abc import Mapping, Sequence

import gin
import numpy as np
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.schema import features

TERMS = ("rank", "square", "root", "z_score", "log")
HASH_BASE = 32

# TensorFlow reads subnormal floats as 0 and LiteRT does not, so no boundary is one.
_SMALLEST = np.finfo(np.float32).tiny
_Z_SCORE_LIMIT = 5.0
_LOG_SCALE = 0.25


class _Flag:
    terms: Sequence[str] = ("flag",)

    def __init__(self, is_ever_set: bool = True) -> None:
        # The weight of an input that training never set would be random.
        self._set = float(is_ever_set)

    def __call__(self, values: tf.Tensor) -> list[tf.Tensor]:
        return [tf.where(values > 0, self._set, 0.0)]


class _Stage:
    terms: Sequence[str] = tuple(map(str, range(features.NUM_STAGES)))

    def __call__(self, values: tf.Tensor) -> list[tf.Tensor]:
        stages = tf.maximum(_at_most(values, features.NUM_STAGES - 1.0), 0.0)
        return tf.unstack(
            tf.one_hot(tf.cast(stages, tf.int32), features.NUM_STAGES, axis=0)
        )


class _Hash:
    """Passes a hash on as two digits, which even bfloat16 holds exactly."""

    terms: Sequence[str] = ("high", "low")

    def __call__(self, values: tf.Tensor) -> list[tf.Tensor]:
        hashes = tf.floor(tf.maximum(_at_most(values, features.HASHES - 1.0), 0.0))
        high = tf.floor(hashes * (1 / HASH_BASE))
        return [high * (1 / HASH_BASE), hashes * (1 / HASH_BASE) - high]


def hash_digits(inputs: tf.Tensor, channel: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a hashed feature's two digits, int32 [N], given its first channel."""
    high, low = (
        tf.cast(tf.cast(inputs[:, i], tf.float32) * HASH_BASE, tf.int32)
        for i in (channel, channel + 1)
    )
    return high, low


class _Quantity:
    """Ranks a value among the distinct quantiles, from 0 to 1.

    Counting a repeated quantile once keeps a feature that is mostly 0 or 1 from
    squeezing its other values into a corner. A constant feature is always 0.
    """

    def __init__(
        self, quantiles: np.ndarray, terms: Sequence[str], logarithmic: bool
    ) -> None:
        self.terms = terms
        quantiles = np.where(np.abs(quantiles) < _SMALLEST, np.float32(0), quantiles)
        edges = np.unique(quantiles)
        self._low, self._high = float(edges[0]), float(edges[-1])
        # Two boundaries an edge: a value on an edge ranks apart from those beside it.
        above = np.where(edges == 0, _SMALLEST, np.nextafter(edges, edges[-1]))
        self._boundaries = np.stack([above[:-1], edges[1:]], 1).ravel().tolist()

        positive = edges[edges > 0]
        # Zero comes a step below the least value that has a logarithm.
        self._least = max(float(positive[0]) / 2, _SMALLEST) if positive.size else 1.0
        self._log_scale = _LOG_SCALE * (edges.size > 1)
        self._log_floor = None
        if logarithmic and self._low >= 0 and self._high > 0:
            self._log_floor = float(edges[edges > 0][0])
            quantiles = np.log(np.maximum(quantiles, self._log_floor))
        self._mean = float(quantiles.mean(dtype=np.float64))
        deviation = float(quantiles.std(dtype=np.float64))
        self._scale = 1 / deviation if deviation > _SMALLEST else 0.0

    def __call__(self, values: tf.Tensor) -> list[tf.Tensor]:
        # NaN is infinity divided by infinity: the largest value of its decision.
        values = tf.maximum(_at_most(values, self._high), self._low)
        if self._boundaries:
            buckets = tf.raw_ops.Bucketize(input=values, boundaries=self._boundaries)
            # Not a division, which TensorFlow rewrites in some graphs only.
            rank = tf.cast(buckets, tf.float32) * (1 / len(self._boundaries))
        else:
            rank = values * 0.0
        terms = {
            "rank": lambda: rank,
            "square": lambda: rank * rank,
            "root": lambda: tf.sqrt(rank),
            "z_score": lambda: self._z_score(values),
            "log": lambda: (
                tf.math.log(tf.maximum(values, self._least)) * self._log_scale
            ),
        }
        return [terms[term]() for term in self.terms]

    def _z_score(self, values: tf.Tensor) -> tf.Tensor:
        if self._log_floor is not None:
            values = tf.math.log(tf.maximum(values, self._log_floor))
        z_score = (values - self._mean) * self._scale
        return tf.clip_by_value(z_score, -_Z_SCORE_LIMIT, _Z_SCORE_LIMIT)


_Transform = _Flag | _Stage | _Hash | _Quantity


def _at_most(values: tf.Tensor, limit: float) -> tf.Tensor:
    """Like tf.minimum, but NaN gives `limit` too."""
    return tf.where(values <= limit, values, limit)


class FeatureGroup:
    """Normalises several features into the channels of one tensor.

    Attributes:
        channels: Where each feature lies along the last axis.
        labels: A name for each channel, such as "use_def_freq/rank".
        width: The number of channels.
        hashes: The first channel of each hashed feature.
    """

    def __init__(self, transforms: Mapping[str, _Transform]) -> None:
        self._transforms = transforms
        self.channels: dict[str, slice] = {}
        self.labels: list[str] = []
        for name, transform in transforms.items():
            start = len(self.labels)
            self.labels += [f"{name}/{term}" for term in transform.terms]
            self.channels[name] = slice(start, len(self.labels))
        self.width = len(self.labels)
        self.hashes = {
            n: self.channels[n].start for n in transforms if n in features.HASHED
        }

    def feature(self, name: str, values: tf.Tensor) -> tf.Tensor:
        """Maps one feature's raw values, float32 [N], to [N, its channels]."""
        return tf.stack(self._transforms[name](values), axis=1)

    def __call__(self, raw: tf.Tensor) -> tf.Tensor:
        """Maps raw values, float32 [N, features], to [N, width]."""
        if not self.width:
            return raw
        values = tf.unstack(raw, len(self._transforms), axis=1)
        return self.from_list(values)

    def from_list(self, values: Sequence[tf.Tensor]) -> tf.Tensor:
        """The same, from one float32 [N] tensor a feature."""
        pairs = zip(self._transforms.values(), values, strict=True)
        return tf.stack([c for transform, v in pairs for c in transform(v)], axis=1)


@gin.configurable("normalization", denylist=["vocabulary"])
class Normalizer:
    """Has a FeatureGroup for the `state`, and one for the `instructions`."""

    def __init__(
        self,
        vocabulary: vocabulary_lib.Vocabulary,
        state_terms: Sequence[str] = ("rank", "square"),
        instruction_terms: Sequence[str] = ("rank", "square"),
    ) -> None:
        checks.choices("normalization.state_terms", state_terms, TERMS)
        checks.choices("normalization.instruction_terms", instruction_terms, TERMS)

        def transform(name: str, terms: Sequence[str]) -> _Transform:
            quantiles = vocabulary.quantiles[name]
            if name in features.STATE_FLAGS:
                return _Flag()
            if name in features.STAGES:
                return _Stage()
            if name in features.HASHED:
                return _Hash()
            if name in vocabulary.flags:
                return _Flag(is_ever_set=quantiles[-1] > 0)
            return _Quantity(quantiles, terms, "freq" in name or "size" in name)

        schema = vocabulary.schema
        self.state = FeatureGroup({n: transform(n, state_terms) for n in schema.state})
        self.instructions = FeatureGroup(
            {name: transform(name, instruction_terms) for name in schema.instruction}
        )

"""The policy network: from a decision's state and encodings to a logit a column."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from compiler_opt.export import layer
from compiler_opt.formats import export_files
from compiler_opt.model import layouts, transformer
from compiler_opt.policy import encoding, objectives
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy.evictions import views
from compiler_opt.schema import features

_COUNTS = (*features.STATE_FLAGS, "is_local")
# LLVM divides these by their maximum over the columns.
_SHARES = tuple(
    name
    for name in features.STATE
    if name not in (*_COUNTS, *features.STAGES, "progress")
)
_DENSITY = _SHARES.index("use_def_density")
_TINY = 1e-6
_LARGEST_COUNT = 16.0
_LARGEST_ENCODING = 100.0
# What a batch's encodings are made from: nothing, themselves, or instructions.
Columns = tuple[()] | tuple[np.ndarray] | tuple[list[np.ndarray], np.ndarray]

BATCH_SPEC = objectives.DecisionBatch(
    legal=tf.TensorSpec([None, None], tf.bool),
    teacher=tf.TensorSpec([None], tf.int32),
    weight=tf.TensorSpec([None]),
    state=tf.TensorSpec([None, None, len(features.STATE)]),
    outcome=tf.TensorSpec([None, None]),
    column=tf.TensorSpec([None, None], tf.int32),
    position=tf.TensorSpec([None, None]),
)


def _within(values: tf.Tensor, low: float, high: float) -> tf.Tensor:
    """Clips. NaN is infinity over infinity, so it counts as the largest value."""
    return tf.maximum(tf.where(values <= high, values, high), low)


def _pick(state: tf.Tensor, names: tuple[str, ...]) -> tf.Tensor:
    return tf.gather(state, [features.STATE.index(name) for name in names], axis=2)


def _inputs(state: tf.Tensor, legal: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
    """Returns [B, C, _WIDTH], finite whatever the state holds."""
    state = _within(state, 0.0, _LARGEST_COUNT)
    shares = tf.minimum(_pick(state, _SHARES), 1.0)
    logs = tf.math.log(shares + _TINY)
    # What a choice turns on is how a column compares with the range that wants a
    # register, and with the cheapest register.
    over_own = logs - logs[:, -1:]
    over_least = logs - tf.reduce_min((logs + (1 - legal) * 20)[:, :-1], 1, True)
    densities = [part[:, :, _DENSITY : _DENSITY + 1] for part in (over_own, over_least)]
    stages = np.arange(features.NUM_STAGES, dtype=np.float32)
    ones = tf.ones_like(position)
    return tf.concat(
        [
            tf.minimum(_pick(state, (*_COUNTS, "progress")), 3.0),
            *(
                tf.nn.relu(1 - tf.abs(_pick(state, (name,)) - stages))
                for name in features.STAGES
            ),
            shares,
            logs / 7 + 1,
            tf.tanh(over_own),
            tf.tanh(over_least),
            # The heuristic acts on the slightest difference in density.
            *(tf.tanh(part * scale) for part in densities for scale in (10, 1000)),
            position,
            tf.floor(position),
            ones * legal[:, -1:],
        ],
        axis=2,
    )


_WIDTH = len(_COUNTS) + 1 + 2 * features.NUM_STAGES + 4 * len(_SHARES) + 4 + 3


class EvictionNetwork(keras.layers.Layer):
    """Treats all columns alike. Each layer also reads a summary of the others."""

    def __init__(self, encoding_size: int, width: int, layers: int) -> None:
        super().__init__(name="network")
        with keras.name_scope(self.name):
            self.first = transformer.dense(_WIDTH + encoding_size, width, "first")
            self.own = [
                transformer.dense(width, width, f"own{i}") for i in range(layers)
            ]
            self.others = [
                transformer.dense(2 * width, width, f"others{i}", use_bias=False)
                for i in range(layers)
            ]
            self.out = transformer.dense(width, 1, "out", use_bias=False)
        self.built = True

    def soften(self, factor: float) -> None:
        """Divides the logits. A softmax that is sure of itself has no gradient."""
        self.out.kernel.assign(self.out.kernel / factor)

    def call(
        self,
        state: tf.Tensor,
        legal: tf.Tensor,
        position: tf.Tensor,
        encodings: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Scores the C columns of B decisions. The last one evicts nothing.

        Args:
            state: float32 [B, C, features], raw, in the order of features.STATE.
            legal: bool [B, C].
            position: float32 [B, C], from 0 for LLVM's first column to 1 for its last.
            encodings: float32 [B, C, D], if the network has an encoder.

        Returns:
            Finite logits, [B, C]. Each legal one is above each illegal one.
        """
        mask = tf.expand_dims(tf.cast(legal, tf.float32), 2)
        inputs = _inputs(state, mask, tf.expand_dims(position, 2))
        if encodings is not None:
            encodings = _within(encodings, -_LARGEST_ENCODING, _LARGEST_ENCODING)
            inputs = tf.concat([inputs, encodings], axis=2)
        shape = [-1, state.shape[1] or tf.shape(state)[1]]

        def by_column(layer: keras.layers.Dense, values: tf.Tensor) -> tf.Tensor:
            flat = layer(tf.reshape(values, [-1, values.shape[2]]))
            return tf.reshape(flat, [*shape, layer.units])

        hidden = tf.nn.relu(by_column(self.first, inputs))
        for own, others in zip(self.own, self.others, strict=True):
            visible = hidden * mask
            summary = tf.concat([tf.reduce_max(visible[:, :-1], 1), visible[:, -1]], 1)
            hidden += tf.nn.relu(
                by_column(own, hidden) + tf.expand_dims(others(summary), 1)
            )
        logits = tf.reshape(by_column(self.out, hidden), shape)
        limit = -layouts.EXCLUDED / 2
        return tf.where(legal, _within(logits, -limit, limit), layouts.EXCLUDED)


class EvictionModel(keras.layers.Layer):
    """`export` and `encoder` are None if there is no encoder."""

    def __init__(
        self,
        export: export_files.Export | None,
        settings: settings_lib.PolicySettings,
    ) -> None:
        super().__init__(name="policy")
        fine_tune = settings.fine_tune
        self.export = export
        self.encoder = (
            layer.EncoderLayer.for_policy(export, fine_tune) if export else None
        )
        size = export.encoding_size if export else 0
        self.network = EvictionNetwork(size, settings.width, settings.layers)
        self.built = True
        self.columns_spec: tuple[object, ...] = ()
        if self.encoder and fine_tune:
            self.columns_spec = encoding.padded_spec(self.encoder, rank=2)
        elif export:
            self.columns_spec = (tf.TensorSpec([None, None, export.encoding_size]),)

    def columns(self, batch: objectives.DecisionBatch, view: views.View) -> Columns:
        if not self.encoder:
            return ()
        if self.encoder.trainable:
            return view.padded(batch.column)
        self.encode_if_frozen(view)
        assert view.encodings is not None
        return (view.encodings[batch.column],)

    def encode_if_frozen(self, view: views.View) -> None:
        if self.encoder and not self.encoder.trainable and view.encodings is None:
            view.encodings = view.encode_all(self.encoder)

    def forward(
        self, batch: objectives.DecisionBatch, columns: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        if self.encoder and len(columns) == 2:
            columns = [encoding.encode(self.encoder, *columns)]
        return self.network(batch.state, batch.legal, batch.position, *columns)

    def logits(self, batch: objectives.DecisionBatch, view: views.View) -> np.ndarray:
        """Runs a few decisions, without tracing a graph."""
        columns = view.padded(batch.column) if self.encoder else ()
        return self.forward(tf.nest.map_structure(tf.constant, batch), columns).numpy()

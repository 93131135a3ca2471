"""A policy network together with the encoder that it reads, if any."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from compiler_opt.export import layer
from compiler_opt.formats import export_files
from compiler_opt.policy import encoding, objectives
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy.evictions import batches
from compiler_opt.policy.evictions import network as network_lib
from compiler_opt.schema import features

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
        self.encoder = layer.EncoderLayer(export, fine_tune) if export else None
        size = export.encoding_size if export else 0
        self.network = network_lib.EvictionNetwork(
            size, settings.width, settings.layers
        )
        self.built = True
        self.columns_spec: tuple[object, ...] = ()
        if self.encoder and fine_tune:
            self.columns_spec = encoding.padded_spec(self.encoder, rank=2)
        elif export:
            self.columns_spec = (tf.TensorSpec([None, None, export.encoding_size]),)

    def columns(self, batch: objectives.DecisionBatch, view: batches.View) -> Columns:
        if not self.encoder:
            return ()
        if self.encoder.trainable:
            return view.padded(batch.column)
        self.encode_if_frozen(view)
        assert view.encodings is not None
        return (view.encodings[batch.column],)

    def encode_if_frozen(self, view: batches.View) -> None:
        if self.encoder and not self.encoder.trainable and view.encodings is None:
            view.encodings = view.encode_all(self.encoder)

    def forward(
        self, batch: objectives.DecisionBatch, columns: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        if self.encoder and len(columns) == 2:
            columns = [encoding.encode(self.encoder, *columns)]
        return self.network(batch.state, batch.legal, batch.position, *columns)

    def logits(self, batch: objectives.DecisionBatch, view: batches.View) -> np.ndarray:
        """Runs a few decisions, without tracing a graph."""
        columns = view.padded(batch.column) if self.encoder else ()
        return self.forward(tf.nest.map_structure(tf.constant, batch), columns).numpy()

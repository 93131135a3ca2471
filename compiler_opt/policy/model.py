"""A policy network together with the encoder that it reads, if any."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from compiler_opt.export import layer
from compiler_opt.policy import batches, encoding
from compiler_opt.policy import network as network_lib
from compiler_opt.policy import settings as settings_lib
from compiler_opt.runtime import export_files
from compiler_opt.schema import features

# What a batch's encodings are made from: nothing, themselves, or instructions.
Columns = tuple[()] | tuple[np.ndarray] | tuple[list[np.ndarray], np.ndarray]

BATCH_SPEC = batches.Batch(
    legal=tf.TensorSpec([None, None], tf.bool),
    teacher=tf.TensorSpec([None], tf.int32),
    weight=tf.TensorSpec([None]),
    state=tf.TensorSpec([None, None, len(features.STATE)]),
    outcome=tf.TensorSpec([None, None]),
    column=tf.TensorSpec([None, None], tf.int32),
    position=tf.TensorSpec([None, None]),
)


def new_network(
    export: export_files.Export | None, settings: settings_lib.Policy
) -> network_lib.Network:
    size = export.encoding_size if export else 0
    return network_lib.Network(size, settings.width, settings.layers)


class Model(keras.layers.Layer):
    """`export` and `encoder` are None if there is no encoder."""

    def __init__(
        self,
        export: export_files.Export | None,
        settings: settings_lib.Policy,
    ) -> None:
        super().__init__(name="policy")
        fine_tune = settings.fine_tune
        self.export = export
        self.encoder = layer.EncoderLayer(export, fine_tune) if export else None
        self.network = new_network(export, settings)
        self.built = True
        self.columns_spec: tuple[object, ...] = ()
        if self.encoder and fine_tune:
            self.columns_spec = encoding.padded_spec(self.encoder, rank=2)
        elif export:
            self.columns_spec = (tf.TensorSpec([None, None, export.encoding_size]),)

    def columns(self, batch: batches.Batch, view: batches.View) -> Columns:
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

    def forward(self, batch: batches.Batch, columns: Sequence[tf.Tensor]) -> tf.Tensor:
        if self.encoder and len(columns) == 2:
            columns = [encoding.encode(self.encoder, *columns)]
        return self.network(batch.state, batch.legal, batch.position, *columns)

    def logits(self, batch: batches.Batch, view: batches.View) -> np.ndarray:
        """Runs a few decisions, without tracing a graph."""
        columns = view.padded(batch.column) if self.encoder else ()
        return self.forward(tf.nest.map_structure(tf.constant, batch), columns).numpy()

"""Writes an eviction policy's files. docs/policy.md describes them."""

import pathlib

import numpy as np
import tensorflow as tf

from compiler_opt.export import llvm_rules
from compiler_opt.formats import export_files, policy_files
from compiler_opt.policy import exporting
from compiler_opt.policy.evictions import examples, network, views
from compiler_opt.runtime import encoder as encoder_lib
from compiler_opt.runtime import tflite
from compiler_opt.schema import features

# Of a logit, relative to the largest. Steep inputs magnify rounding.
_TOLERANCE = 1e-2
_CHECKED = 16


class EvictionExporter(exporting.PolicyExporter):
    def __init__(
        self, model: network.EvictionModel, sample: examples.Examples, logits: bool
    ) -> None:
        """Every export is compared with Keras on some decisions of `sample`."""
        self._model, self._sample, self._logits = model, sample, logits
        self._columns = columns = sample.legal.shape[1]
        self._specs = {
            name: tf.TensorSpec(
                [1] if name == "progress" else [1, columns],
                tf.int64 if name in features.INTEGER_STATE else tf.float32,
                name,
            )
            for name in (features.MASK, *features.STATE)
        }
        if model.export:
            name, size = policy_files.ENCODING, model.export.encoding_size
            self._specs[name] = tf.TensorSpec([1, columns, size], name=name)
        own = {"acts_on": policy_files.EVICTIONS}
        super().__init__(model.network, self._specs, model.export, model.encoder, own)

    def _serve(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        shape = [1, self._columns]
        state = [
            tf.cast(inputs[name], tf.float32)
            if name != "progress"
            else tf.zeros(shape) + inputs[name]
            for name in features.STATE
        ]
        logits = self._model.network(
            tf.stack(state, axis=2),
            tf.not_equal(inputs[features.MASK], 0),
            tf.constant(views.positions(self._columns)[None]),
            inputs.get(policy_files.ENCODING),
        )
        outputs = {features.ACTION: tf.argmax(logits, 1)}
        return outputs | {policy_files.LOGITS: logits} if self._logits else outputs

    def _faults(self, folder: pathlib.Path) -> list[str]:
        faults = llvm_rules.violations(folder) + self._disagreements(folder)
        if not self._model.export and self._columns == llvm_rules.COLUMNS:
            faults += llvm_rules.policy_violations(folder)
        return faults

    def _disagreements(self, folder: pathlib.Path) -> list[str]:
        chosen = np.unique(np.linspace(0, len(self._sample) - 1, _CHECKED, dtype=int))
        view = views.View(self._sample)
        batch = view.batch(chosen, compact=False)
        expected = self._model.logits(batch, view)
        inputs = {n: batch.state[:, :, i] for i, n in enumerate(features.STATE)}
        inputs["progress"] = inputs["progress"].max(axis=1)
        inputs[features.MASK] = batch.legal
        if self._model.export:
            encoder = encoder_lib.ExportedEncoder(
                export_files.find(folder / policy_files.ENCODER)
            )
            encodings = encoder.columns(
                [view.rows(i).tobytes() for i in batch.column.flat]
            )
            inputs[policy_files.ENCODING] = np.reshape(
                encodings, (*batch.legal.shape, -1)
            )

        model, faults = tflite.Model(folder / export_files.MODEL), set()
        for i, legal in enumerate(batch.legal):
            real = {
                name: inputs[name][i : i + 1].astype(spec.dtype.as_numpy_dtype)
                for name, spec in self._specs.items()
            }
            outputs = model(real)
            # With no logits to compare, its column must be as good as Keras's.
            chosen_logit = expected[i][outputs[features.ACTION][0]]
            difference = np.array([expected[i].max() - chosen_logit])
            if self._logits:
                difference = np.abs(outputs[policy_files.LOGITS][0] - expected[i])[
                    legal
                ]
            if not difference.max() <= _TOLERANCE * (1 + abs(expected[i][legal]).max()):
                faults.add("LiteRT and Keras differ")
            broken = {n: v * np.nan for n, v in real.items() if v.dtype.kind == "f"}
            if not legal[model(real | broken)[features.ACTION][0]]:
                faults.add("NaN makes it choose an illegal column")
        return sorted(faults)

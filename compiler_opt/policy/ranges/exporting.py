"""Writes a range policy's files. docs/policy.md describes them."""

import itertools
import pathlib

import numpy as np
import tensorflow as tf

from compiler_opt.formats import export_files, policy_files, tuning_files
from compiler_opt.policy import exporting
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy.ranges import fitting, network, trials
from compiler_opt.runtime import tflite
from compiler_opt.schema import features

# A call has a fixed cost, and most hot functions have fewer ranges than this.
_RANGES_AT_ONCE = 64
# A shift that lies on the edge between two steps may be rounded either way.
_ROUNDED_APART = 0.01


class RangeExporter(exporting.PolicyExporter):
    def __init__(
        self, model: fitting.RangeModel, settings: settings_lib.Ranges
    ) -> None:
        self._model, self._settings = model, settings
        widths = {policy_files.FEATURES: len(features.RANGE)}
        if model.export:
            widths[policy_files.ENCODING] = model.export.encoding_size
        self._specs = {
            name: tf.TensorSpec([_RANGES_AT_ONCE, width], name=name)
            for name, width in widths.items()
        }
        costs = itertools.cycle(settings.callee_saved_costs)
        own = {
            "acts_on": policy_files.RANGES,
            "callee_saved_costs": [*itertools.islice(costs, 1 + settings.members)],
        }
        super().__init__(model.network, self._specs, model.export, model.encoder, own)

    def _serve(self, **inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        shifts, _ = self._model.network(*(inputs[name] for name in self._specs))
        return {policy_files.SHIFTS: network.proposals(shifts, self._settings.boldness)}

    def _faults(self, folder: pathlib.Path) -> list[str]:
        random, own = np.random.default_rng(0), self._model.network
        noise = random.normal(size=(_RANGES_AT_ONCE, own.mean.shape[0]))
        values = (own.mean.numpy() + noise / own.scale.numpy()).astype(np.float32)
        parts = np.split(values, [len(features.RANGE)], axis=1)
        inputs = dict(zip(self._specs, parts, strict=False))
        model, faults = tflite.Model(folder / export_files.MODEL), []
        expected = self._signature(**inputs)[policy_files.SHIFTS].numpy()
        difference = np.abs(model(inputs)[policy_files.SHIFTS] - expected)
        if not (
            difference.max() <= tuning_files.STEP
            and (difference > 0).mean() <= _ROUNDED_APART
        ):
            faults.append("LiteRT and Keras differ")
        broken = model({name: part * np.nan for name, part in inputs.items()})
        if not (np.abs(broken[policy_files.SHIFTS]) <= trials.LIMITS).all():
            faults.append("NaN takes its shifts past their limits")
        return faults

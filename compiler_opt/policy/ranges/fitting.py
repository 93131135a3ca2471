"""Fits a range policy to trials, as the trainer's task.

The network is a model of the cost: a plan costs the more, the further its shifts lie
from the network's own, in the ranges that matter. That is fitted to how the trials of
a function differ, so it can learn from the trials of any earlier policy.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from compiler_opt.data import pipeline
from compiler_opt.export import layer
from compiler_opt.formats import export_files, tuning_files
from compiler_opt.model import losses
from compiler_opt.policy import encoding
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy.ranges import network as network_lib
from compiler_opt.policy.ranges import trials as trials_lib
from compiler_opt.runtime import encoder
from compiler_opt.schema import features
from compiler_opt.training import devices, loop
from compiler_opt.training import step as step_lib

_TERMS = {"outcome": losses.Term(1.0, predicts_values=True)}
# A function whose trials differ by less than this has little to teach.
_LEAST_SPREAD = 0.005
_RANGES_AT_ONCE = 2**14


class RangeModel(keras.layers.Layer):
    """`export` and `encoder` are None if there is no encoder."""

    def __init__(
        self, export: export_files.Export | None, settings: settings_lib.Settings
    ) -> None:
        super().__init__(name="policy")
        assert settings.ranges
        self.export = export
        fine_tune = settings.policy.fine_tune
        self.encoder = (
            layer.EncoderLayer.for_policy(export, fine_tune) if export else None
        )
        self.network = network_lib.RangeNetwork(
            encoding_size=export.encoding_size if export else 0,
            width=settings.policy.width,
            members=settings.ranges.members,
        )
        self.built = True


class EncodedTrials:
    """Trials as one model reads them, and what it makes of them at the start."""

    def __init__(self, trials: trials_lib.Trials, model: RangeModel) -> None:
        self.trials = trials
        self.first_ranges = trials.sizes.cumsum() - trials.sizes
        self.table = self.column = self.encodings = None
        if model.export and model.encoder:
            self.table, self.column = distinct_columns(trials, model.export)
            self.encodings = self.table.encode_all(model.encoder)[self.column]


def distinct_columns(
    trials: trials_lib.Trials, export: export_files.Export
) -> tuple[encoding.Table, np.ndarray]:
    """Returns them, and which of them each range has."""
    offered = trials.instructions.dtype.names or ()
    translator = encoder.Translator(export, trials.numbering, offered, "the compiler")
    known: dict[bytes, int] = {}
    numbers = [
        known.setdefault(column, len(known))
        for column in translator.split(
            translator.rows(trials.instructions), trials.counts
        )
    ]
    width = len(export.inputs)
    counts = np.array([len(column) // (4 * width) for column in known])
    rows = np.frombuffer(b"".join(known), np.float32).reshape(-1, width)
    return encoding.Table(counts, rows), np.array(numbers, np.int32)


class _Batch(NamedTuple):
    """B blocks of T trials and N ranges, for M members."""

    outcomes: np.ndarray  # [B, T]
    counts: np.ndarray  # [B, M], how often each member sees each block.
    block: np.ndarray  # [N]
    features: np.ndarray  # [N, features]
    shifts: np.ndarray  # [N, T, 2]
    start: np.ndarray  # [N, M, 2], the network's shifts before this fit.


_SPEC = _Batch(
    outcomes=tf.TensorSpec([None, None]),
    counts=tf.TensorSpec([None, None]),
    block=tf.TensorSpec([None], tf.int32),
    features=tf.TensorSpec([None, len(features.RANGE)]),
    shifts=tf.TensorSpec([None, None, 2]),
    start=tf.TensorSpec([None, None, 2]),
)


class RangeFit(loop.Task):
    """Learns from the examples that `use` was last given."""

    def __init__(self, model: RangeModel, settings: settings_lib.Settings) -> None:
        assert settings.ranges
        self._model, self._train, self._own = model, settings.train, settings.ranges
        columns_spec: tuple[object, ...] = ()
        if model.encoder and model.encoder.trainable:
            columns_spec = encoding.padded_spec(model.encoder, rank=1)
        elif model.encoder:
            columns_spec = (tf.TensorSpec([None, model.encoder.encoding_size]),)
        self.step = step_lib.Step(
            model=model,
            measure=self._sums,
            terms=_TERMS,
            batch_spec=lambda: (_SPEC, columns_spec),
            settings=settings.train,
            devices=devices.local(1),
        )

    def use(self, examples: EncodedTrials) -> None:
        """The model has the weights that the fit starts from."""
        network, trials = self._model.network, examples.trials
        if network.is_untrained:
            network.adapt(trials.features, examples.encodings)
        self._examples = examples
        self._outcomes = _targets(trials.outcomes, self._own.loss_aversion)
        # Members that learn from different samples disagree where the trials do.
        shape = len(trials.sizes), network.members
        self._counts = np.random.default_rng(self._train.seed).poisson(1, shape)
        inputs = [x for x in (trials.features, examples.encodings) if x is not None]
        self._start = np.concatenate(
            [
                network(*(part[first : first + _RANGES_AT_ONCE] for part in inputs))[0]
                for first in range(0, len(trials.features), _RANGES_AT_ONCE)
            ]
        )
        self.examples = len(trials.sizes)
        self.batch_size = min(self._train.batch_size, self.examples)

    def inputs(self, seeds: Iterable[int], start: int) -> Iterator[pipeline.Input]:
        for seed in seeds:
            order = np.random.default_rng(seed).permutation(self.examples)
            for first in range(start, self.examples, self.batch_size):
                chosen = order[first : first + self.batch_size]
                yield pipeline.Input((self._input(chosen),), chosen.size)
            start = 0

    def _input(self, chosen: np.ndarray) -> tuple[_Batch, tuple[object, ...]]:
        examples, trials = self._examples, self._examples.trials
        sizes = trials.sizes[chosen]
        offsets = examples.first_ranges[chosen] - (sizes.cumsum() - sizes)
        ranges = np.repeat(offsets, sizes) + np.arange(sizes.sum())
        batch = _Batch(
            outcomes=self._outcomes[chosen],
            counts=self._counts[chosen].astype(np.float32),
            block=np.repeat(np.arange(chosen.size, dtype=np.int32), sizes),
            features=trials.features[ranges],
            shifts=trials.shifts[ranges] * np.float32(tuning_files.STEP),
            start=self._start[ranges],
        )
        if not self._model.encoder:
            return batch, ()
        assert examples.table and examples.column is not None
        assert examples.encodings is not None
        if self._model.encoder.trainable:
            return batch, examples.table.padded(examples.column[ranges])
        return batch, (examples.encodings[ranges],)

    def _sums(self, one: tuple[_Batch, Sequence[tf.Tensor]]) -> dict[str, losses.Sums]:
        batch, given = one
        if self._model.encoder and self._model.encoder.trainable:
            given = [encoding.encode(self._model.encoder, *given)]
        best, importance = self._model.network(batch.features, *given)

        def by_block(values: tf.Tensor) -> tf.Tensor:
            return tf.math.segment_sum(values, batch.block)

        shares = tf.exp(tf.clip_by_value(importance, -10, 10))
        curvatures = self._own.weight_curvature, self._own.priority_curvature
        shares *= curvatures / tf.gather(by_block(shares), batch.block)
        # The squared distance of each trial from `best`, less what all trials share.
        distances = tf.matmul(
            tf.concat([shares, -2 * shares * best], 2),
            tf.concat([tf.square(batch.shifts), batch.shifts], 2),
            transpose_b=True,
        )
        predicted = by_block(distances)
        predicted -= tf.reduce_mean(predicted, 2, keepdims=True)
        errors = tf.reduce_mean(tf.square(predicted - batch.outcomes[:, None]), 2)
        moves = tf.math.segment_mean(tf.square(best - batch.start), batch.block)
        penalties = self._own.anchor * tf.reduce_sum(moves, 2)
        blocks = tf.cast(tf.shape(errors)[0], tf.float32)
        sums = losses.Sums(
            loss=tf.reduce_sum(tf.reduce_mean(batch.counts * (errors + penalties), 1)),
            weight=blocks,
            count=blocks,
            score=tf.reduce_mean(errors) * blocks,
            baseline=tf.reduce_mean(tf.square(batch.outcomes)) * blocks,
        )
        return {"outcome": sums}


def _targets(outcomes: np.ndarray, loss_aversion: float) -> np.ndarray:
    """Standardises each block, so that a few wild functions cannot drown the rest."""
    worst = np.nanmax(outcomes, axis=1, keepdims=True, initial=0)
    values = np.where(np.isnan(outcomes), worst + _LEAST_SPREAD, outcomes)
    values = np.where(values > 0, values * loss_aversion, values)
    values -= values.mean(axis=1, keepdims=True)
    return values / (values.std(axis=1, keepdims=True) + _LEAST_SPREAD)

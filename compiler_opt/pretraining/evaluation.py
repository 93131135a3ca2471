"""Measures a model on held-out decisions, each metric beside its baseline."""

import collections
import functools
import pathlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from compiler_opt.base import workers
from compiler_opt.data import batch as batch_lib
from compiler_opt.data import batching, masking, pipeline, shards, sources
from compiler_opt.data import pairs as pairs_lib
from compiler_opt.model import losses, pretraining
from compiler_opt.pretraining import labelling
from compiler_opt.pretraining import run as run_lib
from compiler_opt.schema import features, opcodes
from compiler_opt.trace import index

# Fixed, like the masking, so that runs compare however they trained.
_SEED = 0
_BATCH_SIZE = 256
# Up to this many batches of a kind, they are kept for the next epoch.
_MOST_KEPT = 32
_BATCHES_OF_PAIRS = 16

Watcher = Callable[[batch_lib.Batch, pretraining.Predictions], None]
# The kind of a batch, the batch, and what the model predicted.
Predicted = tuple[str, batch_lib.Batch, pretraining.Predictions]


class Evaluator:
    """Evaluates a model's current weights, as often as it is called.

    Attributes:
        entries: The functions, in the order of `predictions` within each kind.
        labels: Measures the heads of the user's labels, if there are any.
        confusions: Their confusion matrices, from the last call.
    """

    def __init__(
        self,
        run: run_lib.Run,
        model: pretraining.PretrainingModel,
        entries: Sequence[index.Entry],
        labels: sources.InMemory | None = None,
        pairs: pairs_lib.Pairs | None = None,
        cache_dir: pathlib.Path | None = None,
        pool: workers.Pool = workers.EVERY_CORE,
    ) -> None:
        self._run, self._model, self._pairs = run, model, pairs
        self.entries = shards.in_order(entries)
        self.labels = labelling.LabelledModel(model, labels) if labels else None
        self.confusions: dict[str, Any] = {}
        source = functools.partial(
            pipeline.on_disk,
            batcher=batching.Batcher(run.vocabulary, run.normalizer, masking.Masking()),
            batch_size=_BATCH_SIZE,
            settings=run.data,
            shuffle=False,
            lists=model.objective.lists,
            cache_dir=cache_dir,
            pool=pool,
        )
        self._pipelines = {
            kind: pipeline.Pipeline({kind: source(kind, own)})
            for kind, own in index.by_kind(entries).items()
        }
        self._kept: dict[str, list[batch_lib.Batch]] = {}
        self._predictor = functools.cache(self._trace)

    def prepare(self) -> None:
        for one in self._pipelines.values():
            one.prepare()

    def __call__(
        self, watch: Watcher | None = None
    ) -> tuple[losses.Metrics, dict[str, float]]:
        """Returns the metrics that docs/evaluation.md lists, and TensorBoard's."""
        tally = Tally(self._run, self._model)
        for predicted in self.predictions():
            tally.add(*predicted)
            if watch:
                watch(*predicted[1:])
        self.add_labels(tally)
        for number in range(_BATCHES_OF_PAIRS) if self._pairs else ():
            assert self._pairs
            batch = self._pairs.draw(_SEED, number)
            predictions = self._predictor(features.PAIRS)(batch)
            tally.totals.add(self._model.measure(predictions, batch))
        curves = {n: v for n, v in tally.of_labels.items() if v and "/" not in n}
        return tally.metrics(), tally.totals.scalars() | curves

    def add_labels(self, tally: "Tally") -> None:
        """Measures the heads of the user's labels, if there are any."""
        if self.labels:
            sums, tally.of_labels, self.confusions = self.labels.measure()
            tally.totals.add(sums)

    def predictions(self) -> Iterator[Predicted]:
        """Yields the batches of decisions, and then those of live ranges."""
        for kind, own in self._pipelines.items():
            if kind not in self._kept and own.examples <= _MOST_KEPT * own.batch_size:
                self._kept[kind] = list(own.batches(_SEED, kind))
            for batch in self._kept.get(kind) or own.batches(_SEED, kind):
                yield kind, batch, self._predictor(kind)(batch)

    def _trace(self, kind: str) -> Callable[[batch_lib.Batch], pretraining.Predictions]:
        def predict(batch: batch_lib.Batch) -> pretraining.Predictions:
            # The column heads read what a compiler would give them: nothing masked.
            predictions = self._model(batch.unmasked(), kind=kind)
            if "mlm" in predictions:
                predictions["mlm"] = self._model(batch, kind=kind)["mlm"]
            return predictions

        source: Any = (
            self._pipelines[kind].stored[kind]
            if kind in self._pipelines
            else self._pairs
        )
        return tf.function(predict, [source.spec], autograph=False)


class Tally:
    """Adds up how right some predictions and the baselines are."""

    def __init__(self, run: run_lib.Run, model: pretraining.PretrainingModel) -> None:
        self._vocabulary, self._model = run.vocabulary.opcodes, model
        self._counts: collections.Counter[str] = collections.Counter(
            decisions=0, labelled_decisions=0, evictions=0
        )
        self._hits: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
        self.totals = losses.Totals(model.objective.terms)
        self.of_labels: losses.Metrics = {}

    def add(
        self, kind: str, batch: batch_lib.Batch, predictions: pretraining.Predictions
    ) -> None:
        self.totals.add(self._model.measure(predictions, batch))
        action = batch.current.action.numpy()
        labelled = action != features.NO_LABEL
        evicts = labelled & (action != batch.current.legal.shape[1] - 1)
        self._counts[kind] += int(batch.decisions)
        self._counts.update(
            labelled_decisions=int(labelled.sum()), evictions=int(evicts.sum())
        )
        tokens = self._vocabulary.unspelled(
            batch.unmasked().instructions.tokens.numpy()
        )
        cases = {
            "unknown_opcode_rate": (
                tokens == opcodes.UNKNOWN,
                tokens != opcodes.PADDING,
            )
        }
        for name, head in self._model.objective.heads.items():
            predicted = predictions[name].numpy() if name in predictions else None
            cases |= (
                head.count_cases(predicted, batch) if kind in head.learns_from else {}
            )
        for name, (values, among) in cases.items():
            self._hits[name] += np.sum(values, where=among), np.sum(among)

    def metrics(self) -> losses.Metrics:
        rates = {name: losses.ratio(*pair) for name, pair in self._hits.items()}
        return {**self._counts, **self.totals.metrics(), **rates, **self.of_labels}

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
from compiler_opt.data import batching, masking, pipeline
from compiler_opt.data import items as items_lib
from compiler_opt.data import pairs as pairs_lib
from compiler_opt.model import losses, pretraining
from compiler_opt.pretraining import labelling
from compiler_opt.pretraining import run as run_lib
from compiler_opt.schema import features, opcodes
from compiler_opt.trace import index

# Fixed, like the masking, so that runs compare however they trained.
_SEED = 0
_BATCH_SIZE = 256
# Up to this many decisions, the batches are kept for the next epoch.
_MOST_KEPT = 8192
_BATCHES_OF_PAIRS = 16

Watcher = Callable[[batch_lib.Batch, pretraining.Predictions], None]


class Evaluator:
    """Evaluates a model's current weights, as often as it is called.

    Attributes:
        entries: The functions, in the order of `predictions`.
    """

    def __init__(
        self,
        run: run_lib.Run,
        model: pretraining.PretrainingModel,
        entries: Sequence[index.Entry],
        cache_dir: pathlib.Path | None = None,
        items: items_lib.Items | None = None,
        pairs: pairs_lib.Pairs | None = None,
        pool: workers.Pool = workers.EVERY_CORE,
    ) -> None:
        """`items` are the user's labels among the entries, and `pairs` their builds."""
        self._pairs = pairs
        self.labels = labelling.WholeItems(model, items) if items else None
        self.confusions: dict[str, Any] = {}
        self._run = run
        self._model = model
        batcher = batching.Batcher(run.vocabulary, run.normalizer, masking.Masking())
        self._pipeline = pipeline.Pipeline(
            entries,
            batcher,
            _BATCH_SIZE,
            run.data,
            shuffle=False,
            cache_dir=cache_dir,
            lists=model.objective.lists,
            pool=pool,
        )
        self._kept: list[batch_lib.Batch] = []
        self.entries = self._pipeline.entries

    def prepare(self) -> None:
        self._pipeline.prepare()

    def __call__(
        self, watch: Watcher | None = None
    ) -> tuple[losses.Metrics, dict[str, float]]:
        """Returns the metrics that docs/evaluation.md lists, and TensorBoard's."""
        tally = Tally(self._run, self._model)
        for batch, predictions in self.predictions():
            tally.add(batch, predictions)
            if watch:
                watch(batch, predictions)
        self.add_labels(tally)
        if self._pairs:
            for number in range(_BATCHES_OF_PAIRS):
                tally.totals.add(self._match(self._pairs.sample(_SEED, number)))
        curves = {n: v for n, v in tally.of_labels.items() if v and "/" not in n}
        return tally.metrics(), tally.totals.scalars() | curves

    def add_labels(self, tally: "Tally") -> None:
        """Measures the heads of the user's labels, if there are any."""
        if self.labels:
            sums, tally.of_labels, self.confusions = self.labels.measure()
            tally.totals.add(sums)

    def predictions(self) -> Iterator[tuple[batch_lib.Batch, pretraining.Predictions]]:
        if not self._kept and self._pipeline.decisions <= _MOST_KEPT:
            self._kept = list(self._pipeline.batches(_SEED))
        for batch in self._kept or self._pipeline.batches(_SEED):
            yield batch, self._predict(batch)

    @functools.cached_property
    def _predict(self) -> Callable[[batch_lib.Batch], pretraining.Predictions]:
        signature = [self._pipeline.element_spec]
        return tf.function(self._predict_batch, signature, autograph=False)

    @functools.cached_property
    def _match(self) -> Callable[[items_lib.ItemBatch], dict[str, losses.Sums]]:
        return tf.function(self._model.measure_matching, autograph=False)

    def _predict_batch(self, batch: batch_lib.Batch) -> pretraining.Predictions:
        # The column heads read what a compiler would give them: nothing masked.
        predictions = self._model(batch.unmasked())
        if "mlm" in predictions:
            predictions["mlm"] = self._model(batch)["mlm"]
        return predictions


class Tally:
    """Adds up how right some predictions and the baselines are."""

    def __init__(self, run: run_lib.Run, model: pretraining.PretrainingModel) -> None:
        self._vocabulary, self._model = run.vocabulary.opcodes, model
        self._counts: collections.Counter[str] = collections.Counter()
        self._hits: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
        self.totals = losses.Totals(model.objective.terms)
        self.of_labels: losses.Metrics = {}

    def add(self, batch: batch_lib.Batch, predictions: pretraining.Predictions) -> None:
        self.totals.add(self._model.measure(predictions, batch))
        action = batch.current.action.numpy()
        labelled = action != features.NO_LABEL
        evicts = labelled & (action != batch.current.legal.shape[1] - 1)
        of_ranges = batch.of_ranges.numpy()
        if of_ranges.any():
            self._counts["ranges"] += int(batch.current.legal.numpy()[of_ranges].sum())
        self._counts.update(
            decisions=int(batch.decisions) - int(of_ranges.sum()),
            labelled_decisions=int(labelled.sum()),
            evictions=int(evicts.sum()),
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
            cases |= head.count_cases(predicted, batch)
        for name, (values, among) in cases.items():
            self._hits[name] += np.sum(values, where=among), np.sum(among)

    def metrics(self) -> losses.Metrics:
        rates = {name: losses.ratio(*pair) for name, pair in self._hits.items()}
        return {**self._counts, **self.totals.metrics(), **rates, **self.of_labels}

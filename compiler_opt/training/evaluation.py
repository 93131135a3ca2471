"""Measures a model on held-out decisions, each figure beside its baseline."""

import collections
import dataclasses
import pathlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from compiler_opt.data import batch as batch_lib
from compiler_opt.data import batching, masking, pipeline, statistics
from compiler_opt.model import pretraining
from compiler_opt.schema import features, opcodes
from compiler_opt.trace import index
from compiler_opt.training import metrics
from compiler_opt.training import run as run_lib

# Fixed, like the masking recipe, so that runs compare however they trained.
_SEED = 0
_BATCH_SIZE = 256
# More decisions are streamed. This sets their order, so an ensemble needs it fixed.
_MOST_HELD = 8192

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
    ) -> None:
        self._run = run
        self._model = model
        batcher = batching.Batcher(run.vocabulary, run.normalizer, masking.Masking())
        settings = dataclasses.replace(run.data, shuffle_buffer=_MOST_HELD)
        self._pipeline = pipeline.Pipeline(
            entries, batcher, _BATCH_SIZE, settings, shuffle=False, cache_dir=cache_dir
        )
        self.entries = self._pipeline.entries
        self._predict = tf.function(
            self._predict_batch,
            input_signature=[self._pipeline.element_spec],
            autograph=False,
        )

    def __call__(
        self, watch: Watcher | None = None
    ) -> tuple[metrics.Figures, dict[str, float]]:
        """Returns the figures that docs/evaluation.md lists, and TensorBoard's."""
        tally = Tally(self._run)
        for batch, predictions in self.predictions():
            tally.add(batch, predictions)
            if watch:
                watch(batch, predictions)
        return tally.figures(), tally.totals.scalars()

    def predictions(self) -> Iterator[tuple[batch_lib.Batch, pretraining.Predictions]]:
        for batch in self._pipeline.batches(_SEED):
            yield batch, self._predict(batch)

    def _predict_batch(self, batch: batch_lib.Batch) -> pretraining.Predictions:
        # The column heads read what a compiler would give them: nothing masked.
        return self._model(batch.unmasked())._replace(mlm=self._model(batch).mlm)


class Tally:
    """Adds up how right some predictions and the baselines are."""

    def __init__(self, run: run_lib.Run) -> None:
        self._run = run
        self._counts: collections.Counter[str] = collections.Counter()
        self.totals = metrics.Totals(run.objective.weights)

    def add(self, batch: batch_lib.Batch, predictions: pretraining.Predictions) -> None:
        self.totals.add(self._run.objective(predictions, batch))
        action = batch.current.action.numpy()
        tokens = self._unspelled(batch.unmasked().instructions.tokens)
        least_frequent = batch.least_frequent.numpy()
        labelled = action != features.NO_LABEL
        evicts = labelled & (action != batch.current.legal.shape[1] - 1)
        conditions = {
            "labelled": labelled,
            "evictions": evicts,
            "with_frequency": evicts & (least_frequent != features.NO_LABEL),
            "least_frequent": evicts & (least_frequent == action),
            "instructions": tokens != opcodes.PADDING,
            "unknown": tokens == opcodes.UNKNOWN,
            "selected": batch.selected.tokens.numpy() != opcodes.PADDING,
            "lookup": self._lookup_hits(batch),
        }
        if predictions.action is not None:
            logits = predictions.action.numpy()
            conditions["judged"] = evicts
            conditions["right_evictions"] = evicts & (logits.argmax(1) == action)
            logits[:, -1] = -np.inf
            conditions["right_registers"] = evicts & (logits.argmax(1) == action)
        self._counts.update({n: int(holds.sum()) for n, holds in conditions.items()})
        self._counts["decisions"] += int(batch.decisions)

    def figures(self) -> metrics.Figures:
        counts = self._counts
        shares = {
            "mlm_lookup_accuracy": ("lookup", "selected"),
            "action_accuracy_on_evictions": ("right_evictions", "judged"),
            "register_accuracy_on_evictions": ("right_registers", "judged"),
            "least_frequency_accuracy_on_evictions": (
                "least_frequent",
                "with_frequency",
            ),
            "unknown_opcode_rate": ("unknown", "instructions"),
        }
        return {
            "decisions": counts["decisions"],
            "labelled_decisions": counts["labelled"],
            "evictions": counts["evictions"],
            **self.totals.figures(),
            **{n: metrics.ratio(counts[a], counts[b]) for n, (a, b) in shares.items()},
        }

    def _unspelled(self, tokens: tf.Tensor) -> np.ndarray:
        return self._run.vocabulary.opcodes.unspelled(tokens.numpy())

    def _lookup_hits(self, batch: batch_lib.Batch) -> np.ndarray:
        """Repeats a visible token, else guesses from the visible flags."""
        tokens = self._unspelled(batch.selected.tokens)
        inputs = batch.selected.features.numpy()
        channels = self._run.normalizer.instructions.channels
        flags = {
            name: inputs[:, channels[name].start]
            for name in self._run.vocabulary.operand_flags
        }
        patterns = statistics.flag_pattern(flags, tokens.size)
        by_flags = np.array(self._run.baselines.token_by_flags)[patterns]
        shown = batch.instructions.tokens.numpy()[batch.selected.places]
        guesses = np.where(shown == opcodes.MASK, by_flags, shown)
        return (guesses == tokens) & (tokens >= opcodes.FIRST_OPCODE)

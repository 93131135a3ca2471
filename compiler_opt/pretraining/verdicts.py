"""Says of each label whether its head beats a constant, and the plain features."""

import logging
from collections.abc import Mapping, Sequence
from multiprocessing import pool

import numpy as np
import threadpoolctl

from compiler_opt.base import workers
from compiler_opt.data import labelled, plain, range_table
from compiler_opt.model import label_metrics, learners, scores
from compiler_opt.schema import labels as labels_lib
from compiler_opt.schema import metric_tables

_log = logging.getLogger(__name__)
# Higher than usual, because the same labels have chosen the best epoch.
_CONFIDENCE = 0.99
# With fewer files that have held-out labels, the interval draws functions.
_FEWEST_FILES = 20
# Each holds a label's features, and several copies of them.
_MOST_THREADS = 4


class Judge:
    """Fits the plain features in a thread, while TensorFlow builds its graphs."""

    def __init__(
        self,
        labels: Sequence[labels_lib.Label],
        training: labelled.LabelledRows,
        validation: labelled.LabelledRows,
    ) -> None:
        self._labels, self._validation = labels, validation
        threads = pool.ThreadPool(1)  # Its threads do not hold up an exit.
        self._plain = threads.apply_async(
            plain_predictions, (labels, training, validation)
        )
        threads.close()

    def announce(self, ours: Mapping[str, np.ndarray]) -> None:
        """Logs each class's precision and recall, and then one verdict for each label.

        `ours` has each head's predictions of the held-out labels.
        """
        scored = {label: self._validation.examples(label) for label in self._labels}
        for label in filter(scored.get, self._labels):
            metrics = label_metrics.metrics(
                label, ours[label.head], scored[label].targets
            )
            for line in metric_tables.class_lines(metrics):
                _log.info("Held out, %s.", line)
        plains = self._plain.get()
        for label in self._labels:
            is_better, text = False, "cannot be measured: too few labels are held out"
            if label.head in plains:
                is_better, text = verdict(
                    scored[label], ours[label.head], plains[label.head]
                )
            if is_better:
                _log.info("Verdict: %r %s.", label.name, text)
            else:
                _log.warning("the verdict is that %r %s.", label.name, text)


def plain_predictions(
    labels: Sequence[labels_lib.Label],
    training: labelled.LabelledRows,
    validation: labelled.LabelledRows,
) -> dict[str, np.ndarray]:
    """Fits `probe`'s models to the plain features, and predicts the held-out labels."""
    features = plain.PlainFeatures(training.table)

    def predict(label: labels_lib.Label) -> np.ndarray:
        examples = training.examples(label)
        examples = examples[learners.thinned(examples.targets, bool(label.classes))]
        learner = learners.Learner(
            features(examples), examples.targets, len(label.classes)
        )
        groups = examples.table.families[examples.functions]
        model = learner.best(np.arange(len(examples)), groups)
        return model(features(validation.examples(label)))

    measured = {
        x.head: x
        for x in labels
        if label_metrics.is_measurable(validation.examples(x).targets, x.outputs)
    }
    # A thread for each label gains more than several for one, which only spin.
    threads = min(workers.default_count(), _MOST_THREADS)
    with threadpoolctl.threadpool_limits(1), pool.ThreadPool(threads) as each:
        found = each.map(predict, measured.values(), chunksize=1)
    return dict(zip(measured, found, strict=True))


def verdict(
    scored: range_table.Answered, ours: np.ndarray, plains: np.ndarray
) -> tuple[bool, str]:
    """Tells whether our predictions beat a constant, and says so with the evidence."""
    table, targets, outputs = scored.table, scored.targets, ours.shape[1]
    files = table.files[scored.functions]
    scorer = scores.Scorer(files)
    if np.unique(files).size < _FEWEST_FILES or not scorer.has_intervals:
        scorer = scores.Scorer(table.families[scored.functions])
    own, rival = scorer.of(ours, targets), scorer.of(plains, targets)
    interval = scorer.score_interval(own, _CONFIDENCE, targets, outputs)
    lead = scorer.interval(own - rival, _CONFIDENCE)
    metric, constant = ("AUC", 0.5) if outputs > 1 else ("R squared", 0.0)
    evidence = f"On {len(scored):,} held-out labels its {metric} is {own[0]:.3f}"
    if not interval or not lead:
        return False, (
            f"is not shown to be better than a constant. {evidence}, but they are in "
            "too few functions for an interval. Label more functions"
        )
    evidence += (
        f" ({_CONFIDENCE:.0%} interval {interval[0]:.3f} to {interval[1]:.3f}). A "
        f"constant has {constant:g}, and the plain features {rival[0]:.3f}, a lead of "
        f"{own[0] - rival[0]:.3f} ({lead[0]:.3f} to {lead[1]:.3f})"
    )
    if interval[0] <= constant:
        return (
            False,
            f"is no better than a constant, or too few labels show it. {evidence}",
        )
    if lead[0] > 0:
        return (
            True,
            f"is better than a constant, and than the plain features. {evidence}",
        )
    return (
        True,
        f"is better than a constant, but not than the plain features. {evidence}",
    )

"""Joins the user's labels to a model: to start their heads, and to measure them."""

import logging
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.data import labelled, sources
from compiler_opt.formats import label_files
from compiler_opt.model import label_metrics, losses, pretraining
from compiler_opt.pretraining import run as run_lib
from compiler_opt.schema import labels as labels_lib

_log = logging.getLogger(__name__)
_CLASSES_SHOWN = 8


def for_evaluation(
    files: label_files.LabelFiles, rows: labelled.LabelledRows, run: run_lib.Run
) -> sources.InMemory:
    """Returns the rows of other files than those that the run learned from."""
    ours, theirs = ({(x.name, x.level) for x in one.labels} for one in (run, files))
    if not ours & theirs:
        known = ", ".join(f"{name!r} of each {level}" for name, level in sorted(ours))
        raise errors.UserError(
            f"{run.folder.root} predicts none of the labels in {files}. It learned "
            f"{known or 'none'}. Train with this --labels, or leave it out."
        )
    for name, _ in sorted(theirs - ours):
        _log.warning("%s has no head for %r in %s.", run.folder.root, name, files)
    for label in run.labels:
        labelled.warn_of_classes(label, rows, str(files))
    if learned := sum(map(run.trained_on.has_labels_of, rows.table.entries)):
        _log.warning(
            "%s was trained on the labels of %d of the %d functions in %s, which "
            "flatters it. Evaluate it on labels of other code.",
            *(run.folder.root, learned, len(rows.table.entries), files),
        )
    return rows.items(
        run.labels, sources.RangeStore(rows.table.functions, run.plain_batcher)
    )


def announce(
    labels: Sequence[labels_lib.Label],
    training: labelled.LabelledRows,
    validation: labelled.LabelledRows,
) -> None:
    """Says what was made of each label, and what of it cannot be measured."""
    for label in labels:
        kind = "is a number (for classes, write words)"
        if label.classes:
            shown = ", ".join(map(str, label.classes[:_CLASSES_SHOWN]))
            more = label.outputs - _CLASSES_SHOWN
            kind = f"has the classes {shown}" + f" and {more} more" * (more > 0)
        trained, validated = (
            part.counts(label.name).total() for part in (training, validation)
        )
        _log.info(
            "The label %r %s. Its head, %s, trains on %s %s(s) and is validated on %s.",
            *(label.name, kind, label.head),
            *(f"{trained:,}", label.level, f"{validated:,}"),
        )
        labelled.warn_of_classes(label, validation, "the held-out functions")
        if not validated:
            _log.warning(
                "no label of %r is held out, so nothing tells how good its predictions "
                "are. Label more functions, or some in --eval_trace.",
                label.name,
            )


class LabelResults(NamedTuple):
    """How the heads of labels did on some items."""

    sums: dict[str, losses.Sums]
    metrics: losses.Metrics
    confusions: dict[str, Any]  # By head, for a report.


class LabelledModel:
    """Runs a model on all of some labelled rows, with every range of each function."""

    def __init__(
        self, model: pretraining.PretrainingModel, rows: sources.InMemory
    ) -> None:
        self._model, self._rows = model, rows
        self.heads = model.objective.labelled
        self._targets = dict(zip(self.heads, rows.targets.T, strict=True))
        self._sizes = rows.sizes.astype(np.float32)

    def _encodings(self) -> np.ndarray:
        return self._rows.means(self._model.range_encoder(self._rows.store.spec()))

    def fit(self, groups: np.ndarray, but: Collection[labels_lib.Label] = ()) -> None:
        """Fits the heads to the encoder as it is. Rows of a group are near-copies."""
        encodings = self._encodings()
        for name, head in self.heads.items():
            if head.label not in but:
                head.fit(encodings, self._sizes, self._targets[name], groups)

    def _outputs(self) -> dict[str, tf.Tensor]:
        encodings = self._encodings()
        return {n: h.outputs(encodings, self._sizes) for n, h in self.heads.items()}

    def predictions(self) -> dict[str, np.ndarray]:
        """Returns each head's answers for the items that have its label."""
        return {
            name: self._answers(name, outputs)
            for name, outputs in self._outputs().items()
        }

    def _answers(self, name: str, outputs: tf.Tensor) -> np.ndarray:
        """Returns standardised numbers, or the logarithms of probabilities."""
        if self.heads[name].label.classes:
            # In float32, the surest answers would all tie.
            outputs = tf.nn.log_softmax(tf.cast(outputs, tf.float64))
        return outputs.numpy()[np.isfinite(self._targets[name])]

    def measure(self) -> LabelResults:
        results, scores, weights = LabelResults({}, {}, {}), [], []
        for name, outputs in self._outputs().items():
            head, targets = self.heads[name], self._targets[name]
            results.sums[name] = head.sums(outputs, targets)
            own = self._answers(name, outputs), targets[np.isfinite(targets)]
            metrics = label_metrics.metrics(head.label, *own)
            results.metrics.update(metrics)
            if head.label.classes and own[1].size:
                results.confusions[name] = label_metrics.confusions(head.label, *own)
            if (score := metrics[label_metrics.main_name(head.label)]) is not None:
                scores.append(score)
                weights.append(self._model.objective.terms[name].weight)
        if scores:
            results.metrics["labels_score"] = float(np.average(scores, weights=weights))
        return results


def fit_heads(
    training: LabelledModel,
    rows: labelled.LabelledRows,
    held_out: LabelledModel | None,
    known: Collection[labels_lib.Label],
) -> None:
    """Fits the heads of labels to the frozen encoder.

    The head that a warm start has for a `known` label stays, unless the fit beats it.
    """
    groups = rows.table.families[rows.functions]
    heads = [head for head in training.heads.values() if head.label in known]
    if not heads or not held_out:
        training.fit(groups, but=known)
        return
    weights, before = [h.layer.get_weights() for h in heads], held_out.measure().metrics
    training.fit(groups)
    after = held_out.measure().metrics
    for head, inherited in zip(heads, weights, strict=True):
        name = label_metrics.main_name(head.label)
        if (before[name] or 0) >= (after[name] or 0):
            head.layer.set_weights(inherited)

"""The metrics of a user's label. docs/evaluation.md defines them.

`predicted` is [N, classes], of anything that rises with a class's probability, or
[N, 1] numbers. A target of -1 is a class that the head does not have.
"""

from typing import Any

import numpy as np

from compiler_opt.model import scores
from compiler_opt.schema import labels


def main_name(label: labels.Label) -> str:
    """Returns the name of the metric that chooses the best epoch."""
    return f"{label.head}_{'auc' if label.classes else 'r2'}"


def is_measurable(targets: np.ndarray, outputs: int) -> bool:
    """Tells whether the targets vary enough for an AUC, or for R squared."""
    return np.unique(targets).size > 1 and (outputs == 1 or targets.max() >= 0)


def metrics(
    label: labels.Label, predicted: np.ndarray, targets: np.ndarray
) -> dict[str, float | None]:
    """Returns each metric under its stored name, or None if it cannot be measured."""
    found: dict[str, float | None] = {main_name(label): None}
    if measurable := is_measurable(targets, label.outputs):
        scorer = scores.Scorer(np.zeros(targets.size), draws=0)
        found[main_name(label)] = float(scorer.of(predicted, targets)[0])
    if not label.classes:
        return found
    from sklearn import metrics as sklearn_metrics  # It is slow to import.

    ranked = scores.scored_classes(targets, label.outputs) if measurable else []
    precisions = [
        sklearn_metrics.average_precision_score(targets == c, predicted[:, c])
        for c in ranked
    ]
    found[f"{label.head}_average_precision"] = _mean(precisions)
    found[f"{label.head}_prevalence"] = _mean([np.mean(targets == c) for c in ranked])
    guesses = predicted.argmax(axis=1)
    for number, name in enumerate(label.classes):
        found[f"{label.head}_precision/{name}"] = _mean(
            targets[guesses == number] == number
        )
        found[f"{label.head}_recall/{name}"] = _mean(
            guesses[targets == number] == number
        )
    return found


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def confusions(
    label: labels.Label, predicted: np.ndarray, targets: np.ndarray
) -> dict[str, Any]:
    """Returns how often each true class, by row, was predicted as each, by column."""
    known = targets >= 0
    counts = np.zeros((label.outputs, label.outputs), int)
    np.add.at(counts, (targets[known].astype(int), predicted[known].argmax(axis=1)), 1)
    names = [*map(str, label.classes)]
    return {"name": label.name, "classes": names, "counts": counts.tolist()}

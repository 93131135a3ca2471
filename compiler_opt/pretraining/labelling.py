"""Joins the user's labels to a model: to start their heads, and to measure them."""

import logging
from collections.abc import Collection, Sequence

import numpy as np
import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.data import items as items_lib
from compiler_opt.data import label_matching, labelled
from compiler_opt.formats import label_files
from compiler_opt.model import losses, pretraining
from compiler_opt.pretraining import run as run_lib
from compiler_opt.schema import labels as labels_lib
from compiler_opt.trace import index

_log = logging.getLogger(__name__)
_CLASSES_SHOWN = 8


def items(
    file: label_files.LabelFile,
    matched: Sequence[label_matching.Matched],
    run: run_lib.Run,
) -> items_lib.Items | None:
    if not matched:
        return None
    columns = [label.name for label in file.labels]
    return labelled.items(matched, columns, run.labels, run.vocabulary)


def for_evaluation(
    file: label_files.LabelFile,
    matched: Sequence[label_matching.Matched],
    run: run_lib.Run,
) -> items_lib.Items | None:
    """Is `items` for another file than the one that the run learned from."""
    ours, theirs = ({(x.name, x.level) for x in one.labels} for one in (run, file))
    if not ours & theirs:
        known = ", ".join(f"{name!r} of each {level}" for name, level in sorted(ours))
        raise errors.UserError(
            f"{run.folder.root} predicts none of the labels in {file.path}. It learned "
            f"{known or 'none'}. Train with this --labels, or leave it out."
        )
    for name, _ in sorted(theirs - ours):
        _log.warning("%s has no head for %r in %s.", run.folder.root, name, file.path)
    return items(file, matched, run)


def among(
    matched: Sequence[label_matching.Matched], entries: Sequence[index.Entry]
) -> list[label_matching.Matched]:
    identities = set(map(id, entries))
    return [one for one in matched if id(one.entry) in identities]


def announce(
    labels: Sequence[labels_lib.Label],
    training: items_lib.Items,
    validation: items_lib.Items | None,
) -> None:
    for column, label in enumerate(labels):
        kind = "is a number (for classes, write words)"
        if label.classes:
            kind = (
                f"has the classes {', '.join(map(str, label.classes[:_CLASSES_SHOWN]))}"
            )
            kind += f" and {label.outputs - _CLASSES_SHOWN} more" * (
                label.outputs > _CLASSES_SHOWN
            )
        trained, validated = (
            np.isfinite(part.targets[:, column]).sum() if part else 0
            for part in (training, validation)
        )
        _log.info(
            "The label %r %s. Its head, %s, trains on %s %s(s) and is validated on %s.",
            *(label.name, kind, label.head),
            *(f"{trained:,}", label.level, f"{validated:,}"),
        )
        if not validated:
            _log.warning(
                "no label of %r is held out, so nothing tells how good its predictions "
                "are. Label more functions, or some in --eval_trace.",
                label.name,
            )


class WholeItems:
    """Runs a model on all of some items, with every range of each function."""

    def __init__(
        self, model: pretraining.PretrainingModel, some: items_lib.Items
    ) -> None:
        self._heads, self._items = model.objective.labelled, some
        self._sizes = some.sizes.astype(np.float32)
        self._width = model.encoder.encoding_size
        self._encode = tf.function(model.encode_ranges, [some.spec()], autograph=False)

    def _encodings(self) -> np.ndarray:
        return self._items.means(self._encode, self._width)

    def fit(self, but: Collection[labels_lib.Label]) -> None:
        """Fits the heads to the encoder as it is."""
        encodings = self._encodings()
        for head, targets in zip(
            self._heads.values(), self._items.targets.T, strict=True
        ):
            if head.label not in but:
                head.fit(encodings, self._sizes, targets)

    def measure(self) -> dict[str, losses.Sums]:
        encodings, columns = self._encodings(), self._items.targets.T
        return {
            name: head.measure(head.predict(encodings, self._sizes), targets)
            for (name, head), targets in zip(self._heads.items(), columns, strict=True)
        }

"""Starts a new run from another's weights, matching opcodes and features by name."""

import dataclasses
import logging
from collections.abc import Sequence

import keras
import numpy as np

from compiler_opt.base import errors
from compiler_opt.runs import folders
from compiler_opt.schema import opcodes
from compiler_opt.training import checkpoints
from compiler_opt.training import run as run_lib

_log = logging.getLogger(__name__)

# For a weight, the axis whose entries have names, and those names.
_Labels = dict[str, tuple[int, Sequence[object]]]


def _labels(run: run_lib.Run) -> _Labels:
    vocabulary, normalizer = run.vocabulary.opcodes, run.normalizer
    compiler = vocabulary.numbering.compiler
    # A bare number means nothing to another compiler.
    names = [(n, compiler) if n.startswith("#") else n for n in vocabulary.names]
    positions = range(run.vocabulary.schema.max_instructions)
    labels: _Labels = {
        "encoder/opcode_embedding": (0, [*range(opcodes.FIRST_OPCODE), *names]),
        "encoder/position_embedding": (0, positions),
        "encoder/part_embedding": (0, vocabulary.parts.labels),
    }
    for layer in ("feature_projection", "summary/features", "pooling/features"):
        labels[f"encoder/{layer}/kernel"] = 0, normalizer.instructions.labels
    for weight in ("kernel", "bias"):
        labels[f"mlm/{weight}"] = -1, names
        for head in ("cur_state", "next_state"):
            labels[f"{head}/out/{weight}"] = -1, normalizer.state.labels
    return labels


@dataclasses.dataclass(frozen=True)
class Donor:
    folder: folders.RunFolder
    weights: checkpoints.Weights
    labels: _Labels

    @classmethod
    def load(cls, folder: folders.RunFolder) -> "Donor":
        """Takes the best checkpoint, else the last. It replaces gin's settings."""
        run = run_lib.load(folder)
        model = run.new_model()
        which = "best" if checkpoints.has_best(folder) else "last"
        checkpoints.restore(checkpoints.find(folder, which), model)
        return cls(folder, checkpoints.weights_of(model), _labels(run))

    def give(self, run: run_lib.Run, model: keras.Model) -> None:
        """Whatever has no namesake keeps its new value. The encoder has to fit."""
        labels, weights = _labels(run), checkpoints.weights_of(model)
        misfits = [
            name for name in weights if not self._copy(name, weights[name], labels)
        ]
        misfits += set(self.weights) - set(weights)
        if encoder := sorted(name for name in misfits if name.startswith("encoder/")):
            shapes = (
                side[encoder[0]].shape if encoder[0] in side else "absent"
                for side in (self.weights, weights)
            )
            raise errors.UserError(
                "--warm_start={}: its encoder does not fit: {} is {} there, and {} "
                "here. Use the encoder settings in its config.gin.".format(
                    self.folder.root, encoder[0], *shapes
                )
            )
        checkpoints.set_weights(model, weights)
        ours, theirs = (side["mlm/bias"][1] for side in (labels, self.labels))
        _log.info(
            "Starting from the weights of %s, which knew %d of our %d opcodes.",
            *(self.folder.root, len(set(ours) & set(theirs)), len(ours)),
        )
        if heads := sorted({name.partition("/")[0] for name in misfits}):
            _log.warning("these heads have other sizes there: %s.", ", ".join(heads))

    def _copy(self, name: str, target: np.ndarray, labels: _Labels) -> bool:
        source = self.weights.get(name)
        if source is None or source.ndim != target.ndim:
            return False
        if name not in labels:
            if source.shape == target.shape:
                target[...] = source
            return source.shape == target.shape
        axis, ours = labels[name]
        source, target = np.moveaxis(source, axis, 0), np.moveaxis(target, axis, 0)
        if source.shape[1:] != target.shape[1:]:
            return False
        theirs = {label: i for i, label in enumerate(self.labels[name][1])}
        for i, label in enumerate(ours):
            if label in theirs:
                target[i] = source[theirs[label]]
        return True

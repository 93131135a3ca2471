"""Starts a new run from another's weights, matching opcodes and features by name."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from compiler_opt.base import errors
from compiler_opt.model import pretraining
from compiler_opt.pretraining import run as run_lib
from compiler_opt.runs import config, folders
from compiler_opt.schema import metric_tables, opcodes
from compiler_opt.training import checkpoints

_log = logging.getLogger(__name__)

# Their settings give the weights their shapes and their meaning.
_INHERITED = ("Encoder", "normalization")

# For a weight, the axis whose entries have names, and those names.
_Labels = dict[str, tuple[int, Sequence[object]]]


def _labels(run: run_lib.Run, model: pretraining.PretrainingModel) -> _Labels:
    vocabulary, normalizer = run.vocabulary.opcodes, run.normalizer
    names = vocabulary.portable_names()
    positions = range(run.vocabulary.schema.max_instructions)
    labels: _Labels = {
        "encoder/opcode_embedding": (0, [*range(opcodes.FIRST_OPCODE), *names]),
        "encoder/position_embedding": (0, positions),
        "encoder/part_embedding": (0, vocabulary.parts.labels),
    }
    for layer in ("feature_projection", "summary/features", "pooling/features"):
        labels[f"encoder/{layer}/kernel"] = 0, normalizer.instructions.labels
    for head in model.objective.on.values():
        if head.output_labels:
            for weight in getattr(head.layer, "out", head.layer).weights:
                labels[weight.path] = -1, head.output_labels
    return labels


@dataclasses.dataclass(frozen=True)
class Donor:
    folder: folders.RunFolder
    weights: checkpoints.Weights
    labels: _Labels
    inherited: config.Inherited
    numbering: opcodes.Numbering

    @classmethod
    def load(cls, folder: folders.RunFolder) -> "Donor":
        """Takes the best checkpoint, else the last. It replaces gin's settings."""
        run = run_lib.load(folder)
        model = run.new_model()
        which = "best" if checkpoints.has_best(folder) else "last"
        checkpoints.restore(checkpoints.find(folder, which), model)
        text = "\n".join(
            f"{name} = {value!r}"
            for name, value in config.in_force({}).items()
            if config.group_of(name) in _INHERITED
        )
        weights, inherited = checkpoints.weights_of(model), config.Inherited(text, text)
        numbering = run.vocabulary.opcodes.numbering
        return cls(folder, weights, _labels(run, model), inherited, numbering)

    def give(self, run: run_lib.Run, model: pretraining.PretrainingModel) -> None:
        """Whatever has no namesake keeps its new value. The encoder has to fit."""
        labels, weights = _labels(run, model), checkpoints.weights_of(model)
        misfits = [
            name for name in weights if not self._copy(name, weights[name], labels)
        ]
        misfits += [
            n for n in self.weights.keys() - weights if n.startswith("encoder/")
        ]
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
        ours, theirs = (
            set(side["encoder/opcode_embedding"][1][opcodes.FIRST_OPCODE :])
            for side in (labels, self.labels)
        )
        _log.info(
            "Starting from the weights of %s, which knew %d of our %d opcodes.",
            self.folder.root,
            len(ours & theirs),
            len(ours),
        )
        if self.numbering.is_for_another_target(
            own := run.vocabulary.opcodes.numbering
        ):
            _log.warning(
                "targets are mixed: %s is for %s, and the traces are for %s. Few "
                "opcodes carry over between targets.",
                self.folder.root,
                self.numbering.target,
                own.target,
            )
        if heads := sorted({name.partition("/")[0] for name in misfits}):
            _log.warning(
                "these heads are absent there or have other sizes, so they start at "
                "least partly untrained: %s.",
                ", ".join(heads),
            )

    def _copy(self, name: str, target: np.ndarray, labels: _Labels) -> bool:
        source = self.weights.get(name)
        if source is None or source.ndim != target.ndim:
            return False
        if name not in labels or name not in self.labels:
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


def say_whether_it_helped(start: checkpoints.Line, best: checkpoints.Line) -> None:
    """Compares the best weights of a run with those that it started from."""
    before, after = start["eval"], best["eval"]
    if not best["step"]:
        _log.warning(
            "no epoch beat the starting weights (validation loss %.3f), so they stay "
            "the best. Try more traces, or a lower train.learning_rate.",
            before["loss"],
        )
        return
    _log.info(
        "Training took the validation loss from %.3f to %.3f.",
        before["loss"],
        after["loss"],
    )
    worse = []
    for title, name, _ in metric_tables.rows([after]):
        old, new = metric_tables.text(before, name), metric_tables.text(after, name)
        if old != new and (after[name] > before[name]) == metric_tables.lower_is_better(
            name
        ):
            worse.append(f"{title.strip()} from {old} to {new}")
    if worse:
        _log.warning(
            "the best weights do worse than the starting ones in: %s. A lower "
            "train.learning_rate keeps more of what they knew.",
            "; ".join(worse),
        )

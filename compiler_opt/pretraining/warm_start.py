"""Starts a new run from another's weights, so that it computes what that one did.

Opcodes, features and heads are matched by name. What is new starts with no effect.
"""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence

import keras
import numpy as np

from compiler_opt.base import errors
from compiler_opt.data import normalization
from compiler_opt.data import vocabulary as vocabulary_lib
from compiler_opt.formats import provenance
from compiler_opt.model import heads, pretraining
from compiler_opt.model import objective as objective_lib
from compiler_opt.pretraining import run as run_lib
from compiler_opt.runs import config, folders, resuming
from compiler_opt.schema import labels as labels_lib
from compiler_opt.schema import metric_tables, opcodes
from compiler_opt.training import checkpoints

_log = logging.getLogger(__name__)

# Their settings give the weights their shapes and their meaning.
# Those of `range_heads` are in no bundled file that a warm start would think of.
_INHERITED = ("Encoder", "normalization", "range_heads")
_OPCODES, _PARTS = "encoder/opcode_embedding", "encoder/part_embedding"
_HASHES = "_hashes"
_FEATURES = [
    f"encoder/{layer}/kernel"
    for layer in ("feature_projection", "summary/features", "pooling/features")
]

# For a weight, the axis whose entries have names, and those names.
_Axes = dict[str, tuple[int, Sequence[object]]]


def _axes(
    vocabulary: vocabulary_lib.Vocabulary,
    normalizer: normalization.Normalizer,
    trained: Mapping[str, heads.Head],
) -> _Axes:
    names = vocabulary.opcodes.portable_names()
    axes: _Axes = {
        _OPCODES: (0, [*range(opcodes.FIRST_OPCODE), *names]),
        "encoder/position_embedding": (0, range(vocabulary.schema.max_instructions)),
        _PARTS: (0, vocabulary.opcodes.parts.labels),
        **dict.fromkeys(_FEATURES, (0, normalizer.instructions.labels)),
    }
    for head in trained.values():
        if head.output_labels:
            for weight in getattr(head.layer, "out", head.layer).weights:
                axes[weight.path] = -1, head.output_labels
    return axes


@dataclasses.dataclass(frozen=True)
class Donor:
    """A run or an export to start from.

    Attributes:
        source: Its folder.
        vocabulary: The new run builds on it.
        weights: By their paths.
        axes: The names along those weights that have any.
        settings: All its gin settings.
        trained_on: What it learned from.
        known: The user's labels that it has heads for.
        scales: The mean and deviation by which each ValueHead of its own standardised.
    """

    source: object
    vocabulary: vocabulary_lib.Vocabulary
    weights: checkpoints.Weights
    axes: _Axes
    settings: config.Settings
    trained_on: provenance.Provenance
    known: tuple[labels_lib.Label, ...] = ()
    scales: Mapping[str, Mapping[str, float]] = dataclasses.field(default_factory=dict)

    @classmethod
    def load(cls, folder: folders.RunFolder) -> "Donor":
        """Takes the best checkpoint, else the last. It replaces gin's settings."""
        run = run_lib.load(folder)
        model = run.new_model()
        which = "best" if checkpoints.has_best(folder) else "last"
        checkpoints.restore(checkpoints.find(folder, which), model)
        return cls(
            source=folder.root,
            vocabulary=run.vocabulary,
            weights=checkpoints.weights_of(model),
            axes=_axes(run.vocabulary, run.normalizer, model.objective.on),
            settings=config.in_force({}),
            trained_on=run.trained_on,
            known=run.labels,
            scales=_scales(run, model),
        )

    @classmethod
    def of_encoder(
        cls,
        source: object,
        encoder: keras.layers.Layer,
        vocabulary: vocabulary_lib.Vocabulary,
        normalizer: normalization.Normalizer,
        trained_on: provenance.Provenance,
    ) -> "Donor":
        """Takes one without heads, which gin's present settings describe."""
        weights, axes = (
            checkpoints.weights_of(encoder),
            _axes(vocabulary, normalizer, {}),
        )
        return cls(source, vocabulary, weights, axes, config.in_force({}), trained_on)

    @property
    def inherited(self) -> str:
        """Its settings that the new run takes over, as gin text."""
        return "\n".join(
            f"{name} = {value!r}"
            for name, value in self.settings.items()
            if config.group_of(name) in _INHERITED
        )

    def give(self, run: run_lib.Run, model: pretraining.PretrainingModel) -> None:
        """Copies its weights into the run's model. The encoder has to fit."""
        axes = _axes(run.vocabulary, run.normalizer, model.objective.on)
        weights = checkpoints.weights_of(model)
        misfits = [
            name for name in weights if not self._copy(name, weights[name], axes)
        ]
        misfits += [n for n in self.weights.keys() - weights if not n.endswith(_HASHES)]
        if encoder := sorted(name for name in misfits if name.startswith("encoder/")):
            shapes = (
                side[encoder[0]].shape if encoder[0] in side else "absent"
                for side in (self.weights, weights)
            )
            raise errors.UserError(
                "--warm_start={}: its encoder does not fit: {} is {} there, and {} "
                "here. Use the encoder settings in its config.gin.".format(
                    self.source, encoder[0], *shapes
                )
            )
        affected = {name.partition("/")[0] for name in misfits}
        for head, new in _scales(run, model).items():
            if head not in affected and (old := self.scales.get(head)):
                kernel, bias = (weights[f"{head}/out/{n}"] for n in ("kernel", "bias"))
                kernel *= old["deviation"] / new["deviation"]
                bias[:] = (bias * old["deviation"] + old["mean"] - new["mean"]) / new[
                    "deviation"
                ]
        checkpoints.set_weights(model, weights)
        self._announce(run, axes)
        self._warn_of_heads(affected - set(run.idle_heads), model.objective)

    def _copy(self, name: str, target: np.ndarray, axes: _Axes) -> bool:
        source = self.weights.get(name)
        if source is None and name.endswith(_HASHES):
            target[...] = 0
            return True
        if source is None or source.ndim != target.ndim:
            return False
        if name not in axes or name not in self.axes:
            if source.shape == target.shape:
                target[...] = source
            return source.shape == target.shape
        axis, ours = axes[name]
        source, target = np.moveaxis(source, axis, 0), np.moveaxis(target, axis, 0)
        if source.shape[1:] != target.shape[1:]:
            return False
        theirs = {label: i for i, label in enumerate(self.axes[name][1])}
        for i, label in enumerate(ours):
            if label in theirs:
                target[i] = source[theirs[label]]
            elif name == _OPCODES:  # That is how the donor read it.
                target[i] = source[opcodes.UNKNOWN]
            elif name == _PARTS and isinstance(label, tuple):
                target[i] = source[theirs[label[0], ""]]
            elif name in _FEATURES:
                target[i] = 0
            elif name.startswith(
                "mlm/"
            ):  # The mean of the logits is never the largest.
                target[i] = source.mean(axis=0)
        return True

    def _announce(self, run: run_lib.Run, axes: _Axes) -> None:
        ours, theirs = (set(side[_OPCODES][1]) for side in (axes, self.axes))
        _log.info(
            "Starting from the weights of %s, which knew %d of our %d opcodes.",
            self.source,
            len(ours & theirs) - opcodes.FIRST_OPCODE,
            len(ours) - opcodes.FIRST_OPCODE,
        )
        before, own = (v.opcodes.numbering for v in (self.vocabulary, run.vocabulary))
        if before.is_for_another_target(own):
            _log.warning(
                "%s is for %s, and the traces are for %s. The new encoder is for the "
                "traces' target, and has to learn most of its opcodes anew.",
                self.source,
                before.target,
                own.target,
            )
        read = run.vocabulary.schema.instruction
        if lost := [n for n in self.vocabulary.schema.instruction if n not in read]:
            _log.warning(
                "%s reads %s, and this run does not, so it starts out worse. Use "
                "traces that have them, as generate_default_trace's do.",
                self.source,
                ", ".join(lost),
            )

    def _warn_of_heads(
        self, names: set[str], objective: objective_lib.Objective
    ) -> None:
        theirs = {name.partition("/")[0] for name in self.weights}
        if new := sorted(names - theirs - objective.labelled.keys()):
            _log.info("These heads are new, and start untrained: %s.", ", ".join(new))
        if not (lost := sorted(names & theirs)):
            return
        remedy = "To keep them, use the settings in its config.gin"
        if alone := config.files_without_bundled():
            remedy = (
                f"That is because {' and '.join(alone)} takes the place of "
                "default.gin. To keep them, begin it with: include 'default.gin'"
            )
        causes = [cause for head in lost for cause in self._causes(head, objective)]
        _log.warning(
            "this run loses what these heads of %s had learned: %s. %s. %s.",
            self.source,
            ", ".join(lost),
            resuming.some(list(dict.fromkeys(causes)), "; "),
            remedy,
        )

    def _causes(self, head: str, objective: objective_lib.Objective) -> Iterator[str]:
        if head in (label.head for label in self.known):
            yield f"--labels has no such column as {head} learned from"
        elif head not in objective.heads and head not in heads.BUILT_IN:
            yield f"model.heads does not name {head}"
        elif head not in objective.on:
            yield f"loss_weights.{head} is 0"
        else:
            for name, now in config.in_force({}).items():
                if name.startswith(f"{head}/") and self.settings.get(name, now) != now:
                    setting = name.partition("/")[2]
                    yield f"{setting} was {self.settings[name]}, and is now {now}"


def _scales(
    run: run_lib.Run, model: pretraining.PretrainingModel
) -> dict[str, Mapping[str, float]]:
    return {
        name: run.baselines.lists[head.lists[0]]
        for name, head in model.objective.on.items()
        if getattr(type(head), "targets", None) is heads.ValueHead.targets
    }


def say_whether_it_helped(start: checkpoints.Line, best: checkpoints.Line) -> None:
    """Compares the best weights of a run with those that it started from."""
    before, after = start["eval"], best["eval"]
    if "labels_score" in before:  # The verdicts say the rest.
        if best["step"]:
            scores = before["labels_score"], after["labels_score"]
            _log.info("Fine-tuning took the labels' score from %.3f to %.3f.", *scores)
        else:
            _log.info("Fine-tuning gained nothing, so the encoder stays as it was.")
        return
    if not best["step"]:
        _log.warning(
            "no epoch beat the starting weights (%s), so they stay "
            "the best. Try more traces, or a lower train.learning_rate.",
            metric_tables.describe_loss(before),
        )
        return
    _log.info(
        "Training took the validation loss from %.3f to %.3f.",
        *(before["loss"], after["loss"]),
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

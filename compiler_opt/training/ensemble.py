"""Evaluates one or more runs on the same decisions: apart, and together."""

import dataclasses
import logging
import statistics
from collections.abc import Sequence

import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.data import selection
from compiler_opt.model import losses, pretraining
from compiler_opt.runs import folders
from compiler_opt.trace import index
from compiler_opt.training import checkpoints, evaluation, metrics
from compiler_opt.training import predictions as predictions_lib
from compiler_opt.training import run as run_lib

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Member:
    run: run_lib.Run
    model: pretraining.PretrainingModel
    step: int

    @classmethod
    def load(cls, folder: folders.RunFolder, which: str) -> "Member":
        """Replaces gin's settings with the run's."""
        run = run_lib.load(folder)
        model = run.new_model()
        return cls(
            run, model, checkpoints.restore(checkpoints.find(folder, which), model).step
        )

    def meaning(self, head: str) -> object:
        """Returns what two runs must share for a head's outputs to be averaged."""
        run, parts = self.run, self.run.vocabulary.parts()
        if head not in run.objective.weights.heads:
            return None
        if head == "mlm":
            return parts["columns"], parts["opcodes"]
        shift = run.data.next_shift if head.startswith("next_") else 0
        if head not in losses.STATE_HEADS:
            return shift
        quantiles = [
            run.vocabulary.quantiles[n].tolist() for n in run.vocabulary.schema.state
        ]
        return shift, run.normalizer.state.labels, quantiles


@dataclasses.dataclass(frozen=True)
class Result:
    apart: list[metrics.Figures]
    together: metrics.Figures
    choices: predictions_lib.Choices  # The ensemble's.


def check_predicts_actions(members: Sequence[Member]) -> None:
    for member in members:
        if member.meaning("action") is None:
            raise errors.UserError(
                f"{member.run.folder.root} has loss_weights.action = 0, so it predicts "
                "no action. Leave out --predictions, or that run."
            )


def evaluate(members: Sequence[Member], entries: Sequence[index.Entry]) -> Result:
    for member in members:
        selection.check_schema(entries, member.run.vocabulary.schema)
        selection.announce_numbering(entries, member.run.vocabulary.opcodes.numbering)
    evaluators = [evaluation.Evaluator(m.run, m.model, entries) for m in members]
    tallies = [evaluation.Tally(member.run) for member in members]
    together = evaluation.Tally(members[0].run) if len(members) > 1 else None
    shared = _shared_heads(members)
    choices = predictions_lib.Choices(evaluators[0].entries)
    for outputs in zip(*(e.predictions() for e in evaluators), strict=True):
        for tally, output in zip(tallies, outputs, strict=True):
            tally.add(*output)
        batch, predictions = outputs[0]
        if together:
            predictions = _average([output[1] for output in outputs], shared)
            together.add(batch, predictions)
        if predictions.action is not None:
            choices.add(batch.current, predictions.action)
    apart = [tally.figures() for tally in tallies]
    figures = together.figures() if together else apart[0]
    if shared != members[0].run.objective.weights.heads:
        figures["loss"] = None
    return Result(apart, figures, choices)


def _shared_heads(members: Sequence[Member]) -> tuple[str, ...]:
    first = members[0]
    differing = [
        head
        for head in pretraining.HEADS
        if any(member.meaning(head) != first.meaning(head) for member in members)
    ]
    if differing:
        _log.info(
            "The ensemble leaves out %s: the runs differ in their vocabulary, in their "
            "targets or in the heads that are on.",
            ", ".join(differing),
        )
    return tuple(h for h in first.run.objective.weights.heads if h not in differing)


def _average(
    members: Sequence[pretraining.Predictions], heads: Sequence[str]
) -> pretraining.Predictions:
    """Takes the mean of the predicted states, and of the probabilities."""

    def mean(head: str) -> tf.Tensor:
        stacked = tf.stack([getattr(member, head) for member in members])
        if head in losses.STATE_HEADS:
            return tf.reduce_mean(stacked, 0)
        return tf.reduce_logsumexp(tf.nn.log_softmax(stacked), 0)

    return pretraining.Predictions(
        *(mean(head) if head in heads else None for head in pretraining.HEADS)
    )


def mean_and_spread(runs: Sequence[metrics.Figures]) -> dict[str, metrics.Figures]:
    """The spread is the sample's standard deviation. Both need every run's figure."""
    summaries: dict[str, metrics.Figures] = {"mean": {}, "spread": {}}
    for name in runs[0]:
        values = [value for run in runs if (value := run[name]) is not None]
        whole = len(values) == len(runs)
        summaries["mean"][name] = statistics.mean(values) if whole else None
        summaries["spread"][name] = statistics.stdev(values) if whole else None
    return summaries

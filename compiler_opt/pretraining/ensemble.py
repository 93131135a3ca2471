"""Evaluates one or more runs on the same decisions: apart, and together."""

import dataclasses
import itertools
import logging
import statistics
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from compiler_opt.base import errors
from compiler_opt.data import batch, label_matching, labelled, selection
from compiler_opt.formats import label_files
from compiler_opt.model import heads, losses, pretraining
from compiler_opt.pretraining import evaluation, labelling
from compiler_opt.pretraining import run as run_lib
from compiler_opt.runs import folders
from compiler_opt.schema import features
from compiler_opt.trace import index
from compiler_opt.training import checkpoints

_log = logging.getLogger(__name__)


class Choices:
    """Collects the predictions for `entries`, in their order, at 12 bytes each."""

    def __init__(self, entries: Sequence[index.Entry]) -> None:
        starts = itertools.accumulate((entry.decisions for entry in entries), initial=0)
        self._starts = dict(zip((e.place for e in entries), starts, strict=False))
        self._rows = np.zeros(index.count_decisions(entries), "i4,i4,f4")
        self._size = 0

    def add(self, some: batch.Batch, logits: tf.Tensor) -> None:
        legal = some.current.legal.numpy()
        chances, possible = tf.nn.softmax(logits).numpy(), np.any(legal, axis=1)
        rows = self._rows[self._size : self._size + len(chances)]
        rows["f0"] = some.current.action.numpy()
        rows["f1"] = np.where(possible, np.argmax(logits, axis=1), features.NO_LABEL)
        rows["f2"] = chances.max(axis=1) * possible
        self._size += len(chances)

    def rows(
        self, entries: Sequence[index.Entry]
    ) -> Iterator[tuple[str, str, int, int, int, float]]:
        """Yields each decision's place, label, prediction and probability."""
        for entry in entries:
            start = self._starts[entry.place]
            own = self._rows[start : start + entry.decisions].tolist()
            for step, (label, prediction, chance) in enumerate(own):
                yield entry.module, entry.name, step, label, prediction, chance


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

    def meaning(self, name: str) -> object:
        """Returns what two runs must share for a head's outputs to be averaged."""
        if not (head := self.model.objective.on.get(name)):
            return None
        ahead = self.run.data.next_shift, self.run.data.align_registers
        return type(head), head.meaning, head.looks_ahead and ahead


@dataclasses.dataclass(frozen=True)
class Evaluated:
    apart: list[losses.Metrics]
    together: losses.Metrics
    choices: Choices  # The ensemble's.


def check_predicts_actions(members: Sequence[Member]) -> None:
    for member in members:
        if member.meaning("action") is None:
            raise errors.UserError(
                f"{member.run.folder.root} has loss_weights.action = 0, so it predicts "
                "no action. Leave out --predictions, or that run."
            )


def evaluate(
    members: Sequence[Member],
    entries: Sequence[index.Entry],
    labels: label_files.LabelFiles | None = None,
) -> Evaluated:
    for member in members:
        selection.check_schema(entries, member.run.vocabulary.schema)
        selection.check_numbering(entries, member.run.vocabulary.opcodes.numbering)
    rows = labels and labelled.LabelledRows.of(label_matching.match(labels, entries))
    evaluators = [
        evaluation.Evaluator(
            member.run,
            member.model,
            entries,
            labels=labelling.for_evaluation(labels, rows, member.run)
            if labels and rows
            else None,
        )
        for member in members
    ]
    tallies = [evaluation.Tally(member.run, member.model) for member in members]
    first = members[0]
    together = evaluation.Tally(first.run, first.model) if members[1:] else None
    shared = _shared_heads(members)
    choices = Choices(evaluators[0].entries)
    for outputs in zip(*(e.predictions() for e in evaluators), strict=True):
        for tally, output in zip(tallies, outputs, strict=True):
            tally.add(*output)
        kind, batch, predictions = outputs[0]
        if together:
            predictions = _average([output[2] for output in outputs], shared)
            together.add(kind, batch, predictions)
        if "action" in predictions:
            choices.add(batch, predictions["action"])
    for tally, evaluator in zip(tallies, evaluators, strict=True):
        evaluator.add_labels(tally)
    apart = [tally.metrics() for tally in tallies]
    metrics = together.metrics() if together else apart[0]
    if shared != first.model.objective.on or (together and labels):
        metrics["loss"] = None
    return Evaluated(apart, metrics, choices)


def _shared_heads(members: Sequence[Member]) -> dict[str, heads.Head]:
    names = {name: None for member in members for name in member.model.objective.on}
    differing = [
        name
        for name in names
        if any(member.meaning(name) != members[0].meaning(name) for member in members)
    ]
    if differing:
        _log.info(
            "The ensemble leaves out %s: the runs differ in their vocabulary, in their "
            "targets or in the heads that are on.",
            ", ".join(differing),
        )
    on = members[0].model.objective.on
    return {name: head for name, head in on.items() if name not in differing}


def _average(
    members: Sequence[pretraining.Predictions], shared: Mapping[str, heads.Head]
) -> pretraining.Predictions:
    """Takes the mean of predicted values, and of probabilities."""
    means = {}
    for name in shared.keys() & members[0].keys():
        head = shared[name]
        stacked = tf.stack([member[name] for member in members])
        if head.predicts_values:
            means[name] = tf.reduce_mean(stacked, 0)
        else:
            means[name] = tf.reduce_logsumexp(tf.nn.log_softmax(stacked), 0)
    return means


def mean_and_spread(runs: Sequence[losses.Metrics]) -> dict[str, losses.Metrics]:
    """The spread is the sample's standard deviation. Both need every run's value."""
    summaries: dict[str, losses.Metrics] = {"mean": {}, "spread": {}}
    for name in runs[0]:
        values = [value for run in runs if (value := run.get(name)) is not None]
        whole = len(values) == len(runs)
        summaries["mean"][name] = statistics.mean(values) if whole else None
        summaries["spread"][name] = statistics.stdev(values) if whole else None
    return summaries

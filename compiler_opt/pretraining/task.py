"""Pretraining as the trainer's task: its batches, its validation and its exports."""

import contextlib
import logging
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import gin
import numpy as np

from compiler_opt.base import archives, errors, urls
from compiler_opt.data import pipeline
from compiler_opt.formats import results
from compiler_opt.model import label_metrics, losses
from compiler_opt.pretraining import findings, labelling, setup, warm_start
from compiler_opt.pretraining import run as run_lib
from compiler_opt.runs import events, folders
from compiler_opt.schema import labels as labels_lib
from compiler_opt.schema import metric_tables
from compiler_opt.trace import index
from compiler_opt.training import checkpoints, loop, stopping

_log = logging.getLogger(__name__)

# Exports the local model's encoder to some folders, given the epoch and the step.
Export = Callable[[Sequence[urls.Path], int, int], None]


class PretrainingTask(loop.Task):
    """Validates and exports on the run's local model."""

    def __init__(self, training: setup.Training, export: Export) -> None:
        self.step = training.step
        self.decisions = training.pipeline.decisions
        self.batch_size = training.pipeline.batch_size
        self.texts = {"config": gin.operative_config_str()}
        self._training = training
        self._folder = training.run.folder
        self._export = export
        self._events = events.Writer(self._folder.validation_events)
        self._seen: findings.Findings | None = None
        self._scalars: dict[str, float] = {}
        self.best: checkpoints.Line | None = None

    def inputs(self, seeds: Sequence[int], start: int) -> Iterator[pipeline.Input]:
        return self._training.inputs(seeds, start)

    def evaluate(self, weights: checkpoints.Weights, step: int) -> losses.Metrics:
        """Returns the validation metrics, and writes nothing."""
        training = self._training
        if not training.evaluator:
            return {}
        checkpoints.set_weights(training.local_model, weights)
        self._seen = findings.Findings(training.run.vocabulary.opcodes, step)
        metrics, self._scalars = training.evaluator(self._seen.add)
        self._seen.labels = training.evaluator.confusions
        return metrics

    def write_events(self) -> None:
        """Shows the latest evaluation in TensorBoard."""
        if self._seen and all(map(math.isfinite, self._scalars.values())):
            self._events.add(self._seen.step, self._scalars, self._seen.texts)
            self._events.flush()

    def validate(self, weights: checkpoints.Weights, step: int) -> losses.Metrics:
        metrics = self.evaluate(weights, step)
        self.write_events()
        return metrics

    def export(
        self,
        weights: checkpoints.Weights,
        moment: checkpoints.Moment,
        is_latest: bool,
        is_best: bool,
    ) -> None:
        checkpoints.set_weights(self._training.local_model, weights)
        latest, best = self._folder.export(moment.epoch), self._folder.best_export
        self._export([latest] * is_latest + [best] * is_best, moment.epoch, moment.step)
        if (
            is_best
            and self._seen
            and (is_latest or self._findings_step() != moment.step)
        ):
            if self._seen.step != moment.step:
                self.evaluate(weights, moment.step)
            results.FINDINGS.write(self._folder.findings, self._seen.to_json())

    def _findings_step(self) -> int | None:
        with contextlib.suppress(errors.UserError):
            return results.FINDINGS.read(self._folder.findings)["step"]
        return None

    def announce(self, line: checkpoints.Line, best: checkpoints.Line) -> None:
        self.best = best
        final = {
            f"{which}/{name}": value
            for which, one in (("final", line), ("best", best))
            for name, value in metric_tables.headline(
                one["eval"] or one["train"]
            ).items()
        }
        settings = self._training.description.settings
        events.write_hparams(self._folder.hparams_events, line["step"], settings, final)
        trained, validated = line["train"], line["eval"]
        text = (
            f"epoch {line['epoch']}: {line['decisions_per_second']:,.0f} decisions/s, "
            f"loss {trained['loss']:.3f}"
        )
        if validated:
            text += f", {metric_tables.describe_loss(validated)}"
            text += " (best)" * (line is best)
        source = "validation" if validated else "training"
        _log.info(
            "%s\n  %s: %s", text, source, metric_tables.summary(validated or trained)
        )


def train(
    training: setup.Training,
    export: Export,
    donor: warm_start.Donor | None,
    log: folders.RunLog,
    started: float,
) -> bool:
    """Starts or resumes the run, or returns False if it has finished.

    Only the chief reads and writes its folder.
    """
    run, step, team = training.run, training.step, training.devices.team
    if team.differs_from_chief(ascii(training.shared_identity()).encode()):
        raise errors.UserError(
            "the workers in TF_CONFIG have different traces or settings. Give each "
            "the same command, and the same files."
        )
    task = PretrainingTask(training, export)
    source, changes, arrays = run.folder.checkpoints, None, {}
    if team.is_chief and run.folder.holds_run():
        changes = training.check_resumes()
        source, start = checkpoints.newest(run.folder)
        arrays = start.to_arrays()
    elif team.is_chief:
        arrays = _first_checkpoint(training, task, donor).to_arrays()
    received = archives.decode(team.from_chief(archives.encode(arrays)))
    start = checkpoints.Checkpoint.from_arrays(received)
    start.apply(step.model, step.optimizer, source)

    if limit := stopping.finished_by(training.settings, start.state):
        reason = stopping.explain(training.settings, limit)
        _log.info("Nothing to do in %s: %s", run.folder.root, reason)
        return False
    trainer = loop.Loop(task, training.settings, start, run.folder, team, started)

    def begin() -> None:
        if team.is_chief:
            log.start(run.folder.log)
            _commit(training, task, start, changes)
        _announce(training, trainer.limits.clock(start.state).total_steps)

    # While a signal still interrupts at once, and so that a cluster can then go.
    training.pipeline.prepare()
    if team.is_chief and training.evaluator:
        training.evaluator.prepare()
    plains = None
    if team.is_chief and training.rows:
        from compiler_opt.pretraining import verdicts  # It imports scikit-learn.

        plains = verdicts.start_plain_predictions(run.labels, *training.rows)
    trainer.run(begin)
    if trainer.state.start and task.best:
        warm_start.say_whether_it_helped(trainer.state.start, task.best)
    if plains:
        for line in metric_tables.class_lines(task.best["eval"] if task.best else {}):
            _log.info("Held out, %s.", line)
        _give_verdicts(training, plains())
    return True


def _give_verdicts(training: setup.Training, plains: Mapping[str, np.ndarray]) -> None:
    """Measures the best weights on the held-out labels, beside their rivals."""
    from compiler_opt.pretraining import verdicts

    run, evaluator = training.run, training.evaluator
    checkpoints.restore(run.folder.best_checkpoint, training.local_model)
    ours = evaluator.labels.predictions() if evaluator and evaluator.labels else {}
    verdicts.announce(run.labels, training.rows[1], ours, plains)


def _fit_heads(training: setup.Training, known: Collection[labels_lib.Label]) -> None:
    """Fits the heads of labels to the local model's encoder.

    A head that a warm start has for a `known` label stays if it does better.
    """
    assert training.items
    model, rows = training.local_model, training.rows[0]
    fitting = labelling.WholeItems(model, training.items)
    groups = rows.table.families[rows.functions]
    held_out = training.evaluator and training.evaluator.labels
    heads = [h for h in model.objective.labelled.values() if h.label in known]
    if not heads or not held_out:
        fitting.fit(groups, but=known)
        return
    weights, before = [h.layer.get_weights() for h in heads], held_out.measure().metrics
    fitting.fit(groups)
    after = held_out.measure().metrics
    for head, inherited in zip(heads, weights, strict=True):
        name = label_metrics.main_name(head.label)
        if (before[name] or 0) >= (after[name] or 0):
            head.layer.set_weights(inherited)


def _first_checkpoint(
    training: setup.Training, task: PretrainingTask, donor: warm_start.Donor | None
) -> checkpoints.Checkpoint:
    """A warm start's weights are the best until an epoch beats them."""
    state, step, best = checkpoints.State(), training.step, {}
    if donor:
        donor.give(training.run, step.model, training.idle)
    weights = checkpoints.weights_of(step.model)
    if training.items:
        checkpoints.set_weights(model := training.local_model, weights)
        _fit_heads(training, donor.known if donor else ())
        checkpoints.set_weights(step.model, weights := checkpoints.weights_of(model))
    if donor:
        if metrics := task.evaluate(weights, step=0):
            state.start = {"epoch": 0, "step": 0, "eval": metrics}
            state.best_epoch, best = checkpoints.START, weights
            _log.info(
                "Before training: %s\n  validation: %s",
                metric_tables.describe_loss(metrics),
                metric_tables.summary(metrics),
            )
        else:
            _log.warning(
                "without validation, nothing tells whether training improves on the "
                "starting weights. Give --eval_trace."
            )
    return checkpoints.Checkpoint.take(state, step.model, step.optimizer, best)


def _commit(
    training: setup.Training,
    task: PretrainingTask,
    start: checkpoints.Checkpoint,
    changes: list[str] | None,
) -> None:
    """Makes the run's folder, or notes in it that the run goes on."""
    run, state = training.run, start.state
    if changes is None:
        with run.folder.starting():
            run_lib.save_data(run)
            task.write_events()  # Those of a warm start's weights.
            checkpoints.save(run.folder, start, keep=1)
            run_lib.save_description(run, training.description)
    else:
        checkpoints.set_aside(run.folder, state.step + 1, ".damaged")
        run_lib.save_description(run, training.description)
        _log.info("Resuming at step %d, in epoch %d.", state.step, state.epoch)
        for change in changes:
            _log.info("Changed: %s.", change)
    run.folder.tidy()


def _announce(training: setup.Training, total_steps: int) -> None:
    split = training.split
    _log.info(
        "Training on %s: %s with %d opcodes, %s weights, %s steps.",
        training.devices.name,
        index.amount(split.training),
        len(training.run.vocabulary.opcodes.names),
        f"{training.local_model.count_params():,}",
        f"{total_steps:,}",
    )
    if split.validation:
        held_out = index.amount(split.validation)
        _log.info("Validating on %s (%s).", held_out, split.description)
    else:
        _log.info("Training without validation: %s.", split.description)
    if training.rows:
        labelling.announce(training.run.labels, *training.rows)

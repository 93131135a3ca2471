"""Pretraining as the trainer's task: its first checkpoint, validation and exports."""

import contextlib
import dataclasses
import logging
import math
import pathlib
from collections.abc import Iterable, Iterator, Sequence

import gin
import keras

from compiler_opt.base import archives, errors, hashing, older
from compiler_opt.data import labelled, pipeline
from compiler_opt.export import exporter as exporter_lib
from compiler_opt.formats import results
from compiler_opt.model import encoder, losses, objective, pretraining
from compiler_opt.pretraining import (
    evaluation,
    findings,
    labelling,
    preparation,
    starting,
    warm_start,
)
from compiler_opt.pretraining import run as run_lib
from compiler_opt.runs import config, events, folders
from compiler_opt.schema import features, function_sketch, metric_tables
from compiler_opt.trace import index
from compiler_opt.training import checkpoints, loop, stopping
from compiler_opt.training import devices as devices_lib
from compiler_opt.training import step as step_lib

_log = logging.getLogger(__name__)
# What a user calls the examples of an epoch that has only this kind.
_UNITS = {
    features.DECISIONS: "decisions",
    features.LIVE_RANGES: "live ranges",
    features.PAIRS: "functions",
    features.LABELLED: "labels",
}


@dataclasses.dataclass
class PretrainingTask(loop.Task):
    """Trains `step`'s model. It validates and exports `model`, which may be a copy."""

    run: run_lib.Run
    settings: preparation.RunSettings
    corpus: preparation.TrainingCorpus
    dataset: preparation.Dataset
    step: step_lib.Step
    model: pretraining.PretrainingModel
    evaluator: evaluation.Evaluator | None
    exporter: exporter_lib.Exporter

    def __post_init__(self) -> None:
        made = self.dataset.pipeline
        self.examples, self.batch_size = made.examples, made.batch_size
        self.unit = " and ".join(map(_UNITS.__getitem__, made.pacing))
        self.stops_early = self.dataset.only_labels
        self.texts = {"config": gin.operative_config_str()}
        self._events = events.Writer(self.run.folder.validation_events)
        self._seen: findings.Findings | None = None
        self._scalars: dict[str, float] = {}
        self._best: checkpoints.Line | None = None

    def train(
        self,
        start: starting.Start,
        devices: devices_lib.Devices,
        log: folders.RunLog,
        started: float | None,
    ) -> None:
        """Starts or resumes the run. Only the chief reads and writes its folder."""
        run, settings, team = self.run, self.settings.train, devices.team
        self._description = description = self._describe(start)
        config.announce_unused()
        if team.differs_from_chief(ascii(self._shared_identity()).encode()):
            raise errors.UserError(
                "the workers in TF_CONFIG have different traces or settings. Give each "
                "the same command, and the same files."
            )
        source, changes, arrays = run.folder.checkpoints, None, {}
        if team.is_chief and run.folder.holds_run():
            changes = starting.check_resumes(run, description, self.corpus.split)
            source, first = checkpoints.newest(run.folder)
            arrays = first.to_arrays()
        elif team.is_chief:
            arrays = self._first_checkpoint(start.donor).to_arrays()
        received = archives.decode(team.from_chief(archives.encode(arrays)))
        first = checkpoints.Checkpoint.from_arrays(received)
        first.apply(self.step.model, self.step.optimizer, source)
        self._upgrade(first.state)

        if limit := stopping.finished_by(settings, first.state, self.stops_early):
            reason = stopping.explain(settings, limit)
            _log.info("Nothing to do in %s: %s", run.folder.root, reason)
            if team.is_chief:
                self._mend_best_export()
            return
        trainer = loop.Loop(self, settings, first, run.folder, team, started)

        def begin() -> None:
            if team.is_chief:
                log.start(run.folder.log)
                self._commit(first, changes)
            self._introduce(devices, trainer.limits.clock(first.state).total_steps)

        # While a signal still interrupts at once, and so that a cluster can then go.
        self.dataset.pipeline.prepare()
        if team.is_chief and self.evaluator:
            self.evaluator.prepare()
        judge = None
        if team.is_chief and self.corpus.labels:
            from compiler_opt.pretraining import verdicts  # It imports scikit-learn.

            judge = verdicts.Judge(run.labels, *self.corpus.labels)
        trainer.run(begin)
        if trainer.state.start and self._best:
            warm_start.say_whether_it_helped(trainer.state.start, self._best)
        if judge:
            checkpoints.restore(run.folder.best_checkpoint, self.model)
            held_out = self.evaluator and self.evaluator.labels
            judge.announce(held_out.predictions() if held_out else {})

    def _describe(self, start: starting.Start) -> run_lib.Description:
        split, dataset = starting.describe_split(self.corpus.split), self.dataset
        if dataset.labels:
            parts = dataset.labels, dataset.held_out_labels
            identities = [part and labelled.identity(part) for part in parts]
            split["user_labels"] = hashing.name((self.run.labels, identities))
        settings = config.in_force(
            {
                "train": vars(self.settings.train),
                "losses": self.run.objective.loss_names,
                "model": vars(objective.ModelSettings()),
            }
        )
        for name in self.run.idle_heads:
            names = {f"loss_weights.{name}", f"range_heads.{name}"}
            settings |= dict.fromkeys(names & settings.keys(), 0.0)
        return run_lib.Description(split, settings, start.inherited)

    def _shared_identity(self) -> object:
        """Returns what all the workers must have alike. Their paths may differ."""
        settings = dict(self._description.settings)
        del settings["train.cache_dir"], settings["vocabulary.directory"]
        stored = sorted(entry.digest for entry in self.corpus.split.training)
        return settings, self._description.split, stored, self.run.vocabulary.parts()

    def _upgrade(self, state: checkpoints.State) -> None:
        if state.examples is None:
            entries = self.corpus.split.training
            ranges = [entry.ranges for entry in entries]
            done = older.position(
                state.position, index.count_decisions(entries), ranges
            )
            state.position = done * self.examples // sum(e.examples for e in entries)
        state.examples = self.examples

    def _first_checkpoint(
        self, donor: warm_start.Donor | None
    ) -> checkpoints.Checkpoint:
        """Returns a new run's start. A warm one is the best until it is beaten."""
        state, step, best = checkpoints.State(examples=self.examples), self.step, {}
        if donor:
            donor.give(self.run, step.model)
        else:
            _fit_sketch(step.model.encoder, self.corpus.split.training)
        weights = checkpoints.weights_of(step.model)
        if self.corpus.labels and self.dataset.labels:
            with checkpoints.holding(self.model, weights):
                labelling.fit_heads(
                    labelling.LabelledModel(self.model, self.dataset.labels),
                    self.corpus.labels[0],
                    self.evaluator.labels if self.evaluator else None,
                    known=donor.known if donor else (),
                )
                weights = checkpoints.weights_of(self.model)
            checkpoints.set_weights(step.model, weights)
        if donor and (metrics := self._evaluate(weights, step=0)):
            state.start = {"epoch": 0, "step": 0, "eval": metrics}
            state.best_epoch, best = checkpoints.START, weights
            _log.info(
                "Before training: %s\n  validation: %s",
                metric_tables.describe_loss(metrics),
                metric_tables.summary(metrics),
            )
        elif donor:
            _log.warning(
                "without validation, nothing tells whether training improves on the "
                "starting weights. Give --eval_trace."
            )
        return checkpoints.Checkpoint.take(state, step.model, step.optimizer, best)

    def _commit(self, first: checkpoints.Checkpoint, changes: list[str] | None) -> None:
        """Makes the run's folder, or notes in it that the run goes on."""
        run, state = self.run, first.state
        if changes is None:
            with run.folder.starting():
                run_lib.save_data(run)
                self._write_events()  # Those of a warm start's weights.
                checkpoints.save(run.folder, first, keep=1)
                run_lib.save_description(run, self._description)
        else:
            checkpoints.set_aside(run.folder, state.step + 1, ".damaged")
            run_lib.save_description(run, self._description)
            _log.info("Resuming at step %d, in epoch %d.", state.step, state.epoch)
            for change in changes:
                _log.info("Changed: %s.", change)
        run.folder.tidy()

    def _introduce(self, devices: devices_lib.Devices, total_steps: int) -> None:
        split = self.corpus.split
        _log.info(
            "Training on %s: %s with %d opcodes, %s weights, %s steps.",
            devices.name,
            index.amount(split.training),
            len(self.run.vocabulary.opcodes.names),
            f"{self.model.count_params():,}",
            f"{total_steps:,}",
        )
        if split.validation:
            held_out = index.amount(split.validation)
            _log.info("Validating on %s (%s).", held_out, split.description)
        else:
            _log.info("Training without validation: %s.", split.description)
        if self.corpus.labels:
            labelling.announce(self.run.labels, *self.corpus.labels)
        if self.dataset.only_labels:
            _log.info(
                "Fine-tuning on the labels alone, as long as the held-out ones gain. "
                "With train.full_run = True, a new run trains all heads to the end."
            )

    def _mend_best_export(self) -> None:
        best = self.run.folder.best_export
        if isinstance(best, pathlib.Path) and not exporter_lib.is_whole(best):
            _log.warning("%s is damaged or missing, so it is exported again.", best)
            path = checkpoints.find(self.run.folder, "best")
            moment = checkpoints.restore(path, self.model)
            self.exporter.export([best], moment.epoch, moment.step)

    # What the loop calls.

    def inputs(self, seeds: Iterable[int], start: int) -> Iterator[pipeline.Input]:
        return self.dataset.pipeline.inputs(seeds, start)

    def speeds(self, done: int, seconds: float) -> dict[str, float]:
        made = self.dataset.pipeline
        kinds = features.DECISIONS, *made.pacing
        return {
            f"{kind}_per_second": made.count(kind, done) / seconds for kind in kinds
        }

    def validate(self, weights: checkpoints.Weights, step: int) -> losses.Metrics:
        metrics = self._evaluate(weights, step)
        self._write_events()
        return metrics

    def _evaluate(self, weights: checkpoints.Weights, step: int) -> losses.Metrics:
        """Returns the validation metrics, and writes nothing."""
        if not self.evaluator:
            return {}
        self._seen = findings.Findings(self.run.vocabulary.opcodes, step)
        with checkpoints.holding(self.model, weights):
            metrics, self._scalars = self.evaluator(self._seen.add)
        self._seen.labels = self.evaluator.confusions
        return metrics

    def _write_events(self) -> None:
        """Shows the latest evaluation in TensorBoard."""
        if self._seen and all(map(math.isfinite, self._scalars.values())):
            self._events.add(self._seen.step, self._scalars, self._seen.texts)
            self._events.flush()

    def export(
        self,
        weights: checkpoints.Weights,
        moment: checkpoints.Moment,
        is_latest: bool,
        is_best: bool,
    ) -> None:
        folder = self.run.folder
        wanted = [folder.export(moment.epoch)] * is_latest + [
            folder.best_export
        ] * is_best
        with checkpoints.holding(self.model, weights):
            self.exporter.export(wanted, moment.epoch, moment.step)
        if (
            is_best
            and self._seen
            and (is_latest or self._findings_step() != moment.step)
        ):
            if self._seen.step != moment.step:
                self._evaluate(weights, moment.step)
            results.FINDINGS.write(folder.findings, self._seen.to_json())

    def _findings_step(self) -> int | None:
        with contextlib.suppress(errors.UserError):
            return results.FINDINGS.read(self.run.folder.findings)["step"]
        return None

    def announce(self, line: checkpoints.Line, best: checkpoints.Line) -> None:
        self._best = best
        final = {
            f"{which}/{name}": value
            for which, one in (("final", line), ("best", best))
            for name, value in metric_tables.headline(
                one["eval"] or one["train"]
            ).items()
        }
        folder, settings = self.run.folder.hparams_events, self._description.settings
        events.write_hparams(folder, line["step"], settings, final)
        trained, validated = line["train"], line["eval"]
        speeds = " and ".join(
            f"{line[f'{kind}_per_second']:,.0f} {_UNITS[kind]}"
            for kind in self.dataset.pipeline.pacing
        )
        text = f"epoch {line['epoch']}: {speeds}/s, loss {trained['loss']:.3f}"
        if validated:
            text += f", {metric_tables.describe_loss(validated)}"
            text += " (best)" * (line is best)
        source = "validation" if validated else "training"
        _log.info(
            "%s\n  %s: %s", text, source, metric_tables.summary(validated or trained)
        )


def _fit_sketch(layer: keras.layers.Layer, entries: Sequence[index.Entry]) -> None:
    """Fits the whitening of an encoder's function sketch, if it has one."""
    if size := encoder.sketch_directions(layer).shape[1]:
        records = [entry for entry in entries if entry.ranges]
        # By name, so that the builds of one function are chosen together.
        records.sort(key=lambda entry: hashing.digest((entry.project, entry.name)))
        chosen = {entry.place for entry in records[: function_sketch.FUNCTIONS_TO_FIT]}
        functions = index.read(entry for entry in entries if entry.place in chosen)
        layer.sketch_directions.assign(function_sketch.fit_directions(functions, size))

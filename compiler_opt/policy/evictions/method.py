"""Trains an eviction policy: it imitates traces, and then explores and learns."""

import logging
import math
import pathlib
from collections.abc import Mapping, Sequence

import tensorflow as tf

from compiler_opt.base import errors, hashing, urls
from compiler_opt.data import older_splits, selection, split
from compiler_opt.formats import results
from compiler_opt.policy import improvement, objectives, rollouts
from compiler_opt.policy import run as run_lib
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy.evictions import (
    demonstrations,
    examples,
    exploration,
    exporting,
    fitting,
    network,
    views,
)
from compiler_opt.runs import resuming
from compiler_opt.schema import opcodes
from compiler_opt.trace import index
from compiler_opt.training import checkpoints, devices, loop, stopping

_log = logging.getLogger(__name__)


def train(run: run_lib.PolicyRun) -> checkpoints.State:
    request, settings, folder = run.request, run.settings, run.folder
    entries = run.entries("an eviction policy imitates")
    given = run.validation_entries()
    parts = older_splits.of_entries(entries, given, run.fraction)
    if run.stored.fixed.get("--eval_trace") != _identify(parts.validation):
        parts = split.of_entries(entries, given, run.fraction)
    numbering = selection.choose_numbering(parts.training)
    selection.check_numbering([*parts.training, *parts.validation], numbering)
    if not parts.validation:
        settings.train.check_needs_no_validation(parts.description)
    imitates = not _has_imitated(run, run.stored.state)
    training, validation = _begin(run, parts, imitates)
    model = network.EvictionModel(run.encoder(), settings.policy)
    method = EvictionMethod(model, numbering, training, settings)
    held_out = views.View(validation) if validation else None
    task = fitting.Imitation(model, settings.train, held_out, run.events)
    task.use(views.View(training))
    start = run.restore(task, model.network)
    prepared = run.prepare()
    if imitates:
        if start.state.step:
            _log.info("Resuming at step %d.", start.state.step)
        _log.info(
            "Imitating %s decisions on %s, and validating on %s (%s).",
            f"{len(training):,}",
            devices.local(1).name,
            f"{len(validation or ()):,}",
            parts.description,
        )
        loop.Loop(task, settings.train, start, folder, started=request.started).run()
        _, start = checkpoints.newest(folder)

    state = start.state
    if state.rounds:
        _mend(run, method, start)
    else:
        if state.step:
            checkpoints.restore(folder.best_checkpoint, model)
        both = [folder.imitation_policy, folder.saved_policy]
        if state.exported_step != state.step or any(map(run_lib.needs_export, both)):
            method.export(both, {"round": 0})
            state.exported_step = state.step
            checkpoints.save(folder, start, settings.train.keep_checkpoints)
    if prepared and _has_imitated(run, state):
        run.improve(method, start, prepared)
    return state


def _has_imitated(run: run_lib.PolicyRun, state: checkpoints.State) -> bool:
    """To imitate the heuristic would undo what a warm start has learned."""
    is_warm = run.request.warm_start or run.stored.is_warm
    return bool(is_warm or stopping.finished_by(run.settings.train, state))


def _identify(entries: Sequence[index.Entry]) -> str:
    return hashing.name([entry.digest for entry in entries])


def _begin(
    run: run_lib.PolicyRun, parts: split.Split, imitates: bool
) -> tuple[examples.Examples, examples.Examples | None]:
    """Returns what to imitate, and what to validate that on."""
    own = run.settings.policy
    for entry in (*parts.training, *parts.validation):
        demonstrations.check(entry, parts.training[0])
    with run.beginning(
        entries=parts.training,
        new_network=lambda size: network.EvictionNetwork(size, own.width, own.layers),
        inputs={
            "--trace": _identify(parts.training),
            "--eval_trace": _identify(parts.validation),
        },
        is_learning=imitates,
    ) as (export, changes):
        if imitates and run.stored.state.rounds:
            raise errors.UserError(
                f"{run.folder.root} has begun to improve on its imitation, so that "
                f"cannot go on: {resuming.some(changes, '; ')}. Undo that to resume "
                "it, or choose another --root_dir."
            )
        # Without imitation, only the checks of exports need decisions.
        limit = own.decisions_per_function
        enough = math.inf if imitates else limit
        training = demonstrations.read(parts.training, export, limit, enough)
        if not (parts.validation and imitates):
            return training, None
        return training, demonstrations.read(parts.validation, export, limit)


def _mend(
    run: run_lib.PolicyRun, method: improvement.Method, start: checkpoints.Checkpoint
) -> None:
    folder, model = run.folder, method.task.step.model
    if run_lib.needs_export(folder.saved_policy):
        improvement.export_best_again(method, run.settings, folder, start)
    # It is only for comparison, so a user may have removed it.
    if folder.imitation_policy.exists() and run_lib.needs_export(
        folder.imitation_policy
    ):
        weights = checkpoints.weights_of(model)
        checkpoints.set_weights(model, start.best)
        method.export([folder.imitation_policy], {"round": 0})
        checkpoints.set_weights(model, weights)


class EvictionMethod(improvement.Method):
    def __init__(
        self,
        model: network.EvictionModel,
        numbering: opcodes.Numbering,
        sample: examples.Examples,
        settings: settings_lib.Settings,
    ) -> None:
        self._model, self._numbering, self._settings = model, numbering, settings
        self._views: dict[pathlib.Path, views.View] = {}
        self.task: fitting.EvictionFit = fitting.EvictionFit(
            model, self._loss, settings.train
        )
        logits = settings.policy.exports_logits
        self._exporter = exporting.EvictionExporter(model, sample, logits)

    def export(
        self, destinations: Sequence[urls.Path], details: Mapping[str, object]
    ) -> None:
        self._exporter.export(destinations, self._numbering, details)

    def _loss(self, logits: tf.Tensor, batch: objectives.DecisionBatch) -> tf.Tensor:
        chosen = self._settings.improvement
        # In full, the weight would let a few long functions' noise dominate.
        gain = chosen.objective(logits, batch) * tf.sqrt(batch.weight)
        return gain + chosen.imitation_weight * objectives.imitation(logits, batch)

    def explore(
        self,
        playing: rollouts.Rollouts,
        excerpts: rollouts.Excerpts,
        number: int,
        until: float,
        path: pathlib.Path,
    ) -> results.Metrics:
        chosen = self._settings.improvement
        work = exploration.Exploring(
            compiler=playing.of_excerpts,
            encoder=playing.encoder,
            measure=chosen.measure,
            forks_per_function=chosen.forks_per_function,
            columns_per_fork=chosen.columns_per_fork,
            temperature=chosen.temperature,
            seed=(self._settings.train.seed, number),
            policy_in_trials=number > chosen.heuristic_rounds,
            until=until,
        ).explore
        parts, rows, trials = [], [], 0
        for excerpt, (part, found) in playing.each("exploring", excerpts, work, until):
            parts += [part] if part else []
            rows += rollouts.against_default(excerpt, found)
            trials += sum(len(allocation.trials) for allocation in found)
        if not trials:
            return {}
        examples.save(examples.join(parts), path)
        return rollouts.summary(rows) | {"functions": len(rows), "trials": trials}

    def use(self, paths: Sequence[pathlib.Path]) -> None:
        self._model.network.soften(self._settings.improvement.softening)
        for path in paths:
            if path not in self._views:
                self._views[path] = views.View(examples.load(path))
                self._model.encode_if_frozen(self._views[path])
        self.task.use(views.join([self._views[path] for path in paths]))

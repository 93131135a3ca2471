"""Trains a task until a limit is reached, saving all the while.

A checkpoint is the only record of progress. One is written before an epoch is
validated and exported, and again after, so a kill at any moment loses steps but
nothing else.
"""

import abc
import contextlib
import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from compiler_opt.base import errors, progress
from compiler_opt.data import pipeline
from compiler_opt.model import losses
from compiler_opt.runs import events, folders
from compiler_opt.schema import metric_tables
from compiler_opt.training import checkpoints, cluster, stopping
from compiler_opt.training import settings as settings_lib
from compiler_opt.training import step as step_lib

_log = logging.getLogger(__name__)
# Reading a result makes the host wait for the device, so several are read at once.
_STEPS_BETWEEN_READS = 16
_QUIET_SECONDS = 10


class Task(abc.ABC):
    """What the loop trains. A run that was killed may call any method twice.

    Attributes:
        step: Trains the task's model.
        examples: How many an epoch has.
        unit: What a user calls them.
        stops_early: Whether it ends as soon as an epoch gains little for the labels.
        batch_size: How many every step has, but for an epoch's last.
        texts: For TensorBoard's Text tab, at the first step.
    """

    step: step_lib.Step
    examples: int
    unit = "decisions"
    stops_early = False
    batch_size: int
    texts: Mapping[str, str] = {}

    @abc.abstractmethod
    def inputs(self, seeds: Iterable[int], start: int) -> Iterator[pipeline.Input]:
        """Yields an epoch for each seed, the first from its `start`th example on."""

    def scalars(self, totals: losses.Totals, own: dict[str, float]) -> dict[str, float]:
        """Returns TensorBoard's values for a step, given the loop's `own`."""
        return totals.scalars() | own

    def speeds(self, done: int, seconds: float) -> dict[str, float]:
        """Returns what metrics.jsonl says of an epoch's speed."""
        return {}

    def validate(self, weights: checkpoints.Weights, step: int) -> losses.Metrics:
        """Measures the present weights, or returns nothing without validation data."""
        return {}

    def export(  # noqa: B027
        self,
        weights: checkpoints.Weights,
        moment: checkpoints.Moment,
        is_latest: bool,
        is_best: bool,
    ) -> None:
        """Writes what users take from an epoch."""

    def announce(self, line: checkpoints.Line, best: checkpoints.Line) -> None:  # noqa: B027
        """Tells the user how an epoch went. It is the best if `line is best`."""


class _DivergedError(Exception):
    """A loss or a weight is not finite."""


class _Started(NamedTuple):
    """A step whose result has not been read."""

    result: tf.Tensor
    rate: float
    seconds: float


class Loop:
    """Runs on every worker alike; only the chief writes.

    Attributes:
        state: Where the run stands.
        limits: This invocation's limits.
    """

    def __init__(
        self,
        task: Task,
        settings: settings_lib.TrainSettings,
        start: checkpoints.Checkpoint,
        folder: folders.TrainingFolder | None,
        team: cluster.Team = cluster.ALONE,
        started: float | None = None,
    ) -> None:
        """The model and the optimizer have been set to `start` already.

        Without a `folder`, nothing is saved. `started` is when the command began, by
        time.monotonic.
        """
        self._task, self._settings, self._team = task, settings, team
        self._root = folder.root if folder else None
        self._folder = folder if team.is_chief else None
        self.state, self._best = start.state, start.best
        self.limits = stopping.Limits(
            settings,
            task.examples,
            task.batch_size,
            start.state,
            started,
            task.stops_early,
        )
        self._events = (
            events.Writer(self._folder.train_events) if self._folder else None
        )
        self._texts = task.texts
        self._request = stopping.StopRequest()
        self._saved_step = start.state.step
        # Not known after a resume: best.npz may be of a moment that was given up.
        self._published: checkpoints.Moment | None = None

    def run(self, first: Callable[[], None] = lambda: None) -> None:
        """Calls `first` when signals are held back already, and then trains."""
        handling = stopping.signals_handled_by(self._request)
        with (
            handling if self._root else contextlib.nullcontext(),
            contextlib.closing(self._inputs()) as inputs,
        ):
            first()
            try:
                limit = self._run_to_limit(inputs)
            except _DivergedError:
                raise self._diverged() from None
        if limit is not stopping.Limit.EPOCHS:
            step = self.state.step
            _log.info(
                "Stopped at step %d: %s", step, stopping.explain(self._settings, limit)
            )

    def _inputs(self) -> Generator[pipeline.Input, None, None]:
        seeds = (
            int(np.random.default_rng([self._settings.seed, epoch]).integers(1, 2**31))
            for epoch in range(self.state.epoch, self._settings.epochs)
        )
        yield from self._task.inputs(seeds, self.state.position)

    def _run_to_limit(self, inputs: Iterator[pipeline.Input]) -> stopping.Limit:
        while True:
            state, limit = self.state, self._check_limits()
            if state.position == self._task.examples or (
                limit and state.reported_step < state.step
            ):
                if self._team.is_chief:
                    self._report()
                    self._save(again=True)
                self.state = checkpoints.State.decode(
                    self._team.from_chief(state.encode())
                )
            elif limit:
                return limit
            else:
                self._train(inputs)
                self._save()

    def _interruptions(self) -> tuple[int, int]:
        """A signal or the time stops all the workers at the same step."""
        out_of_time = self.limits.is_out_of_time(self.state)
        return self._team.maximum(self._request.number, out_of_time)

    def _check_limits(self) -> stopping.Limit | None:
        signal, out_of_time = self._interruptions()
        if signal:
            self._save()
            raise errors.StoppedError(
                f"Stopped at step {self.state.step}, which is saved in {self._root}. "
                "The same command goes on from there.",
                signal,
            )
        return self.limits.reached(self.state, bool(out_of_time))

    def _train(self, inputs: Iterator[pipeline.Input]) -> None:
        """Goes on to the end of the epoch, or to a limit."""
        state, task, settings = self.state, self._task, self._settings
        epochs = math.ceil(self.limits.clock(state).total_epochs)
        unread: list[_Started] = []
        status, last_step_ended = "", time.perf_counter()
        with progress.Progress(
            f"epoch {state.epoch} ({state.epoch + 1} of {epochs})",
            task.examples,
            task.unit,
            done=state.position,
            delay=0 if self._root else _QUIET_SECONDS,
        ) as bar:
            for batches, examples in inputs:
                rate = settings.rate_at(self.limits.clock(state)) * state.rate_scale
                result = task.step(batches, rate)
                seconds = time.perf_counter() - last_step_ended
                last_step_ended += seconds
                unread.append(_Started(result, rate, seconds))
                state.step += 1
                state.position += examples
                saves = state.step % settings.checkpoint_every_steps == 0
                reads = saves or not status or len(unread) == _STEPS_BETWEEN_READS
                if reads:
                    status = self._read(unread)
                bar.advance(examples, status)
                if saves:
                    self._save()
                # To ask the other workers is to wait for the device too.
                asks = reads or self._team.is_alone
                if (
                    state.position == task.examples
                    or self.limits.reached(state, False)
                    or (asks and any(self._interruptions()))
                ):
                    break
        if unread:
            self._read(unread)
            state.seconds += time.perf_counter() - last_step_ended

    def _read(self, unread: list[_Started]) -> str:
        """Enters these steps in the state and in TensorBoard, and empties the list."""
        state, terms = self.state, self._task.step.terms
        epoch = losses.Totals(terms, state.sums)
        results = self._task.step.read([started.result for started in unread])
        first = state.step - len(unread) + 1
        for step, (started, result) in enumerate(
            zip(unread, results, strict=True), first
        ):
            if not np.isfinite(tf.nest.flatten(result)).all():
                state.step = step - 1
                raise _DivergedError
            own = losses.Totals(terms, result.sums)
            epoch.add(result.sums)
            state.seconds += started.seconds
            if self._events:
                scalars = {
                    "learning_rate": started.rate,
                    "gradient_norm": result.gradient_norm,
                    "steps_per_second": 1 / started.seconds,
                }
                self._events.add(step, self._task.scalars(own, scalars), self._texts)
                self._texts = {}
        state.sums = {head: list(sums) for head, sums in epoch.sums.items()}
        unread.clear()
        return f"loss {own.loss:.3f}"

    def _report(self) -> None:
        """Reports on the present weights. Only a whole epoch can stay the best."""
        state, task = self.state, self._task
        weights = checkpoints.weights_of(task.step.model)
        metrics = task.validate(weights, state.step)
        values = np.array([value or 0 for value in metrics.values()])
        if not all(np.isfinite(part).all() for part in (values, *weights.values())):
            raise _DivergedError
        line: checkpoints.Line = {"epoch": state.epoch, "step": state.step}
        line |= task.speeds(state.position, state.seconds)
        line["train"] = losses.Totals(task.step.terms, state.sums).metrics()
        line["eval"] = metrics
        if state.start and not state.epoch:
            line["start"] = state.start["eval"]
        best = state.best_line
        if not best or not metrics or metric_tables.gain(metrics, best["eval"]) > 0:
            best = line

        self._publish(weights, line, is_latest=True, is_best=best is line)
        if self._published != checkpoints.Moment.of(best):
            self._publish(self._best, best, is_latest=False, is_best=True)
        state.reported_step, state.unfinished = state.step, line
        if self._folder:
            self._folder.write_metrics(state.records())
        task.announce(line, best)
        if state.position == task.examples:
            state.end_epoch(is_best=best is line)
            self._best = weights if best is line else self._best
            self._lower_rate_on_plateau()

    def _publish(
        self,
        weights: checkpoints.Weights,
        line: checkpoints.Line,
        is_latest: bool,
        is_best: bool,
    ) -> None:
        moment = checkpoints.Moment.of(line)
        self._task.export(weights, moment, is_latest, is_best)
        if is_best:
            self._published = moment
            if self._folder:
                checkpoints.save_best(self._folder, weights, moment)

    def _lower_rate_on_plateau(self) -> None:
        state, waited = self.state, self.state.epochs_since_best
        scale = self._settings.plateau.after_epoch(state.rate_scale, waited)
        if scale != state.rate_scale:
            state.rate_scale = scale
            _log.info(
                "No new best for %d epoch(s): the learning rate is now scaled by %g.",
                waited,
                scale,
            )

    def _save(self, again: bool = False) -> None:
        state, step = self.state, self._task.step
        if not self._folder or (state.step == self._saved_step and not again):
            return
        taken = checkpoints.Checkpoint.take(
            state, step.model, step.optimizer, self._best
        )
        if not taken.is_finite():
            raise _DivergedError
        if self._events:
            self._events.flush()
        checkpoints.save(self._folder, taken, self._settings.keep_checkpoints)
        self._saved_step = state.step

    def _diverged(self) -> errors.UserError:
        state = self.state
        if self._folder and self._events:
            self._events.flush()
            # Those very weights gave the loss, and would give it again.
            if state.step == self._saved_step > state.reported_step:
                checkpoints.set_aside(self._folder, state.step, ".diverged")
        where, name = (
            (f" in {self._root}", "train") if self._root else ("", "improvement")
        )
        return errors.UserError(
            f"training{where} diverged after step {state.step}: a loss or a weight is "
            "not finite. Earlier checkpoints and exports are intact. Lower "
            f"{name}.learning_rate ({self._settings.learning_rate}), and the same "
            "command goes on from the last of them."
        )

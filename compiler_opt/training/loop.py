"""Trains until a limit is reached, saving all the while.

A checkpoint is the only record of progress. One is written before an epoch is
validated and exported, and again after, so a kill at any moment loses steps but
nothing else.
"""

import contextlib
import logging
import math
import time

import gin
import numpy as np

from compiler_opt.base import errors, progress, signals
from compiler_opt.data import pipeline
from compiler_opt.runs import events
from compiler_opt.training import (
    checkpoints,
    metrics,
    reporting,
    setup,
    starting,
    stopping,
)
from compiler_opt.training import state as state_lib

_log = logging.getLogger(__name__)


class Loop:
    """Runs on every worker alike; only the chief writes."""

    def __init__(
        self,
        training: setup.Training,
        start: starting.Start,
        export: reporting.Export,
        started: float,
    ) -> None:
        """`started` is when the command began, by time.monotonic."""
        self._training = training
        self._start = start
        self._team = training.team
        self._folder = training.run.folder
        self._state = state = start.snapshot.state
        self._plan = stopping.Plan(training.settings, training.pipeline, state, started)
        self._reporter = reporting.Reporter(training, export, start.snapshot.best)
        self._events = events.Writer(self._folder.train_events)
        self._texts = {"config": gin.operative_config_str()}
        self._request = signals.Request()
        self._saved_step = state.step

    def is_finished(self) -> bool:
        """Tells whether the run was over before this invocation, and says why."""
        limit = self._plan.reached(self._state, out_of_time=False)
        if not limit or self._state.reported_step < self._state.step:
            return False
        _log.info(
            "Nothing to do in %s: %s", self._folder.root, self._plan.explain(limit)
        )
        return True

    def run(self) -> None:
        self._training.pipeline.prepare()  # While a signal still interrupts at once.
        with signals.handled_by(self._request):
            if self._team.is_chief:
                starting.commit(self._training, self._start)
            starting.announce(self._training, self._plan.clock(self._state).total_steps)
            try:
                limit = self._run_to_limit()
            except reporting.DivergedError:
                raise self._diverged() from None
        if limit is not stopping.Limit.EPOCHS:
            step = self._state.step
            _log.info("Stopped at step %d: %s", step, self._plan.explain(limit))

    def _run_to_limit(self) -> stopping.Limit:
        while True:
            state, limit = self._state, self._check_limits()
            if self._is_epoch_over() or (limit and state.reported_step < state.step):
                self._report()
            elif limit:
                return limit
            else:
                self._train()
                self._save()

    def _is_epoch_over(self) -> bool:
        return self._state.position == self._training.pipeline.decisions

    def _check_limits(self) -> stopping.Limit | None:
        """A signal or the time stops all the workers at the same step."""
        signal, out_of_time = self._team.maximum(
            self._request.number, self._plan.is_out_of_time(self._state)
        )
        if signal:
            self._save()
            raise errors.StoppedError(
                f"Stopped at step {self._state.step}, which is saved in "
                f"{self._folder.root}. The same command goes on from there.",
                signal,
            )
        return self._plan.reached(self._state, bool(out_of_time))

    def _train(self) -> None:
        """Goes on to the end of the epoch, or to a limit."""
        state, data = self._state, self._training.pipeline
        settings = self._training.settings
        random = np.random.default_rng([settings.seed, state.epoch])
        seed = int(random.integers(1, 2**31))
        epochs = math.ceil(self._plan.clock(state).total_epochs)
        title = f"epoch {state.epoch} ({state.epoch + 1} of {epochs})"
        last_step_ended = time.perf_counter()
        with (
            progress.Progress(
                title, data.decisions, "decisions", state.position
            ) as bar,
            contextlib.closing(data.inputs(seed, state.position)) as inputs,
        ):
            for one in inputs:
                scalars = self._take_step(one)
                seconds = time.perf_counter() - last_step_ended
                last_step_ended += seconds
                state.seconds += seconds
                if self._team.is_chief:
                    scalars["steps_per_second"] = 1 / seconds
                    self._events.add(state.step, scalars, self._texts)
                    self._texts = {}
                bar.advance(int(one.decisions), f"loss {scalars['loss']:.3f}")
                if state.step % settings.checkpoint_every_steps == 0:
                    self._save()
                if self._check_limits():
                    return

    def _take_step(self, one: pipeline.Input) -> dict[str, float]:
        state, training = self._state, self._training
        rate = training.settings.rate_at(self._plan.clock(state)) * state.rate_scale
        result = training.step(one.shares, rate)
        own = metrics.Totals(training.run.objective.weights)
        own.add(result.sums)
        norm = float(result.gradient_norm)
        if not (own.is_finite() and math.isfinite(norm)):
            raise reporting.DivergedError
        state.step += 1
        state.position += int(one.decisions)
        state.sums = own.added_to(state.sums)
        return own.scalars() | {"learning_rate": rate, "gradient_norm": norm}

    def _report(self) -> None:
        if self._team.is_chief:
            self._reporter.report(self._state)
            self._save(again=True)
        self._state = state_lib.State.decode(
            self._team.from_chief(self._state.encode())
        )

    def _save(self, again: bool = False) -> None:
        state, step = self._state, self._training.step
        if not self._team.is_chief or (state.step == self._saved_step and not again):
            return
        best = self._reporter.best
        snapshot = checkpoints.Snapshot.take(state, step.model, step.optimizer, best)
        if not snapshot.is_finite():
            raise reporting.DivergedError
        self._events.flush()
        checkpoints.save(
            self._folder, snapshot, self._training.settings.keep_checkpoints
        )
        self._saved_step = state.step

    def _diverged(self) -> errors.UserError:
        state = self._state
        if self._team.is_chief:
            self._events.flush()
            # Those very weights gave the loss, and would give it again.
            if state.step == self._saved_step > state.reported_step:
                checkpoints.set_aside(self._folder, state.step, ".diverged")
        return errors.UserError(
            f"training in {self._folder.root} diverged after step {state.step}: a loss "
            "or a weight is not finite. Earlier checkpoints and exports are intact. "
            f"Lower train.learning_rate ({self._training.settings.learning_rate}), and "
            "the same command goes on from the last of them."
        )

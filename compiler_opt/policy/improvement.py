"""Improves a policy against the real compiler, round after round.

A round makes trials near the latest policy. It then fits a new one to all the trials
so far, from the same start each time, so that no round inherits the overfitting of
the last.
"""

import abc
import contextlib
import dataclasses
import itertools
import logging
import math
import pathlib
import shutil
import signal
import time
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from compiler_opt.base import errors, files, older, urls
from compiler_opt.formats import policy_files, results
from compiler_opt.policy import code as code_lib
from compiler_opt.policy import excerpts as excerpts_lib
from compiler_opt.policy import rollouts as rollouts_lib
from compiler_opt.policy import settings as settings_lib
from compiler_opt.runs import events, folders
from compiler_opt.training import checkpoints, loop

_log = logging.getLogger(__name__)
# A policy that keeps the allocator busy is not worth its gain.
_MOST_DECISIONS = 1.5
# Of the time that is left, what exploring leaves for the rest of its round, beside
# twice what the last round took for that.
_SPARE = 0.25


class Method(abc.ABC):
    """What differs between the kinds of policy. Its `task` fits the policy."""

    task: loop.Task

    @abc.abstractmethod
    def export(
        self, destinations: Sequence[urls.Path], details: Mapping[str, object]
    ) -> None:
        """Writes the policy as it stands, with `details` in its metadata."""

    @abc.abstractmethod
    def explore(
        self,
        playing: rollouts_lib.Rollouts,
        excerpts: rollouts_lib.Excerpts,
        number: int,
        until: float,
        path: pathlib.Path,
    ) -> results.Metrics:
        """Saves round `number`'s trials, and returns metrics; or neither, for none."""

    @abc.abstractmethod
    def use(self, paths: Sequence[pathlib.Path]) -> None:
        """Gives the task these trials. The model has its starting weights."""


def measure_of(record: checkpoints.Line) -> tuple[str, float]:
    """Returns what a round is judged by, and its ratio to the default's."""
    measure = older.policy_round(record)["measure"]
    return measure, record["eval"][f"{measure}_ratio_geomean"]


def best_round(rounds: list[checkpoints.Line]) -> checkpoints.Line:
    def rank(record: checkpoints.Line) -> tuple[bool, float]:
        is_busy = record["eval"]["decisions_ratio"] > _MOST_DECISIONS
        return is_busy, measure_of(record)[1]

    return min(rounds, key=rank)


def fit(
    task: loop.Task, settings: settings_lib.Settings, optimizer: Sequence[np.ndarray]
) -> results.Metrics:
    """Runs a round's epochs on what the task was given, from that optimizer state."""
    task.step.optimizer.set_weights(optimizer)
    own = dataclasses.replace(
        settings.train,
        epochs=settings.improvement.epochs,
        learning_rate=settings.improvement.learning_rate,
        max_steps=None,
        max_seconds=None,
        epochs_per_invocation=None,
    )
    start = checkpoints.Checkpoint(checkpoints.State(), {}, {})
    trainer = loop.Loop(task, own, start, folder=None)
    trainer.run()
    return trainer.state.lines[-1]["train"]


def export_best_again(
    method: Method,
    settings: settings_lib.Settings,
    folder: folders.PolicyFolder,
    start: checkpoints.Checkpoint,
) -> None:
    """Only the last round's weights are kept, so an earlier round is fitted again."""
    model, optimizer = method.task.step.model, method.task.step.optimizer
    weights = checkpoints.weights_of(model)
    fresh = [variable.numpy() for variable in optimizer.variables]
    rounds = start.state.rounds
    if (number := best_round(rounds)["round"]) < len(rounds) - 1:
        checkpoints.set_weights(model, start.best)
        if number:
            method.use([folder.round_trials(n + 1) for n in range(number)])
            fit(method.task, settings, fresh)
    method.export([folder.saved_policy], {"round": number})
    checkpoints.set_weights(model, weights)
    optimizer.set_weights(fresh)


@dataclasses.dataclass
class Improver:
    """Goes on from `start`, whose best weights are what each fit starts from."""

    method: Method
    code: code_lib.Prepared
    settings: settings_lib.Settings
    folder: folders.PolicyFolder
    start: checkpoints.Checkpoint
    validation_events: events.Writer

    def __post_init__(self) -> None:
        limit = self.settings.improvement.max_function_decisions
        self.training = [
            excerpt
            for excerpt in self.code.training
            if self._is_hot(excerpt)
            or max(one.decisions for one in excerpt.default.values()) <= limit
        ]
        if not self.training:
            raise errors.UserError(
                f"all of --data_path's excerpts have a function of over {limit} "
                "decisions. Raise improvement.max_function_decisions."
            )
        _log.info(
            "Improving on %d of %d functions (improvement.max_function_decisions is "
            "%d), and validating on %d.",
            rollouts_lib.count(self.training),
            rollouts_lib.count(self.code.training),
            limit,
            rollouts_lib.count(self.code.validation),
        )
        self._train_events = events.Writer(self.folder.train_events)
        optimizer = self.method.task.step.optimizer
        self._fresh_optimizer = [variable.numpy() for variable in optimizer.variables]
        # What the last round took after its exploring.
        self._closing_seconds = 0.0

    def run(self, deadline: float) -> None:
        """Cuts a round's exploring short, if the round can then end by `deadline`."""
        state = self.start.state
        with files.scratch() as scratch, contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder.bundle, ignore_errors=True)
            self._latest = scratch / "policy"
            self._export(max(len(state.rounds) - 1, 0))
            while (number := len(state.rounds)) <= self.settings.improvement.rounds:
                started = time.monotonic()
                left = (deadline - started) * (1 - _SPARE) - 2 * self._closing_seconds
                # By the clock that the machines of a cluster have in common.
                train = self._explore(number, time.time() + left) if number else {}
                if number and not train:
                    _log.info("Stopping at improvement.max_seconds.")
                    return
                explored = time.monotonic()
                self._finish(number, train, started)
                self._closing_seconds = time.monotonic() - explored

    def _finish(self, number: int, train: results.Metrics, started: float) -> None:
        state, folder = self.start.state, self.folder
        if number:
            train |= self._fit(number)
            self._export(number)
        scores = self._playing.score(self.code.validation)
        measured = {name: v for name, v in scores.items() if name != "functions"}
        record = {"round": number, "measure": self.settings.improvement.measure}
        record |= {"train": train, "eval": measured}
        record["seconds"] = time.monotonic() - started
        is_best = best_round([*state.rounds, record]) is record
        if is_best:
            files.copy_folder(self._latest, folder.saved_policy)
            results.SCORES.write(folder.scores, {"round": number, **scores})
        state.rounds.append(record)
        for writer, metrics in (
            (self._train_events, train),
            (self.validation_events, measured),
        ):
            writer.add(state.step + 1 + number, _scalars(metrics))
            writer.flush()
        # First, so that it is whole when the checkpoint says that nothing is left.
        folder.write_metrics(state.records())
        weights = checkpoints.weights_of(self.method.task.step.model)
        latest = self.start.with_weights(weights)
        checkpoints.save(folder, latest, self.settings.train.keep_checkpoints)
        _log.info(
            "round %d: validation cost ratio %.4f, score ratio %.4f, %.2f times the "
            "decisions%s.",
            number,
            measured["cost_ratio_geomean"],
            measured["score_ratio_geomean"],
            measured["decisions_ratio"],
            "; the best so far" * is_best,
        )

    def _export(self, number: int) -> None:
        self.method.export([self._latest], {"round": number})
        self._playing = self.code.rollouts.with_policy(
            policy_files.find(self._latest), self.folder.bundle
        )

    def _explore(self, number: int, until: float) -> results.Metrics:
        """Returns nothing if there is no time for a trial."""
        path = self.folder.round_trials(number)
        # Written last, so it says that the trials are whole.
        summary = path.with_suffix(".json")
        if not (path.exists() and summary.exists()):
            turn = next(itertools.islice(self._turns(), number - 1, None))
            metrics = self.method.explore(self._playing, turn, number, until, path)
            if not metrics and time.time() > until:
                return {}
            if not metrics:
                raise errors.UserError(
                    f"round {number} found nothing to try. Start again in another "
                    "--root_dir, with more code in --data_path."
                )
            files.write_json(summary, metrics)
        return files.read_json(summary, f"Remove {path}")

    def _is_hot(self, excerpt: excerpts_lib.Excerpt) -> bool:
        return self.settings.improvement.is_of_cost and excerpt.is_hot

    def _turns(self) -> Iterator[list[excerpts_lib.Excerpt]]:
        """Yields each round's excerpts: the hot ones, and the others in their turn."""
        random = np.random.default_rng(self.settings.train.seed)
        hot = [excerpt for excerpt in self.training if self._is_hot(excerpt)]
        rest = [excerpt for excerpt in self.training if not self._is_hot(excerpt)]
        size = self.settings.improvement.functions_per_round
        parts = math.ceil(rollouts_lib.count(rest) / size)
        while True:
            order = random.permutation(len(rest))
            for part in np.array_split(order, max(min(parts, order.size), 1)):
                yield hot + [rest[i] for i in part]

    def _fit(self, number: int) -> results.Metrics:
        checkpoints.set_weights(self.method.task.step.model, self.start.best)
        self.method.use([self.folder.round_trials(n + 1) for n in range(number)])
        return fit(self.method.task, self.settings, self._fresh_optimizer)


def _scalars(metrics: results.Metrics) -> dict[str, float]:
    return {
        f"improvement/{name}": value
        for name, value in metrics.items()
        if isinstance(value, int | float)
    }


class _OutOfTime(BaseException):
    """Like Ctrl-C, it passes by the handlers of errors, and leaves files whole."""


class TimeLimit:
    """Counts only the time that is spent within `running`."""

    def __init__(self, seconds: float | None, spent: float) -> None:
        self._left = (seconds or math.inf) - spent
        self.deadline = math.inf

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Leaves its body when the time is up. Only the main thread may call it."""
        if self._left == math.inf:
            yield
            return

        def stop(*_: object) -> None:
            raise _OutOfTime

        self.deadline = time.monotonic() + self._left
        previous = signal.signal(signal.SIGALRM, stop)
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, min(max(self._left, 1e-3), 1e8))
                yield
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _OutOfTime:
            _log.info("Stopping at improvement.max_seconds.")
        finally:
            signal.signal(signal.SIGALRM, previous)
            self._left = self.deadline - time.monotonic()

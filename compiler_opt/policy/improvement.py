"""Improves a policy against the real compiler, round after round.

A round tries other choices under the latest policy. It then fits a new one to all
the trials so far, starting from the imitation each time, so that no round inherits
the overfitting of the last.
"""

import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import shutil
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from compiler_opt.base import errors, files
from compiler_opt.driver import excerpts as excerpts_lib
from compiler_opt.driver import scorecard
from compiler_opt.policy import (
    batches,
    examples,
    exporting,
    fitting,
    objectives,
)
from compiler_opt.policy import model as model_lib
from compiler_opt.policy import rollouts as rollouts_lib
from compiler_opt.policy import settings as settings_lib
from compiler_opt.runs import events, folders
from compiler_opt.runtime import policy_files
from compiler_opt.schema import figures
from compiler_opt.training import checkpoints, loop

_log = logging.getLogger(__name__)
_SCORE = "score_ratio_geomean"
# A policy that keeps the allocator busy is not worth its score.
_MOST_DECISIONS = 1.5


def best_round(rounds: list[checkpoints.Line]) -> checkpoints.Line:
    def cost(record: checkpoints.Line) -> tuple[bool, float]:
        metrics = record["eval"]
        return metrics["decisions_ratio"] > _MOST_DECISIONS, metrics[_SCORE]

    return min(rounds, key=cost)


@dataclasses.dataclass
class Improver:
    """Goes on from `start`, whose best weights are the imitation's."""

    model: model_lib.Model
    exporter: exporting.Exporter
    rollouts: rollouts_lib.Rollouts
    training: rollouts_lib.Excerpts
    validation: rollouts_lib.Excerpts
    settings: settings_lib.Settings
    folder: folders.PolicyFolder
    start: checkpoints.Checkpoint
    validation_events: events.Writer

    def __post_init__(self) -> None:
        limit = self.settings.improvement.max_function_decisions
        everything = rollouts_lib.count(self.training)
        self.training = [
            excerpt
            for excerpt in self.training
            if max(function.decisions for function in excerpt.default.values()) <= limit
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
            everything,
            limit,
            rollouts_lib.count(self.validation),
        )
        self._train_events = events.Writer(self.folder.train_events)
        self._trials: dict[int, batches.View] = {}

    def run(self) -> None:
        chosen, state = self.settings.improvement, self.start.state
        with files.scratch() as scratch, contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder.bundle, ignore_errors=True)
            self._latest = scratch / "policy"
            self._export(max(len(state.rounds) - 1, 0))
            while (number := len(state.rounds)) <= chosen.rounds:
                spent = sum(record["seconds"] for record in state.rounds)
                if spent >= (chosen.max_seconds or math.inf):
                    _log.info("Stopping at improvement.max_seconds.")
                    return
                self._round(number)

    def _round(self, number: int) -> None:
        started, state, folder = time.monotonic(), self.start.state, self.folder
        train: scorecard.Figures = {}
        if number:
            train = self._explore(number)
            train |= self._fit(number)
            self._export(number)
        scores = self._playing.score(self.validation)
        measured = {name: v for name, v in scores.items() if name != "functions"}
        record = {"round": number, "train": train, "eval": measured}
        state.rounds.append(record | {"seconds": time.monotonic() - started})
        is_best = best_round(state.rounds)["round"] == number
        if is_best:
            files.copy_folder(self._latest, folder.saved_policy)
            header = {"format_version": figures.SCORES_VERSION, "round": number}
            files.write_json(folder.scores, header | scores)
        for writer, metrics in (
            (self._train_events, train),
            (self.validation_events, measured),
        ):
            writer.add(state.step + 1 + number, _scalars(metrics))
            writer.flush()
        # First, so that it is whole when the checkpoint says that nothing is left.
        folder.write_metrics(state.records())
        latest = self.start.with_weights(checkpoints.weights_of(self.model))
        checkpoints.save(folder, latest, self.settings.train.keep_checkpoints)
        _log.info(
            "round %d: validation score ratio %.4f (%.4f to %.4f), %d wins, %d losses, "
            "%.2f times the decisions%s.",
            number,
            measured[_SCORE],
            *measured["score_ratio_interval"],
            measured["wins"],
            measured["losses"],
            measured["decisions_ratio"],
            "; the best so far" * is_best,
        )

    def _export(self, number: int) -> None:
        self.exporter.export([self._latest], {"round": number})
        self._playing = self.rollouts.with_policy(
            policy_files.find(self._latest), self.folder.bundle
        )

    def _explore(self, number: int) -> scorecard.Figures:
        path = self.folder.round_trials(number)
        if not path.exists():
            trials, metrics = self._playing.explore(
                next(itertools.islice(self._turns(), number - 1, None)),
                chosen=self.settings.improvement,
                seed=self.settings.train.seed,
                number=number,
            )
            files.write_json(path.with_suffix(".json"), metrics)
            examples.save(trials, path)
        return files.read_json(path.with_suffix(".json"), f"Remove {path}")

    def _turns(self) -> Iterator[list[excerpts_lib.Excerpt]]:
        """Yields each round's excerpts. All have their turn before any has another."""
        random = np.random.default_rng(self.settings.train.seed)
        size = self.settings.improvement.functions_per_round
        parts = math.ceil(rollouts_lib.count(self.training) / size)
        while True:
            order = random.permutation(len(self.training))
            for part in np.array_split(order, min(parts, order.size)):
                yield [self.training[i] for i in part]

    @functools.cached_property
    def _task(self) -> fitting.Fit:
        chosen = self.settings.improvement

        def loss(logits: tf.Tensor, batch: batches.Batch) -> tf.Tensor:
            # In full, the weight would let a few long functions' noise dominate.
            gain = chosen.objective(logits, batch) * tf.sqrt(batch.weight)
            return gain + chosen.imitation_weight * objectives.imitation(logits, batch)

        task = fitting.Fit(self.model, loss, self.settings.train)
        self._fresh_optimizer = [v.numpy() for v in task.step.optimizer.variables]
        return task

    def _fit(self, number: int) -> scorecard.Figures:
        chosen, task = self.settings.improvement, self._task
        checkpoints.set_weights(self.model, self.start.best)
        self.model.network.soften(chosen.softening)
        task.step.optimizer.set_weights(self._fresh_optimizer)
        for earlier in range(1, number + 1):
            if earlier not in self._trials:
                path = self.folder.round_trials(earlier)
                self._trials[earlier] = batches.View(examples.load(path))
                self.model.encode_if_frozen(self._trials[earlier])
        task.use(batches.join(list(self._trials.values())))
        settings = dataclasses.replace(
            self.settings.train,
            epochs=chosen.epochs,
            learning_rate=chosen.learning_rate,
            max_steps=None,
            max_seconds=None,
            epochs_per_invocation=None,
        )
        start = checkpoints.Checkpoint(checkpoints.State(), {}, {})
        trainer = loop.Loop(task, settings, start, folder=None)
        trainer.run()
        return trainer.state.lines[-1]["train"]


def _scalars(metrics: scorecard.Figures) -> dict[str, float]:
    return {
        f"improvement/{name}": value
        for name, value in metrics.items()
        if isinstance(value, int | float)
    }

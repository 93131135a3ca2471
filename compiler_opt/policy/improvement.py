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

from compiler_opt.base import errors, files, progress
from compiler_opt.driver import excerpts as excerpts_lib
from compiler_opt.driver import scorecard
from compiler_opt.policy import (
    batches,
    examples,
    exporting,
    fitting,
    imitation,
    objectives,
)
from compiler_opt.policy import journal as journal_lib
from compiler_opt.policy import model as model_lib
from compiler_opt.policy import rollouts as rollouts_lib
from compiler_opt.policy import settings as settings_lib
from compiler_opt.runtime import policy_files
from compiler_opt.schema import figures as figures_lib
from compiler_opt.training import schedules

_log = logging.getLogger(__name__)
_LATEST = "latest"
_SCORE = "score_ratio_geomean"
# A policy that keeps the allocator busy is not worth its score.
_MOST_DECISIONS = 1.5


def best_round(rounds: list[journal_lib.Record]) -> journal_lib.Record:
    def cost(record: journal_lib.Record) -> tuple[bool, float]:
        figures = record["eval"]
        return figures["decisions_ratio"] > _MOST_DECISIONS, figures[_SCORE]

    return min(rounds, key=cost)


@dataclasses.dataclass
class Improver:
    model: model_lib.Model
    exporter: exporting.Exporter
    rollouts: rollouts_lib.Rollouts
    training: rollouts_lib.Excerpts
    validation: rollouts_lib.Excerpts
    settings: settings_lib.Settings
    journal: journal_lib.Journal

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
            *(everything, limit, rollouts_lib.count(self.validation)),
        )
        self._trials: dict[int, batches.View] = {}

    def run(self) -> None:
        chosen, state = self.settings.improvement, self.journal.state
        arrays = self.journal.arrays
        self.model.set_weights(arrays.get(_LATEST, arrays[imitation.BEST]))
        with files.scratch() as scratch, contextlib.ExitStack() as stack:
            stack.callback(
                shutil.rmtree, self.journal.folder.bundle, ignore_errors=True
            )
            self._latest = scratch / "policy"
            self._export(max(len(state.rounds) - 1, 0))
            while (number := len(state.rounds)) <= chosen.rounds:
                spent = sum(record["seconds"] for record in state.rounds)
                if spent >= (chosen.max_seconds or math.inf):
                    _log.info("Stopping at improvement.max_seconds.")
                    return
                self._round(number)

    def _round(self, number: int) -> None:
        started, journal = time.monotonic(), self.journal
        train: scorecard.Figures = {}
        if number:
            train = self._explore(number)
            train |= self._fit(number)
            self._export(number)
        scores = self._playing.score(self.validation)
        measured = {name: v for name, v in scores.items() if name != "functions"}
        record = {"round": number, "train": train, "eval": measured}
        journal.state.records.append(record | {"seconds": time.monotonic() - started})
        is_best = best_round(journal.state.rounds)["round"] == number
        if is_best:
            files.copy_folder(self._latest, journal.folder.saved_policy)
            header = {"format_version": figures_lib.SCORES_VERSION, "round": number}
            files.write_json(journal.folder.scores, header | scores)
        step = journal.state.step + 1 + number
        journal.train_events.add(step, _scalars(train))
        journal.validation_events.add(step, _scalars(measured))
        journal.arrays[_LATEST] = self.model.get_weights()
        journal.save()
        _log.info(
            "round %d: validation score ratio %.4f (%.4f to %.4f), %d wins, %d losses, "
            "%.2f times the decisions%s.",
            *(number, measured[_SCORE], *measured["score_ratio_interval"]),
            *(measured["wins"], measured["losses"], measured["decisions_ratio"]),
            "; the best so far" * is_best,
        )

    def _export(self, number: int) -> None:
        self.exporter.export([self._latest], {"round": number})
        self._playing = self.rollouts.with_policy(
            policy_files.find(self._latest), self.journal.folder.bundle
        )

    def _explore(self, number: int) -> scorecard.Figures:
        path = self.journal.folder.round_trials(number)
        if not path.exists():
            trials, figures = self._playing.explore(
                next(itertools.islice(self._shares(), number - 1, None)),
                chosen=self.settings.improvement,
                seed=self.settings.train.seed,
                number=number,
            )
            files.write_json(path.with_suffix(".json"), figures)
            examples.save(trials, path)
        return files.read_json(path.with_suffix(".json"), f"Remove {path}")

    def _shares(self) -> Iterator[list[excerpts_lib.Excerpt]]:
        """Yields each round's excerpts. All have their turn before any has another."""
        random = np.random.default_rng(self.settings.train.seed)
        size = self.settings.improvement.functions_per_round
        parts = math.ceil(rollouts_lib.count(self.training) / size)
        while True:
            order = random.permutation(len(self.training))
            for part in np.array_split(order, min(parts, order.size)):
                yield [self.training[i] for i in part]

    @functools.cached_property
    def _fitter(self) -> fitting.Fitter:
        chosen = self.settings.improvement

        def loss(logits: tf.Tensor, batch: batches.Batch) -> tf.Tensor:
            # In full, the weight would let a few long functions' noise dominate.
            gain = chosen.objective(logits, batch) * tf.sqrt(batch.weight)
            return gain + chosen.imitation_weight * objectives.imitation(logits, batch)

        return fitting.Fitter(self.model, loss, self.settings.train)

    def _fit(self, number: int) -> fitting.Figures:
        chosen, train = self.settings.improvement, self.settings.train
        self.model.set_weights(self.journal.arrays[imitation.BEST])
        self.model.network.soften(chosen.softening)
        self._fitter.restart()
        for earlier in range(1, number + 1):
            if earlier not in self._trials:
                path = self.journal.folder.round_trials(earlier)
                self._trials[earlier] = batches.View(examples.load(path))
                self.model.encode_if_frozen(self._trials[earlier])
        view = batches.join(list(self._trials.values()))

        per_epoch = math.ceil(len(view.examples) / train.batch_size)
        total = per_epoch * chosen.epochs
        order = fitting.shuffled(view, train.batch_size, [train.seed, number])
        last_epoch = []
        with progress.Progress("fitting", total, "steps") as bar:
            for step, part in enumerate(itertools.islice(order, total)):
                clock = schedules.Clock(
                    step, step / per_epoch, total, chosen.epochs, per_epoch
                )
                rate = chosen.learning_rate * train.rate_at(clock) / train.learning_rate
                figures = self._fitter.step(view, part, rate)
                last_epoch += [figures] * (step >= total - per_epoch)
                bar.advance(1, f"loss {figures['loss']:.3f}")
        return {n: float(np.mean([f[n] for f in last_epoch])) for n in last_epoch[0]}


def _scalars(figures: scorecard.Figures) -> dict[str, float]:
    return {
        f"improvement/{name}": value
        for name, value in figures.items()
        if isinstance(value, int | float)
    }

"""What an epoch leaves behind: validation, exports, the best checkpoint and figures."""

import json
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

from compiler_opt.base import files, urls
from compiler_opt.runs import events
from compiler_opt.training import (
    checkpoints,
    examples,
    findings,
    metrics,
    setup,
    tables,
)
from compiler_opt.training import state as state_lib

_log = logging.getLogger(__name__)

# Exports the local model's encoder to some folders, given the epoch and the step.
Export = Callable[[Sequence[urls.Path], int, int], None]


class DivergedError(Exception):
    """A loss or a weight is not finite."""


class Reporter:
    """Everything here may be done twice, by a run that was killed in the middle.

    Attributes:
        best: The weights of the best whole epoch.
    """

    def __init__(
        self, training: setup.Training, export: Export, best: checkpoints.Weights
    ) -> None:
        self._training = training
        self._folder = training.run.folder
        self._export = export
        self._events = events.Writer(self._folder.validation_events)
        self.best = best
        # Not known after a resume: best.npz may be of a moment that was given up.
        self._published: checkpoints.Moment | None = None

    def report(self, state: state_lib.State) -> None:
        """Reports on the present weights. Only a whole epoch enters the state."""
        training = self._training
        weights = checkpoints.weights_of(training.step.model)
        checkpoints.set_weights(training.local_model, weights)
        seen = findings.Findings(training.run.vocabulary.opcodes)
        line = self._measure(state, seen)
        loss, least = line["eval"].get("loss"), state.best_loss
        is_best = loss is None or least is None or loss < least
        moment = checkpoints.Moment(state.step, state.epoch)

        folders = [self._folder.export(state.epoch)]
        if is_best:
            self._publish(weights, moment, folders)
            if seen.first:
                files.write_json(self._folder.findings, seen.to_json(state.step))
        else:
            self._export(folders, moment.epoch, moment.step)
            assert state.best_line
            best = checkpoints.Moment(state.best_line["step"], state.best_line["epoch"])
            if self._published != best:
                self._publish(self.best, best, [])
        self._record([*state.lines, line], line if is_best else state.best_line)
        _log.info("%s", _summary(line, is_best))

        state.reported_step = state.step
        if state.position == training.pipeline.decisions:
            state.end_epoch(line, is_best)
            self.best = weights if is_best else self.best
            self._lower_rate_on_plateau(state)

    def _measure(
        self, state: state_lib.State, seen: findings.Findings
    ) -> dict[str, Any]:
        training = self._training
        figures: metrics.Figures = {}
        if evaluator := training.evaluator:
            figures, scalars = evaluator(seen.add)
            if not all(math.isfinite(value or 0) for value in figures.values()):
                raise DivergedError
            texts = {}
            if seen.first and "mlm" in training.run.objective.weights.heads:
                texts["masked_opcodes"] = examples.describe(
                    *seen.first, training.run.vocabulary.opcodes
                )
            self._events.add(state.step, scalars, texts)
            self._events.flush()
        return {
            "epoch": state.epoch,
            "step": state.step,
            "decisions_per_second": state.position / state.seconds,
            "train": metrics.Totals(
                training.run.objective.weights, state.sums
            ).figures(),
            "eval": figures,
        }

    def _publish(
        self,
        weights: checkpoints.Weights,
        moment: checkpoints.Moment,
        others: Sequence[urls.Path],
    ) -> None:
        checkpoints.set_weights(self._training.local_model, weights)
        self._export([*others, self._folder.best_export], moment.epoch, moment.step)
        checkpoints.save_best(self._folder, weights, moment)
        self._published = moment

    def _record(self, lines: list[dict[str, Any]], best: dict[str, Any] | None) -> None:
        assert best
        text = "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines)
        files.write_text(self._folder.metrics, text)
        final = {
            f"{which}/{name}": value
            for which, line in (("final", lines[-1]), ("best", best))
            for name, value in tables.headline(line["eval"] or line["train"]).items()
        }
        settings = self._training.description.settings
        events.write_hparams(
            self._folder.hparams_events, lines[-1]["step"], settings, final
        )

    def _lower_rate_on_plateau(self, state: state_lib.State) -> None:
        plateau, waited = self._training.plateau, state.epochs_since_best
        scale = plateau.after_epoch(state.rate_scale, waited)
        if scale != state.rate_scale:
            state.rate_scale = scale
            _log.info(
                "No new best for %d epoch(s): the learning rate is now scaled by %g.",
                *(waited, scale),
            )


def _summary(line: dict[str, Any], is_best: bool) -> str:
    trained, validated = line["train"], line["eval"]
    text = (
        f"epoch {line['epoch']}: {line['decisions_per_second']:,.0f} decisions/s, "
        f"loss {trained['loss']:.3f}"
    )
    if validated:
        text += f", validation loss {validated['loss']:.3f}" + " (best)" * is_best
    source = "validation" if validated else "training"
    return f"{text}\n  {source}: {tables.summary(validated or trained)}"

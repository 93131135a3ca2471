"""Teaches a policy to choose as the traces do."""

import itertools
import logging
import math

from compiler_opt.base import progress
from compiler_opt.policy import batches, examples, fitting, objectives
from compiler_opt.policy import journal as journal_lib
from compiler_opt.policy import model as model_lib
from compiler_opt.training import schedules
from compiler_opt.training import settings as settings_lib

_log = logging.getLogger(__name__)

# The journal's name for the weights of the best epoch.
BEST = "imitation"


def run(
    model: model_lib.Model,
    training: examples.Examples,
    validation: examples.Examples | None,
    settings: settings_lib.TrainSettings,
    journal: journal_lib.Journal,
) -> None:
    """Leaves the model with the weights of its best epoch."""
    state, arrays = journal.state, journal.arrays
    fitter = fitting.Fitter(model, objectives.imitation, settings)
    if state.step:
        model.set_weights(arrays["model"])
        fitter.optimizer.set_weights(arrays["optimizer"])
    view = batches.View(training)
    held_out = batches.View(validation) if validation else None
    per_epoch = math.ceil(len(training) / settings.batch_size)
    total = min(settings.epochs * per_epoch, settings.max_steps or 2**63)
    order = fitting.shuffled(view, settings.batch_size, [settings.seed])

    with progress.Progress("imitating", total, "steps", state.step) as bar:
        for chosen in itertools.islice(order, state.step, total):
            clock = schedules.Clock(
                state.step, state.step / per_epoch, total, total / per_epoch, per_epoch
            )
            figures = fitter.step(view, chosen, settings.rate_at(clock))
            state.step += 1
            journal.train_events.add(state.step, _tagged(figures))
            bar.advance(1, f"loss {figures['loss']:.3f}")
            ends_epoch = state.step == total or not state.step % per_epoch
            if ends_epoch:
                measured = fitter.measure(held_out) if held_out else {}
                with bar.paused():
                    _end_epoch(model, measured, journal)
            if ends_epoch or not state.step % settings.checkpoint_every_steps:
                arrays["model"] = model.get_weights()
                arrays["optimizer"] = [v.numpy() for v in fitter.optimizer.variables]
                journal.save()
    model.set_weights(arrays[BEST])


def _tagged(figures: fitting.Figures) -> fitting.Figures:
    return {f"imitation/{name}": value for name, value in figures.items()}


def _end_epoch(
    model: model_lib.Model, measured: fitting.Figures, journal: journal_lib.Journal
) -> None:
    state = journal.state
    earlier = [record["eval"] for record in state.epochs]
    if not measured or all(measured["loss"] < old["loss"] for old in earlier):
        journal.arrays[BEST] = model.get_weights()
    state.records.append({"epoch": len(earlier), "step": state.step, "eval": measured})
    if measured:
        journal.validation_events.add(state.step, _tagged(measured))
        _log.info(
            "epoch %d: it agrees with %.1f%% of the validation decisions; never "
            "evicting would with %.1f%%.",
            len(earlier),
            100 * measured["action_accuracy"],
            100 * measured["action_majority_accuracy"],
        )

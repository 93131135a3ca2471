"""A policy as the trainer's task: to imitate traces, or to fit a round's trials."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from compiler_opt.data import pipeline
from compiler_opt.model import losses
from compiler_opt.policy import objectives
from compiler_opt.policy.evictions import network, views
from compiler_opt.runs import events
from compiler_opt.training import checkpoints, devices, loop
from compiler_opt.training import settings as settings_lib
from compiler_opt.training import step as step_lib

_log = logging.getLogger(__name__)
_MEASURED_AT_ONCE = 512
# A range that crosses a call can only have one of the few callee-saved registers.
_NARROW = 8
_TERMS = {"action": losses.Term(1.0)}

_Input = tuple[objectives.DecisionBatch, network.Columns]


class EvictionFit(loop.Task):
    """Lowers one loss on the examples that `use` was last given."""

    def __init__(
        self,
        model: network.EvictionModel,
        loss: objectives.Objective,
        settings: settings_lib.TrainSettings,
    ) -> None:
        self._model, self._loss, self._settings = model, loss, settings
        spec = network.BATCH_SPEC, model.columns_spec
        self._compiled = tf.function(self._sums, [spec], autograph=False)
        self.step = step_lib.Step(
            model=model,
            measure=self._sums,
            terms=_TERMS,
            batch_spec=lambda: spec,
            settings=settings,
            devices=devices.local(1),
        )

    def use(self, view: views.View) -> None:
        self._view = view
        self.examples = len(view.examples)
        self.batch_size = min(self._settings.batch_size, self.examples)

    def inputs(self, seeds: Iterable[int], start: int) -> Iterator[pipeline.Input]:
        for seed in seeds:
            for chosen in shuffled(self._view, self.batch_size, seed, start):
                yield pipeline.Input((self.input_for(self._view, chosen),), chosen.size)
            start = 0

    def input_for(self, view: views.View, chosen: np.ndarray) -> _Input:
        batch = view.batch(chosen)
        return batch, self._model.columns(batch, view)

    def measure(self, view: views.View) -> losses.Totals:
        totals, size = losses.Totals(_TERMS), len(view.examples)
        for chosen in np.array_split(np.arange(size), -(-size // _MEASURED_AT_ONCE)):
            totals.add(self._compiled(self.input_for(view, chosen)))
        return totals

    def _sums(self, one: _Input) -> dict[str, losses.Sums]:
        batch, logits = one[0], self._model.forward(*one)
        size = tf.cast(tf.size(batch.teacher), tf.float32)
        sums = losses.Sums(
            loss=tf.reduce_sum(self._loss(logits, batch)),
            weight=size,
            count=size,
            score=losses.count(tf.argmax(logits, 1, tf.int32) == batch.teacher),
            baseline=losses.count(tf.shape(logits)[1] - 1 == batch.teacher),
        )
        return {"action": sums}


class Imitation(EvictionFit):
    """Teaches a policy to choose as the traces do."""

    def __init__(
        self,
        model: network.EvictionModel,
        settings: settings_lib.TrainSettings,
        held_out: views.View | None,
        validation_events: events.Writer,
    ) -> None:
        super().__init__(model, objectives.imitation, settings)
        self._held_out, self._events = held_out, validation_events

    def scalars(self, totals: losses.Totals, own: dict[str, float]) -> dict[str, float]:
        return {
            f"imitation/{n}": v for n, v in totals.metrics().items() if v is not None
        }

    def validate(self, weights: checkpoints.Weights, step: int) -> losses.Metrics:
        if not self._held_out:
            return {}
        totals = self.measure(self._held_out)
        self._events.add(step, self.scalars(totals, {}))
        self._events.flush()
        return totals.metrics()

    def announce(self, line: checkpoints.Line, best: checkpoints.Line) -> None:
        if metrics := line["eval"]:
            _log.info(
                "epoch %d: it agrees with %.1f%% of the validation decisions; never "
                "evicting would with %.1f%%.",
                line["epoch"],
                100 * metrics["action_accuracy"],
                100 * metrics["action_majority_accuracy"],
            )


def shuffled(
    view: views.View, batch_size: int, seed: int, start: int = 0
) -> list[np.ndarray]:
    """Returns the batches of a pass, from its `start`th example on.

    A batch costs as much as its widest decision, so like widths go together.
    """
    random, size = np.random.default_rng(seed), len(view.examples)
    order = np.argsort((view.widths > _NARROW) + random.random(size))
    whole = order[: size - size % batch_size].reshape(-1, batch_size)
    order[: whole.size] = random.permutation(whole).ravel()
    ends = np.arange(batch_size - start % batch_size, size - start, batch_size)
    return np.split(order[start:], ends)

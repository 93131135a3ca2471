"""How an eviction policy explores and learns in a round of improvement."""

import functools
import pathlib
from collections.abc import Mapping, Sequence

import tensorflow as tf

from compiler_opt.base import urls
from compiler_opt.driver import excerpts as excerpts_lib
from compiler_opt.driver import scorecard
from compiler_opt.llvm import compiler, processes
from compiler_opt.policy import (
    batches,
    examples,
    exploration,
    exporting,
    fitting,
    improvement,
    objectives,
    rollouts,
)
from compiler_opt.policy import model as model_lib
from compiler_opt.policy import settings as settings_lib


class Method(improvement.Method):
    def __init__(
        self,
        model: model_lib.Model,
        exporter: exporting.Exporter,
        settings: settings_lib.Settings,
    ) -> None:
        self._model, self._settings = model, settings
        self._views: dict[pathlib.Path, batches.View] = {}
        self.task: fitting.Fit = fitting.Fit(model, self._loss, settings.train)
        self._exporter = exporter

    def export(
        self, destinations: Sequence[urls.Path], details: Mapping[str, object]
    ) -> None:
        self._exporter.export(destinations, details)

    def _loss(self, logits: tf.Tensor, batch: batches.Batch) -> tf.Tensor:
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
    ) -> scorecard.Figures:
        chosen = self._settings.improvement
        new = functools.partial(
            exploration.Explorer,
            translators=exploration.Translators(playing.encoder),
            chosen=chosen,
            seed=(self._settings.train.seed, number),
            policy_in_trials=number > chosen.heuristic_rounds,
            until=until,
        )

        def work(
            excerpt: excerpts_lib.Excerpt, children: processes.Processes
        ) -> tuple[examples.Examples | None, list[compiler.Allocation]]:
            explorer = new(excerpt)
            allocations = playing.allocate(excerpt, children, explorer)
            return explorer.examples(allocations), allocations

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
                self._views[path] = batches.View(examples.load(path))
                self._model.encode_if_frozen(self._views[path])
        self.task.use(batches.join([self._views[path] for path in paths]))

"""How a range policy explores and learns in a round of improvement."""

import pathlib
from collections.abc import Mapping, Sequence

import numpy as np

from compiler_opt.base import urls
from compiler_opt.driver import excerpts as excerpts_lib
from compiler_opt.driver import scorecard
from compiler_opt.policy import improvement, rollouts
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy.ranges import exploration, exporting, fitting, trials
from compiler_opt.schema import opcodes


class Method(improvement.Method):
    def __init__(
        self,
        model: fitting.Model,
        settings: settings_lib.Settings,
        first_trials: pathlib.Path,
    ) -> None:
        assert settings.ranges
        self._model, self._own, self._seed = model, settings.ranges, settings.train.seed
        self._first_trials = first_trials
        self._exporter = exporting.Exporter(model, settings.ranges)
        self.task: fitting.Fit = fitting.Fit(model, settings)

    def export(
        self, destinations: Sequence[urls.Path], details: Mapping[str, object]
    ) -> None:
        """It is for its trials' target, or until it has any, for its encoder's."""
        numbering = opcodes.Numbering()
        if self._first_trials.exists():
            numbering = trials.load(self._first_trials).numbering
        elif self._model.export:
            numbering = self._model.export.numbering
        self._exporter.export(destinations, numbering, details)

    def explore(
        self,
        playing: rollouts.Rollouts,
        excerpts: rollouts.Excerpts,
        number: int,
        until: float,
        path: pathlib.Path,
    ) -> scorecard.Figures:
        explorer = exploration.Explorer(
            compiler=excerpts_lib.for_excerpts(playing.compiler),
            settings=self._own,
            seed=(self._seed, number),
            until=until,
        )
        results = playing.each("exploring", excerpts, explorer.explore, until)
        if not (blocks := [block for _, found in results for block in found]):
            return {}
        made = trials.join(blocks)
        trials.save(made, path)
        return {
            "trials": made.outcomes.size,
            "failed_trials": int(np.isnan(made.outcomes).sum()),
        }

    def use(self, paths: Sequence[pathlib.Path]) -> None:
        made = trials.join([trials.load(path) for path in paths])
        self.task.use(fitting.Examples(made, self._model))

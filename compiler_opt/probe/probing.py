"""Scores each representation on each task, with several numbers of labels."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import threadpoolctl

from compiler_opt.base import errors
from compiler_opt.data import range_table
from compiler_opt.model import learners, scores
from compiler_opt.probe import matching, networks, tasks
from compiler_opt.schema import probe_tables

_log = logging.getLogger(__name__)
_FEW_LABELS = (100, 1000)
_ALL = probe_tables.ALL
# With an effort of 1: the samples of labels for fixed vectors, and a training's steps.
_SAMPLES = 2
_STEPS = {"100": 24, "1000": 150, _ALL: 300}
# By whether it is pretrained. With many labels, only the first is tried.
_RATES = {True: (1.5e-3, 3e-4), False: (7e-3, 2e-2)}
_CONFIDENCE = 0.95
_VALIDATED = 5  # One label in this many.

Vectors = Callable[[range_table.Answered], np.ndarray]
# By the number of labels: the score, and those of the bootstrap's draws.
Rows = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Trainable:
    """A network that learns from the labels too. If pretrained, it has `vectors`."""

    network: networks.Network
    vectors: Vectors | None = None


def _samples(
    task: tasks.ProbeTask, count: int
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Yields which labels to learn from. They are the same for every representation."""
    total = len(task.labelled)
    orders = [np.random.default_rng(seed).permutation(total) for seed in range(count)]
    for size in _FEW_LABELS:
        if size <= total:
            yield str(size), [order[:size] for order in orders]
    yield _ALL, [np.arange(total)]


def _score(task: tasks.ProbeTask, way: Vectors | Trainable, effort: int) -> Rows:
    scorer = _scorer(task.scored)
    predict: Callable[[str, np.ndarray], np.ndarray]
    if isinstance(way, Trainable):
        predict, count = _Trainer(task, way, effort), effort
    else:
        predict, count = _frozen(task, way), _SAMPLES * effort
    return {
        size: scores.over_samples(
            [scorer.of(predict(size, rows), task.scored.targets) for rows in samples]
        )
        for size, samples in _samples(task, count)
    }


def _frozen(
    task: tasks.ProbeTask, vectors: Vectors
) -> Callable[[str, np.ndarray], np.ndarray]:
    learner = learners.Learner(
        vectors(task.labelled), task.labelled.targets, task.classes
    )
    scored, functions = vectors(task.scored), task.labelled.functions
    return lambda _, rows: learner.best(rows, functions[rows])(scored)


class _Trainer:
    def __init__(self, task: tasks.ProbeTask, way: Trainable, effort: int) -> None:
        self._task, self._way, self._effort = task, way, effort
        self._rates: Sequence[float] = _RATES[bool(way.vectors)]

    @functools.cached_property
    def _learner(self) -> learners.Learner:
        assert self._way.vectors
        labelled = self._task.labelled
        # The network under the head has no function's sketch.
        vectors = self._way.vectors(labelled)[:, : self._way.network.encoding_size]
        return learners.Learner(vectors, labelled.targets, self._task.classes)

    def __call__(self, size: str, rows: np.ndarray) -> np.ndarray:
        task, network = self._task, self._way.network
        functions = task.labelled.functions
        is_validated = learners.folds(functions[rows], _VALIDATED) == 0
        trained = rows[~is_validated]
        start, head = network.untrained, None
        if self._way.vectors:  # A new head would spoil the encoder on its way.
            start = network.pretrained
            head = self._learner.best_linear(trained, functions[trained])
        rates, steps = self._rates, _STEPS[size]
        if rows.size > _FEW_LABELS[-1]:
            rates, steps = rates[:1], steps * self._effort
        elif size == _ALL:
            steps = _STEPS["1000"]
        sides = task.labelled[trained], task.labelled[rows[is_validated]]
        predict = network.train(start, head, sides, task.classes, rates, steps)
        return predict(task.scored)


class Probe:
    """Collects the scores of any number of representations."""

    def __init__(
        self,
        asked: Sequence[tasks.ProbeTask],
        pairs: tasks.Pairs | None,
        effort: int,
        source: object,
    ) -> None:
        """`pairs` are the functions to match and their candidates, if there are any."""
        if not asked and not pairs:
            raise errors.UserError(
                f"no task has enough labels in {source}, as shown above. Give traces "
                "of more code, which no encoder was trained on."
            )
        self._tasks, self._pairs, self._effort = asked, pairs, effort
        self._found: dict[str, dict[str, Rows]] = collections.defaultdict(dict)
        self.most_outputs = max([2, *(task.classes for task in asked)])

    # NumPy's and SciPy's threads would only spin against each other.
    @threadpoolctl.threadpool_limits.wrap(limits=1, user_api="blas")
    def add(self, name: str, way: Vectors | Trainable) -> None:
        for task in self._tasks:
            _log.info("Scoring %s on %s.", name, task.name)
            self._found[task.name][name] = _score(task, way, self._effort)
        if self._pairs and not isinstance(way, Trainable):
            queries, candidates = self._pairs
            hits = matching.hits(queries, candidates, (way(queries), way(candidates)))
            self._found[tasks.MATCHING][name] = {_ALL: _scorer(queries).mean(hits)}

    def results(self) -> dict[str, Any]:
        about, found = {}, {}
        for task in self._tasks:
            about[task.name] = _about(task.scored, len(task.labelled)) | _metric(task)
            found[task.name] = _described(
                self._found[task.name], task.scored, task.classes
            )
        if self._pairs and tasks.MATCHING in self._found:
            count = len(self._pairs[1])
            about[tasks.MATCHING] = _about(self._pairs[0], 0) | {
                "metric": f"first hits among {count:,}",
                "baseline": "chance",
                "trivial": 1 / count,
            }
            found[tasks.MATCHING] = _described(
                self._found[tasks.MATCHING], self._pairs[0]
            )
        return {"tasks": found, "about": about}


def _scorer(examples: range_table.Answered) -> scores.Scorer:
    return scores.Scorer(examples.table.files[examples.functions])


def _about(scored: range_table.Answered, labels: int) -> dict[str, object]:
    return {
        "level": "function" if scored.are_functions else "live range",
        "labels": labels,
        "scored": len(scored),
        "files": np.unique(scored.table.files[scored.functions]).size,
    }


def _metric(task: tasks.ProbeTask) -> dict[str, object]:
    if task.classes:
        return {
            "metric": "area under the ROC curve",
            "baseline": "any constant",
            "trivial": 0.5,
        }
    targets = task.scored.targets
    trivial = float(1 - np.mean(targets**2) / targets.var())
    return {"metric": "R squared", "baseline": "the labels' mean", "trivial": trivial}


def _described(
    found: dict[str, Rows], scored: range_table.Answered, classes: int = 0
) -> dict[str, dict[str, dict[str, object]]]:
    """Returns a task's part of the output, with each encoder's paired leads."""
    scorer = _scorer(scored)

    def score(row: np.ndarray) -> dict[str, object]:
        interval = scorer.score_interval(row, _CONFIDENCE, scored.targets, classes or 1)
        return {"score": float(row[0]), "interval": interval}

    def lead(row: np.ndarray) -> dict[str, object]:
        return {"score": float(row[0]), "interval": scorer.interval(row, _CONFIDENCE)}

    result = {
        name: {size: score(row) for size, row in rows.items()}
        for name, rows in found.items()
    }
    for name, rows in found.items():
        kind, colon, encoder = name.partition(":")
        rivals = {rival: rival for rival in ("plain", "histogram")}
        rivals["summary"] = f"summary{colon}{encoder}"
        for size in rows if kind == "encoder" else ():
            result[name][size]["lead"] = {
                rival: lead(rows[size] - found[own][size])
                for rival, own in rivals.items()
                if own in found
            }
    return result

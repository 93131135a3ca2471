"""Finds out what other choices would have cost.

At some of a function's decisions the compiler is forked, once for each of a few
columns. A copy takes its column, finishes the function and reports its results. The
allocator is deterministic, so two such results differ by exactly what the choice is
worth, with no noise from other decisions.
"""

import dataclasses
import math
import time

import numpy as np

from compiler_opt.base import hashing, processes
from compiler_opt.clang import compiler as compiler_lib
from compiler_opt.clang import host
from compiler_opt.formats import export_files
from compiler_opt.measure import ratios
from compiler_opt.policy import excerpts as excerpts_lib
from compiler_opt.policy import rollouts
from compiler_opt.policy.evictions import examples
from compiler_opt.runtime import encoder
from compiler_opt.schema import features


@dataclasses.dataclass(frozen=True)
class _Fork:
    question: host.Question
    weight: float


@dataclasses.dataclass(frozen=True)
class Exploring:
    """How a round explores. It imports no TensorFlow, which a worker can do without.

    The middle four are the settings of `improvement`. No trial is asked for after
    `until`, by time.time.
    """

    compiler: compiler_lib.Compiler
    encoder: export_files.Export | None
    measure: str
    forks_per_function: int
    columns_per_fork: int
    temperature: float
    seed: object
    policy_in_trials: bool
    until: float

    def explore(
        self, excerpt: excerpts_lib.Excerpt, children: processes.Processes
    ) -> tuple[examples.Examples | None, list[compiler_lib.Allocation]]:
        explorer = _Explorer(excerpt, self)
        found = rollouts.allocate(self.compiler, excerpt, children, explorer.advise)
        return explorer.examples(found), found


class _Explorer:
    """Lets the compiler's policy decide, and asks for trials on the way."""

    def __init__(self, excerpt: excerpts_lib.Excerpt, chosen: Exploring) -> None:
        self._weights = excerpt.weights
        self._encoder = chosen.encoder
        self._default = excerpt.default
        self._settings = chosen
        key = chosen.seed, excerpt.project, excerpt.module.name, list(excerpt.default)
        self._random = np.random.default_rng(list(hashing.digest(key)))
        self._forks: list[_Fork] = []

    def advise(self, question: host.Question) -> host.Answer:
        choice = question.proposal
        answer = host.Answer(choice)
        default = self._default.get(question.function)
        if choice == host.HEURISTIC or question.legal.sum() < 2 or not default:
            return answer
        # Each function gets about the same number of trials, and a hot one more.
        heat = (
            self._weights[question.function] if self._settings.measure == "cost" else 1
        )
        rate = min(heat * self._settings.forks_per_function / default.decisions, 1)
        if self._random.random() >= rate or time.time() > self._settings.until:
            return answer
        self._forks.append(_Fork(question, heat / rate))
        trials = self._columns_to_try(question)
        if self._settings.policy_in_trials:
            # The policy's own column needs no trial: this process is making it.
            return host.Answer(choice, [*trials - {choice}], policy_in_trials=True)
        return host.Answer(choice, [*trials])

    def _columns_to_try(self, question: host.Question) -> set[int]:
        """Takes the policy's, the heuristic's and the last; then likely ones."""
        legal = question.legal
        trials = {question.proposal, question.heuristic} - {features.NO_LABEL}
        trials |= {legal.size - 1} if legal[-1] else set()
        draws = question.lists["logits"] / self._settings.temperature
        for column in np.argsort(-draws - self._random.gumbel(size=legal.size)):
            if legal[column] and len(trials) < self._settings.columns_per_fork:
                trials.add(int(column))
        return trials

    def _translator(self) -> encoder.Translator | None:
        if not (self._encoder and self._forks):
            return None
        first = self._forks[0].question
        numbering = first.numbering.joined(f.question.numbering for f in self._forks)
        return encoder.Translator(self._encoder, numbering, first.lists, "the compiler")

    def examples(
        self, allocations: list[compiler_lib.Allocation]
    ) -> examples.Examples | None:
        by_name = {allocation.name: allocation for allocation in allocations}
        builder = examples.Builder(len(self._encoder.inputs) if self._encoder else 0)
        translator = self._translator()
        for fork in self._forks:
            question, legal = fork.question, fork.question.legal
            function = by_name[question.function]
            measure = self._settings.measure
            scores = {question.proposal: getattr(function, measure)} | {
                column: function.trials[question.step, column][measure]
                for column in np.flatnonzero(legal).tolist()
                if (question.step, column) in function.trials
            }
            outcomes = np.full(legal.size, np.nan)
            for column, score in scores.items():
                outcomes[column] = math.log(
                    ratios.ratio(score, scores[question.proposal])
                )
            parts = None
            if translator:
                counts = question.lists[features.INSTRUCTION_COUNT]
                parts = translator.split(translator.rows(question.lists), counts[legal])
            builder.add(
                legal,
                question.lists,
                question.heuristic,
                parts,
                outcomes,
                fork.weight,
            )
        return builder.build()

"""Finds out what other choices would have scored.

At some of a function's decisions the compiler is forked, once for each of a few
columns. A copy takes its column, finishes the function and reports the score. The
allocator is deterministic, so two such scores differ by exactly what the choice is
worth, with no noise from other decisions.
"""

import dataclasses
import math

import numpy as np

from compiler_opt.base import hashing
from compiler_opt.driver import advisors, ratios
from compiler_opt.driver import excerpts as excerpts_lib
from compiler_opt.llvm import host
from compiler_opt.policy import examples, settings
from compiler_opt.runtime import policy as policy_lib
from compiler_opt.schema import features


@dataclasses.dataclass(frozen=True)
class _Fork:
    question: host.Question
    choice: int
    weight: float


class Explorer(advisors.Learned):
    """Decides as the policy does, and asks for trials on the way."""

    def __init__(
        self,
        policy: policy_lib.Policy,
        excerpt: excerpts_lib.Excerpt,
        chosen: settings.Improvement,
        seed: object,
        asks_in_trials: bool,
    ) -> None:
        super().__init__(policy)
        self._inputs = len(policy.encoder.inputs) if policy.encoder else 0
        self._default = excerpt.default
        self._settings = chosen
        self._asks_in_trials = asks_in_trials
        key = seed, excerpt.project, excerpt.module.name, list(excerpt.default)
        self._random = np.random.default_rng(list(hashing.digest(key)))
        self._forks: list[_Fork] = []

    def advise(self, question: host.Question) -> host.Answer:
        answer = super().advise(question)
        default = self._default.get(question.function)
        if question.step is None or question.legal.sum() < 2 or not default:
            return answer
        # Each function counts the same in the score, so each gets about the same
        # number of trials.
        rate = min(self._settings.forks_per_function / default.decisions, 1)
        if self._random.random() >= rate:
            return answer
        self._forks.append(_Fork(question, answer.column, 1 / rate))
        trials = self._columns_to_try(question, answer.column)
        if self._asks_in_trials:
            # The policy's own column needs no trial: this process is making it.
            return host.Answer(answer.column, [*trials - {answer.column}], True)
        return host.Answer(answer.column, [*trials])

    def _columns_to_try(self, question: host.Question, choice: int) -> set[int]:
        """Takes the policy's, the heuristic's and the last; then likely ones."""
        legal = question.legal
        trials = {choice, question.heuristic} - {features.NO_LABEL}
        trials |= {legal.size - 1} if legal[-1] else set()
        draws = self.runner.logits() / self._settings.temperature
        for column in np.argsort(-draws - self._random.gumbel(size=legal.size)):
            if legal[column] and len(trials) < self._settings.columns_per_fork:
                trials.add(int(column))
        return trials

    def examples(self, allocations: list[host.Allocation]) -> examples.Examples | None:
        by_name = {allocation.name: allocation for allocation in allocations}
        builder = examples.Builder(self._inputs)
        for fork in self._forks:
            question, legal = fork.question, fork.question.legal
            function = by_name[question.function]
            scores = {fork.choice: function.score} | {
                column: function.trials[question.step or 0, column]
                for column in np.flatnonzero(legal).tolist()
                if (question.step, column) in function.trials
            }
            outcomes = np.full(legal.size, np.nan)
            for column, score in scores.items():
                outcomes[column] = math.log(ratios.ratio(score, scores[fork.choice]))
            columns = None
            if translator := self.runner.translator:
                rows = translator.rows(question.instructions)
                columns = translator.split(rows, question.counts[legal])
            builder.add(
                legal,
                question.state,
                question.heuristic,
                columns,
                outcomes,
                fork.weight,
            )
        return builder.build()

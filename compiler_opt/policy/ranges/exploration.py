"""Tries plans near the policy's own, in parked copies of the compiler."""

import dataclasses
import math
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from compiler_opt.base import files, hashing
from compiler_opt.driver import excerpts as excerpts_lib
from compiler_opt.llvm import compiler as compiler_lib
from compiler_opt.llvm import module as module_lib
from compiler_opt.llvm import parking, processes
from compiler_opt.policy import settings as settings_lib
from compiler_opt.policy.ranges import network, trials
from compiler_opt.runtime import tuning_files
from compiler_opt.schema import features, opcodes

# A plan can send the allocator round in circles.
_TRIAL_SECONDS = 60
_TABLES = ("weights", "priorities")


@dataclasses.dataclass(frozen=True)
class Explorer:
    """`compiler` has the policy. No block starts after `until`, by time.monotonic."""

    compiler: compiler_lib.Compiler
    settings: settings_lib.Ranges
    seed: object
    until: float

    def explore(
        self, excerpt: excerpts_lib.Excerpt, children: processes.Processes
    ) -> list[trials.Trials]:
        """Returns a block for each function, and more for a hot one."""
        weights = {os.fsdecode(n): excerpt.weights[n] for n in excerpt.default}
        found: list[trials.Trials] = []
        with parking.serving(weights) as lot, files.scratch() as folder:
            self.compiler.compile(
                excerpt.module, folder, children, log=None, variables=lot.environment
            )
            for function in lot.functions:
                key = self.seed, excerpt.project, excerpt.module.name, function.name
                random = np.random.default_rng(list(hashing.digest(key)))
                untried, numbers = describe(function)
                if not numbers.size:
                    continue
                centre = shifts_of(_ask(function, "proposals")["plans"][0], numbers)
                default = excerpt.default[os.fsencode(function.name)].cost
                for _ in range(round(weights[function.name])):
                    if time.monotonic() > self.until:
                        return found
                    steps = self._around(centre, untried.features, random)
                    costs = [_cost(function, numbers, one) for one in steps]
                    found.append(
                        dataclasses.replace(
                            untried,
                            outcomes=np.log([costs], dtype=np.float32)
                            - np.float32(math.log(default)),
                            shifts=steps.transpose(1, 0, 2),
                        )
                    )
        return found

    def _around(
        self, centre: np.ndarray, values: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Returns [T, ranges, 2] steps, in pairs to either side of `centre`.

        Half of the noise follows the features, as a change of the policy would. Noise
        for each range alone would mostly cancel out within a function.
        """
        pairs = self.settings.trials_per_function // 2
        inputs = (values - values.mean(axis=0)) / (values.std(axis=0) + 0.1)
        alike = inputs @ random.normal(size=(pairs, inputs.shape[1], 2))
        alike /= alike.std(axis=1, keepdims=True) + 1e-3
        noise = 0.65 * (alike + random.normal(size=alike.shape))
        noise += 0.4 * random.normal(size=(pairs, 1, 2))
        noise *= self.settings.weight_noise, self.settings.priority_noise
        shifts = np.concatenate([centre + noise, centre - noise])
        shifts = shifts.clip(-network.LIMITS, network.LIMITS)
        return np.round(shifts / tuning_files.STEP).astype(np.int8)


def _ask(function: parking.Parked, question: parking.Question) -> dict[str, Any]:
    if not (answer := function.ask(question, _TRIAL_SECONDS)):
        raise module_lib.ModuleError(f"the compiler failed on {function.name}.")
    return answer


def describe(function: parking.Parked) -> tuple[trials.Trials, np.ndarray]:
    """Returns a block without trials, and the number of each of its ranges."""
    told = _ask(function, "ranges")
    size = len(told["numbers"])
    names = {int(number): name for number, name in told["opcodes"].items()}
    block = trials.Trials(
        numbering=opcodes.Numbering(told["target"], told["llvm_version"], names),
        sizes=np.array([size], np.int32),
        outcomes=np.zeros((1, 0), np.float32),
        features=np.frombuffer(bytes.fromhex(told["features"]), np.float32).reshape(
            size, len(features.RANGE)
        ),
        shifts=np.zeros((size, 0, 2), np.int8),
        counts=np.array(told["counts"], np.int32),
        instructions=np.frombuffer(
            bytes.fromhex(told["instructions"]), list(map(tuple, told["instruction"]))
        ),
    )
    return block, np.array(told["numbers"])


def shifts_of(plan: Mapping[str, Any], numbers: np.ndarray) -> np.ndarray:
    tables = [dict(plan[name]) for name in _TABLES]
    return np.array([[table.get(n, 0) for table in tables] for n in numbers.tolist()])


def _cost(function: parking.Parked, numbers: np.ndarray, steps: np.ndarray) -> float:
    tables = {
        name: dict(zip(numbers.tolist(), shifts.tolist(), strict=True))
        for name, shifts in zip(_TABLES, steps.T * tuning_files.STEP, strict=True)
    }
    plan = tuning_files.Plan(tables["weights"], tables["priorities"])
    outcome = function.attempt(plan.to_json(), _TRIAL_SECONDS, cost_limit=0)
    return outcome["results"]["cost"] if outcome else math.nan

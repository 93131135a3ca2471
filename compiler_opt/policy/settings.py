"""The gin settings of train_policy. docs/configuration.md explains them."""

import dataclasses
from collections.abc import Sequence

import gin

from compiler_opt.base import checks
from compiler_opt.formats import policy_files, tuning_files
from compiler_opt.policy import objectives
from compiler_opt.training import settings as training_settings

_ONLY_OF_PRETRAINING = ("precision", "static_shapes", "cache_dir", "full_run")


@gin.configurable("policy")
@dataclasses.dataclass(frozen=True)
class PolicySettings:
    acts_on: str = policy_files.EVICTIONS
    fine_tune: bool = False
    exports_logits: bool = True
    width: int = 64
    layers: int = 2
    decisions_per_function: int = 64

    def __post_init__(self) -> None:
        kinds = policy_files.EVICTIONS, policy_files.RANGES
        checks.one_of("policy.acts_on", self.acts_on, kinds)
        for name in ("fine_tune", "exports_logits"):
            checks.boolean(f"policy.{name}", getattr(self, name))
        checks.size("policy.width", self.width)
        checks.size("policy.layers", self.layers)
        checks.integer("policy.decisions_per_function", self.decisions_per_function)


@gin.configurable("improvement")
@dataclasses.dataclass(frozen=True)
class Improvement:
    rounds: int = 10
    max_seconds: float | None = None
    measure: str = "cost"

    functions_per_round: int = 1400
    max_function_decisions: int = 100
    forks_per_function: int = 16
    columns_per_fork: int = 3
    temperature: float = 3.0
    heuristic_rounds: int = 2

    objective: objectives.Objective = objectives.expected_regret
    imitation_weight: float = 0.002
    softening: float = 5.0
    epochs: int = 8
    learning_rate: float = 1.5e-3

    def __post_init__(self) -> None:
        for name, minimum in {
            "rounds": 0,
            "functions_per_round": 1,
            "max_function_decisions": 1,
            "forks_per_function": 1,
            "columns_per_fork": 2,
            "heuristic_rounds": 0,
            "epochs": 1,
        }.items():
            checks.integer(f"improvement.{name}", getattr(self, name), minimum)
        for name in ("temperature", "softening", "learning_rate"):
            checks.positive(f"improvement.{name}", getattr(self, name))
        if self.max_seconds is not None:
            checks.positive("improvement.max_seconds", self.max_seconds)
        checks.one_of("improvement.measure", self.measure, ("cost", "score"))
        checks.number("improvement.imitation_weight", self.imitation_weight)
        # This checks its settings too, and enters them in config.gin.
        objectives.check("improvement.objective", self.objective)

    @property
    def is_of_cost(self) -> bool:
        return self.measure == "cost"


@gin.configurable("ranges")
@dataclasses.dataclass(frozen=True)
class Ranges:
    members: int = 8
    boldness: float = 2.0
    callee_saved_costs: Sequence[int] = (100, 100, 0, 200)

    trials_per_function: int = 24
    weight_noise: float = 0.9
    priority_noise: float = 1.7

    weight_curvature: float = 0.06
    priority_curvature: float = 0.0125
    anchor: float = 1e-4
    loss_aversion: float = 1.0

    def __post_init__(self) -> None:
        checks.size("ranges.members", self.members)
        checks.size("ranges.trials_per_function", self.trials_per_function, 2)
        for name in ("boldness", "weight_noise", "priority_noise", "anchor"):
            checks.number(f"ranges.{name}", getattr(self, name))
        for name in ("weight_curvature", "priority_curvature", "loss_aversion"):
            checks.positive(f"ranges.{name}", getattr(self, name))
        costs = self.callee_saved_costs
        checks.require(
            tuning_files.are_callee_saved_costs(costs),
            "ranges.callee_saved_costs",
            costs,
            f"a list of integers from 0 to {tuning_files.MAX_CALLEE_SAVED_COST}",
        )


@dataclasses.dataclass(frozen=True)
class Settings:
    train: training_settings.TrainSettings
    policy: PolicySettings
    improvement: Improvement
    ranges: Ranges | None


def load() -> Settings:
    """Returns gin's present settings, refusing those that would have no effect."""
    train = training_settings.TrainSettings()
    for field in dataclasses.fields(train):
        value = getattr(train, field.name)
        checks.require(
            field.name not in _ONLY_OF_PRETRAINING or value == field.default,
            f"train.{field.name}",
            value,
            f"{field.default!r}, as only pretraining has this setting",
        )
    policy, improvement = PolicySettings(), Improvement()
    if policy.acts_on == policy_files.EVICTIONS:
        return Settings(train, policy, improvement, None)
    checks.require(
        improvement.is_of_cost,
        "improvement.measure",
        improvement.measure,
        "'cost' for a policy that acts on ranges",
    )
    return Settings(train, policy, improvement, Ranges())

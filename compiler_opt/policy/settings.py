"""The gin settings of train_policy. docs/configuration.md explains them."""

import dataclasses

import gin

from compiler_opt.base import checks
from compiler_opt.policy import objectives
from compiler_opt.training import settings as training_settings

_ONLY_OF_PRETRAINING = ("precision", "static_shapes", "cache_dir")


@gin.configurable("policy")
@dataclasses.dataclass(frozen=True)
class Policy:
    fine_tune: bool = False
    width: int = 64
    layers: int = 2
    decisions_per_function: int = 64

    def __post_init__(self) -> None:
        checks.boolean("policy.fine_tune", self.fine_tune)
        for name in ("width", "layers", "decisions_per_function"):
            checks.integer(f"policy.{name}", getattr(self, name))


@gin.configurable("improvement")
@dataclasses.dataclass(frozen=True)
class Improvement:
    rounds: int = 10
    max_seconds: float | None = None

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
        checks.number("improvement.imitation_weight", self.imitation_weight)
        # This checks its settings too, and enters them in config.gin.
        objectives.check("improvement.objective", self.objective)


@dataclasses.dataclass(frozen=True)
class Settings:
    train: training_settings.TrainSettings
    policy: Policy
    improvement: Improvement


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
    return Settings(train, Policy(), Improvement())

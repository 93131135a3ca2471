"""The trainer's settings. Keras's optimizers are offered to gin by class name."""

import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable

import gin
import keras
import numpy as np
import tensorflow as tf

from compiler_opt.base import checks, errors
from compiler_opt.training import schedules

PRECISIONS = ("float32", "mixed_bfloat16")

Factory = Callable[..., keras.Optimizer]

# The step sets the rate and clips, for any optimizer and any number of replicas.
_NOT_SETTINGS = re.compile(
    r"self|name|kwargs|learning_rate|weight_decay|.*clip(norm|value)|use_ema|ema_.*"
    r"|loss_scale_factor|gradient_accumulation_steps"
)


def _register() -> dict[str, Factory]:
    registered = {}
    for name, kind in inspect.getmembers(keras.optimizers, inspect.isclass):
        parameters = inspect.signature(kind.__init__).parameters
        if "learning_rate" in parameters and hasattr(kind, "update_step"):
            registered[name] = gin.external_configurable(
                kind,
                module="keras.optimizers",
                allowlist=[p for p in parameters if not _NOT_SETTINGS.fullmatch(p)],
            )
    return registered


_ADAM = _register()["Adam"]


@gin.configurable("train")
@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """See docs/configuration.md."""

    epochs: int = 8
    max_steps: int | None = None
    max_seconds: float | None = None
    epochs_per_invocation: int | None = None
    target_loss: float | None = None
    patience: int | None = None
    full_run: bool = False

    batch_size: int = 256
    seed: int = 0
    optimizer: Factory = _ADAM
    weight_decay: float | None = None
    learning_rate: float = 1e-3
    schedule: schedules.Schedule = schedules.constant_rate
    clip_norm: float | None = 1.0
    precision: str = "float32"
    deterministic: bool = False

    checkpoint_every_steps: int = 1024
    keep_checkpoints: int = 3
    static_shapes: bool = False
    cache_dir: str | None = None

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "checkpoint_every_steps"):
            checks.integer(f"train.{name}", getattr(self, name))
        # A damaged or diverged checkpoint needs one to fall back on.
        checks.integer("train.keep_checkpoints", self.keep_checkpoints, minimum=2)
        checks.integer("train.seed", self.seed, minimum=0)
        for name, check in {
            "max_steps": checks.integer,
            "max_seconds": checks.positive,
            "epochs_per_invocation": checks.integer,
            "target_loss": checks.number,
            "patience": checks.integer,
            "weight_decay": checks.number,
            "clip_norm": checks.positive,
        }.items():
            if getattr(self, name) is not None:
                check(f"train.{name}", getattr(self, name))
        checks.positive("train.learning_rate", self.learning_rate)
        checks.one_of("train.precision", self.precision, PRECISIONS)
        for name in ("deterministic", "static_shapes", "full_run"):
            checks.boolean(f"train.{name}", getattr(self, name))
        is_path = self.cache_dir is None or isinstance(self.cache_dir, str)
        checks.require(is_path, "train.cache_dir", self.cache_dir, "a quoted folder")
        # Using these checks their settings, and enters them in config.gin.
        self._check_optimizer()
        _ = self.plateau
        self.rate_at(schedules.Clock(0, 0.0, 1, 1.0, 1))

    @functools.cached_property
    def plateau(self) -> schedules.Plateau:
        return schedules.Plateau()

    def new_optimizer(self) -> keras.Optimizer:
        """Without a `weight_decay`, the optimizer has its own default."""
        if self.weight_decay is None:
            return self.optimizer()
        return self.optimizer(weight_decay=self.weight_decay)

    def _check_optimizer(self) -> None:
        """Takes a step with one weight: Keras checks few settings before that."""
        with checks.trying("train.optimizer", self.optimizer, "a class such as @AdamW"):
            weight = keras.Variable(np.ones(2, np.float32))
            optimizer = self.new_optimizer()
            optimizer.learning_rate.assign(1e-3)
            optimizer.apply([tf.constant([1.0, 0.0])], [weight])
            if not np.isfinite(weight.numpy()).all():
                raise ValueError("its first step is not finite")

    def check_needs_no_validation(self, why_there_is_none: str) -> None:
        for name, value in (
            ("train.target_loss", self.target_loss),
            ("train.patience", self.patience),
            ("plateau.patience", self.plateau.patience),
        ):
            if value is not None:
                raise errors.UserError(
                    f"{name} needs a validation loss, and there is none: "
                    f"{why_there_is_none}. Give --eval_trace, or set it to None."
                )

    def rate_at(self, clock: schedules.Clock) -> float:
        expected = "a function of the clock, such as @warmup_cosine"
        with checks.trying("train.schedule", self.schedule, expected):
            factor = float(self.schedule(clock))
            if not 0 <= factor < math.inf:
                raise ValueError(f"it gives {factor} at step {clock.step}")
        return self.learning_rate * factor

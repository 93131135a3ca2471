"""What gin's improvement.objective may be. Each returns a loss a decision, [B]."""

from collections.abc import Callable
from typing import NamedTuple

import gin
import numpy as np
import tensorflow as tf

from compiler_opt.base import checks
from compiler_opt.model import layouts


class DecisionBatch(NamedTuple):
    """B decisions of C places; Examples and EvictionNetwork describe the fields."""

    legal: np.ndarray
    teacher: np.ndarray
    weight: np.ndarray
    state: np.ndarray
    outcome: np.ndarray
    column: np.ndarray
    position: np.ndarray


Objective = Callable[[tf.Tensor, DecisionBatch], tf.Tensor]

# Outcomes are logarithms of costs, so these are per cent.
_SCALE = 100.0


def imitation(logits: tf.Tensor, batch: DecisionBatch) -> tf.Tensor:
    """The cross-entropy of the heuristic's column, if it has one."""
    labels = tf.one_hot(batch.teacher, tf.shape(logits)[1])
    return -tf.reduce_sum(labels * tf.nn.log_softmax(logits), 1)


def _regrets(batch: DecisionBatch) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns which columns were tried, and how much worse than the best each did."""
    tried = tf.math.is_finite(batch.outcome)
    outcome = tf.where(tried, batch.outcome, -layouts.EXCLUDED)
    regret = outcome - tf.reduce_min(outcome, 1, keepdims=True)
    return tried, tf.where(tried, regret, 0.0) * _SCALE


def _among(logits: tf.Tensor, tried: tf.Tensor) -> tf.Tensor:
    return tf.nn.log_softmax(tf.where(tried, logits, layouts.EXCLUDED))


def _tempered(name: str, differences: tf.Tensor, power: float) -> tf.Tensor:
    """Keeps the few huge differences from drowning out the rest."""
    checks.number(f"{name}.power", power, 0.1, 1)
    return tf.sign(differences) * (tf.pow(1 + tf.abs(differences), power) - 1) / power


@gin.configurable(allowlist=["power"])
def ranking(logits: tf.Tensor, batch: DecisionBatch, power: float = 0.3) -> tf.Tensor:
    """Puts each pair of tried columns in order, the harder the more is at stake."""
    tried, regret = _regrets(batch)
    both = tried[:, :, None] & tried[:, None, :]
    stake = tf.nn.relu(regret[:, None, :] - regret[:, :, None])
    stake = tf.where(both, _tempered("ranking", stake, power), 0.0)
    lead = tf.where(both, logits[:, :, None] - logits[:, None, :], 0.0)
    return tf.reduce_sum(stake * tf.nn.softplus(-lead), [1, 2])


@gin.configurable(allowlist=["power"])
def expected_regret(
    logits: tf.Tensor, batch: DecisionBatch, power: float = 0.3
) -> tf.Tensor:
    """A policy gradient that is exact over the tried columns."""
    tried, regret = _regrets(batch)
    regret = _tempered("expected_regret", regret, power)
    return tf.reduce_sum(tf.exp(_among(logits, tried)) * regret, 1)


@gin.configurable(allowlist=["power"])
def weighted_imitation(
    logits: tf.Tensor, batch: DecisionBatch, power: float = 0.3
) -> tf.Tensor:
    """Imitates each tried column, weighted by how much it beat the worst."""
    tried, regret = _regrets(batch)
    gain = tf.where(tried, tf.reduce_max(regret, 1, keepdims=True) - regret, 0.0)
    gain = _tempered("weighted_imitation", gain, power)
    return -tf.reduce_sum(gain * tf.where(tried, _among(logits, tried), 0.0), 1)


def check(name: str, objective: Objective) -> None:
    """Tries it on one decision of two columns."""
    checks.function(name, objective, 2, "@expected_regret")
    pair = tf.constant([[0.0, 1.0]])
    batch = DecisionBatch(
        pair < 2,
        tf.zeros(1, tf.int32),
        tf.ones(1),
        pair[..., None],
        pair,
        tf.cast(pair, tf.int32),
        pair,
    )
    with checks.trying(name, objective, "a function such as @expected_regret"):
        tf.ensure_shape(objective(pair, batch), [1])

import keras
import numpy as np
import pytest

from compiler_opt.pretraining import run
from compiler_opt.training import (
    checkpoints,
    settings,
)
from tests import helpers

RATES = {"Adam": 0.01, "AdamW": 0.01, "SGD": 0.1, "RMSprop": 0.005, "Adagrad": 0.1}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*RATES, "Adadelta"])
def test_an_optimizer_learns_and_goes_on_exactly_from_a_checkpoint(name):
    bindings = f"train.optimizer = @{name}", "SGD.momentum = 0.9", *helpers.LEAN
    training = helpers.prepare(helpers.COMPACT, *bindings)
    step, batch = training.step, next(training.pipeline.batches(seed=1))
    assert type(step.optimizer).__name__ == name

    def train():
        rate = RATES.get(name, 5.0)
        results = [helpers.step(training, [batch], rate) for _ in range(10)]
        return [float(result.sums["mlm"].loss) for result in results]

    first = train()
    saved = checkpoints.Checkpoint.take(
        checkpoints.State(), step.model, step.optimizer, {}
    )
    assert len(saved.variables) == len(step.model.weights + step.optimizer.variables)
    second = train()
    saved.apply(step.model, step.optimizer, "the checkpoint")
    assert train() == second
    assert second[-1] < 0.95 * first[0]


@pytest.mark.parametrize("name", ["SGD", "AdamW", "keras.optimizers.Lion"])
def test_weight_decay_is_decoupled_for_any_optimizer(name):
    run.parse_config([], [f"train.optimizer = @{name}", "train.weight_decay = 0.5"])
    optimizer = settings.TrainSettings().new_optimizer()
    optimizer.learning_rate.assign(0.1)
    weight = keras.Variable(np.ones(2, np.float32))
    optimizer.apply([keras.ops.zeros(2)], [weight])
    assert weight.numpy() == pytest.approx([0.95, 0.95])

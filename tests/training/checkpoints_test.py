import contextlib

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from compiler_opt.base import archives, errors
from compiler_opt.runs import folders
from compiler_opt.training import checkpoints
from tests import helpers


@pytest.fixture
def folder(tmp_path, training):
    folder = folders.RunFolder(tmp_path)
    model, optimizer = training.step.model, training.step.optimizer
    for step in (9, 10, 11):
        taken = checkpoints.Checkpoint.take(
            checkpoints.State(step), model, optimizer, {}
        )
        checkpoints.save(folder, taken, keep=2)
    return folder


@pytest.mark.slow
def test_every_weight_is_saved_and_restored(folder, training):
    model = helpers.prepare(helpers.COMPACT, "train.seed = 1").step.model
    path = checkpoints.find(folder, "last")
    assert checkpoints.restore(path, model).step == 11
    helpers.assert_same(model.get_weights(), training.step.model.get_weights())
    with np.load(path) as archive:
        assert len(archive) == 4 + len(model.weights) + len(
            training.step.optimizer.variables
        )
    assert len(list(folder.checkpoints.iterdir())) == 2


def test_a_run_that_has_no_best_yet(folder):
    with pytest.raises(
        errors.UserError, match=r"no best checkpoint\. Pass --checkpoint=last"
    ):
        checkpoints.find(folder, "best")


@pytest.mark.parametrize(
    "damage",
    [lambda d: d[:-100], lambda d: b"", lambda d: d[:3000] + b"x" * 9 + d[3009:]],
)
def test_a_damaged_checkpoint(folder, training, damage):
    path = checkpoints.find(folder, "last")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(errors.UserError, match="is damaged"):
        checkpoints.restore(path, training.run.new_model())
    assert checkpoints.newest(folder)[1].state.step == 10
    checkpoints.find(folder, "last").write_bytes(b"")
    with pytest.raises(errors.UserError, match="that is whole"):
        checkpoints.newest(folder)


@hypothesis.settings(max_examples=500)
@hypothesis.given(place=strategies.integers(0, 10**6), bit=strategies.integers(0, 7))
def test_a_flipped_bit_never_gives_a_wrong_array(place, bit):
    arrays = {"model/a": np.arange(2000.0).reshape(200, 10), "step": np.array(3)}
    data = bytearray(archives.encode(arrays))
    data[(place % 900 - 600) % len(data)] ^= 1 << bit  # The headers are at the ends.
    with contextlib.suppress(*archives.DAMAGE):
        found = archives.decode(bytes(data))
        helpers.assert_same({name: found[name] for name in arrays}, arrays)


@pytest.mark.slow
def test_a_checkpoint_of_another_model(folder):
    model = helpers.prepare(helpers.COMPACT, "Encoder.feed_forward = 8").step.model
    with pytest.raises(
        errors.UserError, match="differ in model/encoder/layer0/contract"
    ):
        checkpoints.restore(checkpoints.find(folder, "last"), model)


def test_a_checkpoint_may_hold_heads_that_the_run_has_off(folder, training):
    """Version 1 stored all five."""
    model = helpers.prepare(helpers.COMPACT, "loss_weights.action = 0").local_model
    checkpoints.restore(checkpoints.find(folder, "last"), model)
    helpers.assert_same(
        model.encoder.get_weights(), training.step.model.encoder.get_weights()
    )

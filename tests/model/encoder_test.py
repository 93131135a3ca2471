"""The parts that default.gin adds to the reference model."""

import numpy as np
import pytest
import tensorflow as tf

from compiler_opt.model import rivals
from compiler_opt.schema import opcodes
from tests import helpers


@pytest.fixture(scope="module")
def tuned():
    training = helpers.prepare(helpers.COMPACT, "include 'default.gin'")
    return training.step.model, next(training.pipeline.batches(seed=1))


@pytest.mark.slow
def test_the_summary_reads_what_was_masked_and_the_opcode_head_does_not(tuned):
    model, batch = tuned
    real = batch.selected.tokens != opcodes.PADDING
    answers = batch.selected._replace(
        tokens=tf.where(real, opcodes.FIRST_OPCODE, 0),
        features=batch.selected.features[::-1],
    )
    ours, other = model(batch), model(batch._replace(selected=answers))
    helpers.assert_same(ours["mlm"], other["mlm"])
    assert np.abs(ours["action"] - other["action"]).max() > 1e-3


def test_a_decision_reads_no_padding_and_no_other_decision(tuned):
    model, batch = tuned
    batch = batch.unmasked()._replace(
        selected=tf.nest.map_structure(tf.zeros_like, batch.selected)
    )
    packed = batch.instructions
    foreign = ~np.isin(packed.flat_owners(), packed.columns[0]) | (packed.tokens == 0)
    noisy = packed._replace(
        tokens=tf.where(foreign, 9, packed.tokens),
        features=tf.where(foreign[:, None], 50.0, packed.features),
    )
    ours, other = (
        model(batch._replace(instructions=i))["action"] for i in (packed, noisy)
    )
    np.testing.assert_allclose(ours[0], other[0], atol=1e-5)
    assert np.abs(ours[-1] - other[-1]).max() > 1e-3


def test_a_column_is_compared_with_the_least_register_and_the_last(tuned):
    legal = np.zeros((2, 33), bool)
    legal[0, [2, 5, 32]] = legal[1, 32] = True
    slots = tf.constant([2, 5, 32, 65, 66])  # The last is filler.
    among = rivals.Rivals(tuned[1].current._replace(legal=legal, slots=slots))
    measures = tf.constant([[0.3], [0.1], [0.0], [0.2], [-9.0]])
    expected = [[0.2, 0.3, 0.1], [0, 0.1, 0.1], [-0.1, 0, 0.1], [-9, 0, 9]]
    np.testing.assert_allclose(
        among.compare(measures)[:4], np.tanh(3 * np.array(expected)), atol=1e-6
    )
    np.testing.assert_allclose(among.order()[:4, 0] * 8, [0, 1, 2, 0])


@pytest.mark.slow
def test_it_takes_a_step_as_a_tpu_would():
    training = helpers.prepare(
        helpers.COMPACT,
        "include 'default.gin'",
        "train.batch_size = 16",
        "train.static_shapes = True",
        "train.precision = 'mixed_bfloat16'",
    )
    batch = next(training.pipeline.batches(seed=1))
    first, second = (helpers.step(training, [batch], 1e-3).sums for _ in range(2))
    assert second["mlm"].loss < first["mlm"].loss
    assert second["cur_state"].loss < first["cur_state"].loss

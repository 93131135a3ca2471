import numpy as np
import pytest
import tensorflow as tf

from benchmarks import plain_model
from tests import helpers


@pytest.mark.slow
@pytest.mark.parametrize(
    "bindings",
    [
        ["include 'reference.gin'", "data.row_kinds = 4"],  # It merges repeats.
        ["include 'default.gin'", "masking.unknown_rate = 0.2"],
        ["train.static_shapes = True", "Encoder.pooling = ['sum', 'max', 'length']"],
    ],
)
def test_losses_and_gradients_equal_a_plain_padded_computation(bindings):
    training = helpers.prepare(
        helpers.COMPACT,
        *bindings,
        "data.validation_fraction = 0",
        "train.batch_size = 24",
    )
    model, terms = training.step.model, training.step.terms
    batch = next(training.pipeline.batches(seed=1))
    arrays = plain_model.padded(batch)
    plain = plain_model.PlainModel(model)
    plain.losses(arrays)
    pairs = list(plain.paired_weights())
    assert {id(ours) for _, ours in pairs} == set(map(id, model.trainable_variables))
    for theirs, ours in pairs:
        theirs.assign(tf.reshape(ours, theirs.shape))

    with tf.GradientTape() as tape:
        sums = model.measure(model(batch), batch)
        packed = {head: s.loss / s.weight for head, s in sums.items()}
        padded = plain.losses(arrays)
        total = sum(terms[h].weight * (packed[h] + padded[h]) for h in terms)
    for head in helpers.FIVE_HEADS:
        assert float(packed[head]) == pytest.approx(float(padded[head]), rel=1e-5)
    for (_, weight), gradients in zip(pairs, tape.gradient(total, pairs), strict=True):
        expected, actual = (np.ravel(tf.convert_to_tensor(g)) for g in gradients)
        tolerance = 1e-6 + 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(
            actual, expected, atol=tolerance, err_msg=weight.path
        )


@pytest.mark.slow
def test_every_head_learns_a_tiny_batch():
    training = helpers.prepare(helpers.COMPACT, "train.batch_size = 8")
    batch = next(training.pipeline.batches(seed=1))
    first, *_, last = (helpers.step(training, [batch], 0.01).sums for _ in range(300))
    for head in helpers.FIVE_HEADS:
        assert last[head].loss < 0.25 * first[head].loss, head
    assert last["action"].score == 8


def test_weights_that_no_head_reads_stay_as_they_are():
    training = helpers.prepare(helpers.COMPACT, *helpers.LEAN)
    model = training.step.model
    before = model.get_weights()
    helpers.step(training, [next(training.pipeline.batches(seed=1))], 0.01)
    same = list(map(np.array_equal, before, model.get_weights()))
    assert any(same) and not all(same)


@pytest.mark.slow
def test_unlabelled_decisions_train_only_the_heads_that_need_no_action(
    tmp_path, examples
):
    labelled = examples[2:]
    del helpers.lists(examples[0])["index_to_evict"]
    helpers.put(
        examples[1], "index_to_evict", [[-1]] * helpers.count_decisions([examples[1]])
    )

    def weights(records):
        trace = helpers.write(tmp_path / "trace", records)
        training = helpers.prepare(trace, "train.batch_size = 999")
        [batch] = training.pipeline.batches(seed=1)
        sums = training.step.model.measure(training.step.model(batch), batch)
        assert np.isfinite(tf.nest.flatten(sums)).all()
        return np.array([sums[head].weight for head in helpers.FIVE_HEADS])

    alone = weights(examples[:2])
    assert (alone > 0).tolist() == [True, False, False, False, True]
    np.testing.assert_array_equal(weights(examples), weights(labelled) + alone)


@pytest.mark.slow
def test_a_head_can_have_its_own_size():
    on = helpers.prepare(
        helpers.COMPACT, "action/ColumnHead.hidden_units = [5, 6]"
    ).step.model.objective.on
    assert [layer.units for layer in on["action"].layer.hidden] == [5, 6]
    assert [layer.units for layer in on["cur_state"].layer.hidden] == [32]

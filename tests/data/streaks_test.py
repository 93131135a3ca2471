"""Streaks, and the merging of their repeated columns."""

import numpy as np
import pytest
import tensorflow as tf

from benchmarks import plain_model
from compiler_opt.data import batching
from tests import helpers


@pytest.fixture(scope="module")
def streaked():
    return helpers.prepare(helpers.COMPACT, "data.streak = 8")


def decisions(training):
    """Returns each decision's unmasked inputs and its targets, as bytes."""
    found = []
    for batch in training.pipeline.batches(seed=1):
        arrays = plain_model.padded(batch.unmasked())
        del arrays["originals"]
        for i in range(int(batch.decisions)):
            found.append(b"".join(values[i].tobytes() for values in arrays.values()))
    return found


@pytest.mark.slow
def test_every_decision_keeps_its_own_columns_and_targets(streaked, training):
    ours, apart = decisions(streaked), decisions(training)
    assert ours != apart
    assert sorted(ours) == sorted(apart)


@pytest.mark.slow
def test_repeats_are_encoded_once_and_count_each_time(streaked, training):
    def totals(run):
        batches = list(run.pipeline.batches(seed=1))
        return (
            sum(np.count_nonzero(b.instructions.tokens) for b in batches),
            sum(np.sum(b.selected.repeats) for b in batches),
        )

    (encoded, selected), (all_instructions, all_selected) = map(
        totals, (streaked, training)
    )
    assert encoded < 0.7 * all_instructions
    assert selected == all_selected


@pytest.mark.slow
def test_a_pass_goes_on_from_within_a_streak(streaked):
    whole = list(streaked.pipeline.inputs([1]))
    helpers.assert_same(list(streaked.pipeline.inputs([1], start=64)), whole[1:])


def test_columns_differ_by_any_opcode_feature_or_order():
    rows = [[3, 4], [3, 4], [4, 3], [3, 5], [3, 4], [3]]
    features = np.zeros((11, 2), np.float32)
    features[9, 1] = 1e-30
    _, which = tf.unique(batching.contents(tf.ragged.constant(rows), features))
    assert which.numpy().tolist() == [0, 0, 1, 2, 3, 4]


@pytest.mark.slow
def test_masks_do_not_depend_on_the_batch_size_with_logarithms():
    def tokens(size):
        terms = "normalization.instruction_terms = ['log', 'z_score']"
        run = helpers.prepare(
            helpers.COMPACT, terms, "data.streak = 8", f"train.batch_size = {size}"
        )
        batches = run.pipeline.batches(seed=1)
        return np.concatenate([plain_model.padded(b)["tokens"] for b in batches])

    np.testing.assert_array_equal(tokens(3), tokens(999))

import keras
import numpy as np
import pytest
import tensorflow as tf

from compiler_opt.model import layouts, loss_functions
from tests import helpers

VALUES = tf.constant(np.random.default_rng(0).normal(size=(2, 5, 4)), tf.float32)
LABELS = tf.constant([0, 3, 1, 1, 2])


def assert_same_with_gradients(ours, theirs):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(predicted := VALUES[0])
        results = ours(predicted), theirs(predicted)
    np.testing.assert_allclose(*results, rtol=1e-5)
    np.testing.assert_allclose(
        *(tape.gradient(r, predicted) for r in results), atol=1e-6
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (loss_functions.squared_error, keras.losses.mean_squared_error),
        (loss_functions.absolute_error, keras.losses.mean_absolute_error),
        (loss_functions.huber, keras.losses.Huber(0.25, reduction=None)),
    ],
)
def test_state_losses_equal_kerass(ours, theirs):
    assert_same_with_gradients(
        lambda p: ours()(p, VALUES[1]), lambda p: theirs(VALUES[1], p)
    )


@pytest.mark.parametrize(
    ("ours", "theirs", "settings"),
    [
        (loss_functions.cross_entropy, keras.losses.categorical_crossentropy, {}),
        (
            loss_functions.cross_entropy,
            keras.losses.categorical_crossentropy,
            {"label_smoothing": 0.2},
        ),
        (
            loss_functions.focal,
            lambda *a, **k: 4 * keras.losses.categorical_focal_crossentropy(*a, **k),
            {},
        ),
    ],
)
def test_class_losses_equal_kerass_over_the_legal_classes(ours, theirs, settings):
    def padded(logits):
        return tf.pad(logits, [[0, 0], [0, 3]], constant_values=layouts.EXCLUDED)

    assert_same_with_gradients(
        lambda logits: ours(**settings)(padded(logits), LABELS),
        lambda logits: theirs(
            tf.one_hot(LABELS, 4), logits, from_logits=True, **settings
        ),
    )


@pytest.mark.slow
def test_each_head_has_its_own_loss_and_the_same_scores(training, batch):
    other = helpers.prepare(
        helpers.COMPACT,
        "losses.next_state = @absolute_error",
        "losses.action = @soft/cross_entropy",
        "soft/cross_entropy.label_smoothing = 0.5",
    )
    predictions = training.step.model(batch)
    usual, chosen = (
        t.step.model.measure(predictions, batch) for t in (training, other)
    )
    assert {h for h in usual if usual[h].loss != chosen[h].loss} == {
        "next_state",
        "action",
    }
    helpers.assert_same(*([s[1:] for s in sums.values()] for sums in (usual, chosen)))

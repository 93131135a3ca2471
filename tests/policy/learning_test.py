"""Examples, the network and the objectives, without a compiler."""

import numpy as np
import pytest
import tensorflow as tf

from compiler_opt.formats import export_files
from compiler_opt.policy import objectives
from compiler_opt.policy.evictions import (
    demonstrations,
    examples,
    fitting,
    network,
    views,
)
from compiler_opt.schema import features
from compiler_opt.trace import index
from tests import helpers


@pytest.fixture(scope="module")
def entries():
    return index.build([str(helpers.COMPACT)])


@pytest.fixture(scope="module")
def view(entries):
    export = export_files.find(helpers.ENCODER)
    halves = [demonstrations.read(p, export, 999) for p in (entries[:7], entries[7:])]
    return views.View(examples.join(halves))


def test_examples_give_back_the_traces_decisions(entries, view):
    functions = list(index.read(entries))
    batch = view.batch(np.arange(len(view.examples)), compact=False)
    legal = np.concatenate([f.legal for f in functions])
    np.testing.assert_array_equal(batch.legal, legal)
    assert batch.teacher.tolist() == [a for f in functions for a in f.actions]
    for channel, name in enumerate(features.STATE):
        expected = np.concatenate([f.state[name] for f in functions])
        np.testing.assert_array_equal(batch.state[legal, channel], expected[legal])

    channel = list(export_files.find(helpers.ENCODER).inputs).index(features.FREQUENCY)
    groups, rows = view.padded(batch.column)
    found = [row[:, channel] for group in groups for row in group]
    expected = np.concatenate([f.padded(64)[features.FREQUENCY] for f in functions])
    for row, column in zip(rows[legal], expected[legal], strict=True):
        np.testing.assert_array_equal(np.trim_zeros(found[row]), np.trim_zeros(column))
    assert len(view.examples.counts) < legal.sum() / 2


def test_compacting_changes_no_logit_and_no_label(view):
    model, chosen = network.EvictionNetwork(0, 8, 2), np.arange(len(view.examples))
    results = []
    for compact in (False, True):
        batch = view.batch(chosen, compact)
        logits = model(batch.state, batch.legal, batch.position).numpy()
        results.append([*logits[batch.legal], *logits[chosen, batch.teacher]])
    assert batch.legal.shape[1] < 33
    np.testing.assert_allclose(*results, atol=1e-5)


def test_a_pass_has_each_example_once(view):
    first, second = (
        np.concatenate(fitting.shuffled(view, 50, seed)) for seed in (1, 2)
    )
    rest = fitting.shuffled(view, 50, seed=1, start=60)
    assert list(map(len, rest)) == [40, 50, 24]
    assert np.concatenate(rest).tolist() == first[60:].tolist()
    assert sorted(first) == sorted(second) == list(range(174))
    assert first.tolist() != second.tolist()


@pytest.mark.parametrize(
    "objective",
    [objectives.expected_regret, objectives.ranking, objectives.weighted_imitation],
)
def test_an_objective_favours_the_lowest_score_and_ignores_the_rest(objective):
    outcome = tf.constant([[0, -0.1, np.nan, 0.05], [0, 0, np.nan, 0]], tf.float32)
    batch = objectives.DecisionBatch(*[None] * 4, outcome, None, None)
    logits = tf.Variable(tf.zeros((2, 4)))
    with tf.GradientTape() as tape:
        loss = objective(logits, batch)
    differing, tied = tape.gradient(loss, logits).numpy()
    assert differing.argmin() == 1 and differing[1] < 0 < differing[3]
    assert differing[2] == 0
    assert not tied.any()

"""Fitting a range policy, without a compiler."""

import dataclasses

import numpy as np
import pytest

from compiler_opt.formats import tuning_files
from compiler_opt.policy import improvement, settings
from compiler_opt.policy.ranges import fitting, network, trials
from compiler_opt.pretraining import run
from compiler_opt.schema import features
from tests import helpers

STORED = helpers.FIXTURES / "range_trials_v1.npz"


def test_version_1_trials_are_whole_and_can_be_taken_apart(tmp_path):
    stored = trials.load(STORED)
    assert (
        stored.outcomes.shape == (2, 48) and "COPY" in stored.numbering.names.values()
    )
    assert stored.shifts.shape == (stored.sizes.sum(), 48, 2)
    assert len(stored.instructions) == stored.counts.sum() > 0
    halves = [stored.select(np.arange(2) == block) for block in range(2)]
    trials.save(trials.join(halves), tmp_path / "again.npz")
    again = trials.load(tmp_path / "again.npz")
    assert again.numbering == stored.numbering
    np.testing.assert_equal(again.arrays(), stored.arrays())


@pytest.mark.parametrize("size", [0, 4])
def test_an_untrained_network_proposes_the_heuristic(size):
    inputs = [
        np.full((3, n), np.nan, np.float32) for n in (len(features.RANGE), size) if n
    ]
    shifts, _ = network.RangeNetwork(size, 8, 3)(*inputs)
    np.testing.assert_array_equal(network.proposals(shifts, 2), np.zeros((3, 4, 2)))


@pytest.mark.slow
def test_a_fit_finds_the_shifts_that_cost_least():
    """The best weight follows one feature, and the best priority another."""
    random, blocks, size = np.random.default_rng(0), 256, 4
    values = random.normal(size=(blocks * size, len(features.RANGE))).astype(np.float32)
    best = np.stack([0.5 * values[:, 0], -values[:, 1]], axis=1)
    shifts = random.integers(-10, 11, (blocks * size, 16, 2), np.int8)
    errors = np.square(shifts * tuning_files.STEP - best[:, None]) @ [2, 1]
    outcomes = errors.reshape(blocks, size, -1).mean(axis=1, dtype=np.float32) / 100
    outcomes[0, 0] = np.nan
    made = dataclasses.replace(
        trials.load(STORED),
        sizes=np.full(blocks, size),
        outcomes=outcomes,
        features=values,
        shifts=shifts,
    )
    bindings = ["ranges.members=2", "policy.width=4", "improvement.epochs=30"]
    run.parse_config(["ranges.gin"], bindings)
    chosen = settings.load()
    model = fitting.RangeModel(None, chosen)
    task = fitting.RangeFit(model, chosen)
    task.use(fitting.EncodedTrials(made, model))
    improvement.fit(task, chosen, [v.numpy() for v in task.step.optimizer.variables])
    found = model.network(values)[0].numpy().mean(axis=1)
    for kind in range(2):
        assert np.corrcoef(found[:, kind], best[:, kind])[0, 1] > 0.8

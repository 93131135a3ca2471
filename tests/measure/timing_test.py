import numpy as np
import pytest

from compiler_opt.measure import timing


def direction(seed, effect):
    noise = np.random.default_rng(seed)

    def build(seconds):
        return lambda: seconds * noise.lognormal(0, 0.02)

    found = timing.measure(build(1), build(effect), build(1), rounds=30)
    assert found["time_ratio"] == pytest.approx(effect, 0.03)
    return timing.direction(
        found["time_ratio_interval"], found["control_ratio_interval"]
    )


def test_noise_is_no_difference_and_a_real_effect_is_one():
    assert sum(abs(direction(seed, 1)) for seed in range(20)) <= 1
    assert (direction(0, 0.95), direction(0, 1.05)) == (-1, 1)


def test_a_control_that_differs_as_much_leaves_no_difference():
    assert timing.direction([0.97, 0.99], [0.999, 1.001]) == -1
    assert timing.direction([0.97, 0.99], [0.97, 0.99]) == 0

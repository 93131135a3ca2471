import numpy as np
import pytest

from compiler_opt.measure import timing


def measure(seed, effect, effort, luck=0.03):
    """Each layout of each build has its own luck, and each run its own noise."""
    noise = np.random.default_rng(seed)

    def build(seconds):
        layouts = noise.lognormal(0, luck, 100)
        return lambda number: seconds * layouts[number] * noise.lognormal(0, 0.01)

    default = build(1)
    timers = {"default": default, "policy": build(effect)}
    timers["control"] = lambda number: default(number + (effort.layouts != 1))
    return timing.measure(timers, effort)


def directions(effect, effort, **options):
    return [timing.direction(measure(s, effect, effort, **options)) for s in range(20)]


def test_a_lucky_layout_is_no_difference_and_a_real_effect_is_one():
    effort = timing.Effort(30)
    assert sum(map(abs, directions(1, effort))) <= 1
    assert sum(directions(1.05, effort)) >= 18 and sum(directions(0.95, effort)) <= -18
    assert sum(map(abs, directions(1, timing.Effort(30, layouts=1)))) > 10


def test_in_one_layout_the_control_stands_for_the_noise():
    effort = timing.Effort(30, layouts=1)
    assert sum(map(abs, directions(1, effort, luck=0))) <= 1
    same = {"time_ratio_interval": [0.97, 0.99]}
    assert timing.direction(same | {"control_ratio_interval": [0.999, 1.001]}) == -1
    assert timing.direction(same | {"control_ratio_interval": [0.97, 0.99]}) == 0


@pytest.mark.parametrize(
    ("effort", "seconds", "expected"),
    [
        ((6, 10), 120, (10, 10)),
        ((12, 4), 120, (12, 4)),
        ((30, None), -1, (6, 6)),
        ((40, 10), -1, (14, 10)),
    ],
)
def test_the_time_limit_never_takes_a_layout_that_was_asked_for(
    monkeypatch, effort, seconds, expected
):
    monkeypatch.setattr(timing, "_MAX_SECONDS", seconds)
    found = measure(0, 1.2, timing.Effort(*effort))
    assert (found["rounds"], found["layouts"]) == expected
    low, high = found["time_ratio_interval"]
    assert (
        low < found["time_ratio"] == pytest.approx(1.2, 0.05)
        and high > found["time_ratio"]
    )

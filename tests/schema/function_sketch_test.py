import numpy as np
import pytest

from compiler_opt import api
from compiler_opt.schema import function_sketch
from tests import helpers


def test_a_function_is_nearest_to_its_other_build_and_the_codes_never_change():
    functions = [f for f in api.read_trace(helpers.LEVELS, True) if f.columns >= 10]
    assert function_sketch.of(functions[0], 384)[:3] == pytest.approx(
        [-12.236, -3.162, -4.612], abs=1e-3
    )
    small, fast = (
        {
            f.name: function_sketch.of(f, 384)
            for f in functions
            if f.ranges.optimization == o
        }
        for o in ("Oz", "O2")
    )
    units = {name: v / np.linalg.norm(v) for name, v in fast.items()}
    names = small.keys() & fast.keys()
    hits = [max(units, key=lambda n: units[n] @ small[name]) == name for name in names]
    assert len(hits) > 10 and np.mean(hits) > 0.8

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


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_few_functions_hardly_whiten(count):
    functions = [f for f in api.read_trace(helpers.LEVELS, True) if f.columns]
    directions = function_sketch.fit_directions(functions[:count], 384)
    assert directions.shape == (48, 384)
    # What is left of a sketch along a direction has a floor.
    assert (directions**2).sum(axis=1).max() <= 1 - (1 + count) ** -0.75 + 1e-5


def test_the_bundled_encoder_finds_other_builds_by_plain_cosine():
    trace = helpers.ROOT / "traces" / "lua.tfrecord.gz"  # It was not trained on Lua.
    functions = list(api.read_trace(trace, ranges=True))
    names = np.array([f"{f.module} {f.name}" for f in functions])
    is_fast = np.array([f.ranges.optimization == "O2" for f in functions])
    is_large = np.array([f.columns >= 10 for f in functions])
    candidates = is_fast & is_large
    queries = ~is_fast & np.isin(names, names[candidates])

    def share_found(vectors):
        units = vectors[candidates].T / np.linalg.norm(vectors[candidates], axis=1)
        nearest = (vectors[queries] @ units).argmax(axis=1)
        return np.mean(names[candidates][nearest] == names[queries])

    ours = np.array(api.embed(trace, level="function")["encoding"].to_pylist())
    raw = np.array([function_sketch.of(f, 384) for f in functions])
    assert queries.sum() > 100 and share_found(ours) > 0.85 > 0.8 > share_found(raw)

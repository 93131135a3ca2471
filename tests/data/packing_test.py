import types

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from compiler_opt.data import batching, packing
from compiler_opt.trace import index
from tests import helpers

LENGTHS = strategies.lists(strategies.integers(0, 64), max_size=300).map(
    lambda values: np.array(values, np.int32)
)


def split_to_fit(counts, workers, shape, replicas=1):
    def fits(part):
        return shape.holds_all(counts[part], workers[part], replicas)

    parts = packing.split_to_fit(range(len(counts)), fits)
    return np.array([(part.start, part.stop) for part in parts])


@pytest.mark.slow
@hypothesis.given(LENGTHS, strategies.sampled_from([[64], [64, 48, 32, 16], [64, 5]]))
def test_columns_neither_overlap_nor_cross_rows(lengths, row_lengths):
    starts, counts = packing.pack(lengths, row_lengths)
    row_of_place = np.repeat(np.arange(counts.sum()), np.repeat(row_lengths, counts))
    taken = np.zeros(row_of_place.size, int)
    for start, length in zip(starts[lengths > 0], lengths[lengths > 0], strict=True):
        taken[start : start + length] += 1
        assert row_of_place[start] == row_of_place[start + length - 1]
    assert taken.max() <= 1
    assert taken.sum() == lengths.sum()


@hypothesis.given(LENGTHS.filter(lambda lengths: lengths.size >= 3))
def test_splitting_keeps_every_decision_and_each_workers_part_fits(lengths):
    counts = lengths[: lengths.size // 3 * 3].reshape(-1, 3)
    workers, shape = counts[:, 0] % 2, packing.StaticShape(4, rows=3, row_length=64)
    parts = split_to_fit(counts, workers, shape)
    assert [i for part in parts for i in range(*part)] == list(range(len(counts)))
    for own in (counts[a:b][workers[a:b] == w] for a, b in parts for w in (0, 1)):
        assert len(own) <= 4 and packing.pack(own, [64])[1][0] <= 3


def test_the_graph_rounds_sizes_as_python_does():
    for size in (0, 1, 31, 32, 33, 63, 64, 65, 1000, 1024, 1025, 99_999):
        assert batching._rounded_size(np.zeros(size)) == packing.round_up(size)


def test_real_columns_leave_little_padding():
    functions = index.read(index.build([str(helpers.COMPACT)]))
    lengths = np.concatenate([function.counts for function in functions])
    _, counts = packing.pack(lengths, [64, 48, 32, 16])
    assert lengths.sum() / (counts @ [64, 48, 32, 16]) > 0.9


@pytest.mark.parametrize("replicas", [2, 8, 32])
def test_the_number_of_replicas_changes_no_step(replicas):
    functions = index.read(index.build([str(helpers.COMPACT)]))
    counts = np.concatenate([f.counts.reshape(f.decisions, -1) for f in functions])
    schema = types.SimpleNamespace(columns=33, max_instructions=64)
    shape = packing.StaticShape.holding(64, counts.sum() / 5, schema)
    workers = np.zeros(len(counts), int)
    parts = split_to_fit(counts, workers, shape)
    divided = shape.divided(replicas, schema)
    found = split_to_fit(counts, workers, divided, replicas)
    assert found.tolist() == parts.tolist()
    assert len(parts) > 4

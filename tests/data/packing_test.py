import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

from compiler_opt.data import packing
from compiler_opt.trace import index
from tests import helpers

LENGTHS = strategies.lists(strategies.integers(0, 64), max_size=300).map(
    lambda values: np.array(values, np.int32)
)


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
def test_splitting_keeps_every_decision_and_each_part_fits(lengths):
    counts = lengths[: lengths.size // 3 * 3].reshape(-1, 3)
    parts = packing.split_to_fit(counts, 64, max_rows=3)
    assert [i for part in parts for i in range(*part)] == list(range(len(counts)))
    assert all(packing.pack(counts[a:b], [64])[1][0] <= 3 for a, b in parts)


def test_real_columns_leave_little_padding():
    functions = index.read(index.build([str(helpers.COMPACT)]))
    lengths = np.concatenate([function.counts for function in functions])
    _, counts = packing.pack(lengths, [64, 48, 32, 16])
    assert lengths.sum() / (counts @ [64, 48, 32, 16]) > 0.9

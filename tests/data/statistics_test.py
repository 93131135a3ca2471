import numpy as np

from compiler_opt.data import statistics


def counted(values, parts, capacity):
    result = statistics.Histogram(capacity)
    for part in np.array_split(values, parts):
        result.add(part)
    return result


def test_quantiles_are_exact_while_the_values_fit():
    values = np.random.default_rng(0).normal(size=5000).astype(np.float32)
    expected = np.quantile(values, np.linspace(0, 1, 50), method="nearest")
    np.testing.assert_array_equal(counted(values, 7, 2**16).quantiles(50), expected)


def test_memory_is_bounded_and_order_does_not_matter():
    random = np.random.default_rng(0)
    values = np.concatenate([random.lognormal(0, 3, 200_000), np.ones(50_000)])
    first, second = (
        counted(values, 90, 4096),
        counted(random.permutation(values), 3, 4096),
    )
    distinct, counts = first.counts()
    assert distinct.size <= 4096
    assert counts.sum() == values.size
    np.testing.assert_array_equal(first.quantiles(100), second.quantiles(100))
    expected = np.quantile(values, np.linspace(0, 1, 100))
    np.testing.assert_allclose(first.quantiles(100), expected, rtol=0.02)
    assert first.quantiles(3)[1] == 1


def test_parts_that_are_counted_apart_add_up_to_the_whole():
    values = np.random.default_rng(0).lognormal(0, 3, 20_000)
    for capacity in (64, 2**16):
        joined = statistics.Histogram(capacity)
        for part in np.split(values, [0, 10, 15_000, 15_040]):
            joined.update(counted(part, 2, capacity))
        np.testing.assert_equal(joined.counts(), counted(values, 1, capacity).counts())


def test_quantiles_are_finite():
    odd = np.array([np.nan, np.inf, -np.inf])
    assert counted(np.append(odd, [2, 3]), 1, 8).quantiles(2).tolist() == [2, 3]
    assert counted(odd, 1, 8).quantiles(2).tolist() == [0, 0]

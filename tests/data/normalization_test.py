import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from compiler_opt.data import normalization


@pytest.fixture
def normalize(training):
    def apply(name, quantiles, values, terms=("rank",)):
        vocabulary = training.run.vocabulary
        changed = {**vocabulary.quantiles, name: np.array(quantiles, np.float32)}
        normalizer = normalization.Normalizer(
            dataclasses.replace(vocabulary, quantiles=changed), terms, terms
        )
        group = (
            normalizer.state
            if name in vocabulary.schema.state
            else normalizer.instructions
        )
        return np.squeeze(group.feature(name, tf.constant(values, tf.float32))).tolist()

    return apply


def test_terms_of_a_rank(normalize):
    terms = normalize(
        "progress", [0, 1, 2, 3, 4], [1], ["rank", "square", "root", "z_score"]
    )
    assert terms == pytest.approx([0.25, 0.0625, 0.5, -(0.5**0.5)])


def test_sizes_and_frequencies_are_scored_by_their_logarithm(normalize):
    scores = normalize("use_def_freq", [1, 100, 10_000], [1, 100, 10_000], ["z_score"])
    assert scores == pytest.approx([-(1.5**0.5), 0, 1.5**0.5], abs=1e-5)


def test_a_feature_that_is_mostly_0_or_1_uses_the_whole_range(normalize):
    mostly_0 = normalize("nr_urgent", [0] * 98 + [1, 2], [0, 0.5, 1, 2])
    mostly_1 = normalize("liverange_size", [0.25, 0.5] + [1] * 98, [0.25, 0.5, 0.75, 1])
    assert mostly_0 == [0, 0.25, 0.5, 1]
    assert mostly_1 == [0, 0.5, 0.75, 1]


@pytest.mark.parametrize("constant", [0, 1, 0.1])
def test_a_constant_feature_is_0_whatever_comes_later(normalize, constant):
    values = [constant, 7, -1, np.nan]
    assert (
        normalize("liverange_size", [constant] * 9, values, normalization.TERMS)
        == [[0] * len(normalization.TERMS)] * 4
    )


def test_nan_and_infinity_rank_at_the_ends(normalize):
    values = [np.nan, np.inf, 1, -np.inf, 0]
    nan, infinity, most, negative, least = normalize(
        "use_def_density", [0, 0.5, 1], values, normalization.TERMS
    )
    assert nan == infinity == most != negative == least


def test_flags_and_stages(normalize):
    assert normalize("is_free", [0, 0], [0, 1]) == [0, 1]
    assert normalize("use_def_read", [0, 1], [0, 1, 5, np.nan]) == [0, 1, 1, 0]
    assert normalize("use_def_is_implicit", [0, 0], [0, 1]) == [0, 0]
    assert np.argmax(normalize("max_stage", [1, 4], [0, 4, 99, -1]), 1).tolist() == [
        0,
        4,
        6,
        0,
    ]

import numpy as np
import pytest
from sklearn import metrics

from compiler_opt.model import learners, scores


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_a_score_is_scikit_learns_and_a_draw_repeats_whole_files(classes):
    random = np.random.default_rng(0)
    files = random.integers(6, size=300)
    targets = random.integers(classes or 9, size=300).astype(float)
    predicted = (
        random.integers(3, size=(300, classes or 1))
        + np.eye(9)[targets.astype(int), : classes or 1]
    )  # With many ties.

    def expected(weights):
        if not classes:
            return metrics.r2_score(targets, predicted[:, 0], sample_weight=weights)
        return np.mean(
            [
                metrics.roc_auc_score(
                    targets == c, predicted[:, c], sample_weight=weights
                )
                for c in range(classes == 2, classes)
            ]
        )

    scorer = scores.Scorer(files)
    row = scorer.of(predicted, targets)
    shares = np.array([scorer.mean(files == f) / np.sum(files == f) for f in range(6)])
    assert (shares[:, 1:] == 0).any()
    for draw in (0, 1, 2, -1):
        assert row[draw] == pytest.approx(expected(shares[files, draw]), abs=1e-5)
    low, high = scorer.score_interval(row, 0.95, targets, classes or 1)
    assert low < row[0] < high


@pytest.mark.parametrize("classes", [0, 3])
def test_a_learner_finds_one_faint_feature_among_many(classes):
    random = np.random.default_rng(0)
    vectors = random.normal(size=(1100, 60)).astype(np.float32)
    targets = np.digitize(vectors[:, 7], [-0.5, 0.5]).astype(float)
    vectors[:, 7] /= 3
    rows = np.arange(100)
    predict = learners.Learner(vectors, targets, classes).best(rows, rows)
    score = scores.Scorer(np.zeros(1000)).of(predict(vectors[100:]), targets[100:])[0]
    assert score > (0.8 if classes else 0.7)


@pytest.mark.parametrize("classes", [0, 2, 5, 12])
def test_with_many_labels_it_finds_what_no_linear_model_can(classes):
    random = np.random.default_rng(0)
    vectors = random.uniform(-1, 1, (3500, 10)).astype(np.float32)
    targets = np.floor(abs(vectors[:, 3]) * (classes or 10)).astype(float)
    rows, learner = np.arange(2500), learners.Learner(vectors, targets, classes)
    first, again = (learner.best(rows, rows)(vectors[2500:]) for _ in range(2))
    assert scores.Scorer(np.zeros(1000)).of(first, targets[2500:])[0] > 0.95
    assert np.array_equal(first, again)


def test_labels_that_are_all_alike_give_that_class():
    vectors, rows = np.random.default_rng(0).normal(size=(40, 3)), np.arange(20)
    predict = learners.Learner(vectors, np.repeat([1.0, 0.0], 20), 2).best(rows, rows)
    assert predict(vectors)[:, 1] == pytest.approx(1)


@pytest.mark.parametrize("files", [1, 3, 6, 30])
@pytest.mark.parametrize("share", [0.02, 0.5])
def test_an_interval_of_coin_flips_is_honest_or_absent(files, share):
    random, misses = np.random.default_rng(0), []
    for _ in range(100):
        groups = random.integers(files, size=200)
        targets = np.float64(np.arange(200) < share * 200)
        scorer = scores.Scorer(groups)
        row = scorer.of(random.random((200, 2)), targets)
        if interval := scorer.score_interval(row, 0.95, targets, 2):
            misses.append(not interval[0] <= 0.5 <= interval[1])
    # An exact 95% interval misses 10 times or more in 3% of such tests.
    assert len(misses) == 100 * (files > 3) and sum(misses) < 10

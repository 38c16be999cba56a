import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from rcnn.modeling.postprocessing import Candidates, Sigmoids, with_probabilities
from rcnn.ops.boxes import as_boxes
from rcnn.training.calibration import SVM_PRIOR, calibrate, platt
from tests.helpers import labels

TRUE_POSITIVE, FALSE_POSITIVE = [0, 0, 10, 10], [50, 50, 60, 60]


def images(k, count, slope, shift):
    """One detection of class k each, which is right with the given sigmoid's probability."""
    random = np.random.default_rng(k)
    for margin in random.uniform(-1, 1, count):
        right = random.random() < 1 / (1 + np.exp(-slope * margin - shift))
        columns = np.array([margin]), np.array([k]), np.array([True])
        yield (
            Candidates(as_boxes(TRUE_POSITIVE if right else FALSE_POSITIVE), *columns),
            labels(("abc"[k], TRUE_POSITIVE)),
        )


def test_each_class_gets_its_own_sigmoid_and_a_rare_one_the_pooled():
    held_out = [*images(0, 3000, 5, 1), *images(1, 3000, 2, -1), *images(2, 6, 9, 9)]
    slopes, shifts = calibrate(held_out, list("abc"), SVM_PRIOR)
    assert slopes[:2] == pytest.approx([5, 2], rel=0.12)
    assert shifts[:2] == pytest.approx([1, -1], abs=0.15)
    assert slopes[1] < slopes[2] < slopes[0] and shifts[1] < shifts[2] < shifts[0]


@pytest.mark.parametrize("slope, shift", [(-5, 0), (0, -99), (0, 99), (1e2, 0)])
def test_the_sigmoid_rises_gently_whatever_the_evidence(slope, shift):
    slopes, _ = calibrate(images(0, 100, slope, shift), ["a"], SVM_PRIOR)
    assert 0.1 < slopes[0] < 20


def test_without_evidence_the_prior_stands():
    assert np.ravel(calibrate([], ["a"], SVM_PRIOR)).tolist() == [4, 0]


def test_with_a_wide_prior_the_fit_is_logistic_regression():
    random = np.random.default_rng(0)
    is_true = (margins := random.normal(size=500)) + random.logistic(size=500) > 1
    oracle = LogisticRegression(alpha=0, tol=1e-9).fit(margins[:, None], is_true)
    expected = oracle.coef_.item(), oracle.intercept_.item()
    assert platt(margins, is_true, (4, 0), (30, 30)) == pytest.approx(expected, abs=1e-3)


def test_a_softmax_is_calibrated_on_its_odds():
    # Odds of 1 and 4, squared and halved, are 1/2 and 8.
    found = Candidates(None, np.log([0.5, 0.8, 1]).astype(np.float32), np.zeros(3, int), None)
    sigmoids = Sigmoids(np.array([2.0]), np.log([0.5]))
    assert with_probabilities(found, "softmax", sigmoids).scores == pytest.approx([1 / 3, 8 / 9, 1])


def test_close_high_margins_stay_in_order():
    margins = np.float32(3) + np.arange(50, dtype=np.float32) * np.spacing(np.float32(3))
    scores = Sigmoids(np.array([6.0]), np.array([1.0]))(margins, np.zeros(50, int))
    assert (np.diff(scores) > 0).all() and scores.max() < 1

"""Turning a head's scores into probabilities, by Platt's sigmoids fitted to held-out detections."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rcnn.arrays import Array
from rcnn.data.labels import Labels
from rcnn.evaluation.matching import match_detections
from rcnn.evaluation.operating_point import counted
from rcnn.evaluation.result_files import split_results
from rcnn.modeling.postprocessing import Candidates, Sigmoids

Sigmoid = tuple[float, float]  # a slope and a shift
Spread = tuple[float, float]  # the standard deviations of the slope's logarithm and of the shift


class Prior(NamedTuple):
    """A kind of head's typical sigmoid, and how far the classes of one such head differ."""

    sigmoid: Sigmoid
    class_spread: Spread


# Each SVM is trained by itself. It gets even odds on its boundary, and 98% on its margin.
SVM_PRIOR = Prior((4.0, 0.0), (0.2, 0.5))
# A softmax's classes share their layers. It is overconfident, because training shows it far more
# foreground than an image's proposals hold.
SOFTMAX_PRIOR = Prior((0.8, -1.0), (0.05, 0.15))
# With two streams, a score is a product of several factors, and so is too low.
TWO_STREAM_PRIOR = Prior((1.45, 1.75), (0.05, 0.15))
DETECTOR_SPREAD = 0.4, 0.5


def calibrate(
    images: Iterable[tuple[Candidates, Labels]], classes: list[str], prior: Prior
) -> Sigmoids:
    """Fit each class's sigmoid from a margin to the probability of a true positive at IoU 0.5.

    The head must not have been trained on these images. The fewer detections a class has, the
    closer it stays to the sigmoid of all the classes together, and that to the `prior`.
    """
    truth, found = {}, []
    for number, (candidates, labels) in enumerate(images):
        truth[str(number)] = labels
        found.append((str(number), candidates.survivors()))
    if not found:
        return Sigmoids(*(np.full(len(classes), each) for each in prior.sigmoid))
    matches = match_detections(truth, split_results(found, classes))
    pooled = platt(*counted(matches, 0.5), prior.sigmoid, DETECTOR_SPREAD)
    by_class = (counted({name: matches[name]}, 0.5) for name in classes)
    fits = [platt(*each, pooled, prior.class_spread) for each in by_class]
    return Sigmoids(*np.array(fits).T.copy())


def platt(margins: Array, is_true: Array, prior: Sigmoid, spread: Spread) -> Sigmoid:
    """Return the most probable sigmoid for (N,) margins, of which `is_true` marks the right ones.

    The slope is fitted by its logarithm, so the sigmoid rises whatever the evidence.
    """

    def sigmoid(deviations: Array) -> Sigmoid:
        return prior[0] * np.exp(spread[0] * deviations[0]), prior[1] + spread[1] * deviations[1]

    def loss_and_gradient(deviations: Array) -> tuple[float, Array]:
        slope, shift = sigmoid(deviations)
        errors = expit(logits := slope * margins + shift) - is_true
        log_loss = np.logaddexp(0, logits).sum() - logits[is_true].sum()
        gradient = np.multiply(spread, [slope * errors @ margins, errors.sum()])
        return log_loss + deviations @ deviations / 2, gradient + deviations

    return sigmoid(minimize(loss_and_gradient, np.zeros(2), jac=True).x)

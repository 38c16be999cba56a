"""From an image's region features to its detections: score, regress, suppress."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.boxes import as_boxes, clip, decode, sides
from rcnn.features.regions import Linear, MovableFeatures, RegionFeatures
from rcnn.nms import nms, vote
from rcnn.results import ClassResults
from rcnn.settings import Detect, Settings


class Sigmoids(NamedTuple):
    """Each class's map from an SVM's margin to a probability. It rises, so it keeps the ranking."""

    slopes: Array
    shifts: Array

    def __call__(self, margins: Array, classes: Array) -> Array:
        """In float64, so that high scores stay distinct."""
        logits = self.slopes[classes] * margins.astype(np.float64) + self.shifts[classes]
        return np.exp(-np.logaddexp(0, -logits))


class Heads(NamedTuple):
    """The linear functions that R-CNN and SPPnet train."""

    classes: list[str]
    scorer: Linear  # an SVM for each class, or a softmax with the background first
    regressors: Linear | None = None
    sigmoids: Sigmoids | None = None  # for SVMs


class Scored(NamedTuple):
    """One image's candidates before NMS, by class, best first within each."""

    boxes: Boxes
    scores: Array  # an SVM's margin, or the logarithm of a softmax's probability
    classes: Array
    proposals: Boxes  # where each box was before regression
    first_scores: Array  # and what it scored there

    def before_regression(self, rules: Detect) -> "Scored":
        return self._replace(boxes=self.proposals, scores=self.first_scores).ranked(rules)

    def ranked(self, rules: Detect) -> "Scored":
        order = np.lexsort((-self.scores, self.classes))
        if not rules.caps_after_nms:
            order = order[_among_the_best(self.classes[order], rules.candidates)]
        return Scored(*(column[order] for column in self))


class Candidates(NamedTuple):
    """The same after NMS."""

    boxes: Boxes
    scores: Array
    classes: Array
    kept: Array

    def survivors(self) -> "Candidates":
        return Candidates(*(column[self.kept] for column in self))


class Detections(NamedTuple):
    """What a user gets, best first. A detector's scores are probabilities."""

    boxes: Boxes
    scores: Array
    names: list[str]


def score_regions(
    proposals: Boxes,
    features: RegionFeatures,
    image_hw: tuple[int, ...],
    heads: Heads,
    settings: Settings,
) -> Scored:
    rules, layers = settings.detect, settings.features
    margins = heads.scorer(features, layers.layer)
    if settings.head.method == "softmax":
        margins = (margins - np.logaddexp.reduce(margins, axis=1, keepdims=True))[:, 1:]
        index, classes = np.nonzero(np.exp(margins) > rules.min_probability)
    else:
        index, classes = np.nonzero(margins > rules.min_score)
    boxes, scores = proposals[index], margins[index, classes]

    if heads.regressors is not None:
        deltas = heads.regressors.by_class(features, layers.box_layer, index, classes, 4)
        boxes = moved(boxes, deltas, image_hw)
        if rules.rescore:
            there = cast(MovableFeatures, features).at(boxes)
            again = heads.scorer.by_class(there, layers.layer, np.arange(len(boxes)), classes, 1)
            scores = (scores + again[:, 0]) / 2
    return Scored(boxes, scores, classes, proposals[index], margins[index, classes]).ranked(rules)


def suppress(scored: Scored, rules: Detect) -> Candidates:
    """NMS within each class, box voting, and the limits on what is left."""
    boxes, scores, classes = scored.boxes.copy(), scored.scores, scored.classes
    rivals = scored.proposals if rules.nms_first else scored.boxes
    kept = np.zeros(len(boxes), bool)
    for number in np.unique(classes):
        own = slice(*np.searchsorted(classes, [number, number + 1]))
        kept[own] = nms(rivals[own], rules.nms)
        if rules.vote < 1:
            boxes[own][kept[own]] = vote(boxes[own], scores[own], kept[own], rules.vote)
    if rules.caps_after_nms:
        kept[kept] = _among_the_best(classes[kept], rules.candidates)
    if rules.per_image:
        best_first = np.flatnonzero(kept)[np.argsort(-scores[kept], kind="stable")]
        kept[best_first[rules.per_image :]] = False
    found = Candidates(boxes, scores, classes.astype(np.int32), kept)
    return found.survivors() if rules.caps_after_nms else found


def with_probabilities(found: Candidates, sigmoids: Sigmoids | None) -> Candidates:
    """From SVMs' margins through their `sigmoids`, or without them from logarithms."""
    if sigmoids is None:
        return found._replace(scores=np.exp(found.scores.astype(np.float64)))
    return found._replace(scores=sigmoids(found.scores, found.classes))


def moved(boxes: Boxes, deltas: Array, image_hw: tuple[int, ...]) -> Boxes:
    there = as_boxes(clip(decode(boxes, deltas), image_hw))
    # A box that was pushed out of the image has no area left; where it was is the better guess.
    return np.where(sides(there).min(1, keepdims=True) >= 1, there, boxes)


def _among_the_best(sorted_classes: Array, limit: int) -> Array:
    """A mask of the first `limit` entries of each class; a limit of 0 is none."""
    places = np.arange(len(sorted_classes)) - np.searchsorted(sorted_classes, sorted_classes)
    return places < (limit or np.inf)


def split_results(
    images: Iterable[tuple[str, Candidates]], classes: list[str], mean_candidates: int = 0
) -> dict[str, ClassResults]:
    """A split's detections by class, from each image's id and candidates.

    The original keeps a class's best `mean_candidates` × images and then runs NMS. A box is only
    ever suppressed by a better one, so making that cut afterwards gives the same detections.
    """
    ids, pieces = [], []
    for image_id, found in images:
        ids.append(image_id)
        pieces.append(found if mean_candidates else found.survivors())
    owners = np.repeat(np.arange(len(ids)), [len(piece.scores) for piece in pieces])
    boxes, scores, numbers, kept = map(np.concatenate, zip(*pieces, strict=True))

    results = {}
    for number, name in enumerate(classes):
        index = np.flatnonzero(numbers == number)
        best = index[np.argsort(-scores[index], kind="stable")][
            : mean_candidates * len(ids) or None
        ]
        index = np.sort(best[kept[best]])
        results[name] = ClassResults([ids[i] for i in owners[index]], scores[index], boxes[index])
    return results

"""From an image's region features to its detections: score, regress, suppress."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.boxes import as_boxes, clip, decode, sides
from rcnn.features.regions import Linear, MovableFeatures, RegionFeatures
from rcnn.nms import nms, vote
from rcnn.results import ClassResults
from rcnn.settings import Settings


class Sigmoids(NamedTuple):
    """Each class's map from an SVM's margin to a probability. It rises, so it keeps the ranking."""

    slopes: Array
    shifts: Array

    def __call__(self, margins: Array, classes: Array) -> Array:
        """In float64, so that high scores stay distinct."""
        logits = self.slopes[classes] * margins.astype(np.float64) + self.shifts[classes]
        return np.exp(-np.logaddexp(0, -logits))


class Heads(NamedTuple):
    """Everything that was trained."""

    classes: list[str]
    svms: Linear
    regressors: Linear | None = None
    sigmoids: Sigmoids | None = None  # without them, scores are margins


class Candidates(NamedTuple):
    """One image's boxes by class, best first within each."""

    boxes: Boxes
    scores: Array
    classes: Array
    kept: Array  # by NMS

    def survivors(self) -> "Candidates":
        return Candidates(*(column[self.kept] for column in self))


def find_candidates(
    proposals: Boxes,
    features: RegionFeatures,
    image_hw: tuple[int, ...],
    heads: Heads,
    settings: Settings,
) -> Candidates:
    rules, layers = settings.detect, settings.features
    margins = heads.svms(features, layers.layer)
    index, classes = np.nonzero(margins > rules.min_score)
    boxes, scores = proposals[index], margins[index, classes]

    if heads.regressors is not None:
        deltas = heads.regressors(features, layers.box_layer)
        deltas = deltas.reshape(len(proposals), len(heads.classes), 4)
        boxes = _moved(boxes, deltas[index, classes], image_hw)
        if rules.rescore and isinstance(features, MovableFeatures):
            again = heads.svms(features.at(boxes), layers.layer)
            scores = (scores + again[np.arange(len(boxes)), classes]) / 2

    order = np.lexsort((-scores, classes))
    if not rules.caps_after_nms:
        order = order[_among_the_best(classes[order], rules.candidates)]
    boxes, scores, classes = boxes[order], scores[order], classes[order]
    rivals = proposals[index[order]] if rules.nms_first else boxes
    kept = np.zeros(len(boxes), bool)
    for number in np.unique(classes):
        own = slice(*np.searchsorted(classes, [number, number + 1]))
        kept[own] = nms(rivals[own], rules.nms)
        if rules.vote < 1:
            boxes[own][kept[own]] = vote(boxes[own], scores[own], kept[own], rules.vote)
    if heads.sigmoids is not None:
        scores = heads.sigmoids(scores, classes)
    found = Candidates(boxes, scores, classes.astype(np.int32), kept)
    if rules.caps_after_nms:
        kept[kept] = _among_the_best(classes[kept], rules.candidates)
        return found.survivors()
    return found


def _moved(boxes: Boxes, deltas: Array, image_hw: tuple[int, ...]) -> Boxes:
    moved = as_boxes(clip(decode(boxes, deltas), image_hw))
    # A box that was pushed out of the image has no area left; where it was is the better guess.
    return np.where(sides(moved).min(1, keepdims=True) >= 1, moved, boxes)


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

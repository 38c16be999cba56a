"""From an image's region features to its detections: score, regress, suppress."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.boxes import as_boxes, clip, decode, sides
from rcnn.features.regions import Linear, RegionFeatures
from rcnn.nms import nms
from rcnn.results import ClassResults
from rcnn.settings import Settings


class Heads(NamedTuple):
    """Everything that was trained."""

    classes: list[str]
    svms: Linear
    regressors: Linear | None


class Candidates(NamedTuple):
    """One image's boxes by class, best first within each."""

    boxes: Boxes
    scores: Array
    classes: Array
    kept: Array  # by NMS


def find_candidates(
    proposals: Boxes,
    features: RegionFeatures,
    image_hw: tuple[int, ...],
    heads: Heads,
    settings: Settings,
) -> Candidates:
    limits = settings.detect
    scores = heads.svms(features, settings.features.layer)
    ranked = np.argsort(-scores, axis=0, kind="stable")[: limits.candidates or None].T
    classes, places = np.nonzero(np.take_along_axis(scores.T, ranked, 1) > limits.min_score)
    index = ranked[classes, places]

    boxes = proposals[index]
    if heads.regressors is not None:
        deltas = heads.regressors(features, settings.features.box_layer)
        deltas = deltas.reshape(len(proposals), len(heads.classes), 4)
        boxes = as_boxes(clip(decode(boxes, deltas[index, classes]), image_hw))
        # A box that was pushed out of the image has no area left; its proposal is the better guess.
        boxes = np.where(sides(boxes).min(1, keepdims=True) >= 1, boxes, proposals[index])

    rivals = proposals[index] if limits.nms_first else boxes
    by_class = np.split(rivals, np.flatnonzero(np.diff(classes)) + 1)
    kept = np.concatenate([nms(group, limits.nms) for group in by_class])
    return Candidates(boxes, scores[index, classes], classes.astype(np.int32), kept)


def split_results(
    images: Iterable[tuple[str, Candidates]], classes: list[str], mean_candidates: int
) -> dict[str, ClassResults]:
    """A split's detections by class, from each image's id and candidates.

    The original keeps a class's best `mean_candidates` × images and then runs NMS. A box is only
    ever suppressed by a better one, so making that cut afterwards gives the same detections.
    """
    ids, pieces = [], []
    for image_id, found in images:
        ids.append(image_id)
        pieces.append(found if mean_candidates else Candidates(*(a[found.kept] for a in found)))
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

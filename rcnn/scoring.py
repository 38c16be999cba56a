"""Average precision by the PASCAL VOC devkit's rule."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from rcnn.arrays import Array
from rcnn.boxes import paired_iou
from rcnn.dataset.labels import Labels
from rcnn.errors import RcnnError
from rcnn.results import NO_RESULTS, ClassResults
from rcnn.settings import Evaluate

HIT, MISS, IGNORED = 1, 0, -1


class Objects(NamedTuple):
    """One class's ground truth over a split, in the order of the images."""

    images: Array  # numbers
    boxes: Array
    difficult: Array


NO_OBJECTS = Objects(np.empty(0, int), np.empty((0, 4)), np.empty(0, bool))


def judge(images: Array, boxes: Array, objects: Objects, min_overlap: float) -> Array:
    """HIT, MISS or IGNORED for each of one class's detections, which come best first.

    A detection answers for the object that it overlaps most, even one that is difficult or taken.
    """
    first = np.searchsorted(objects.images, images, "left")
    counts = np.searchsorted(objects.images, images, "right") - first
    best, nearest = np.zeros(len(boxes)), np.zeros(len(boxes), int)
    rows = np.arange(len(boxes))
    for place in range(counts.max(initial=0)):  # every image's first object, then its second, ...
        rows = rows[counts[rows] > place]
        overlaps = paired_iou(boxes[rows], objects.boxes[first[rows] + place])
        closer = overlaps > best[rows]
        best[rows[closer]], nearest[rows[closer]] = overlaps[closer], first[rows[closer]] + place

    verdicts = np.full(len(boxes), MISS)
    matched = np.flatnonzero(best >= min_overlap)
    _, earliest = np.unique(nearest[matched], return_index=True)
    verdicts[matched[earliest]] = HIT
    verdicts[matched[objects.difficult[nearest[matched]]]] = IGNORED
    return verdicts


def judge_class(
    image_ids: list[str], found: ClassResults, objects: Objects, min_overlap: float
) -> tuple[Array, Array]:
    """One class's scores from the best down, with ties in file order, and their verdicts."""
    numbers = {image_id: number for number, image_id in enumerate(image_ids)}
    order = np.argsort(-found.scores, kind="stable")
    images = np.array([numbers[image_id] for image_id in found.ids], int)
    return found.scores[order], judge(images[order], found.boxes[order], objects, min_overlap)


def average_precision(verdicts: Array, objects: int, metric: str) -> float:
    is_hit = verdicts[verdicts != IGNORED] == HIT
    hits = np.cumsum(is_hit)
    precision = hits / np.arange(1, len(hits) + 1)
    if metric == "area":
        return float(np.maximum.accumulate(precision[::-1])[::-1][is_hit].sum() / objects)
    # In whole numbers, so that a recall of exactly 3/10 reaches the point at 0.3.
    return fmean(precision[10 * hits >= k * objects].max(initial=0) for k in range(11))


def score(
    truth: Mapping[str, Labels], results: Mapping[str, ClassResults], settings: Evaluate
) -> dict[str, Any]:
    """`map`, and `ap` by class. A class with nothing to find has no AP, nor a share in `map`."""
    for name, found in results.items():
        if strangers := set(found.ids) - truth.keys():
            raise RcnnError(
                f"The results for {name!r} name {len(strangers)} images that are not in the split, "
                f"such as {min(strangers)!r}. Check --test-split."
            )
    ap = {}
    for name, objects in sorted(objects_by_class(truth).items()):
        if wanted := int((~objects.difficult).sum()):
            found = results.get(name, NO_RESULTS)
            _, verdicts = judge_class(list(truth), found, objects, settings.overlap)
            ap[name] = average_precision(verdicts, wanted, settings.metric)
    return {"map": fmean(ap.values()) if ap else None, "ap": ap, "metric": settings.metric}


def objects_by_class(truth: Mapping[str, Labels]) -> dict[str, Objects]:
    rows = defaultdict(list)
    for number, labels in enumerate(truth.values()):
        for box, name, difficult in zip(
            labels.boxes.tolist(), labels.names, labels.difficult, strict=True
        ):
            rows[name].append((number, box, difficult))
    return {name: Objects(*map(np.array, zip(*row, strict=True))) for name, row in rows.items()}

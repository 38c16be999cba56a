"""Average precision by the PASCAL VOC devkit's rule, or by ILSVRC's."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from rcnn.arrays import Array
from rcnn.boxes import paired_iou, sides
from rcnn.dataset.labels import Labels
from rcnn.errors import RcnnError
from rcnn.results import NO_RESULTS, ClassResults
from rcnn.settings import Evaluate

HIT, MISS, IGNORED = 1, 0, -1
SLACK = 10  # pixels in width and height, which ILSVRC forgives however small the object
VOC_RULE = Evaluate()


class ClassObjects(NamedTuple):
    """One class's ground truth over a split, in the order of the images."""

    images: Array  # numbers
    boxes: Array
    difficult: Array


NO_OBJECTS = ClassObjects(np.empty(0, int), np.empty((0, 4)), np.empty(0, bool))


class Judged(NamedTuple):
    """One class's detections over a split, from the best down, with ties in file order."""

    scores: Array
    boxes: Array
    images: Array  # numbers
    overlaps: Array  # with the object that each answers for, even one that is difficult or taken
    nearest: Array  # that object's index
    objects: ClassObjects
    enough: Array | float = 1  # an overlap that does for that object, whatever is asked

    @property
    def wanted(self) -> int:
        return int((~self.objects.difficult).sum())

    def verdicts(self, min_overlap: float) -> Array:
        """HIT, MISS or IGNORED."""
        verdicts = np.full(len(self.boxes), MISS)
        matched = np.flatnonzero(self.overlaps >= np.minimum(min_overlap, self.enough))
        _, earliest = np.unique(self.nearest[matched], return_index=True)
        verdicts[matched[earliest]] = HIT
        verdicts[matched[self.objects.difficult[self.nearest[matched]]]] = IGNORED
        return verdicts


def nearest_objects(images: Array, boxes: Array, objects: ClassObjects) -> tuple[Array, Array]:
    """Each box's best overlap with an object of its image, and that object's index."""
    first = np.searchsorted(objects.images, images, "left")
    counts = np.searchsorted(objects.images, images, "right") - first
    best, nearest = np.zeros(len(boxes)), np.zeros(len(boxes), int)
    rows = np.arange(len(boxes))
    for place in range(counts.max(initial=0)):  # every image's first object, then its second, ...
        rows = rows[counts[rows] > place]
        overlaps = paired_iou(boxes[rows], objects.boxes[first[rows] + place])
        closer = overlaps > best[rows]
        best[rows[closer]], nearest[rows[closer]] = overlaps[closer], first[rows[closer]] + place
    return best, nearest


def _with_free_matches(judged: Judged, min_overlap: float) -> Judged:
    """ILSVRC's rule: a detection takes the best object that is free and that it overlaps enough.

    One that finds none keeps its nearest, which is taken or too far, and so it is a miss.
    """
    objects, overlaps, nearest = judged.objects, judged.overlaps.copy(), judged.nearest.copy()
    if not len(objects.images):
        return judged
    enough = sides(objects.boxes).prod(1) / (sides(objects.boxes) + SLACK).prod(1)
    needed, is_free = np.minimum(enough, min_overlap), np.ones(len(enough), bool)
    firsts, ends = (np.searchsorted(objects.images, judged.images, s) for s in ("left", "right"))
    for number in np.flatnonzero(overlaps >= needed.min()):
        own = np.arange(firsts[number], ends[number])
        found = paired_iou(judged.boxes[number], objects.boxes[own])
        found[~is_free[own] | (found < needed[own])] = 0
        if found.any():
            overlaps[number], nearest[number] = found.max(), own[found.argmax()]
            is_free[nearest[number]] = objects.difficult[nearest[number]]
    return judged._replace(overlaps=overlaps, nearest=nearest, enough=enough[nearest].clip(1e-9))


def judge(
    truth: Mapping[str, Labels], results: Mapping[str, ClassResults], settings: Evaluate = VOC_RULE
) -> dict[str, Judged]:
    """Every class that has objects or results, by name."""
    numbers = {image_id: number for number, image_id in enumerate(truth)}
    by_class, judged = objects_by_class(truth), {}
    ignored_in = defaultdict(list)
    for number, labels in enumerate(truth.values()):
        for name in labels.ignored:
            ignored_in[name].append(number)
    for name in sorted({*by_class, *results}):
        found, objects = results.get(name, NO_RESULTS), by_class.get(name, NO_OBJECTS)
        if strangers := set(found.ids) - numbers.keys():
            raise RcnnError(
                f"The results for {name!r} name {len(strangers)} images that are not in the split, "
                f"such as {min(strangers)!r}. Check --test-split."
            )
        order = np.argsort(-found.scores, kind="stable")
        images = np.array([numbers[i] for i in found.ids], int)
        order = order[~np.isin(images[order], ignored_in[name])]
        images, boxes = images[order], found.boxes[order]
        judged[name] = Judged(
            found.scores[order], boxes, images, *nearest_objects(images, boxes, objects), objects
        )
        if settings.metric == "ilsvrc":
            judged[name] = _with_free_matches(judged[name], settings.overlap)
    return judged


def average_precision(verdicts: Array, objects: int, metric: str) -> float:
    is_hit = verdicts[verdicts != IGNORED] == HIT
    hits = np.cumsum(is_hit)
    precision = hits / np.arange(1, len(hits) + 1)
    if metric != "11-point":
        return float(np.maximum.accumulate(precision[::-1])[::-1][is_hit].sum() / objects)
    # In whole numbers, so that a recall of exactly 3/10 reaches the point at 0.3.
    return fmean(precision[10 * hits >= k * objects].max(initial=0) for k in range(11))


def score(
    truth: Mapping[str, Labels], results: Mapping[str, ClassResults], settings: Evaluate
) -> dict[str, Any]:
    """`map`, and `ap` by class. A class with nothing to find has no AP, nor a share in `map`."""
    return summarise(judge(truth, results, settings), results, settings)


def summarise(
    judged: Mapping[str, Judged], results: Mapping[str, ClassResults], settings: Evaluate
) -> dict[str, Any]:
    ap = {
        name: average_precision(each.verdicts(settings.overlap), each.wanted, settings.metric)
        for name, each in judged.items()
        if each.wanted
    }
    return {
        "map": fmean(ap.values()) if ap else None,
        "ap": ap,
        "metric": settings.metric,
        "without_results": [name for name in ap if name not in results],
        "unscored": [name for name in results if name not in ap],
    }


def objects_by_class(truth: Mapping[str, Labels]) -> dict[str, ClassObjects]:
    rows = defaultdict(list)
    for number, labels in enumerate(truth.values()):
        for box, name, difficult in zip(
            labels.boxes.tolist(), labels.names, labels.difficult, strict=True
        ):
            rows[name].append((number, box, difficult or name in labels.ignored))
    return {
        name: ClassObjects(*map(np.array, zip(*row, strict=True))) for name, row in rows.items()
    }

"""An image's objects in our coordinates."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.boxes import as_boxes, sides
from rcnn.dataset.annotation import Annotation
from rcnn.dataset.outlines import Corners
from rcnn.errors import RcnnError

MIN_SIDE = 2  # anything thinner is a stray click


class Labels(NamedTuple):
    """In file order."""

    boxes: Boxes
    names: list[str]
    difficult: Array
    ignored: tuple[str, ...] = ()  # classes that count neither way in this image

    def some(self, index: Sequence[int] | Array) -> "Labels":
        names = [self.names[i] for i in index]
        return self._replace(boxes=self.boxes[index], names=names, difficult=self.difficult[index])

    def trainable(self) -> "Labels":
        """Without stray clicks, which are scored as the devkit would but never learnt from."""
        return self.some(np.flatnonzero(sides(self.boxes).min(1) >= MIN_SIDE))

    def renamed(self, final: Mapping[str, str]) -> "Labels":
        names, ignored = ([final.get(n, n) for n in each] for each in (self.names, self.ignored))
        return self._replace(names=names, ignored=tuple(ignored))


def to_labels(annotation: Annotation, image_hw: tuple[float, float] | None) -> Labels:
    """One rule for every tool, VOC's: minima count from 1. Boxes are clipped to the image."""
    height, width = image_hw or (math.inf, math.inf)
    boxes, faults = [], list(annotation.faults)
    for each in annotation.objects:
        xmin, ymin, xmax, ymax = each.corners
        if fault := _misplacement(each.corners, height, width):
            faults.append(f"{each.place}: {fault}. Correct or delete it.")
        boxes.append((max(xmin - 1, 0), max(ymin - 1, 0), min(xmax, width), min(ymax, height)))
    if faults:
        raise RcnnError("\n".join(faults))
    names = [each.name for each in annotation.objects]
    difficult = np.array([each.difficult for each in annotation.objects], bool)
    return Labels(as_boxes(boxes), names, difficult)


def _misplacement(corners: Corners, height: float, width: float) -> str:
    """What is wrong with a box that clipping would only hide, if anything."""
    xmin, ymin, xmax, ymax = corners
    if xmin - 1 >= width or ymin - 1 >= height or xmin < 0 >= xmax or ymin < 0 >= ymax:
        return "it is outside the image"
    if max(map(abs, corners)) < 1.5 and any(corner % 1 for corner in corners):
        return f"its corners are in 0–1 units, not in pixels: {_spans(corners)}"
    # The pixel beyond each edge counts as inside, because tools differ in their origin.
    inside = (min(xmax, width + 1) - max(xmin, 0) + 1) * (min(ymax, height + 1) - max(ymin, 0) + 1)
    if 2 * inside < (xmax - xmin + 1) * (ymax - ymin + 1):
        return f"it lies mostly outside the image: {_spans(corners)}"
    return ""


def _spans(corners: Corners) -> str:
    xmin, ymin, xmax, ymax = corners
    return f"x {xmin:g} to {xmax:g}, y {ymin:g} to {ymax:g}"

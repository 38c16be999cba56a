"""An image's objects in our coordinates."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.boxes import as_boxes, sides
from rcnn.dataset.annotation import Annotation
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


def to_labels(annotation: Annotation, path: str, image_hw: tuple[float, float] | None) -> Labels:
    """One rule for every tool, VOC's: minima count from 1. Boxes are clipped to the image."""
    height, width = image_hw or (math.inf, math.inf)
    boxes, faults = [], list(annotation.faults)
    for number, _, (xmin, ymin, xmax, ymax), *_ in annotation.objects:
        if xmin - 1 >= width or ymin - 1 >= height or xmin < 0 >= xmax or ymin < 0 >= ymax:
            faults.append(
                f"{path}, object {number}: it is outside the image. Correct or delete it."
            )
        boxes.append((max(xmin - 1, 0), max(ymin - 1, 0), min(xmax, width), min(ymax, height)))
    if faults:
        raise RcnnError("\n".join(faults))
    names = [each.name for each in annotation.objects]
    difficult = np.array([each.difficult for each in annotation.objects], bool)
    return Labels(as_boxes(boxes), names, difficult)

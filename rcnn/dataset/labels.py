"""An image's objects in our coordinates."""

import math
from collections.abc import Mapping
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

    def trainable(self) -> "Labels":
        """Without stray clicks, which are scored as the devkit would but never learnt from."""
        kept = np.flatnonzero(sides(self.boxes).min(1) >= MIN_SIDE)
        return Labels(self.boxes[kept], [self.names[i] for i in kept], self.difficult[kept])


def to_labels(
    annotation: Annotation,
    path: str,
    image_hw: tuple[float, float] | None,
    renamed: Mapping[str, str],
) -> Labels:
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
    names = [renamed.get(each.name, each.name) for each in annotation.objects]
    difficult = np.array([each.difficult for each in annotation.objects], bool)
    return Labels(as_boxes(boxes), names, difficult)

"""The RPN's anchors: where they lie, what each should learn, and the proposals that they become."""

from functools import lru_cache

import numpy as np

from rcnn.arrays import Array, Boxes
from rcnn.boxes import as_boxes, clip, decode, from_centres, iou, sides
from rcnn.learning.sampling import BACKGROUND, IGNORED
from rcnn.nms import nms
from rcnn.settings import Rpn

BASE = 16
POSITIVE = 1
BLOCK = 64  # objects at a time, so that a crowd does not need a huge matrix


def anchor_shapes(sizes: tuple[int, ...], ratios: tuple[float, ...]) -> Array:
    """(A, 2) widths and heights. As in the original, each shape is rounded at 16 pixels."""
    widths = np.round(BASE / np.sqrt(ratios)).clip(1)
    shapes = np.stack([widths, np.round(widths * ratios).clip(1)], axis=1)
    return (shapes[:, None] * np.divide(sizes, BASE)[:, None]).reshape(-1, 2)


@lru_cache(maxsize=64)
def anchors_over(map_hw: tuple[int, int], input_hw: tuple[int, int], settings: Rpn) -> Boxes:
    """(H × W × A, 4) in the input's pixels, centred on the map's cells."""
    ys, xs = ((np.arange(n) + 0.5) * pixels / n for n, pixels in zip(map_hw, input_hw, strict=True))
    centres = np.stack(np.meshgrid(xs, ys), axis=-1)[:, :, None]
    return as_boxes(from_centres(centres, anchor_shapes(settings.sizes, settings.ratios)))


def label_anchors(
    anchors: Boxes, gt_boxes: Boxes, input_hw: tuple[int, int], settings: Rpn
) -> tuple[Array, Array]:
    """Each anchor's label, and the index of the object that it overlaps most."""
    usable = np.arange(len(anchors))
    if settings.ignore_border:
        inside = (clip(anchors, input_hw) == anchors).all(1)
        if inside.any():  # a narrow image may have none, and would then teach nothing
            usable = usable[inside]
    best, nearest = np.zeros(len(usable), np.float32), np.zeros(len(usable), int)
    is_an_objects_best = np.zeros(len(usable), bool)
    for start in range(0, len(gt_boxes), BLOCK):
        overlaps = iou(gt_boxes[start : start + BLOCK], anchors[usable])
        for number, row in enumerate(overlaps, start):
            nearest[row > best] = number
            np.maximum(best, row, out=best)
            if most := row.max():  # an object that touches no anchor ties with them all
                is_an_objects_best |= row >= most * (1 - 1e-6)

    labels, owners = np.full(len(anchors), IGNORED), np.zeros(len(anchors), int)
    labels[usable[best < settings.negative_overlap]] = BACKGROUND
    labels[usable[is_an_objects_best | (best >= settings.positive_overlap)]] = POSITIVE
    owners[usable] = nearest
    return labels, owners


def best_proposals(
    anchors: Array,
    logits: Array,
    deltas: Array,
    image_hw: tuple[int, ...],
    settings: Rpn,
    candidates: int,
) -> Boxes:
    """Decoded, clipped and thinned by NMS, best first. `anchors` are in the photo's pixels."""
    boxes = as_boxes(clip(decode(anchors, deltas), image_hw))
    width, height = sides(boxes).T
    index = np.flatnonzero(np.minimum(width, height) >= settings.min_side)
    if 0 < candidates < len(index):
        index = np.sort(index[np.argpartition(-logits[index], candidates)[:candidates]])
    boxes = boxes[index[np.argsort(-logits[index], kind="stable")]]
    return boxes[nms(boxes, settings.nms)]
